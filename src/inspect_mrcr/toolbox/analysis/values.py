"""One aggregate of one run, and the one rule for whether it is better than another run's."""

import math
from collections import Counter
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, range_label
from inspect_mrcr.toolbox.analysis.run_scores import Differences, RunScores
from inspect_mrcr.toolbox.analysis.statistics import Estimate, estimate_unpaired_difference
from inspect_mrcr.toolbox.ledger.records import DID_NOT_FIT, Result, Status


class AggregateValue:
    """One aggregate of one run, with the results that it rests on."""

    def __init__(
        self,
        aggregate: Aggregate,
        scores: RunScores,
        baseline: "AggregateValue | None" = None,
        differences: Differences | None = None,
    ) -> None:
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
        self.rows_paired = differences.rows(aggregate) if differences else None
        self.difference = Contrast.of(self, baseline, differences).difference if baseline else Estimate()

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


class Contrast(NamedTuple):
    """One run's score minus another's. The answer, the ranks and every verdict of a report come from this."""

    difference: Estimate
    is_paired: bool

    @classmethod
    def of(cls, value: AggregateValue, other: AggregateValue, paired: Differences | None = None) -> "Contrast":
        """`paired` saves working out their rows' differences again."""
        paired = paired or Differences(value.scores, other.scores)
        ran_other_rows = 2 * paired.rows(value.aggregate) < min(value.rows_scored, other.rows_scored)
        if ran_other_rows and value.range == other.range and not (value.is_blank or other.is_blank):
            return cls(estimate_unpaired_difference(value.estimate, other.estimate), is_paired=False)
        return cls(paired.estimate(value.aggregate), is_paired=True)

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.difference.mean)

    @property
    def is_better(self) -> bool:
        return self.difference.low > 0

    @property
    def is_worse(self) -> bool:
        return self.difference.high < 0
