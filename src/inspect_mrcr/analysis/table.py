"""A table has a line for each comparable run, with its value of each figure. All that is shown is drawn from it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from inspect_mrcr._util.files import joint_sha256
from inspect_mrcr.analysis.bill import Bill
from inspect_mrcr.analysis.figures import (
    MEAN_ALL,
    Figure,
    area_over,
    parse_figure,
    range_label,
    report_figures,
)
from inspect_mrcr.analysis.run_scores import Differences, EffectiveContext, RunScores
from inspect_mrcr.analysis.statistics import Estimate
from inspect_mrcr.ledger.reading import Ledger
from inspect_mrcr.ledger.records import Measurement, Result, Status
from inspect_mrcr.ledger.runs import Run, runs_called
from inspect_mrcr.options import Selection
from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.rules.copies import NEAR_IDENTICAL
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.protocols import CUSTOM_DATASET
from inspect_mrcr.runtime.providers.model_facts import advertised_window
from inspect_mrcr.runtime.providers.prices import PriceBook


@dataclass(frozen=True)
class ReportOptions:
    metric: str | None = "official"
    """With None, each table gets the metric that suits it."""
    threshold: float = 0.85
    baseline: str | None = None
    overflow_is_zero: bool = False
    rank_by: str | None = None
    windows: Mapping[str, int | None] = field(default_factory=dict)
    prices: PriceBook = field(default_factory=PriceBook)


class FigureValue:
    """One figure of one line, with the results that it rests on."""

    def __init__(self, figure: Figure, scores: RunScores, differences: Differences | None) -> None:
        parts = [scores.rows_in(bin) for bin in figure.bins or scores.by_bin]
        self.figure = figure
        self.scores = scores
        self.range = range_label(figure.bins or sorted(scores.values))
        self.estimate = scores.estimate(figure)
        self.is_blank = math.isnan(self.estimate.mean)
        self.partial = any(part.partial for part in parts)
        self.can_be_ranked = not self.is_blank and not any(part.lost_rows for part in parts)
        self.sampled = any(0 < part.drawn < part.in_range for part in parts)
        self.rows_source = sum(part.in_source for part in parts)
        self.rows_selected = sum(part.drawn - part.statuses[Status.TOO_LONG] for part in parts)
        self.rows_scored = sum(len(part.scored) for part in parts)
        self.results: list[Result] = [result for part in parts for result in part.results]
        self.difference = differences.estimate(figure) if differences else Estimate()
        self.rows_paired = differences.rows(figure) if differences else None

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


@dataclass(eq=False)
class Line:
    """A run, as the report shows it."""

    run: Run
    scores: RunScores
    values: dict[str, FigureValue]
    """They are keyed by the figure's name."""
    effective_context: EffectiveContext
    window: int | None
    bill: Bill
    rank: int | None = None
    shared_rank: int | None = None
    """A line that can't be told apart from a better one shares its rank."""

    @property
    def name(self) -> str:
        return self.run.short_name

    @property
    def whole(self) -> FigureValue:
        return self.values[MEAN_ALL.name]

    @property
    def unit(self) -> str:
        return "rows" if self.run.epochs == 1 else "replies"

    def dollars_for_100_rows(self, figure: Figure) -> float:
        """Lines may have run samples of different sizes."""
        billed = sum(bool(result.usage) for result in self.values[figure.name].results)
        return 100 * self.bill.dollars(figure.bins) / billed if billed else math.nan

    @property
    def used_tools(self) -> bool:
        return any(result.used_tools for result in self.whole.results)


@dataclass(frozen=True)
class Table:
    lines: list[Line]
    """The best comes first."""
    options: ReportOptions
    metric: str
    figures: list[Figure]
    headline: Figure
    ranked_by: Figure | None
    """This is the headline, if any line completed it."""
    baseline: Run | None
    has_near_identical_needles: bool

    @property
    def measurement(self) -> Measurement:
        return self.lines[0].run.settings.measurement

    def headline_of(self, line: Line) -> FigureValue:
        return line.values[self.headline.name]

    @property
    def bin_figures(self) -> list[Figure]:
        return [figure for figure in self.figures if figure.kind == "bin" and not figure.is_shared]

    @property
    def sha256(self) -> str:
        return joint_sha256(sorted({log.record.sha256 for line in self.lines for log in line.run.logs}))


def build_tables(ledger: Ledger, options: ReportOptions) -> list[Table]:
    baselines = runs_called(options.baseline, ledger.runs, "--baseline") if options.baseline else []
    return [_table(runs, options, baselines) for runs in ledger.groups]


def _table(runs: list[Run], options: ReportOptions, baselines: list[Run]) -> Table:
    needles_are_alike = _has_near_identical_needles(runs)
    metric = options.metric or ("right-needle" if needles_are_alike else "official")
    as_zero = [Status.OVERFLOW] if options.overflow_is_zero else []
    scores = [RunScores(run, metric, as_zero) for run in runs]
    bins = sorted({bin for each in scores for bin in each.by_bin})
    figures = report_figures(bins)
    left_out = _rows_left_out(runs)
    shared = [RunScores(run, metric, as_zero, left_out) for run in runs] if left_out else scores
    if not all(each.by_bin for each in shared):  # their ranges don't meet
        shared, left_out = scores, set()
    headline = parse_figure(options.rank_by, bins) if options.rank_by else _default_figure(shared)
    if set(map(bin_of_id, left_out)) & set(headline.bins or bins):
        headline = headline.on_shared_rows()
    if headline not in figures:
        figures.insert(-1, headline)
    baseline = next((run for run in runs if run in baselines), None)
    whole_values = _values(scores, [figure for figure in figures if not figure.is_shared], baseline)
    shared_values = _values(shared, [figure for figure in figures if figure.is_shared], baseline)
    lines = []
    for each in scores:
        values = whole_values[each.run] | shared_values[each.run]
        lines.append(_line(each, {figure.name: values[figure.name] for figure in figures}, options))
    ranked_by = _rank_lines(lines, headline)
    lines.sort(key=lambda line: (line.rank or math.inf, line.run.name))
    return Table(lines, options, metric, figures, headline, ranked_by, baseline, needles_are_alike)


def _values(scores: list[RunScores], figures: list[Figure], baseline: Run | None) -> dict[Run, dict[str, FigureValue]]:
    theirs = next((each for each in scores if each.run is baseline), None)
    values = {}
    for each in scores:
        differences = Differences(each, theirs) if theirs else None
        values[each.run] = {figure.name: FigureValue(figure, each, differences) for figure in figures}
    return values


def _line(scores: RunScores, values: dict[str, FigureValue], options: ReportOptions) -> Line:
    run, model = scores.run, scores.run.settings.model
    window = options.windows.get(model) or options.windows.get("") or run.window or advertised_window(model)
    return Line(run, scores, values, scores.effective_context(options.threshold), window, Bill(run, options.prices))


def _rows_left_out(runs: list[Run]) -> set[str]:
    """The rows that some run's range or length filter leaves out, whether or not that run drew them."""
    rows = {row for run in runs for row in run.out_of_range | run.rows_with(Status.TOO_LONG)}
    results = [result for run in runs for result in run.results.values()]
    for selection in (Selection.from_json(selection) for run in runs for selection in run.selections):
        if limit := selection.max_row_tokens:
            rows |= {result.row for result in results if selection.has(result.bin) and result.length > limit}
    return rows


def _has_near_identical_needles(runs: list[Run]) -> bool:
    """The task records this. In a log from before it did, the ratios of wrong needles show it."""
    if runs[0].settings.measurement.dataset != CUSTOM_DATASET:
        return False
    if any(log.record.near_identical_needles for run in runs for log in run.logs):
        return True
    results = [result for run in runs for result in run.results.values()]
    wrong = [result.scores["official"] for result in results if result.diagnosis is Outcome.WRONG_NEEDLE]
    return bool(wrong) and fmean(wrong) > NEAR_IDENTICAL


def _shared_bins(scores: list[RunScores]) -> list[Bin]:
    """The bins that every run was asked for, or if there are none, those that the most of them were."""
    asked = Counter(bin for each in scores for bin in each.by_bin)
    return sorted(bin for bin, runs in asked.items() if runs == max(asked.values()))


def _default_figure(scores: list[RunScores]) -> Figure:
    """The area over the bins that were asked for, as in `plan` and `compare`, as far as any run could go."""
    bins = _shared_bins(scores)
    for length in range(len(bins), 0, -1):
        if any(all(each.has_all_of(bin) for bin in bins[:length]) for each in scores):
            return area_over(bins[:length])
    return area_over([bin for bin in bins if any(bin in each.values for each in scores)] or bins)


def _rank_lines(lines: list[Line], figure: Figure) -> Figure | None:
    """Rank the lines that completed the figure, and return it if there are any."""
    whole = [line for line in lines if line.values[figure.name].can_be_ranked]
    # Means of all rows compare only over the same bins.
    spans = Counter(line.values[figure.name].range for line in whole)
    ranked = [line for line in whole if line.values[figure.name].range == spans.most_common(1)[0][0]]
    _give_ranks(ranked, figure)
    return figure if ranked else None


def _give_ranks(lines: list[Line], figure: Figure) -> None:
    def score(line: Line) -> float:
        return line.values[figure.name].estimate.mean

    first = None
    for line in sorted(lines, key=score, reverse=True):
        line.rank = 1 + sum(score(other) > score(line) + 1e-12 for other in lines)
        if first is None or is_shown_better(first.values[figure.name], line.values[figure.name]):
            first = line
        line.shared_rank = first.rank


def is_shown_better(better: FigureValue, worse: FigureValue) -> bool:
    paired = Differences(better.scores, worse.scores)
    if 2 * paired.rows(better.figure) >= min(better.rows_scored, worse.rows_scored):
        return paired.estimate(better.figure).low > 0
    # They ran other rows, so Newcombe's interval for independent samples applies.
    high, low = better.estimate, worse.estimate
    return high.mean - low.mean > math.hypot(high.mean - high.low, low.high - low.mean)
