"""95% intervals for any weighted mean of bins. A row's epochs are averaged first, and count as one row."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inspect_mrcr.rules.bins import Bin

Z = 1.959963984540054
# With fewer transcripts than this beyond one a bin, their effect can't be estimated.
FEWEST_SPARE_TRANSCRIPTS = 4


class RowMean(NamedTuple):
    score: float
    cluster: str
    """Rows that share a transcript are not independent. Any other row is a cluster by itself."""


class Spread(NamedTuple):
    """All that the intervals need to know of one bin's values."""

    rows: float
    mean: float
    variance: float
    """That of the values, and not of their mean."""
    clusters: float
    cluster_size: float = 1
    """The size of the average row's cluster, which is the most that the design effect can be."""
    design_effect: float = 1
    """The variance of the mean as its clusters show it, over what it would be for independent rows."""

    def times(self, factor: float) -> "Spread":
        """What a larger sample of the same kind would show."""
        return self._replace(rows=self.rows * factor, clusters=self.clusters * factor)


class Estimate(NamedTuple):
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    is_over_questions: bool = False
    """There were too few transcripts, so the interval holds for other questions about these same ones."""


Strata = Sequence[tuple[float, Spread]]
"""Each bin's weight and spread."""


def spread_of(values: Sequence[RowMean]) -> Spread:
    rows = len(values)
    mean = math.fsum(value.score for value in values) / rows
    variance = math.fsum((value.score - mean) ** 2 for value in values) / rows
    residuals: dict[str, list[float]] = defaultdict(list)
    for score, cluster in values:
        residuals[cluster].append(score - mean)
    clusters, effect = len(residuals), 1.0
    if 1 < clusters < rows and variance > 1e-12:
        between = clusters / (clusters - 1) * math.fsum(math.fsum(each) ** 2 for each in residuals.values()) / rows**2
        effect = between / (variance / (rows - 1))
    return Spread(rows, mean, variance, clusters, sum(len(each) ** 2 for each in residuals.values()) / rows, effect)


def effective_rows(weights: Mapping[Bin, float], rows: Mapping[Bin, float]) -> float:
    """How many equally weighted rows would make a figure as precise as these do."""
    if not all(rows.get(bin) for bin in weights):
        return 0
    return sum(weights.values()) ** 2 / sum(weight**2 / rows[bin] for bin, weight in weights.items())


def estimate_mean(strata: Strata) -> Estimate:
    """Wilson's interval, at the sample size that the bins are worth together.

    No score from 0 to 1 varies more than a coin with the same mean, so it errs on the wide side.
    """
    if not strata:
        return Estimate()
    weights, sizes, is_over_questions = _effective_sizes(strata)
    mean = math.fsum(weight * spread.mean for weight, (_, spread) in zip(weights, strata, strict=True))
    # Half a row each way, so that a perfect bin still counts as uncertain.
    rates = [(n * spread.mean + 0.5) / (n + 1) for n, (_, spread) in zip(sizes, strata, strict=True)]
    rate = sum(weight * rate for weight, rate in zip(weights, rates, strict=True))
    n = rate * (1 - rate) / sum(w**2 * r * (1 - r) / n for w, r, n in zip(weights, rates, sizes, strict=True))
    centre = (mean + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * math.sqrt(max(0, mean * (1 - mean)) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return Estimate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)), is_over_questions)


def estimate_difference(strata: Strata, z: float = Z) -> Estimate:
    """Bonett and Price's interval for paired scores: the normal one, after adding a row of +1 and a row of -1.

    Those rows stand for the rare reversal that a sample can miss. Bins share them by their part in the variance.
    """
    if not strata:
        return Estimate()
    weights, sizes, is_over_questions = _effective_sizes(strata)
    parts = [weight**2 / n for weight, n in zip(weights, sizes, strict=True)]
    mean = centre = variance = 0.0
    for weight, n, part, (_, spread) in zip(weights, sizes, parts, strata, strict=True):
        added = 2 * part / sum(parts)
        shrunk = n * spread.mean / (n + added)
        mean_square = (n * (spread.variance + spread.mean**2) + added) / (n + added)
        mean += weight * spread.mean
        centre += weight * shrunk
        # Over one row fewer for each bin beyond the first, as a sample's variance is.
        variance += weight**2 * (mean_square - shrunk**2) / max(n + added - (1 - part / sum(parts)), added)
    half = z * math.sqrt(variance)
    return Estimate(mean, max(-1.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)), is_over_questions)


def estimate_unpaired_difference(one: Estimate, other: Estimate) -> Estimate:
    """Newcombe's interval, for scores on different rows."""
    mean = one.mean - other.mean
    below = math.hypot(one.mean - one.low, other.high - other.mean)
    above = math.hypot(one.high - one.mean, other.mean - other.low)
    return Estimate(mean, mean - below, mean + above, one.is_over_questions or other.is_over_questions)


def _effective_sizes(strata: Strata) -> tuple[list[float], list[float], bool]:
    """The weights as shares, each bin's rows less what sharing transcripts costs, and `Estimate.is_over_questions`."""
    total = sum(weight for weight, _ in strata)
    weights, spreads = [weight / total for weight, _ in strata], [spread for _, spread in strata]
    shared = [(w**2 / s.rows, s) for w, s in zip(weights, spreads, strict=True) if 1 < s.clusters < s.rows]
    if sum(spread.clusters - 1 for _, spread in shared) < FEWEST_SPARE_TRANSCRIPTS:
        return weights, [spread.rows for spread in spreads], any(spread.clusters < spread.rows for spread in spreads)

    # One effect for all these bins, widened by Student's t for how few transcripts it rests on (Satterthwaite).
    whole = sum(part for part, _ in shared)
    effect = sum(part * spread.design_effect for part, spread in shared) / whole
    freedom = whole**2 / sum(part**2 / (spread.clusters - 1) for part, spread in shared)
    effect = max(1.0, effect * (_student(freedom) / Z) ** 2)
    sizes = [s.rows / min(effect, s.cluster_size) if s.clusters > 1 else s.rows for s in spreads]
    return weights, sizes, any(spread.clusters == 1 < spread.rows for spread in spreads)


def _student(freedom: float) -> float:
    """The 97.5% point of Student's t, by Fisher's series. From 2 degrees of freedom it is within 1%."""
    return Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5559 / freedom**3 + 1.5895 / freedom**4
