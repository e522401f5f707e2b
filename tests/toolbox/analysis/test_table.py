"""A line's aggregates, and the marks on them."""

import random

import pytest
from support.scripted_runs import BINS, OVERFLOW, findings, make_run, names, values_of

from inspect_mrcr.toolbox.ledger.records import Status


def line_of(by_bin, source_rows=None, **options):
    [line] = findings(make_run(by_bin, source_rows=source_rows), **options).table.lines
    return line


def scores_of(line):
    return {name: value.estimate.mean for name, value in values_of(line).items()}


def test_the_published_example_of_the_area_under_the_curve():
    means = [0.876, 0.680, 0.704, 0.575, 0.555, 0.571, 0.556, 0.421]
    rows = {bin: [mean] * (4 if bin == "4k-8k" else 2) for bin, mean in zip(BINS, means, strict=True)}
    found = scores_of(line_of(rows))
    assert round(found["auc_to_128k"], 3) == 0.616
    assert round(found["auc_to_1m"], 3) == 0.532
    assert found["mean_to_128k"] == pytest.approx((means[0] + sum(means[:5])) / 6)
    assert found["mean_all"] == pytest.approx((means[0] + sum(means)) / 9)


def test_a_rows_epochs_count_as_one_row():
    """These are the textbook intervals for 8 of 10 and for 0 of 20."""
    values = values_of(line_of({"4k-8k": [[1, 1]] * 7 + [[1, 0], [0, 1], [0, 0]], "8k-16k": [[0, 0]] * 20}))
    assert values["4k-8k"].estimate[:3] == pytest.approx((0.8, 0.4902, 0.9433), abs=5e-5)
    assert values["8k-16k"].estimate[:3] == pytest.approx((0, 0, 0.1611), abs=5e-5)


def test_a_short_window_never_looks_like_a_better_model():
    long = make_run({bin: [0.6, 0.6] for bin in BINS[:6]}, "lab/long")
    rows = {bin: [1, 1] for bin in BINS[:4]} | {"64k-128k": [1, OVERFLOW], "128k-256k": [OVERFLOW] * 2}
    table = findings(make_run(rows, "lab/short"), long).table
    assert table.ranked_by.name == "auc_to_256k"
    assert names(table.lines) == ["long", "short"]
    assert table.lines[1].rank is None
    short = values_of(table.lines[1])
    assert short["auc_to_128k"].is_marked
    assert short["auc_to_256k"].is_blank
    assert short["mean_all"].range == "4k-128k"


def test_a_blank_says_why():
    values = values_of(line_of({"4k-8k": [1], "8k-16k": [None], "16k-32k": [OVERFLOW]}))
    assert [values[bin].why_blank for bin in BINS[:3]] == [None, Status.FAILED, Status.TOO_LONG]
    assert values_of(line_of({"4k-8k": [1]}))["auc_to_1m"].why_blank is Status.NOT_RUN


@pytest.mark.parametrize(("overflow_is_zero", "mean"), [(False, (20 + 10 * 0.2) / 50), (True, (20 + 20 * 0.1) / 60)])
def test_a_thin_sample_of_the_long_bins_does_not_lift_the_mean(overflow_is_zero, mean):
    rows = {"4k-8k": [1] * 20, "8k-16k": [0] * 2, "16k-32k": [0.2, OVERFLOW]}
    line = line_of(rows, source_rows=dict.fromkeys(rows, 20), overflow_is_zero=overflow_is_zero)
    assert line.whole.estimate.mean == pytest.approx(mean)
    assert line.whole.sampled


@pytest.mark.parametrize(
    ("means", "tokens", "is_lower_bound"),
    [
        ([1, 1, 1], 32768, True),
        ([1, 0.9, 0.2], 16384, False),
        ([1, 0.8, 0.9], 32768, True),  # a dip whose interval still reaches the threshold
        ([1, 0.3, 0.9], 8192, False),
        ([1, OVERFLOW], 8192, False),
        ([0.5, 0.5], None, False),
        ([1, None], 8192, True),  # a bin that failed shows no limit
        ([1, None, 1], 32768, True),
    ],
)
def test_effective_context(means, tokens, is_lower_bound):
    context = line_of({bin: [mean] * 10 for bin, mean in zip(BINS, means, strict=False)}).effective_context
    assert context.tokens == tokens
    assert context.is_lower_bound == is_lower_bound


def test_a_bin_that_mostly_overflowed_earns_neither_context_nor_rank():
    rows = {"4k-8k": [1] * 5, "8k-16k": [1] + [OVERFLOW] * 4}
    assert line_of(rows).effective_context.tokens == 8192
    assert line_of(rows, rank_by="auc_to_16k").rank is None
    with_zeros = line_of(rows, overflow_is_zero=True)
    assert with_zeros.effective_context.tokens == 8192
    assert with_zeros.headline.estimate.mean == pytest.approx(0.6)
    assert not with_zeros.headline.partial


@pytest.mark.parametrize("seed", range(4))
def test_the_ranges_between_any_lengths_are_the_weighted_means_of_their_rows(seed):
    rng = random.Random(seed)
    rows = {bin: [rng.random() for _ in range(8)] for bin in BINS[:3]}
    edges = (4096, *sorted(rng.sample(range(5000, 32_000), 3)), 32_768)
    line = line_of(rows, source_rows={"4k-8k": 8, "8k-16k": 80, "16k-32k": 24}, edges=edges)
    ranges = [value for aggregate, value in line.values.items() if aggregate.kind == "range"]
    assert sum(value.rows_scored for value in ranges) == 24
    total = sum(value.estimate.mean * value.rows_source for value in ranges)
    assert total / 112 == pytest.approx(line.whole.estimate.mean)
