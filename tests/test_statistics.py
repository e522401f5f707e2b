"""Intervals against independently computed values, and their coverage by simulation."""

import numpy as np
import pytest

from inspect_mrcr.report.statistics import Bootstrap, RowMean, area_weights, wilson
from inspect_mrcr.rules.bins import bins_between

BINS = bins_between(4096, 131072)


def values(scores, rows_per_cluster=1):
    return [RowMean(score, str(row // rows_per_cluster)) for row, score in enumerate(scores)]


def draw(rng, recall, rows):
    """Like real scores: near 1 with the right needle, and near 0.1 with a wrong one."""
    return np.where(rng.random(rows) < recall, rng.uniform(0.98, 1, rows), rng.uniform(0, 0.2, rows))


def true_mean(recall):
    return recall * 0.99 + (1 - recall) * 0.1


def test_wilsons_ends_are_the_roots_of_the_score_test():
    rng = np.random.default_rng(0)
    for rows in (1, 7, 100):
        scores = rng.random(rows)
        mean, k = scores.mean(), 1.959964**2 / rows
        roots = sorted(np.roots([1 + k, -2 * mean - k, mean**2]))
        assert wilson(values(scores)) == pytest.approx((mean, *roots), abs=1e-6)


def test_the_bootstrap_agrees_with_the_stratified_normal_interval():
    rng = np.random.default_rng(1)
    scores = {bin: draw(rng, 0.9 - 0.15 * place, 100) for place, bin in enumerate(BINS)}
    bootstrap = Bootstrap({bin: values(rows) for bin, rows in scores.items()})
    weights = np.array([4, 12, 24, 48, 32]) / 120  # the trapezoid rule's, at 8, 16, 32, 64 and 128
    mean = weights @ [rows.mean() for rows in scores.values()]
    half = 1.96 * np.sqrt(weights**2 @ [rows.var(ddof=1) / 100 for rows in scores.values()])
    assert bootstrap.estimate(area_weights(BINS)) == pytest.approx((mean, mean - half, mean + half), abs=0.003)


@pytest.mark.parametrize("rows", [10, 100])
def test_wilsons_coverage(rows):
    rng = np.random.default_rng(rows)
    for recall in (0.2, 0.5, 0.9):
        intervals = [wilson(values(draw(rng, recall, rows))) for _ in range(1000)]
        assert np.mean([low <= true_mean(recall) <= high for _, low, high in intervals]) >= 0.94


@pytest.mark.parametrize(("rows", "least"), [(10, 0.91), (100, 0.92)])
def test_the_bootstraps_coverage(rows, least):
    rng = np.random.default_rng(rows)
    recalls = dict(zip(BINS, (0.9, 0.8, 0.65, 0.5, 0.35), strict=True))
    truth = np.mean([true_mean(recall) for recall in recalls.values()])
    covered = []
    for _ in range(250):
        bootstrap = Bootstrap({bin: values(draw(rng, recall, rows)) for bin, recall in recalls.items()})
        _, low, high = bootstrap.estimate(dict.fromkeys(BINS, 1))
        covered.append(low <= truth <= high)
    assert least <= np.mean(covered) <= 0.985


def test_repeating_rows_within_a_transcript_does_not_narrow_an_interval():
    scores = draw(np.random.default_rng(2), 0.5, 10)
    alone, repeated = values(scores), values(np.repeat(scores, 8), rows_per_cluster=8)
    assert wilson(repeated) == pytest.approx(wilson(alone))
    estimates = [Bootstrap({BINS[0]: rows}).estimate({BINS[0]: 1}) for rows in (alone, repeated)]
    assert estimates[0] == pytest.approx(estimates[1])
