"""One line's rows, bin by bin: its estimates, its differences from another line, and its effective context."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.figures import Figure, bin_figure
from inspect_mrcr.report.lines import Line
from inspect_mrcr.report.logs import Attempt
from inspect_mrcr.report.statistics import Estimate, RowMean, Spread, estimate_difference, estimate_mean, spread_of
from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.rules.outcomes import Outcome

_ZEROS = dict.fromkeys(METRICS, 0.0)


@dataclass
class BinRows:
    """A line's rows in one bin."""

    in_source: int = 0
    epochs: dict[str, int] = field(default_factory=dict)
    """How many were asked for, by selected row."""
    too_long: set[str] = field(default_factory=set)
    attempts: list[Attempt] = field(default_factory=list)
    scored: dict[str, list[Attempt]] = field(default_factory=lambda: defaultdict(list))

    def values(self, metric: str) -> dict[str, RowMean]:
        return {
            row: RowMean(sum((a.scores or _ZEROS)[metric] for a in epochs) / len(epochs), epochs[0].cluster)
            for row, epochs in self.scored.items()
        }

    @cached_property
    def drawn(self) -> int:
        return len(self.epochs.keys() | self.too_long)

    @property
    def row_weight(self) -> float:
        """How many of the source's rows each row stands for."""
        return max(self.in_source, self.drawn) / self.drawn

    @cached_property
    def outcomes(self) -> Counter[str]:
        return Counter(attempt.outcome for attempt in self.attempts)

    @cached_property
    def partial(self) -> bool:
        return (
            bool(self.too_long - self.scored.keys())
            or any(len(self.scored.get(row, ())) < epochs for row, epochs in self.epochs.items())
            or any(attempt.prompt_cut for attempt in self.attempts)
        )

    @property
    def sampled(self) -> bool:
        return 0 < self.drawn < self.in_source


class EffectiveContext(NamedTuple):
    tokens: int | None
    is_lower_bound: bool
    """No longer bin has shown the model's limit."""
    is_partial: bool


class LineScores:
    def __init__(self, line: Line, metric: str, overflow_is_zero: bool = False) -> None:
        self.line = line
        self.by_bin: dict[Bin, BinRows] = defaultdict(BinRows)
        for log in line.logs:
            for label, count in log.record.source_rows.items():
                rows = self.by_bin[Bin.named(label)]
                rows.in_source = max(rows.in_source, count)
            for row in log.record.too_long:
                self.by_bin[bin_of_id(row)].too_long.add(row)
        for row, count in Counter(row for row, _ in line.wanted).items():
            self.by_bin[bin_of_id(row)].epochs[row] = count
        for attempt in line.attempts.values():
            rows = self.by_bin[bin_of_id(attempt.row)]
            rows.attempts.append(attempt)
            if attempt.scores or (overflow_is_zero and attempt.outcome == Outcome.CONTEXT_OVERFLOW):
                rows.scored[attempt.row].append(attempt)
        self.bins = sorted(bin for bin, rows in self.by_bin.items() if rows.drawn)
        self.values = {bin: self.by_bin[bin].values(metric) for bin in self.bins if self.by_bin[bin].scored}
        self.row_weights = {bin: self.by_bin[bin].row_weight for bin in self.values}
        self._spreads = {bin: spread_of(list(values.values())) for bin, values in self.values.items()}
        self._side_means: dict[tuple[str, Bin], float] = {}

    def weights(self, figure: Figure) -> dict[Bin, float]:
        return figure.weights({bin: len(values) * self.row_weights[bin] for bin, values in self.values.items()})

    def estimate(self, figure: Figure) -> Estimate:
        return estimate_mean([(weight, self._spreads[bin]) for bin, weight in self.weights(figure).items()])

    def side_mean(self, metric: str, figure: Figure) -> float:
        """The figure by another metric."""
        if not (weights := self.weights(figure)):
            return Estimate().mean
        for bin in weights:
            if (metric, bin) not in self._side_means:
                self._side_means[metric, bin] = fmean([row.score for row in self.by_bin[bin].values(metric).values()])
        return fmean([self._side_means[metric, bin] for bin in weights], list(weights.values()))

    def minus(self, other: "LineScores") -> "Differences":
        return Differences(self.values, other.values, self.row_weights, other.row_weights)

    def effective_context(self, threshold: float) -> EffectiveContext:
        reached, shows_limit = None, False
        for bin in self.bins:
            rows, estimate = self.by_bin[bin], self.estimate(bin_figure(bin))
            asked = sum(rows.epochs.values())
            overflowed = rows.outcomes[Outcome.CONTEXT_OVERFLOW]
            if 2 * overflowed > asked:
                shows_limit = True
                break
            # A bin that mostly failed, or was never finished, says nothing about the model.
            if not rows.scored or 2 * sum(1 for attempt in rows.attempts if attempt.scores) < asked - overflowed:
                continue
            if estimate.mean >= threshold:
                reached, shows_limit = bin, False
            elif not any(attempt.prompt_cut for attempt in rows.attempts):
                shows_limit = True
                if estimate.high < threshold:
                    break
        return EffectiveContext(
            reached.top if reached else None, not shows_limit, bool(reached and self.by_bin[reached].partial)
        )


class Differences:
    """One side minus the other, on the rows that both have."""

    def __init__(
        self,
        mine: Mapping[Bin, Mapping[str, RowMean]],
        theirs: Mapping[Bin, Mapping[str, RowMean]],
        *row_weights: Mapping[Bin, float],
    ) -> None:
        self.spreads: dict[Bin, Spread] = {}
        self.stands_for: dict[Bin, float] = {}
        for bin in sorted(mine.keys() & theirs.keys()):
            own, other = mine[bin], theirs[bin]
            if paired := [RowMean(own[r].score - other[r].score, own[r].cluster) for r in own if r in other]:
                self.spreads[bin] = spread_of(paired)
                # The pairs stand for the rows that both sides could have scored.
                self.stands_for[bin] = min(
                    len(side[bin]) * w[bin] for side, w in zip((mine, theirs), row_weights, strict=True)
                )

    def rows(self, figure: Figure) -> int:
        return int(sum(self.spreads[bin].rows for bin in figure.weights(self.stands_for)))

    def estimate(self, figure: Figure, times: float = 1) -> Estimate:
        """With `times`, what a sample that many times as large would show if it were like this one."""
        weights = figure.weights(self.stands_for)
        return estimate_difference([(weight, self.spreads[bin].times(times)) for bin, weight in weights.items()])
