"""Ranks that never contradict the contrast of any two runs."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from inspect_mrcr.toolbox.analysis.values import AggregateValue, Contrast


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
