"""How many rows to take from each bin, to make one figure as precise as a budget allows."""

import heapq
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping

from inspect_mrcr.report.statistics import Spread, Z, estimate_mean
from inspect_mrcr.rules.bins import Bin

FEWEST_ROWS = 2
# The mean square of a paired difference if two models disagree on a quarter of the rows.
DISAGREEMENT = 0.25
_POWER_Z = 0.8416  # 80%

PerBin = dict[Bin, int]


def half_width(weights: Mapping[Bin, float], rows: Mapping[Bin, int]) -> float:
    """Of the report's interval at a score of 0.5, where it is widest."""
    estimate = estimate_mean([(weight, Spread(rows[bin], 0.5, 0.25, rows[bin])) for bin, weight in weights.items()])
    return estimate.high - estimate.mean


def detectable_difference(weights: Mapping[Bin, float], rows: Mapping[Bin, int]) -> float:
    """The smallest that four runs in five would show."""
    variance = sum(weight**2 * DISAGREEMENT / rows[bin] for bin, weight in weights.items())
    return (Z + _POWER_Z) * math.sqrt(variance) / sum(weights.values())


class Allocation:
    """All the rows, in the order of the precision that each buys for its price.

    Every selection is a start of this one order, so a larger one contains the smaller.
    """

    def __init__(
        self, weights: Mapping[Bin, float], row_costs: Mapping[Bin, float], available: Mapping[Bin, int]
    ) -> None:
        self._fewest = {bin: min(FEWEST_ROWS, available[bin]) for bin in weights}
        # One more row after the nth takes w²/n - w²/(n + 1) off the variance.
        gains = (
            [(row_costs[bin] * n * (n + 1) / weight**2, bin) for n in range(self._fewest[bin], available[bin])]
            for bin, weight in weights.items()
        )
        self._order = [bin for _, bin in heapq.merge(*gains)]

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
        added = Counter(self._order[:steps])
        return {bin: rows + added[bin] for bin, rows in self._fewest.items()}
