"""What Inspect's own screens show of a run: the console, the viewer and `evals_df`."""

import shutil

import pytest
from inspect_ai import eval_retry, score
from inspect_ai.analysis import evals_df
from inspect_ai.log import read_eval_log, recompute_metrics
from inspect_ai.solver import solver
from support.api_bodies import Failure
from support.processes import shell
from support.rows import make_row, prose, row_of, rows_in_bins, write_rows
from support.running import ROOT, STORED, panel, run, scores

from inspect_mrcr import mrcr, mrcr_outcome, mrcr_scorer, report_table, resume_runs

OVERFLOW, OTHER_FAULT = Failure(400, "prompt is too long"), Failure(400, "no")


def failing(faults):
    return lambda request: faults.get(row_of(request)) or request.answer


def test_unscored_rows_stand_beside_the_mean_and_in_the_list(server):
    server.script = failing({0: OVERFLOW, 2: OTHER_FAULT})
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3, 2]))), **server.model(), tags=["mine"])
    assert list(panel(log).items())[:4] == [("mean", 1), ("stderr", 0), ("unscored", 2), ("auc", 1)]
    [listed] = evals_df("logs").to_dict("records")
    assert listed["score_mrcr_scorer_unscored"] == 2
    assert listed["tags"] == "2 unscored,mine"


@pytest.mark.parametrize("finish", [eval_retry, resume_runs])
def test_a_later_log_does_not_inherit_the_tag(server, finish):
    server.script = failing({1: OTHER_FAULT})
    first = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3]))), **server.model(), tags=["mine"])
    server.script = failing({})
    finish(first.location)
    later = evals_df("logs").query("status == 'success'")
    assert list(later["tags"]) == ["mine"]
    assert list(later["score_mrcr_scorer_unscored"]) == [0]


def test_a_run_that_is_not_graded_is_not_tagged():
    assert run(mrcr(data="demo"), limit=1, score=False).tags == []


def test_the_areas_are_the_reports(server):
    server.script = lambda request: request.prefix + request.needle(row_of(request) % 2)
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 1, 1, 1, 1, 1]))), **server.model())
    areas = {name: value for name, value in panel(log).items() if name.startswith("auc")}
    reported = report_table("logs").set_index("figure")["score"]
    assert areas == pytest.approx({"auc": reported["auc_to_256k"], "auc_to_128k": reported["auc_to_128k"]})


def test_there_is_no_area_over_a_bin_that_overflowed(server):
    server.script = failing({0: OVERFLOW})
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([1, 1, 1]))), **server.model())
    assert list(panel(log))[:4] == ["mean", "stderr", "unscored", "4k-8k"]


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
    assert figure.startswith("mean:")
    assert counters.count(":") == 1
    assert [line.split() for line in output.splitlines() if "mrcr_scorer" in line] == [["mrcr_scorer", "mrcr_outcome"]]


def test_a_task_that_ran_with_one_epoch_still_counts_every_epoch_later(server):
    task = mrcr(data=write_rows("rows.jsonl", [make_row()]))
    run(task, **server.model())
    server.script = lambda request: request.answer if len(server.requests) == 2 else "No."
    log = run(task, **server.model(), epochs=2)
    assert panel(log)["exact_match"] == 0.5
    recompute_metrics(log)
    assert panel(log)["exact_match"] == 0.5


def test_a_row_with_no_answer_is_an_error_in_a_run_and_unscored_in_a_regrade():
    @solver
    def silent():
        async def solve(state, generate):
            return state

        return solve

    log = run(mrcr(data="demo"), solver=silent(), limit=1)
    assert log.status == "error"
    regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
    assert [found.reason for found in scores(regraded)] == ["no_response"]


def test_a_stored_logs_metrics_are_the_same_when_recomputed_or_regraded():
    log = read_eval_log(shutil.copy(STORED / "run.eval", "run.eval"))
    stored = panel(log)
    regraded = score(log, [mrcr_scorer(), mrcr_outcome()], action="overwrite", model="mrcr/oracle")
    recompute_metrics(log)
    for again in (log, regraded):
        assert {name: panel(again)[name] for name in stored} == pytest.approx(stored)
