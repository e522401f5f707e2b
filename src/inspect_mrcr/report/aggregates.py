"""One line's figures: each bin, the aggregates that labs quote, and its effective context."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from inspect_mrcr.report.lines import Line
from inspect_mrcr.report.logs import ERROR, Attempt
from inspect_mrcr.report.statistics import Bootstrap, Estimate, RowMean, area_weights, wilson
from inspect_mrcr.rules.bins import Bin, K, M, bin_of_id, bins_between, span_label
from inspect_mrcr.rules.outcomes import Outcome

TO_128K, TO_1M = bins_between(4 * K, 128 * K), bins_between(4 * K, M)
AGGREGATES = {"mean_to_128k": TO_128K, "auc_to_128k": TO_128K, "auc_to_1m": TO_1M, "mean_all": None}
"""By name, the bins that each needs. The last takes whichever were scored."""
OUTCOMES = [*(outcome.value for outcome in Outcome), ERROR]


@dataclass
class _Cell:
    """A line's rows in one bin."""

    in_source: int = 0
    epochs: dict[str, int] = field(default_factory=dict)
    """How many were asked for, by selected row."""
    too_long: set[str] = field(default_factory=set)
    attempts: list[Attempt] = field(default_factory=list)
    scored: dict[str, list[Attempt]] = field(default_factory=lambda: defaultdict(list))

    def values(self, metric: str) -> dict[str, RowMean]:
        return {
            row: RowMean(fmean([a.scores[metric] for a in epochs if a.scores]), epochs[0].cluster)
            for row, epochs in self.scored.items()
        }

    @property
    def partial(self) -> bool:
        return (
            bool(self.too_long - self.scored.keys())
            or any(len(self.scored.get(row, ())) < epochs for row, epochs in self.epochs.items())
            or any(attempt.prompt_cut for attempt in self.attempts)
        )

    @property
    def sampled(self) -> bool:
        return 0 < len(self.epochs.keys() | self.too_long) < self.in_source


class LineFigures:
    def __init__(self, line: Line, metric: str) -> None:
        self.line = line
        cells: dict[Bin, _Cell] = defaultdict(_Cell)
        for log in line.logs:
            for label, count in log.record.source_rows.items():
                cell = cells[Bin.named(label)]
                cell.in_source = max(cell.in_source, count)
            for row in log.record.too_long:
                cells[bin_of_id(row)].too_long.add(row)
        for row, count in Counter(row for row, _ in line.wanted).items():
            cells[bin_of_id(row)].epochs[row] = count
        for attempt in line.attempts.values():
            cell = cells[bin_of_id(attempt.row)]
            cell.attempts.append(attempt)
            if attempt.scores:
                cell.scored[attempt.row].append(attempt)
        self._cells = cells
        self.bins = sorted(bin for bin, cell in cells.items() if cell.epochs or cell.too_long)
        self.values = {bin: cells[bin].values(metric) for bin in self.bins}
        self._estimates = {bin: wilson(list(values.values())) for bin, values in self.values.items()}
        self._sides = {
            name: {bin: [value.score for value in cells[bin].values(name).values()] for bin in self.bins}
            for name in ("exact", "strict")
        }

    def rows(self, bins: list[Bin], baseline: "LineFigures | None") -> list[dict[str, Any]]:
        """A row of the tidy table for each of the table's bins, and for each aggregate."""
        own = Bootstrap({bin: list(values.values()) for bin, values in self.values.items()})
        paired = Bootstrap(self._differences(baseline) if baseline else {})
        rows = []
        for name, span in [*((bin.label, (bin,)) for bin in bins), *AGGREGATES.items()]:
            weights, paired_weights = (_weights(name, span, source.sizes) for source in (own, paired))
            estimate = own.estimate(weights) if name in AGGREGATES else self._estimates.get(Bin.named(name), Estimate())
            difference = paired.estimate(paired_weights)
            cells = [self._cells[bin] for bin in span or self.bins]
            is_blank = math.isnan(estimate.mean)
            rows.append(
                {
                    "figure": name,
                    "range": _range(span or sorted(own.sizes)),
                    "score": estimate.mean,
                    "low": estimate.low,
                    "high": estimate.high,
                    "exact_match": math.nan if is_blank else self._side("exact", weights),
                    "strict": math.nan if is_blank else self._side("strict", weights),
                    "partial": any(cell.partial for cell in cells),
                    "sampled": any(cell.sampled for cell in cells),
                    **_counts(cells),
                    "difference": difference.mean,
                    "difference_low": difference.low,
                    "difference_high": difference.high,
                    "rows_paired": sum(paired.sizes.get(bin, 0) for bin in paired_weights) if baseline else None,
                }
            )
        return rows

    def effective_context(self, threshold: float) -> dict[str, Any]:
        reached = None
        for bin, estimate in self._estimates.items():
            if estimate.mean >= threshold:
                reached = bin
            elif estimate.high < threshold:
                break
        longer_was_run = any(self._cells[bin].attempts for bin in self.bins if reached and bin > reached)
        return {
            "effective_context": reached and reached.top,
            "effective_context_at_least": bool(reached and not longer_was_run),
            "effective_context_partial": bool(reached and self._cells[reached].partial),
        }

    def _side(self, name: str, weights: dict[Bin, float]) -> float:
        return fmean([fmean(self._sides[name][bin]) for bin in weights], list(weights.values()))

    def _differences(self, baseline: "LineFigures") -> dict[Bin, list[RowMean]]:
        return {
            bin: [
                RowMean(value.score - theirs[row].score, value.cluster) for row, value in mine.items() if row in theirs
            ]
            for bin, mine in self.values.items()
            if (theirs := baseline.values.get(bin))
        }


def _weights(name: str, span: tuple[Bin, ...] | None, sizes: dict[Bin, int]) -> dict[Bin, float]:
    if span and name.startswith("auc"):
        return area_weights(span)
    return {bin: sizes.get(bin, 0) if name in AGGREGATES else 1 for bin in span or sizes}


def _counts(cells: list[_Cell]) -> dict[str, Any]:
    attempts = [attempt for cell in cells for attempt in cell.attempts]
    visible = [attempt.needle_visible for attempt in attempts if attempt.needle_visible is not None]
    outcomes = Counter(attempt.outcome for attempt in attempts)
    return {
        "rows_source": sum(cell.in_source for cell in cells),
        "rows_selected": sum(len(cell.epochs) for cell in cells),
        "rows_scored": sum(len(cell.scored) for cell in cells),
        "outcomes": {outcome: outcomes[outcome] for outcome in OUTCOMES},
        "prompt_cut": sum(attempt.prompt_cut for attempt in attempts),
        "needle_visible": fmean(visible) if visible else math.nan,
        "input_tokens": sum(attempt.input_tokens for attempt in attempts),
        "output_tokens": sum(attempt.output_tokens for attempt in attempts),
    }


def _range(bins: list[Bin] | tuple[Bin, ...]) -> str:
    """Adjacent bins as one span: `4k-32k, 128k-256k`."""
    firsts = [bin for bin in bins if Bin(bin.bottom) not in bins]
    lasts = [bin for bin in bins if Bin(2 * bin.top) not in bins]
    return ", ".join(map(span_label, firsts, lasts))
