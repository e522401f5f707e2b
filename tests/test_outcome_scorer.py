"""What Inspect's own screens show of a run: the console, the viewer and `evals_df`."""

import pytest
from inspect_ai import eval_retry
from inspect_ai.analysis import evals_df
from support.processes import shell
from support.rows import make_row, prose, row_of, rows_in_bins, task_of, write_rows
from support.running import ROOT, panel, run
from support.servers import BAD_LUCK, TOO_LONG

from inspect_mrcr import mrcr, resume_runs


def failing(faults):
    return lambda request: faults.get(row_of(request)) or request.answer


def test_unscored_rows_stand_beside_the_mean_and_in_the_list(server):
    server.script = failing({0: TOO_LONG, 2: BAD_LUCK})
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3, 2]))), **server.model(), tags=["mine"])
    assert list(panel(log).items())[:5] == [("overall", 0.6), ("mean", 1), ("stderr", 0), ("unscored", 2), ("auc", 1)]
    [listed] = evals_df("logs").to_dict("records")
    assert listed["score_mrcr_scorer_unscored"] == 2
    assert listed["tags"] == "2 unscored,mine"


def test_a_model_that_overflows_is_listed_below_one_that_answers_every_row(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([3, 1])))
    server.script = lambda request: TOO_LONG if request.size > 10_000 else request.answer
    run(task, **server.model(name="small"))
    server.script = lambda request: request.answer[:-1]
    run(task, **server.model(name="large"))
    listed = evals_df("logs").sort_values("score_headline_value", ascending=False)
    assert list(listed["model"]) == ["openai-api/local/large", "openai-api/local/small"]
    assert list(listed["score_headline_value"]) == [listed["score_mrcr_scorer_mean"].iloc[0], 0.75]


@pytest.mark.parametrize("finish", [eval_retry, resume_runs])
def test_a_later_log_does_not_inherit_the_tag(server, finish):
    server.script = failing({1: BAD_LUCK})
    first = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3]))), **server.model(), tags=["mine"])
    server.script = failing({})
    finish(first.location)
    later = evals_df("logs").query("status == 'success'")
    assert list(later["tags"]) == ["mine"]
    assert list(later["score_mrcr_scorer_unscored"]) == [0]


def test_a_run_that_is_not_graded_is_not_tagged():
    assert run(mrcr(data="demo"), limit=1, score=False).tags == []


def test_the_answer_is_cut_and_the_shown_score_rounded_but_the_official_one_is_whole(server):
    server.script = lambda request: request.answer[:-7]
    row = make_row(0, [prose(1, 100), prose(2)])
    [sample] = run(mrcr(data=write_rows("rows.jsonl", [row])), **server.model()).samples
    official, length = sample.scores["mrcr_scorer"], len(prose(1, 100))
    assert official.answer == row["answer"][:200] + "…"
    assert official.value == 2 * (length - 7) / (2 * length - 7)
    assert sample.scores["mrcr_outcome"].value["score"] == round(official.value, 3)


def test_the_console_has_one_table_for_each_scorer_and_only_the_models_counter():
    arguments = ["-T", "data=demo", "--limit", 2, "--model", "mrcr/oracle", "--display", "plain"]
    _, output = shell("inspect", "eval", ROOT / "mrcr.py", *arguments)
    last_progress = [line for line in output.splitlines() if "Samples:" in line][-1]
    figure, counters = last_progress.split(" | ")[-3:-1]
    assert figure.startswith("overall:")
    assert counters.count(":") == 1
    assert [line.split() for line in output.splitlines() if "mrcr_scorer" in line] == [["mrcr_scorer", "mrcr_outcome"]]


def test_progress_is_shown_by_tokens(server):
    data = write_rows("rows.jsonl", rows_in_bins([2, 1]))
    _, output = shell(
        "inspect", "eval", "inspect_mrcr/mrcr", "-T", f"data={data}", *server.flags(), "--display", "plain"
    )
    assert "2 needles: 100% of 1" in output


def test_progress_shows_the_score_so_far(server, monkeypatch, capsys):
    monkeypatch.setattr("inspect_mrcr.runtime.progress.SECONDS_BETWEEN_UPDATES", 0)
    monkeypatch.setattr("inspect_mrcr.runtime.progress.display_counter", lambda name, text: print(text))
    run(task_of(3), **server.model(), max_connections=1)
    assert "scoring 1.00 so far" in capsys.readouterr().out
