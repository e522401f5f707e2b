"""An interval for a change in score, when rows share chats.

Damage often takes a whole chat. Until it has struck one of those that were run, the rows show no sign of it, so an
interval that rests on their variance is too narrow. This one rests only on how much a chat can lose.

To test whether the true change is as low as some value, bet on each chat that its change will be higher. If the value
were right, the bets would be fair, and their capital would grow twentyfold at most one time in twenty, however often
it is looked at (Ville's inequality; Waudby-Smith and Ramdas). The interval is the values that are not ruled out so.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from inspect_mrcr.toolbox.analysis.statistics import Estimate

ERROR_RATE = 0.05
# Three bettors share the capital. Each pair is the share of its own capital that a bettor risks on a chat, and the
# share of the whole that it starts with. The bold one decides soonest between steady servers. The timid ones survive
# noisy servers and damaged chats.
BETTORS = ((1, 0.8), (0.45, 0.15), (0.15, 0.05))
# The ends of the interval are found to one part in this many.
RESOLUTION = 10_000


class Chat(NamedTuple):
    """The rows of one chat that both sides scored, and their mean score on each side."""

    rows: int
    baseline: float
    candidate: float


Strata = Sequence[tuple[float, Sequence[Chat]]]
"""Each bin's weight and chats."""


def estimate_over_chats(strata: Strata, repeats: float = 1) -> Estimate:
    """With `repeats`, it is what so many times as many chats of the same kind would show."""
    swapped = [(weight, [Chat(c.rows, c.candidate, c.baseline) for c in chats]) for weight, chats in strata]
    bets = _Bets(strata, repeats)
    low, high = bets.lowest_change(), -_Bets(swapped, repeats).lowest_change()
    return Estimate(bets.mean, min(bets.mean, low), max(bets.mean, high))


class _Bets:
    """A bet on each chat, in proportion to the chat's weight in the figure."""

    def __init__(self, strata: Strata, repeats: float) -> None:
        weights, changes, most_at_risk = [], [], 0.0
        for bin_weight, chats in strata:
            rows = [chat.rows for chat in chats]
            row_weight = bin_weight / sum(rows)
            weights += [row_weight * count for count in rows]
            changes += [chat.candidate - chat.baseline for chat in chats]
            most_at_risk = max(most_at_risk, row_weight * max(rows) * _most_a_chat_can_lose(chats))
        self.mean = fmean(changes, weights)
        self._sizes, self._changes = np.array(weights) / most_at_risk, np.array(changes)
        self._repeats = repeats

    def lowest_change(self) -> float:
        steps = range(1 - RESOLUTION, RESOLUTION)
        ruled_out = bisect_left(steps, True, key=lambda step: not self._rule_out(step / RESOLUTION))
        return (ruled_out - RESOLUTION) / RESOLUTION

    def _rule_out(self, true_change: float) -> bool:
        returns = self._sizes * (self._changes - true_change) / (1 + true_change)
        capital = 0.0
        for risk, start in BETTORS:
            if risk * returns.min() > -1:  # or it has lost all that it had
                growth = self._repeats * np.log1p(risk * returns).sum()
                capital += start * math.exp(min(growth, 100))  # more might overflow
        return capital >= 1 / ERROR_RATE


def _most_a_chat_can_lose(chats: Sequence[Chat]) -> float:
    """A chat can lose only what the baseline scored on it.

    Damage might hit just the best chats, so each score is weighted by itself. A perfect chat is added for those that
    have not been seen yet.
    """
    scores = [1, *(chat.baseline for chat in chats)]
    return fmean(scores, weights=scores)
