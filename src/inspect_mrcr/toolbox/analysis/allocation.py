"""How many rows to take from each bin, to make one figure as precise as a budget allows."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence

from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.toolbox.analysis.gate import Gate
from inspect_mrcr.toolbox.analysis.statistics import Spread, Z, effective_rows, estimate_mean

FEWEST_ROWS = 2
# A top-up first gives each bin enough rows and chats to show a collapse.
FIRST_ROWS, FIRST_CHATS = 10, 3
# Each later step adds this share of the information that the largest top-up would have.
STEP = 0.05
# Where rows share chats, an extra look costs nothing. So a step adds this share of the chats so far, and a few more.
CHATS_STEP, MORE_CHATS = 0.08, 2
# Precision alone would buy few long rows, as they cost the most, and yet damage may be confined to those. So a top-up
# raises each bin's cost to this power before it weighs them. In simulations, verdicts then took no longer and were
# wrong less often.
COST_POWER = 0.25
# The mean square of a paired difference if two models disagree on a quarter of the rows.
DISAGREEMENT = 0.25
_POWER_Z = 0.8416  # 80%

PerBin = dict[Bin, int]
GroupSizes = Mapping[Bin, Sequence[int]]
"""The sizes of the groups of rows that are bought together, such as a chat's, in the order of buying."""


def half_width(weights: Mapping[Bin, float], rows: Mapping[Bin, int]) -> float:
    """Half the width of the report's interval at a score of 0.5, where it is widest."""
    estimate = estimate_mean([(weight, Spread(rows[bin], 0.5, 0.25, rows[bin])) for bin, weight in weights.items()])
    return estimate.high - estimate.mean


def detectable_difference(weights: Mapping[Bin, float], rows: Mapping[Bin, int], flip_rate: float | None) -> float:
    """The smallest difference that four runs in five would show."""
    return (Z + _POWER_Z) * math.sqrt((flip_rate or DISAGREEMENT) / effective_rows(weights, rows))


class Allocation:
    """All the rows, ordered by how much precision each buys for its price.

    A selection is the first so many rows of this order, so a larger one contains the smaller.
    """

    def __init__(
        self,
        weights: Mapping[Bin, float],
        row_costs: Mapping[Bin, float],
        start: PerBin,
        group_sizes: GroupSizes,
        first: int = 0,
    ) -> None:
        """From `start`, every bin is brought to `first` rows before any gets more."""
        self._start = start

        def prices_of_precision(bin: Bin) -> Iterator[tuple[int, float, Bin, int]]:
            n = start[bin]
            for size in group_sizes[bin]:
                # These rows take w²/n - w²/(n + size) off the variance.
                yield min(n, first), row_costs[bin] * n * (n + size) / weights[bin] ** 2, bin, size
                n += size

        self._order = [(bin, size) for _, _, bin, size in heapq.merge(*map(prices_of_precision, weights))]

    @classmethod
    def row_by_row(
        cls, weights: Mapping[Bin, float], row_costs: Mapping[Bin, float], available: PerBin
    ) -> "Allocation":
        start = {bin: min(FEWEST_ROWS, available[bin]) for bin in weights}
        return cls(weights, row_costs, start, {bin: [1] * (available[bin] - start[bin]) for bin in weights})

    def smallest_where(self, holds: Callable[[PerBin], bool]) -> PerBin | None:
        steps = self._first_step_where(holds)
        return self._after(steps) if steps <= len(self._order) else None

    def largest_where(self, holds: Callable[[PerBin], bool]) -> PerBin | None:
        steps = self._first_step_where(lambda rows: not holds(rows))
        return self._after(steps - 1) if steps else None

    @property
    def smallest(self) -> PerBin:
        return self._after(0)

    @property
    def largest(self) -> PerBin:
        return self._after(len(self._order))

    def _first_step_where(self, holds: Callable[[PerBin], bool]) -> int:
        return bisect_left(range(len(self._order) + 1), True, key=lambda steps: holds(self._after(steps)))

    def _after(self, steps: int) -> PerBin:
        rows = dict(self._start)
        for bin, size in self._order[:steps]:
            rows[bin] += size
        return rows


def next_step(
    gate: Gate,
    weights: Mapping[Bin, float],
    row_costs: Mapping[Bin, float],
    had: PerBin,
    group_sizes: GroupSizes,
    is_affordable: Callable[[PerBin], bool],
) -> PerBin:
    """The rows of each bin after a top-up's next step. They are `had` if it can't go on."""
    progress = gate.progress(weights, had)
    if progress >= 1:
        return had
    largest_group = max((size for sizes in group_sizes.values() for size in sizes), default=1)
    first = max(FIRST_ROWS, FIRST_CHATS * largest_group)
    target = progress + STEP
    if gate.draws_chats:
        more = MORE_CHATS * largest_group / effective_rows(weights, gate.available or had)
        target = progress * (1 + CHATS_STEP) + more
    order = Allocation(weights, {bin: cost**COST_POWER for bin, cost in row_costs.items()}, had, group_sizes, first)
    available = order.largest

    def is_enough(rows: PerBin) -> bool:
        has_first_rows = all(rows[bin] >= min(first, available[bin]) for bin in weights)
        return has_first_rows and gate.progress(weights, rows) >= min(1, target)

    wanted = order.smallest_where(is_enough) or available
    return wanted if is_affordable(wanted) else order.largest_where(is_affordable) or had
