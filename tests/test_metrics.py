"""Scores as the figures in Inspect's results table."""

import random
from collections import Counter
from statistics import fmean, stdev

import pytest
from inspect_ai import Epochs
from inspect_ai.log import recompute_metrics
from inspect_ai.scorer import Score
from pytest_inspect_evals.metrics import assert_agreeing_epochs_change_nothing, run_metrics
from support.rows import row_of, rows_in_bins, task_of, write_rows
from support.running import panel, run
from support.servers import TOO_LONG

from inspect_mrcr import mrcr, report_table
from inspect_mrcr.metrics import (
    area,
    area_to_128k,
    bin_counts,
    bin_means,
    mean_of_all,
    overall,
    side_grades,
    stderr_of_mean,
    unscored_rows,
)
from inspect_mrcr.outcome_scorer import coverage, outcome_shares

SELECTED = {"4k-8k": 3, "8k-16k": 1}
# One of the three short rows has no score. The long row was drawn from a bin of four.
ROWS = [
    {"bin": bin, "weight": weight, "rows_selected": SELECTED} for bin, weight in [("4k-8k", 1)] * 2 + [("8k-16k", 4)]
]


def metrics_of_rows():
    in_header = [overall(), mean_of_all(), stderr_of_mean(), unscored_rows(), area()]
    return [*in_header, area_to_128k(), bin_means(), bin_counts()]


def test_epochs_that_agree_change_nothing():
    assert_agreeing_epochs_change_nothing(metrics_of_rows(), [1.0, 0.5, 0.25], metadata=ROWS)


def test_a_rows_epochs_are_averaged_first_and_it_weighs_as_much_as_the_rows_that_it_stands_for():
    found = run_metrics(metrics_of_rows(), [[1.0, 1.0], [1.0, 0.0], [0.5, 0.0]], metadata=ROWS)
    del found["mean_stderr"]
    assert found == pytest.approx(
        {
            "overall": (1 + 0.5 + 4 * 0.25) / 7,
            "mean": (1 + 0.5 + 4 * 0.25) / 6,
            "unscored": 1,
            "auc": 0.5,
            "4k-8k": 0.75,
            "8k-16k": 0.25,
            "rows_4k-8k": 2,
            "rows_8k-16k": 1,
        }
    )


def test_the_other_grades_see_every_epoch():
    right, wrong = (Score(value=float(exact), metadata={"exact_match": exact, "lenient": 1.0}) for exact in (1, 0))
    assert run_metrics([side_grades()], [[right, wrong], [right, right]]) == {"exact_match": 0.75, "lenient": 1}


def test_a_row_is_scored_if_any_of_its_epochs_is():
    right, overflow = (Score(value={"outcome": outcome}) for outcome in ("right_needle", "context_overflow"))
    epochs = [[right, overflow], [right, right], [overflow, overflow]]
    assert run_metrics([coverage(), outcome_shares()], epochs, metadata=ROWS, reducer=None) == {
        "rows_scored": 2,
        "rows_selected": 4,
        "unscored_4k-8k": 1,
        "unscored_8k-16k": 1,
        "context_overflow": 9 / 12,
        "right_needle": 3 / 12,
    }


def test_panel_is_in_length_order_and_has_no_empty_bins(server):
    server.script = lambda request: request.answer if request.size < 100_000 else "no"
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 0, 1, 0, 0, 1]))), **server.model())
    assert list(panel(log).items()) == [
        ("overall", 0.75),
        ("stderr", pytest.approx(0.25)),
        ("mean", 0.75),
        ("unscored", 0),
        ("auc", pytest.approx((12 + 124) / 248)),
        ("mean_stderr", pytest.approx(0.25)),
        ("4k-8k", 1),
        ("16k-32k", 1),
        ("128k-256k", 0),
        ("rows_4k-8k", 2),
        ("rows_16k-32k", 1),
        ("rows_128k-256k", 1),
        ("exact_match", 0.75),
        ("lenient", pytest.approx(0.75, abs=0.01)),
        ("rows_scored", 4),
        ("rows_selected", 4),
        ("missing_prefix", 0.25),
        ("right_needle", 0.75),
    ]


def test_panel_with_epochs(server):
    calls = Counter()

    def script(request):
        calls[request.prefix] += 1
        row = row_of(request)
        if row == 0 and calls[request.prefix] == 1:
            return TOO_LONG
        return request.answer if calls[request.prefix] > row else "\n" + request.answer[:-1] + "!"

    server.script = script
    data = write_rows("rows.jsonl", rows_in_bins([2, 1]))
    found = panel(run(mrcr(data=data), **server.model(), epochs=3))
    means = [1, 2 / 3, 1 / 3]
    assert found["mean"] == found["exact_match"] == pytest.approx(fmean(means))
    assert found["mean_stderr"] == pytest.approx(stdev(means) / 3**0.5)
    assert found["4k-8k"] == 0.5
    assert found["8k-16k"] == 1
    assert found["rows_4k-8k"] == 2
    assert found["rows_8k-16k"] == 1
    assert found["rows_scored"] == 3
    assert found["rows_selected"] == 3
    assert found["right_needle"] == 5 / 9
    assert found["missing_prefix"] == 3 / 9
    assert found["context_overflow"] == 1 / 9

    calls.clear()
    assert panel(run(mrcr(data=data), **server.model(), epochs=Epochs(3, "max")))["mean"] == 1


def test_the_areas_are_the_reports(server):
    server.script = lambda request: request.prefix + request.needle(row_of(request) % 2)
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 1, 1, 1, 1, 1]))), **server.model())
    areas = {name: value for name, value in panel(log).items() if name.startswith("auc")}
    reported = report_table("logs").set_index("figure")["score"]
    assert areas == pytest.approx({"auc": reported["auc_to_256k"], "auc_to_128k": reported["auc_to_128k"]})


def test_there_is_no_area_over_a_bin_that_overflowed(server):
    server.script = lambda request: TOO_LONG if row_of(request) == 0 else request.answer
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([1, 1, 1]))), **server.model())
    assert list(panel(log))[:5] == ["overall", "stderr", "mean", "unscored", "mean_stderr"]


def test_a_task_that_ran_with_one_epoch_still_counts_every_epoch_later(server):
    task = task_of(1)
    run(task, **server.model())
    server.script = lambda request: request.answer if len(server.requests) == 2 else "No."
    log = run(task, **server.model(), epochs=2)
    assert panel(log)["exact_match"] == 0.5
    recompute_metrics(log)
    assert panel(log)["exact_match"] == 0.5


@pytest.mark.parametrize("seed", range(4))
def test_overall_is_the_reports_mean_with_overflows_as_zero_in_any_sample(server, seed):
    rng = random.Random(seed)
    sizes = [rng.randint(1, 6) for _ in range(3)]
    lost = set(rng.sample(range(sum(sizes)), sum(sizes) // 2)) | set(range(sizes[-1] if seed % 2 else 0))
    server.script = lambda request: TOO_LONG if row_of(request) in lost else request.answer[: -1 - row_of(request)]
    per_bin = ",".join(str(rng.randint(1, size)) for size in sizes)
    log = run(
        mrcr(data=write_rows("rows.jsonl", rows_in_bins(sizes)), bins="4k-32k", per_bin=per_bin), **server.model()
    )
    reported = report_table("logs", overflow="zero").query("figure == 'mean_all'")["score"].item()
    assert panel(log)["overall"] == pytest.approx(reported)
