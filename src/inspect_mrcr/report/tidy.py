"""The tidy table: a row for each line and figure. Everything that is shown is drawn from it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from inspect_ai.model import ModelCost

from inspect_mrcr._util.files import joint_sha256
from inspect_mrcr._util.memory import collector_paused
from inspect_mrcr.calls.model_facts import advertised_window
from inspect_mrcr.calls.prices import BATCH_SHARE, dollars, price_of
from inspect_mrcr.report.aggregates import BinRows, Differences, EffectiveContext, LineScores
from inspect_mrcr.report.figures import MEAN_ALL, Figure, area_to, parse_figure, range_label, report_figures
from inspect_mrcr.report.lines import Line, Table, lines_called
from inspect_mrcr.report.logs import ERROR, Attempt
from inspect_mrcr.report.statistics import Estimate
from inspect_mrcr.rules.bins import K, M
from inspect_mrcr.rules.outcomes import Outcome

OUTCOMES = [*(outcome.value for outcome in Outcome), ERROR]


@dataclass(frozen=True)
class ReportOptions:
    metric: str | None = "official"
    """None for the one that suits each table."""
    threshold: float = 0.85
    baseline: str | None = None
    overflow_is_zero: bool = False
    rank_by: str | None = None
    windows: Mapping[str, int | None] = field(default_factory=dict)
    prices: Mapping[str, ModelCost] = field(default_factory=dict)


@dataclass(frozen=True)
class Spending:
    input_tokens: int
    """Cached ones included."""
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    seconds_per_row: float
    dollars: float


@dataclass(frozen=True)
class Result:
    """One figure of one line."""

    figure: Figure
    range: str
    estimate: Estimate
    exact_match: float
    strict: float
    partial: bool
    sampled: bool
    rows_source: int
    rows_selected: int
    rows_scored: int
    outcomes: Counter[str]
    prompt_cut: int
    needle_visible: float
    spending: Spending
    difference: Estimate
    rows_paired: int | None

    @property
    def is_blank(self) -> bool:
        return math.isnan(self.estimate.mean)


@dataclass
class LineResults:
    scores: LineScores
    results: dict[str, Result]
    """By the figure's name."""
    effective_context: EffectiveContext
    window: int | None
    rank: int | None = None
    shared_rank: int | None = None
    """The rank of the first line in a run of lines that can't be told apart from it."""

    @property
    def line(self) -> Line:
        return self.scores.line

    @property
    def whole(self) -> Result:
        return self.results[MEAN_ALL.name]


@dataclass(frozen=True)
class TidyTable:
    """One table of comparable lines, best first."""

    source: Table
    options: ReportOptions
    metric: str
    figures: list[Figure]
    lines: list[LineResults]
    ranked_by: Figure | None
    baseline: Line | None

    @property
    def headline(self) -> Figure:
        return self.ranked_by or MEAN_ALL

    @property
    def sha256(self) -> str:
        return joint_sha256(sorted({log.record.sha256 for log in self.source.logs}))

    def rows(self) -> list[dict[str, Any]]:
        """The report's columns. Users' programs read these, so none may change its meaning."""
        return [self._row(line, result) for line in self.lines for result in line.results.values()]

    def _row(self, line: LineResults, result: Result) -> dict[str, Any]:
        (model, label, settings), context = line.line.identity, line.effective_context
        return {
            **self.source.measurement._asdict(),
            "sha256": self.sha256,
            "metric": self.metric,
            "line": line.line.name,
            "model": model,
            "label": label,
            "settings": settings,
            "selection": line.line.selection,
            "figure": result.figure.name,
            "range": result.range,
            "score": result.estimate.mean,
            "low": result.estimate.low,
            "high": result.estimate.high,
            "exact_match": result.exact_match,
            "strict": result.strict,
            "partial": result.partial,
            "sampled": result.sampled,
            "rows_source": result.rows_source,
            "rows_selected": result.rows_selected,
            "rows_scored": result.rows_scored,
            **{outcome: result.outcomes[outcome] for outcome in OUTCOMES if outcome != Outcome.EMPTY_REPLY},
            "prompt_cut": result.prompt_cut,
            "input_tokens": result.spending.input_tokens,
            "output_tokens": result.spending.output_tokens,
            "difference": result.difference.mean,
            "difference_low": result.difference.low,
            "difference_high": result.difference.high,
            "rows_paired": result.rows_paired,
            "baseline": self.baseline and self.baseline.name,
            "unfinished": line.line.unfinished,
            "rank": line.rank,
            "ranked_by": self.ranked_by and self.ranked_by.name,
            "threshold": self.options.threshold,
            "effective_context": context.tokens,
            "effective_context_at_least": bool(context.tokens and context.is_lower_bound),
            "effective_context_partial": context.is_partial,
            "advertised_window": advertised_window(model),
            # New columns go last, for programs that read them by position.
            "empty_reply": result.outcomes[Outcome.EMPTY_REPLY],
            "needle_visible": result.needle_visible,
            "shared_rank": line.shared_rank,
            "over_questions": result.estimate.is_over_questions,
            "overflow": "zero" if self.options.overflow_is_zero else "unscored",
            "window": line.window,
            "cached_tokens": result.spending.cached_tokens,
            "reasoning_tokens": result.spending.reasoning_tokens,
            "seconds_per_row": result.spending.seconds_per_row,
            "dollars": result.spending.dollars,
            "imported": line.line.is_imported,
            "used_tools": line.line.used_tools,
        }


def tidy_tables(tables: list[Table], options: ReportOptions) -> list[TidyTable]:
    lines = [line for table in tables for line in table.lines]
    baselines = lines_called(options.baseline, lines, "--baseline") if options.baseline else []
    with collector_paused():
        return [_tidy(table, options, next((b for b in baselines if b in table.lines), None)) for table in tables]


def _tidy(table: Table, options: ReportOptions, baseline: Line | None) -> TidyTable:
    metric = options.metric or ("right-needle" if table.has_near_identical_needles else "official")
    scores = [LineScores(line, metric, options.overflow_is_zero) for line in table.lines]
    bins = sorted({bin for line in scores for bin in line.bins})
    figures = report_figures(bins)
    chosen = parse_figure(options.rank_by, bins) if options.rank_by else None
    if chosen and chosen not in figures:
        figures.insert(-1, chosen)
    base = next((each for each in scores if each.line is baseline), None)
    lines = [_line_results(each, figures, each.minus(base) if base else None, options) for each in scores]
    ranked_by, ranked = _ranking(lines, figures, chosen)
    if ranked_by:
        _give_ranks(ranked, ranked_by)
    lines.sort(key=lambda each: (each.rank or math.inf, each.line.name))
    return TidyTable(table, options, metric, figures, lines, ranked_by, baseline)


def _line_results(
    scores: LineScores, figures: list[Figure], differences: Differences | None, options: ReportOptions
) -> LineResults:
    spending = {bin: _spending(scores.by_bin[bin].attempts, options.prices) for bin in scores.bins}
    results = {}
    for figure in figures:
        bins = figure.bins or scores.bins
        parts: list[BinRows] = [scores.by_bin[bin] for bin in bins]
        attempts = [attempt for part in parts for attempt in part.attempts]
        visible = [attempt.needle_visible for attempt in attempts if attempt.needle_visible is not None]
        spent = [spending[bin] for bin in bins if scores.by_bin[bin].attempts]
        seconds = [attempt.seconds for attempt in attempts if attempt.scores and attempt.seconds is not None]
        results[figure.name] = Result(
            figure=figure,
            range=range_label(figure.bins or sorted(scores.values)),
            estimate=scores.estimate(figure),
            exact_match=scores.side_mean("exact", figure),
            strict=scores.side_mean("strict", figure),
            partial=any(part.partial for part in parts),
            sampled=any(part.sampled for part in parts),
            rows_source=sum(part.in_source for part in parts),
            rows_selected=sum(len(part.epochs) for part in parts),
            rows_scored=sum(len(part.scored) for part in parts),
            outcomes=sum((part.outcomes for part in parts), Counter()),
            prompt_cut=sum(attempt.prompt_cut for attempt in attempts),
            needle_visible=sum(visible) / len(visible) if visible else math.nan,
            spending=Spending(
                input_tokens=sum(each.input_tokens for each in spent),
                cached_tokens=sum(each.cached_tokens for each in spent),
                output_tokens=sum(each.output_tokens for each in spent),
                reasoning_tokens=sum(each.reasoning_tokens for each in spent),
                seconds_per_row=fmean(seconds) if seconds else math.nan,
                dollars=sum(each.dollars for each in spent) if spent else math.nan,
            ),
            difference=differences.estimate(figure) if differences else Estimate(),
            rows_paired=differences.rows(figure) if differences else None,
        )
    model = scores.line.logs[0].model
    window = options.windows.get(model) or options.windows.get("") or advertised_window(model)
    return LineResults(scores, results, scores.effective_context(options.threshold), window)


def _spending(attempts: list[Attempt], prices: Mapping[str, ModelCost]) -> Spending:
    used = [usage for attempt in attempts for usage in attempt.usage]
    return Spending(
        input_tokens=sum(usage.fresh + usage.cache_read + usage.cache_write for usage in used),
        cached_tokens=sum(usage.cache_read for usage in used),
        output_tokens=sum(usage.output for usage in used),
        reasoning_tokens=sum(usage.reasoning for usage in used),
        seconds_per_row=math.nan,
        dollars=sum(attempt_dollars(attempt, prices) for attempt in attempts) if used else 0.0,
    )


def attempt_dollars(attempt: Attempt, prices: Mapping[str, ModelCost]) -> float:
    """NaN if a model has no price here and the log has no cost."""
    total = 0.0
    for usage in attempt.usage:
        if price := price_of(prices, usage.model):
            share = BATCH_SHARE if attempt.is_batched else 1
            total += share * dollars(price, usage.fresh, usage.output, usage.cache_read, usage.cache_write)
        else:
            total += math.nan if usage.logged_cost is None else usage.logged_cost
    return total


def _ranking(
    lines: list[LineResults], figures: list[Figure], chosen: Figure | None
) -> tuple[Figure | None, list[LineResults]]:
    """The figure that the most lines completed (the longer one, if equal), and those lines."""

    def completed(figure: Figure, span: str | None = None) -> tuple[Figure, list[LineResults]]:
        results = ((line, line.results[figure.name]) for line in lines)
        return figure, [line for line, r in results if span in (None, r.range) and not (r.partial or r.is_blank)]

    means = [completed(MEAN_ALL, span) for span in sorted({line.whole.range for line in lines})]
    if chosen:
        choices = means if chosen == MEAN_ALL else [completed(chosen)]
    else:
        choices = [completed(area_to(M)), completed(area_to(128 * K))]
        if not any(ranked for _, ranked in choices):
            # Means of all rows compare only over the same bins. Failing that, a single bin does.
            choices = means + [completed(figure) for figure in reversed(figures) if figure.kind == "bin"]
    figure, ranked = max(choices, key=lambda choice: len(choice[1]))
    return figure if ranked else None, ranked


def _give_ranks(lines: list[LineResults], figure: Figure) -> None:
    def score(line: LineResults) -> float:
        return line.results[figure.name].estimate.mean

    first = None
    for line in sorted(lines, key=score, reverse=True):
        line.rank = 1 + sum(score(other) > score(line) + 1e-12 for other in lines)
        if first is None or _is_shown_better(first, line, figure):
            first = line
        line.shared_rank = first.rank


def _is_shown_better(better: LineResults, worse: LineResults, figure: Figure) -> bool:
    paired = better.scores.minus(worse.scores)
    fewest = min(line.results[figure.name].rows_scored for line in (better, worse))
    if 2 * paired.rows(figure) >= fewest:
        return paired.estimate(figure).low > 0
    # They ran other rows, so Newcombe's interval for independent samples applies.
    high, low = (line.results[figure.name].estimate for line in (better, worse))
    return high.mean - low.mean > math.hypot(high.mean - high.low, low.high - low.mean)
