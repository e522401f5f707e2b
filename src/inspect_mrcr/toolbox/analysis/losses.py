"""The rows that a line lacks, and the replies that a fault of the set-up may have spoilt."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.rules.answerers import Answerer, are_several
from inspect_mrcr.rules.problems import PROBLEMS, Problem, ScoredReply, problems_of
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run


class Loss(Enum):
    """Each of these costs a line its rank."""

    OVERFLOW = auto()
    PROMPT_CUT = auto()
    NO_RESULT = auto()
    NOT_OWN = auto()
    INVALIDATED = auto()
    EXCLUDED = auto()


_LOSS_OF_STATUS = {
    Status.OVERFLOW: Loss.OVERFLOW,
    Status.FAILED: Loss.NO_RESULT,
    Status.NOT_RUN: Loss.NO_RESULT,
    Status.UNGRADED: Loss.NO_RESULT,
    Status.NOT_OWN: Loss.NOT_OWN,
    Status.INVALIDATED: Loss.INVALIDATED,
    Status.EXCLUDED: Loss.EXCLUDED,
}


class Share(NamedTuple):
    """The part of a score that one model or host gave."""

    answerer: Answerer | None
    replies: int
    mean: float


class Struck(NamedTuple):
    lines: list[Line]
    """Of one name, in the tables where it was struck."""
    replies: int
    asked: int


Losses = dict[Loss | Problem, list[Struck]]
"""Hardest struck first."""


def losses_of(tables: list[Table]) -> Losses:
    """A line's needle counts are counted together."""
    every_line = [line for table in tables for line in table.lines]
    losses: Losses = {kind: [] for kind in (*Loss, *PROBLEMS)}
    for lines in grouped(every_line, lambda line: line.name):
        asked = sum(len(line.run.asked) for line in lines)
        counts = {line: Counter(kind for result in line.whole.results for kind in _kinds(result)) for line in lines}
        for kind, replies in sum(counts.values(), Counter()).items():
            losses[kind].append(Struck([line for line in lines if counts[line][kind]], replies, asked))
    return {kind: sorted(struck, key=lambda each: -each.replies) for kind, struck in losses.items() if struck}


def _kinds(result: Result) -> Iterator[Loss | Problem]:
    if result.status in _LOSS_OF_STATUS:
        yield _LOSS_OF_STATUS[result.status]
    if result.prompt_cut:
        yield Loss.PROMPT_CUT
    ratio = result.scores.get("official")
    reply = ScoredReply(result.diagnosis, ratio, result.asked, result.returned, result.has_stray_opening)
    yield from problems_of(reply)


def mixture_of(run: Run, metric: str) -> list[Share]:
    """Empty unless several models or hosts answered."""
    if not are_several(run.answerers):
        return []
    scores: dict[Answerer | None, list[float]] = defaultdict(list)
    for result in run.results.values():
        if result.status is Status.SCORED:
            scores[result.answerer or None].append(result.scores[metric])
    return [Share(answerer, len(own), fmean(own)) for answerer, own in scores.items()]
