"""Intervals against independently computed values, and their coverage by simulation."""

import numpy as np
import pytest

from inspect_mrcr.toolbox.analysis.statistics import RowMean, estimate_difference, estimate_mean, spread_of

AREA_WEIGHTS = np.array([4, 12, 24, 48, 32]) / 120  # the trapezoid rule's, at 8, 16, 32, 64 and 128


def spread(scores, rows_per_cluster=1):
    return spread_of([RowMean(score, str(row // rows_per_cluster)) for row, score in enumerate(scores)])


def draw(rng, recall, rows):
    """Like real scores: near 1 with the right needle, and near 0.1 with a wrong one."""
    return np.where(rng.random(rows) < recall, rng.uniform(0.98, 1, rows), rng.uniform(0, 0.2, rows))


def wilson(mean, rows):
    """The roots of the score test."""
    k = 1.959964**2 / rows
    return mean, *sorted(np.roots([1 + k, -2 * mean - k, mean**2]))


@pytest.mark.parametrize("rows", [1, 7, 100])
def test_a_bin_has_wilsons_interval(rows):
    scores = np.random.default_rng(rows).random(rows)
    assert estimate_mean([(1, spread(scores))])[:3] == pytest.approx(wilson(scores.mean(), rows), abs=1e-6)


def test_a_large_samples_intervals_are_the_stratified_normal_ones():
    rng = np.random.default_rng(1)
    scores = [rng.random(2000) < recall for recall in (0.9, 0.75, 0.6, 0.45, 0.3)]
    changes = [rows.astype(float) - (rng.random(2000) < 0.5) for rows in scores]
    for estimate, bins in ((estimate_mean, scores), (estimate_difference, changes)):
        mean = AREA_WEIGHTS @ [rows.mean() for rows in bins]
        half = 1.96 * np.sqrt(AREA_WEIGHTS**2 @ [rows.var(ddof=1) / 2000 for rows in bins])
        found = estimate(
            [(weight, spread(rows.astype(float))) for weight, rows in zip(AREA_WEIGHTS, bins, strict=True)]
        )
        assert found[:3] == pytest.approx((mean, mean - half, mean + half), abs=1e-4)


@pytest.mark.parametrize(("wins", "losses", "rows"), [(1, 0, 50), (0, 0, 12), (7, 1, 21), (2, 9, 100)])
def test_a_difference_has_bonett_and_prices_interval(wins, losses, rows):
    up, down = (wins + 1) / (rows + 2), (losses + 1) / (rows + 2)
    half = 1.959964 * np.sqrt((up + down - (up - down) ** 2) / (rows + 2))
    found = estimate_difference([(1, spread([1] * wins + [-1] * losses + [0] * (rows - wins - losses)))])
    assert found[:3] == pytest.approx(((wins - losses) / rows, up - down - half, up - down + half), abs=1e-6)


def test_perfect_rows_have_the_interval_of_that_many_rows():
    assert estimate_mean([(1, spread([1.0] * 4))] * 3)[:3] == pytest.approx(wilson(1, 12), abs=1e-6)


@pytest.mark.parametrize("rows", [10, 100])
def test_coverage_and_false_alarms(rows):
    rng, recalls = np.random.default_rng(rows), np.array([0.9, 0.8, 0.65, 0.5, 0.35])
    truth, covered, alarms = AREA_WEIGHTS @ (recalls * 0.99 + (1 - recalls) * 0.1), [], []
    for _ in range(400):
        first, second = ([draw(rng, recall, rows) for recall in recalls] for _ in range(2))
        _, low, high, _ = estimate_mean([*zip(AREA_WEIGHTS, map(spread, first), strict=True)])
        covered.append(low <= truth <= high)
        _, low, high, _ = estimate_difference(
            [*zip(AREA_WEIGHTS, map(spread, np.subtract(first, second)), strict=True)]
        )
        alarms.append(not low <= 0 <= high)
    assert 0.93 <= np.mean(covered) < 0.995
    assert 0.005 < np.mean(alarms) < 0.07


def test_one_transcript_gets_the_interval_over_its_questions_and_says_so():
    scores = draw(np.random.default_rng(2), 0.5, 75)
    assert estimate_mean([(1, spread(scores, 75))]) == pytest.approx((*wilson(scores.mean(), 75), True))


def test_the_effect_of_enough_transcripts_is_estimated():
    rng = np.random.default_rng(3)
    agreeing = np.repeat(draw(rng, 0.5, 10), 8)
    assert estimate_mean([(1, spread(agreeing, 8))]) == pytest.approx((*wilson(agreeing.mean(), 10), False))

    scores = np.concatenate([draw(rng, recall, 10) for recall in rng.uniform(0.2, 0.8, 11)])
    clustered = scores.reshape(11, 10).mean(axis=1).var(ddof=1) / 11
    effect = clustered / (scores.var(ddof=1) / 110) * (2.228139 / 1.959964) ** 2  # t at 10 degrees of freedom
    assert 1 < effect < 10
    assert estimate_mean([(1, spread(scores, 10))])[:3] == pytest.approx(wilson(scores.mean(), 110 / effect), abs=1e-4)
