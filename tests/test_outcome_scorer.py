"""What Inspect's own screens show of a run: the console, the viewer and `evals_df`."""

import re
import signal
from statistics import stdev

import pytest
from inspect_ai.analysis import evals_df
from support.processes import Command
from support.rows import file_of, make_row, prose, row_of, rows_in_bins, write_rows
from support.running import panel, run
from support.servers import BAD_LUCK, HANG, TOO_LONG

from inspect_mrcr import mrcr


def failing(faults):
    return lambda request: faults.get(row_of(request)) or request.answer


def test_unscored_rows_stand_beside_the_mean_and_in_the_list(server):
    server.script = failing({0: TOO_LONG, 2: BAD_LUCK})
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3, 2]))), **server.model())
    assert list(panel(log))[:5] == ["overall", "stderr", "mean", "unscored", "auc"]
    [listed] = evals_df("logs").to_dict("records")
    assert listed["score_headline_value"] == 0.6
    assert listed["score_headline_stderr"] == pytest.approx(stdev([1, 1, 1, 0, 0]) / 5**0.5)
    assert [listed[f"score_mrcr_scorer_{name}"] for name in ("mean", "mean_stderr", "unscored")] == [1, 0, 2]


def test_a_model_that_overflows_is_listed_below_one_that_answers_every_row(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([3, 1])))
    server.script = lambda request: TOO_LONG if request.size > 10_000 else request.answer
    run(task, **server.model(name="small"))
    server.script = lambda request: request.answer[:-1]
    run(task, **server.model(name="large"))
    listed = evals_df("logs").sort_values("score_headline_value", ascending=False)
    assert list(listed["model"]) == ["openai-api/local/large", "openai-api/local/small"]
    assert list(listed["score_headline_value"]) == [listed["score_mrcr_scorer_mean"].iloc[0], 0.75]


def test_the_answer_is_cut_and_the_shown_score_rounded_but_the_official_one_is_whole(server):
    server.script = lambda request: request.answer[:-7]
    row = make_row(0, [prose(1, 100), prose(2)])
    [sample] = run(mrcr(data=write_rows("rows.jsonl", [row])), **server.model()).samples
    official, length = sample.scores["mrcr_scorer"], len(prose(1, 100))
    assert official.answer == row["answer"][:200] + "…"
    assert official.value == 2 * (length - 7) / (2 * length - 7)
    assert sample.scores["mrcr_outcome"].value["score"] == round(official.value, 3)


def test_the_live_figure_is_of_the_rows_that_have_ended_and_a_stopped_logs_is_of_them_all(server):
    def script(request):
        if len(server.requests) == 4:
            server.closing.wait(1)  # Inspect works its figure out at most once a second
        return {1: TOO_LONG, 5: HANG}.get(len(server.requests), request.answer)

    server.script = script
    flags = ["-T", f"data={file_of(30)}", *server.flags(), "--max-connections", 1, "--display", "plain"]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *flags)
    process.wait_until(lambda: len(server.requests) == 5)
    _, output = process.stop(signal.SIGINT)
    assert re.findall(r"overall\S* ([\d.]+) \|", output)[-1] == "0.75"
    assert evals_df("logs")["score_headline_value"].tolist() == [0.1]
