"""One aggregate of one run."""

import math
from collections import Counter
from functools import cached_property
from statistics import fmean

from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, range_label
from inspect_mrcr.toolbox.analysis.run_scores import Differences, RunScores
from inspect_mrcr.toolbox.analysis.statistics import Estimate
from inspect_mrcr.toolbox.ledger.records import DID_NOT_FIT, Result, Status


class AggregateValue:
    """One aggregate of one run, with the results that it rests on."""

    def __init__(self, aggregate: Aggregate, scores: RunScores, differences: Differences | None = None) -> None:
        parts = [scores.rows_in(bin) for bin in aggregate.bins or scores.by_bin]
        self._parts = parts
        self.aggregate = aggregate
        self.scores = scores
        bins = aggregate.bins or sorted(scores.values)
        self.range = aggregate.name if aggregate.kind == "range" else range_label(bins)
        self.estimate = scores.estimate(aggregate)
        self.is_blank = math.isnan(self.estimate.mean)
        self.partial = any(part.partial for part in parts)
        self.can_be_ranked = not self.is_blank and not any(part.lost_rows for part in parts)
        self.sampled = any(0 < part.drawn < part.in_range for part in parts)
        self.rows_source = round(sum(part.in_source for part in parts))
        self.rows_selected = sum(part.drawn - part.statuses[Status.TOO_LONG] for part in parts)
        self.rows_scored = sum(len(part.scored) for part in parts)
        self.results: list[Result] = [result for part in parts for result in part.results]
        self.difference = differences.estimate(aggregate) if differences else Estimate()
        self.rows_paired = differences.rows(aggregate) if differences else None

    @property
    def is_marked(self) -> bool:
        """It has a value, which lacks some rows."""
        return self.partial and not self.is_blank

    @property
    def why_blank(self) -> Status | None:
        """`TOO_LONG` or `FAILED` if a bin's rows were asked for and have no score, and `NOT_RUN` if they weren't."""
        if not self.is_blank:
            return None
        statuses = {status for part in self._parts if not part.scored for status in part.statuses}
        if statuses.intersection(DID_NOT_FIT):
            return Status.TOO_LONG
        return Status.FAILED if statuses else Status.NOT_RUN

    @cached_property
    def rows(self) -> set[str]:
        return {result.row for result in self.results}

    @cached_property
    def outcomes(self) -> Counter[str]:
        return Counter(result.outcome for result in self.results)

    @property
    def prompt_cut(self) -> int:
        return sum(bool(result.prompt_cut) for result in self.results)

    @property
    def seconds_per_row(self) -> float:
        seconds = [result.seconds for result in self.results if result.scores and result.seconds is not None]
        return fmean(seconds) if seconds else math.nan

    def tokens(self, kind: str) -> int:
        """`kind` is a field of `Usage`."""
        return sum(getattr(usage, kind) for result in self.results for usage in result.usage)
