"""The gate's decision, from each bin's paired differences.

A top-up looks at the rows again and again. Its interval for the figure is a repeated confidence interval (Jennison and
Turnbull) on O'Brien and Fleming's boundary: with a share t of all the information, it is the last look's interval
widened by 1/sqrt(t). By the reflection principle, the chance that it ever errs is then at most twice the last look's,
however many looks there are and whenever they come. So a look needs no record, and a stopped call costs nothing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist

from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.toolbox.analysis.statistics import Estimate, Spread, Z, effective_rows, estimate_difference

# For normal differences, 1.96 would hold the error rate to 5%. Flips are rare and lopsided, and need a little more.
LAST_LOOK_Z = 2.1
BIN_ERROR_RATE = 0.05
# In a large set, the last look comes when an equal candidate that flips a fifth of its rows passes nine times in ten.
MOST_FLIPS, POWER_Z = 0.2, 1.2816
# Rows that share chats tell less than their number says, so the last look takes this many times as many.
SHARED_ROWS_FACTOR = 1.6
# This tunes Robbins' bound to be tightest at a few dozen rows.
MIXTURE_ROWS = 3
# A verdict on shared chats is cheapest with about this many questions in each.
QUESTIONS_PER_CHAT = 20
# Damage that takes half of a chat's rows may have missed all of n chats, if it takes this over n of the whole score.
UNSEEN_DAMAGE = 2


class Verdict(StrEnum):
    PASS = "pass"
    UNDECIDED = "undecided"
    FAIL = "fail"


@dataclass(frozen=True)
class Gate:
    margin: float
    bin_margin: float
    available: Mapping[Bin, int] | None = None
    """How many pairs each bin could have at the end of a top-up. None for a single look."""
    draws_chats: bool = False
    """Rows share chats, and the verdict must hold for other chats than these."""
    baseline_score: float = 1
    """The higher it is, the more a few damaged chats can take."""

    def verdict(self, weights: Mapping[Bin, float], spreads: Mapping[Bin, Spread]) -> Verdict:
        estimate = self.estimate(weights, spreads)
        if estimate.high < -self.margin or self.collapsed_bins(spreads):
            return Verdict.FAIL
        return Verdict.PASS if estimate.low >= -self.margin else Verdict.UNDECIDED

    def estimate(self, weights: Mapping[Bin, float], spreads: Mapping[Bin, Spread]) -> Estimate:
        strata = [(weight, spreads[bin]) for bin, weight in weights.items()]
        if not strata:
            return Estimate()
        share = self.progress(weights, {bin: spread.rows for bin, spread in spreads.items()})
        estimate = estimate_difference(strata, Z if self.available is None else LAST_LOOK_Z / math.sqrt(share))
        return self._with_unseen_damage(estimate, weights, spreads) if self.draws_chats else estimate

    def progress(self, weights: Mapping[Bin, float], rows: Mapping[Bin, float]) -> float:
        """The share of the last look's information that these rows hold."""
        if self.available is None:
            return 1
        last_look = effective_rows(weights, self.available)
        if self.margin:
            enough = MOST_FLIPS * ((LAST_LOOK_Z + POWER_Z) / self.margin) ** 2
            last_look = min(last_look, enough * (SHARED_ROWS_FACTOR if self.draws_chats else 1))
        return min(1, effective_rows(weights, rows) / last_look) if last_look else 1

    def collapsed_bins(self, spreads: Mapping[Bin, Spread]) -> list[Bin]:
        """The bins that are surely worse by more than the bin margin. They share one error rate between them."""
        return [
            bin
            for bin, spread in spreads.items()
            if estimate_difference([(1, spread)], self._bin_z(spread.rows, len(spreads))).high < -self.bin_margin
        ]

    def _bin_z(self, rows: float, bins: int) -> float:
        error_rate = BIN_ERROR_RATE / bins
        if self.available is None:
            return NormalDist().inv_cdf(1 - error_rate / 2)
        # Robbins' normal mixture holds at every look too, and sees a collapse far sooner than the figure's boundary.
        return math.sqrt((1 + MIXTURE_ROWS / rows) * math.log((1 + rows / MIXTURE_ROWS) / error_rate**2))

    def _with_unseen_damage(
        self, estimate: Estimate, weights: Mapping[Bin, float], spreads: Mapping[Bin, Spread]
    ) -> Estimate:
        """Until damage has struck one of the chats, their rows look independent, and the interval is too narrow."""
        rows = effective_rows(weights, {bin: spreads[bin].rows for bin in weights})
        chats = effective_rows(weights, {bin: spreads[bin].rows / spreads[bin].cluster_size for bin in weights})
        unseen = UNSEEN_DAMAGE * self.baseline_score * (1 / chats - 1 / rows)
        return estimate._replace(low=max(-1, estimate.mean - math.hypot(estimate.mean - estimate.low, unseen)))
