"""What rules out a pass, however many rows are bought."""

import math
from collections.abc import Sequence
from enum import StrEnum

from inspect_mrcr.log_schema import RIGHT_OR_WRONG
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.protocols import CHANCE
from inspect_mrcr.toolbox.analysis.statistics import Estimate
from inspect_mrcr.toolbox.ledger.records import DID_NOT_FIT, Status
from inspect_mrcr.toolbox.ledger.runs import Run


class Obstacle(StrEnum):
    BASELINE_GUESSES = "baseline_guesses"
    BASELINE_TOO_LOW = "baseline_too_low"
    SMALLER_WINDOW = "smaller_window"


def guessing_score(needles: int, metric: str) -> float:
    """By a ratio, a wrong needle earns a little too."""
    return 1 / needles if metric in RIGHT_OR_WRONG else CHANCE.get(needles, 1 / needles)


def low_baseline(score: Estimate, guessing: float, margin: float, would_pass: bool) -> Obstacle | None:
    """Any candidate is as good as such a baseline. Until there would be a pass, it has the benefit of the doubt."""
    if (score.low if would_pass else score.high) <= guessing:
        return Obstacle.BASELINE_GUESSES
    if (score.mean if would_pass else score.high) <= margin:
        return Obstacle.BASELINE_TOO_LOW
    return None


def smaller_window(baseline: Run, candidate: Run, bins: Sequence[Bin]) -> Obstacle | None:
    """Whether the baseline can take rows of these bins that the candidate can't, as was seen or as the servers say."""
    answered = [result for result in baseline.results.values() if result.status is Status.SCORED and result.bin in bins]
    if {result.row for result in answered} & candidate.rows_with(*DID_NOT_FIT):
        return Obstacle.SMALLER_WINDOW
    if not (answered and candidate.window) or candidate.window >= (baseline.window or math.inf):
        return None
    if "solver" in candidate.settings.generation:  # it may shorten the rows to fit
        return None
    longest = max(result.length for result in answered)
    if baseline.window and _has_all_lengths(baseline, candidate, bins[-1]):
        longest = bins[-1].top
    return Obstacle.SMALLER_WINDOW if longest * (candidate.token_ratio or 1) > candidate.window else None


def _has_all_lengths(baseline: Run, candidate: Run, bin: Bin) -> bool:
    """Whether the figure stands for the bin up to its top, since neither side left its longer rows out."""
    is_filtered = any(result.status is Status.TOO_LONG for result in baseline.results.values())
    return not (is_filtered or baseline.rows_outside[bin] or candidate.rows_outside[bin])
