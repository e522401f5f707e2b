"""The rows that a run lacks, and the replies that a fault of the set-up may have spoilt."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.rules.answerers import Answerer, are_several
from inspect_mrcr.rules.outcomes import PROBLEMS, Problem, problem_of
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.ledger.records import LACKING, Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run

PROMPT_CUT = "prompt_cut"
Loss = str | Problem
"""A `Status` that leaves a row with no score, `PROMPT_CUT`, or a problem with a scored reply."""
_LOSSES = (Status.OVERFLOW, PROMPT_CUT, *LACKING, Status.EXCLUDED, *PROBLEMS)


class Share(NamedTuple):
    """The part of a score that one model or host gave."""

    answerer: Answerer | None
    replies: int
    mean: float


class AffectedRun(NamedTuple):
    """A run that has one kind of loss, summed over its needle counts."""

    lines: list[Line]
    """Its line in each table where it has that loss."""
    replies: int
    """Those that have the loss."""
    asked: int
    """All that the run asked for."""


Losses = dict[Loss, list[AffectedRun]]
"""For each kind, the run with the most comes first."""


def losses_of(tables: list[Table]) -> Losses:
    """A run's needle counts are counted together."""
    every_line = [line for table in tables for line in table.lines]
    losses: Losses = {kind: [] for kind in _LOSSES}
    for lines in grouped(every_line, lambda line: line.name):
        asked = sum(len(line.run.asked) for line in lines)
        counts = {line: Counter(kind for result in line.whole.results for kind in _kinds(result)) for line in lines}
        for kind, replies in sum(counts.values(), Counter()).items():
            losses[kind].append(AffectedRun([line for line in lines if counts[line][kind]], replies, asked))
    return {kind: sorted(affected, key=lambda each: -each.replies) for kind, affected in losses.items() if affected}


def _kinds(result: Result) -> Iterator[Loss]:
    if result.status is Status.NOT_RUN:
        yield Status.FAILED  # they have one cure
    elif result.status in _LOSSES:
        yield result.status
    if result.prompt_cut:
        yield PROMPT_CUT
    if problem := problem_of(result.diagnosis, result.scores, result.stray_opening):
        yield problem


def mixture_of(run: Run, metric: str) -> list[Share]:
    """Each model's or host's part of the run's score. Empty unless several answered."""
    if not are_several(run.answerers):
        return []
    scores: dict[Answerer | None, list[float]] = defaultdict(list)
    for result in run.results.values():
        if result.status is Status.SCORED:
            scores[result.answerer or None].append(result.scores[metric])
    return [Share(answerer, len(own), fmean(own)) for answerer, own in scores.items()]
