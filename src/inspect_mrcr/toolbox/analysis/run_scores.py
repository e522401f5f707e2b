"""One run's rows, bin by bin: its estimates, its differences from another run, and its effective context."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Set
from statistics import fmean
from typing import NamedTuple, TypeVar

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, bin_of_id, row_weight
from inspect_mrcr.toolbox.analysis.aggregates import MEAN_ALL, Aggregate, bin_aggregate
from inspect_mrcr.toolbox.analysis.statistics import (
    Estimate,
    RowMean,
    Spread,
    estimate_difference,
    estimate_mean,
    spread_of,
)
from inspect_mrcr.toolbox.ledger.records import DID_NOT_FIT, LoggedMean, Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run

DEPTH_STEPS = 5
# The least difference that three decimals are sure to show.
LEAST_SHOWN = 0.001

Fact = TypeVar("Fact")


def check_has_score(result: Result, metric: str) -> None:
    if result.status is Status.SCORED and metric not in result.scores:
        raise MrcrError(f"{result.row} has no {metric} score. Save the table again with `mrcr report LOGS --rows`.")


def score_of(result: Result, metric: str) -> float:
    """A result with no score gives 0. It is passed here only if that is what it counts as."""
    return result.scores.get(metric, math.nan) if result.status is Status.SCORED else 0


class BinRows:
    """A run's results in one bin, or in a part of one. Those with a status in `as_zero` count as a score of 0."""

    def __init__(
        self,
        results: list[Result],
        in_source: float,
        as_zero: Collection[Status] = (),
        out_of_range: int = 0,
        has_unknown_rows: bool = False,
    ) -> None:
        self.results = results
        self.as_zero = as_zero
        self.in_source = in_source
        self.in_range = in_source - out_of_range
        self.statuses = Counter(result.status for result in results)
        self.drawn = len({result.row for result in results})
        self.scored: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            if result.status is Status.SCORED or result.status in as_zero:
                self.scored[result.row].append(result)
        self.zeroed = sum(self.statuses[status] for status in as_zero)
        lost_some = sum(map(len, self.scored.values())) < len(results)
        self.has_cut_prompts = any(result.prompt_cut for result in results)
        self.lost_rows = lost_some or self.has_cut_prompts or has_unknown_rows
        self.partial = self.lost_rows or out_of_range > 0

    def values(self, metric: str) -> dict[str, RowMean]:
        """Each scored row's mean over its epochs."""
        return {
            row: RowMean(fmean([score_of(epoch, metric) for epoch in epochs]), epochs[0].transcript or row)
            for row, epochs in self.scored.items()
        }

    @property
    def row_weight(self) -> float:
        return row_weight(self.in_range, self.drawn)

    @property
    def stands_for(self) -> float:
        """How many of the set's rows the scored ones stand for."""
        return len(self.scored) * self.row_weight if self.scored else 0


class EffectiveContext(NamedTuple):
    tokens: int | None
    is_lower_bound: bool
    """No longer bin has shown the model's limit, so it may be higher."""
    is_partial: bool


def needle_and_depth(result: Result) -> tuple[int, float] | None:
    """The needle that was asked for, and the middle of the fifth of the text that it lies in."""
    if result.asked_needle is None or result.depth is None:
        return None
    step = min(int(result.depth * DEPTH_STEPS), DEPTH_STEPS - 1)
    return result.asked_needle, (step + 0.5) / DEPTH_STEPS


class RunScores:
    def __init__(self, run: Run, metric: str, by_bin: dict[Bin, BinRows]) -> None:
        self.run = run
        self.metric = metric
        self.by_bin = by_bin
        self.values = {bin: rows.values(metric) for bin, rows in by_bin.items() if rows.scored}
        self._spreads = {bin: spread_of(list(values.values())) for bin, values in self.values.items()}

    @classmethod
    def of(
        cls, run: Run, metric: str, as_zero: Collection[Status] = (), left_out: Set[str] = frozenset()
    ) -> "RunScores":
        results: dict[Bin, list[Result]] = defaultdict(list)
        for result in run.results.values():
            check_has_score(result, metric)
            if result.row not in left_out:
                results[result.bin].append(result)
        outside = run.rows_outside | Counter(map(bin_of_id, run.out_of_range | left_out))
        by_bin = {
            bin: BinRows(results[bin], run.in_source.get(bin, 0), as_zero, outside[bin], run.has_unknown_rows)
            for bin in sorted(results)
        }
        return cls(run, metric, by_bin)

    def rows_in(self, bin: Bin) -> BinRows:
        return self.by_bin.get(bin) or BinRows([], self.run.in_source.get(bin, 0))

    def has_all_of(self, bin: Bin) -> bool:
        """Whether all the bin's rows fitted the model. A few failed rows don't change that."""
        rows = self.rows_in(bin)
        did_not_fit = sum(rows.statuses[status] for status in DID_NOT_FIT)
        return bool(rows.scored) and did_not_fit == rows.zeroed

    def weights(self, aggregate: Aggregate) -> dict[Bin, float]:
        return aggregate.weights({bin: self.by_bin[bin].stands_for for bin in self.values})

    def estimate(self, aggregate: Aggregate) -> Estimate:
        return estimate_mean([(weight, self._spreads[bin]) for bin, weight in self.weights(aggregate).items()])

    def side_mean(self, metric: str, aggregate: Aggregate) -> float:
        """The aggregate's value by another metric."""
        weights = self.weights(aggregate)
        means = [fmean(row.score for row in self.by_bin[bin].values(metric).values()) for bin in weights]
        return fmean(means, list(weights.values())) if weights else math.nan

    def needle_visible(self, aggregate: Aggregate) -> float:
        """The share of replies whose last request held the needle, with the bins weighed as in the aggregate."""
        shares, weights = [], []
        for bin, weight in self.weights(aggregate).items():
            if known := [row.needle_visible for row in self.by_bin[bin].results if row.needle_visible is not None]:
                shares.append(fmean(known))
                weights.append(weight)
        return fmean(shares, weights) if shares else math.nan

    def split_by(self, fact: Callable[[Result], Fact | None]) -> dict[Fact, tuple[int, Estimate]]:
        """The number of scored rows, and their mean, for each value of the fact. Rows that lack it are left out."""
        parts: dict[Fact, list[RowMean]] = defaultdict(list)
        for bin, values in self.values.items():
            for row, value in values.items():
                if (key := fact(self.by_bin[bin].scored[row][0])) is not None:
                    parts[key].append(value)
        return {key: (len(rows), estimate_mean([(1, spread_of(rows))])) for key, rows in parts.items()}

    def effective_context(self, threshold: float) -> EffectiveContext:
        reached, shows_limit = None, False
        for bin, rows in self.by_bin.items():
            asked = rows.statuses.total() - rows.statuses[Status.TOO_LONG]
            overflowed = rows.statuses[Status.OVERFLOW]
            if 2 * overflowed > asked:
                shows_limit = True
                break
            # A bin that mostly failed, or was never finished, says nothing about the model.
            if not rows.scored or 2 * rows.statuses[Status.SCORED] < asked - overflowed:
                continue
            estimate = self.estimate(bin_aggregate(bin))
            if estimate.mean >= threshold:
                reached, shows_limit = bin, False
            elif not rows.has_cut_prompts:
                shows_limit = True
                if estimate.high < threshold:
                    break
        if reached is None:
            return EffectiveContext(None, is_lower_bound=not shows_limit, is_partial=False)
        return EffectiveContext(reached.top, is_lower_bound=not shows_limit, is_partial=self.by_bin[reached].partial)


class Differences:
    """One run minus another, on the rows that both scored."""

    def __init__(self, mine: RunScores, theirs: RunScores) -> None:
        self.spreads: dict[Bin, Spread] = {}
        self.stands_for: dict[Bin, float] = {}
        for bin in sorted(mine.values.keys() & theirs.values.keys()):
            own, other = mine.values[bin], theirs.values[bin]
            if paired := [
                RowMean(own[row].score - other[row].score, other[row].cluster) for row in own if row in other
            ]:
                self.spreads[bin] = spread_of(paired)
                # The pairs stand for the rows that both sides could have scored.
                self.stands_for[bin] = min(mine.by_bin[bin].stands_for, theirs.by_bin[bin].stands_for)

    def rows(self, aggregate: Aggregate) -> int:
        return int(sum(self.spreads[bin].rows for bin in aggregate.weights(self.stands_for)))

    def estimate(self, aggregate: Aggregate) -> Estimate:
        weights = aggregate.weights(self.stands_for)
        return estimate_difference([(weight, self.spreads[bin]) for bin, weight in weights.items()])


def differing_mean(run: Run) -> tuple[LoggedMean, float] | None:
    """The mean that Inspect shows for the run, and ours, if one log has all of it and the two differ."""
    locations = {run.results[key].log for key in run.asked} - {""}
    log = next((log for log in run.logs if {log.location} == locations), None)
    if not (log and log.logged_mean and run.keys_with(Status.SCORED)):
        return None
    ours = RunScores.of(run, "official").estimate(MEAN_ALL).mean
    is_the_same = math.isclose(ours, log.logged_mean.value, abs_tol=LEAST_SHOWN)
    return None if is_the_same else (log.logged_mean, ours)
