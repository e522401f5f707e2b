"""Where a run's points went. The causes add up to all that it lost."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto

from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.toolbox.analysis.run_scores import score_of
from inspect_mrcr.toolbox.analysis.table import Line
from inspect_mrcr.toolbox.analysis.values import AggregateValue
from inspect_mrcr.toolbox.ledger.records import Result

# Wrong needles have a pattern if this share of them fits it. With four needles, half are neighbours by chance.
PATTERN_SHARE = 0.7
_THOUSANDTHS = 1000


class WrongNeedles(StrEnum):
    """A pattern that most of a run's wrong needles fit."""

    THE_OTHER = auto()
    AFTER = auto()
    BEFORE = auto()
    NEIGHBOURS = auto()


# The needle that came back, less the one that was asked for.
_OFFSETS = {WrongNeedles.AFTER: {1}, WrongNeedles.BEFORE: {-1}, WrongNeedles.NEIGHBOURS: {1, -1}}

Way = Outcome | WrongNeedles


@dataclass(frozen=True)
class Cause:
    way: Way
    """`RIGHT_NEEDLE` stands for a flawed copy of it, and `WRONG_NEEDLE` for one that fits no pattern."""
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

    @property
    def points(self) -> float:
        return sum(cause.points for cause in self.causes)


def lost_points(line: Line) -> LostPoints:
    value = line.whole if line.headline.is_blank else line.headline
    metric = value.scores.metric
    losses = list(_losses(value))
    wrong_needles = [result for result, _ in losses if _outcome(result, metric) is Outcome.WRONG_NEEDLE]
    pattern = _pattern(wrong_needles, line.run.settings.measurement.needles)
    points: dict[Way, float] = defaultdict(float)
    replies: dict[Way, list[Result]] = defaultdict(list)
    for result, loss in losses:
        way: Way = _outcome(result, metric)
        if way is Outcome.WRONG_NEEDLE and pattern and _fits(result, pattern):
            way = pattern
        points[way] += loss
        replies[way].append(result)

    causes = []
    for way, thousandths in _in_thousandths(points, value.estimate.mean).items():
        worst = worst_first(replies[way], metric)[0]
        causes.append(Cause(way, thousandths / _THOUSANDTHS, len(replies[way]), worst.row))
    causes.sort(key=lambda cause: (-cause.points, cause.way))
    return LostPoints(value, causes)


def worst_first(results: Iterable[Result], metric: str) -> list[Result]:
    return sorted(results, key=lambda result: (score_of(result, metric), result.bin, result.key))


def _losses(value: AggregateValue) -> Iterator[tuple[Result, float]]:
    """Each reply that fell short, with what that took from the aggregate."""
    scores, weights = value.scores, value.scores.weights(value.aggregate)
    for bin, weight in weights.items():
        rows = scores.by_bin[bin].scored
        for epochs in rows.values():
            share = weight / sum(weights.values()) / len(rows) / len(epochs)
            for result in epochs:
                if loss := 1 - score_of(result, scores.metric):
                    yield result, share * loss


def _outcome(result: Result, metric: str) -> Outcome:
    """Where only the needle counts, a missing prefix costs nothing, and so is no cause."""
    if metric == "right-needle" and result.returned_needle:
        return Outcome.WRONG_NEEDLE
    return result.diagnosis or Outcome.CONTEXT_OVERFLOW


def _in_thousandths(points: dict[Way, float], score: float) -> dict[Way, int]:
    """Rounds the causes so that they add up. Each is rounded down, and the largest remainders get the rest."""
    if not points:
        return {}
    exact = {way: lost * _THOUSANDTHS for way, lost in points.items()}
    rounded = {way: math.floor(lost) for way, lost in exact.items()}
    left_over = round((1 - round(score, 3)) * _THOUSANDTHS) - sum(rounded.values())
    for way in sorted(exact, key=lambda way: (rounded[way] - exact[way], way))[:left_over]:
        rounded[way] += 1
    return rounded


def _pattern(results: list[Result], needles: int) -> WrongNeedles | None:
    if needles == 2:
        return WrongNeedles.THE_OTHER
    patterns = [WrongNeedles.AFTER, WrongNeedles.BEFORE]
    if needles > 3:
        patterns.append(WrongNeedles.NEIGHBOURS)
    enough = max(3, PATTERN_SHARE * len(results))
    return next((each for each in patterns if sum(_fits(result, each) for result in results) >= enough), None)


def _fits(result: Result, pattern: WrongNeedles) -> bool:
    if pattern is WrongNeedles.THE_OTHER:
        return True
    return bool(
        result.returned_needle
        and result.asked_needle
        and result.returned_needle - result.asked_needle in _OFFSETS[pattern]
    )
