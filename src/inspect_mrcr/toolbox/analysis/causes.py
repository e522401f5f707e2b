"""Where a line's points went. The causes add up to all that it lost."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import Enum, auto

from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.toolbox.analysis.run_scores import score_of
from inspect_mrcr.toolbox.analysis.table import Line
from inspect_mrcr.toolbox.analysis.values import AggregateValue
from inspect_mrcr.toolbox.ledger.records import Result

# Wrong needles have a pattern if this share of them fits it. With four needles, half are neighbours by chance.
PATTERN_SHARE = 0.7
_THOUSANDTHS = 1000


class WrongNeedles(Enum):
    THE_OTHER = auto()
    AFTER = auto()
    BEFORE = auto()
    NEIGHBOURS = auto()
    ANY = auto()


@dataclass(frozen=True)
class Cause:
    outcome: Outcome
    """`RIGHT_NEEDLE` stands for a flawed copy of it."""
    points: float
    """In whole thousandths, so that the causes add up as they are printed."""
    replies: int
    example: str
    """The id of the row whose reply scored least."""


@dataclass(frozen=True)
class LostPoints:
    value: AggregateValue
    """The aggregate that they are lost from."""
    causes: list[Cause]
    """Largest first."""
    wrong_needles: WrongNeedles

    @property
    def points(self) -> float:
        return sum(cause.points for cause in self.causes)


def lost_points(line: Line) -> LostPoints:
    value = line.whole if line.headline.is_blank else line.headline
    scores, weights = value.scores, value.scores.weights(value.aggregate)
    points: dict[Outcome, float] = defaultdict(float)
    replies: dict[Outcome, list[Result]] = defaultdict(list)
    for bin, weight in weights.items():
        rows = scores.by_bin[bin].scored
        for epochs in rows.values():
            share = weight / sum(weights.values()) / len(rows) / len(epochs)
            for result in epochs:
                if loss := 1 - score_of(result, scores.metric):
                    outcome = result.diagnosis or Outcome.CONTEXT_OVERFLOW
                    points[outcome] += share * loss
                    replies[outcome].append(result)

    causes = []
    for outcome, thousandths in _in_thousandths(points, value.estimate.mean).items():
        worst = min(replies[outcome], key=lambda result: (score_of(result, scores.metric), result.bin, result.row))
        causes.append(Cause(outcome, thousandths / _THOUSANDTHS, len(replies[outcome]), worst.row))
    causes.sort(key=lambda cause: (-cause.points, cause.outcome))
    needles = line.run.settings.measurement.needles
    return LostPoints(value, causes, _pattern(replies[Outcome.WRONG_NEEDLE], needles))


def _in_thousandths(points: dict[Outcome, float], score: float) -> dict[Outcome, int]:
    """Each is rounded down, and what that leaves over goes to those that lost the most by it."""
    if not points:
        return {}
    exact = {outcome: lost * _THOUSANDTHS for outcome, lost in points.items()}
    rounded = {outcome: math.floor(lost) for outcome, lost in exact.items()}
    left_over = round((1 - round(score, 3)) * _THOUSANDTHS) - sum(rounded.values())
    for outcome in sorted(exact, key=lambda outcome: (rounded[outcome] - exact[outcome], outcome))[:left_over]:
        rounded[outcome] += 1
    return rounded


def _pattern(results: list[Result], needles: int) -> WrongNeedles:
    if needles == 2:
        return WrongNeedles.THE_OTHER
    offsets = Counter(result.returned - result.asked for result in results if result.returned and result.asked)
    enough = max(3, PATTERN_SHARE * len(results))
    if offsets[1] >= enough:
        return WrongNeedles.AFTER
    if offsets[-1] >= enough:
        return WrongNeedles.BEFORE
    if offsets[1] + offsets[-1] >= enough and needles > 3:
        return WrongNeedles.NEIGHBOURS
    return WrongNeedles.ANY
