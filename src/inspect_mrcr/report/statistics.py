"""Intervals and areas. A value here is a row's mean over its epochs."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inspect_mrcr.rules.bins import Bin

Z = 1.959963984540054  # 95%
RESAMPLES = 2000


class RowMean(NamedTuple):
    score: float
    cluster: str
    """Rows that share a transcript are not independent. Any other row is a cluster by itself."""


class Estimate(NamedTuple):
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan


def mean_of(values: Sequence[RowMean]) -> float:
    return math.fsum(value.score for value in values) / len(values)


def wilson(values: Sequence[RowMean]) -> Estimate:
    """Wilson's interval. No score from 0 to 1 varies more than a coin does, so it errs on the wide side."""
    if not values:
        return Estimate()
    # Kish's effective size, taking rows of one cluster to agree fully. Without clusters it is the row count.
    n = len(values) ** 2 / sum(size**2 for size in Counter(value.cluster for value in values).values())
    mean = mean_of(values)
    centre = (mean + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * math.sqrt(max(0, mean * (1 - mean)) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return Estimate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


class Bootstrap:
    """Resamples each bin's clusters once, for any weighted sum of the bins' means."""

    def __init__(self, values: Mapping[Bin, Sequence[RowMean]], seed: int = 0) -> None:
        self.sizes = {bin: len(rows) for bin, rows in values.items() if rows}
        self._means = {bin: mean_of(values[bin]) for bin in self.sizes}
        self._draws = {bin: _resample(values[bin], [seed, bin.top]) for bin in self.sizes}

    def estimate(self, weights: Mapping[Bin, float]) -> Estimate:
        """Blank if a bin is missing. The interval is blank if a bin has one cluster, which shows no spread."""
        if not weights or not weights.keys() <= self.sizes.keys():
            return Estimate()
        total = sum(weights.values())
        mean = math.fsum(weight * self._means[bin] for bin, weight in weights.items()) / total
        draws = sum(weight * self._draws[bin] for bin, weight in weights.items()) / total
        low, high = np.quantile(draws, [0.025, 0.975])
        return Estimate(mean, float(low), float(high))


def _resample(values: Sequence[RowMean], seed: list[int]) -> NDArray[np.float64]:
    clusters: dict[str, list[float]] = defaultdict(list)
    for score, cluster in sorted(values, key=lambda value: value.cluster):
        clusters[cluster].append(score)
    count = len(clusters)
    if count < 2:
        return np.full(RESAMPLES, math.nan)
    sums = np.array([math.fsum(scores) for scores in clusters.values()])
    sizes = np.array([len(scores) for scores in clusters.values()])
    # One fewer than there are (Rao and Wu), or small bins' intervals would be too narrow.
    picks = np.random.default_rng(seed).integers(count, size=(RESAMPLES, count - 1))
    rows = count - 1 if count == len(values) else sizes[picks].sum(axis=1)
    return np.asarray(sums[picks].sum(axis=1) / rows)


def area_weights(bins: Sequence[Bin]) -> dict[Bin, float]:
    """The trapezoid rule over bin means at the bins' upper edges, on a linear axis."""
    tops = [bins[0].top, *(bin.top for bin in bins), bins[-1].top]
    return {bin: (after - before) / 2 for bin, before, after in zip(bins, tops, tops[2:], strict=False)}
