"""The gate's decision, from each bin's paired differences.

A top-up looks at the rows again and again. Its interval for the figure is a repeated confidence interval (Jennison and
Turnbull) on O'Brien and Fleming's boundary: with a share t of all the information, it is the last look's interval
widened by 1/sqrt(t). By the reflection principle, the chance that it ever errs is then at most twice the last look's,
however many looks there are and whenever they come. So a look needs no record, and a stopped call costs nothing.

Rows that share chats get the interval in `betting.py`, which also holds at every look.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import NormalDist

from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.toolbox.analysis.betting import Chat, estimate_over_chats
from inspect_mrcr.toolbox.analysis.statistics import Estimate, Spread, Z, effective_rows, estimate_difference

# The width of the final interval, in standard errors. For normal differences, 1.96 would hold the error rate to 5%.
# Flips are rare and lopsided, and need a little more.
LAST_LOOK_Z = 2.1
BIN_ERROR_RATE = 0.05
# A large set has more rows than a verdict needs. The last look is then placed where an unchanged model, even one that
# flips a fifth of its rows, would pass nine times in ten.
MOST_FLIPS, POWER_Z = 0.2, 1.2816
# This tunes Robbins' bound to be tightest at a few dozen rows.
MIXTURE_ROWS = 3
# A verdict on shared chats takes the least time with about this many questions in each.
QUESTIONS_PER_CHAT = 4


class Verdict(StrEnum):
    PASS = "pass"
    UNDECIDED = "undecided"
    FAIL = "fail"


@dataclass(frozen=True)
class Observed:
    """The candidate's scores less the baseline's, on the rows that both have."""

    weights: Mapping[Bin, float]
    """The weights of the bins in the figure."""
    spreads: Mapping[Bin, Spread]
    chats: Mapping[Bin, Sequence[Chat]] = field(default_factory=dict)
    first_questions: Spread | None = None
    """Where rows share chats, the differences on each chat's first question, which misses a server's cache."""
    repeats: float = 1

    def times(self, factor: float) -> "Observed":
        """What a larger sample of the same kind would show."""
        spreads = {bin: self.spreads[bin].times(factor) for bin in self.weights}
        return replace(self, spreads=spreads, repeats=factor)


@dataclass(frozen=True)
class Gate:
    margin: float
    bin_margin: float
    available: Mapping[Bin, int] | None = None
    """How many rows of each bin both sides could have at the end of a top-up. None with no top-up."""
    draws_chats: bool = False
    """Rows share chats, and the verdict must hold for other chats than these."""

    def verdict(self, observed: Observed) -> Verdict:
        estimate = self.estimate(observed)
        if estimate.high < -self.margin:
            return Verdict.FAIL
        if self.collapsed_bins(observed) or self.has_lost_first_questions(observed):
            return Verdict.FAIL
        return Verdict.PASS if estimate.low >= -self.margin else Verdict.UNDECIDED

    def estimate(self, observed: Observed) -> Estimate:
        weights, spreads = observed.weights, observed.spreads
        if not weights:
            return Estimate()
        if self.draws_chats:
            chats = [(weight, observed.chats[bin]) for bin, weight in weights.items()]
            return estimate_over_chats(chats, observed.repeats)
        share = self.progress(weights, {bin: spread.rows for bin, spread in spreads.items()})
        z = Z if self.available is None else LAST_LOOK_Z / math.sqrt(share)
        return estimate_difference([(weight, spreads[bin]) for bin, weight in weights.items()], z)

    def progress(self, weights: Mapping[Bin, float], rows: Mapping[Bin, float]) -> float:
        """The share of the last look's information that these rows hold."""
        if self.available is None:
            return 1
        last_look = effective_rows(weights, self.available)
        if self.margin and not self.draws_chats:
            last_look = min(last_look, MOST_FLIPS * ((LAST_LOOK_Z + POWER_Z) / self.margin) ** 2)
        return min(1, effective_rows(weights, rows) / last_look) if last_look else 1

    def collapsed_bins(self, observed: Observed) -> list[Bin]:
        return [bin for bin, spread in observed.spreads.items() if self._has_collapsed(spread, observed)]

    def has_lost_first_questions(self, observed: Observed) -> bool:
        return bool(observed.first_questions and self._has_collapsed(observed.first_questions, observed))

    def _has_collapsed(self, part: Spread, observed: Observed) -> bool:
        """Whether it is surely worse by more than the bin margin. All the parts share one error rate."""
        error_rate = BIN_ERROR_RATE / (len(observed.spreads) + bool(observed.first_questions))
        if self.available is None:
            z = NormalDist().inv_cdf(1 - error_rate / 2)
        else:
            # Robbins' normal mixture holds at every look too, and sees a collapse far sooner than the figure's does.
            z = math.sqrt((1 + MIXTURE_ROWS / part.rows) * math.log((1 + part.rows / MIXTURE_ROWS) / error_rate**2))
        return estimate_difference([(1, part)], z).high < -self.bin_margin
