"""The one rule for whether a run is better than another, and ranks that never contradict it."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from inspect_mrcr.toolbox.analysis.run_scores import Differences
from inspect_mrcr.toolbox.analysis.statistics import Estimate, estimate_unpaired_difference
from inspect_mrcr.toolbox.analysis.values import AggregateValue


class Contrast(NamedTuple):
    """One run's score minus another's. The answer, the ranks and every verdict of a report come from this."""

    difference: Estimate
    is_paired: bool

    @classmethod
    def of(cls, value: AggregateValue, other: AggregateValue) -> "Contrast":
        paired = Differences(value.scores, other.scores)
        ran_other_rows = 2 * paired.rows(value.aggregate) < min(value.rows_scored, other.rows_scored)
        if ran_other_rows and value.range == other.range and not (value.is_blank or other.is_blank):
            return cls(estimate_unpaired_difference(value.estimate, other.estimate), is_paired=False)
        return cls(paired.estimate(value.aggregate), is_paired=True)

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.difference.mean)

    @property
    def is_better(self) -> bool:
        return self.difference.low > 0

    @property
    def is_worse(self) -> bool:
        return self.difference.high < 0


class Rank(NamedTuple):
    shared: int
    """The rank with ties. No run is shown to be better than one with the same rank or a better one."""
    by_score: int


def ranks_of(values: list[AggregateValue]) -> dict[AggregateValue, Rank]:
    """Only the runs that have a score for every row of the aggregate are ranked."""
    whole = [value for value in values if value.can_be_ranked]
    # Means of all rows compare only over the same bins.
    spans = Counter(value.range for value in whole)
    ranked = [value for value in whole if value.range == spans.most_common(1)[0][0]]
    ranks: dict[AggregateValue, Rank] = {}
    for tier in _tiers(ranked):
        shared = len(ranks) + 1
        for value in tier:
            higher = sum(other.estimate.mean > value.estimate.mean + 1e-12 for other in ranked)
            ranks[value] = Rank(shared, 1 + higher)
    return ranks


def _tiers(values: list[AggregateValue]) -> Iterator[list[AggregateValue]]:
    """First the runs that no other beats, then those that none of the rest beats, and so on."""
    beaten_by: dict[AggregateValue, set[AggregateValue]] = {value: set() for value in values}
    for one, other in combinations(values, 2):
        contrast = Contrast.of(one, other)
        if contrast.is_better:
            beaten_by[other].add(one)
        elif contrast.is_worse:
            beaten_by[one].add(other)
    left = values
    while left:
        # Runs that share different rows with each other might beat each other in a ring. Then they tie.
        tier = [value for value in left if beaten_by[value].isdisjoint(left)] or left
        yield tier
        left = [value for value in left if value not in tier]
