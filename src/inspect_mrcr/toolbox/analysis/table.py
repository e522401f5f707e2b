"""A table has a line for each comparable run, with its value of each aggregate."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from inspect_mrcr._util.files import joint_sha256
from inspect_mrcr.providers.model_facts import advertised_window
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.toolbox.analysis.aggregates import (
    MEAN_ALL,
    Aggregate,
    area_over,
    bin_aggregate,
    parse_aggregate,
    report_aggregates,
)
from inspect_mrcr.toolbox.analysis.lengths import Lengths
from inspect_mrcr.toolbox.analysis.ranks import Rank, ranks_of
from inspect_mrcr.toolbox.analysis.run_scores import Differences, EffectiveContext, RunScores
from inspect_mrcr.toolbox.analysis.series import Series, series_in
from inspect_mrcr.toolbox.analysis.values import AggregateValue
from inspect_mrcr.toolbox.analysis.wrong_needles import default_metric, has_near_identical_needles
from inspect_mrcr.toolbox.ledger.names import runs_called
from inspect_mrcr.toolbox.ledger.reading import Ledger
from inspect_mrcr.toolbox.ledger.records import Measurement, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.spending import Bill


@dataclass(frozen=True)
class ReportOptions:
    metric: str | None = "official"
    """With None, each table gets the metric that suits it."""
    threshold: float = 0.85
    baseline: str | None = None
    overflow_is_zero: bool = False
    rank_by: str | None = None
    edges: tuple[int, ...] = ()
    """The lengths at which to cut the scores."""
    windows: Mapping[str, int | None] = field(default_factory=dict)
    prices: PriceBook = field(default_factory=PriceBook)
    replies: bool = False
    """The rows' texts may be shown."""

    @property
    def as_zero(self) -> list[Status]:
        return [Status.OVERFLOW] if self.overflow_is_zero else []


@dataclass(eq=False)
class Line:
    """One line of a table: a run, with its scores, rank and cost."""

    run: Run
    scores: RunScores
    values: dict[Aggregate, AggregateValue]
    headline: AggregateValue
    rank: Rank | None
    effective_context: EffectiveContext
    window: int | None
    bill: Bill

    @property
    def name(self) -> str:
        return self.run.short_name

    @property
    def whole(self) -> AggregateValue:
        return self.values[MEAN_ALL]

    def dollars(self, value: AggregateValue) -> float:
        return self.bill.dollars(None if value is self.whole else value.rows)

    @property
    def used_tools(self) -> bool:
        return any(result.used_tools for result in self.whole.results)

    @cached_property
    def needle_visible(self) -> float:
        return self.scores.needle_visible(MEAN_ALL)

    @property
    def is_reference(self) -> bool:
        return self.run.settings.model.startswith("mrcr/")


@dataclass(frozen=True, eq=False)
class Table:
    lines: list[Line]
    """Best first, and then each series in order."""
    rivals: list[Line]
    """The lines that are ranked against each other."""
    series: list[Series]
    options: ReportOptions
    metric: str
    aggregates: list[Aggregate]
    bin_aggregates: list[Aggregate]
    length_aggregates: list[Aggregate]
    """The bins, cut at the lengths that the user chose."""
    headline: Aggregate
    """The aggregate that they are ranked by."""
    baseline: Line | None
    has_near_identical_needles: bool

    @property
    def measurement(self) -> Measurement:
        return self.lines[0].run.settings.measurement

    @property
    def ranked_by(self) -> Aggregate | None:
        return self.headline if self.lines[0].rank else None

    @property
    def hides_needles(self) -> bool:
        """Whether some solver kept a needle from the model."""
        return any(line.needle_visible < 1 for line in self.lines)

    @property
    def sha256(self) -> str | None:
        hashes = sorted({sha256 for line in self.lines if (sha256 := line.run.sha256)})
        return joint_sha256(hashes) if hashes else None


def build_tables(ledger: Ledger, options: ReportOptions) -> list[Table]:
    baselines = runs_called(options.baseline, ledger.runs, "--baseline") if options.baseline else []
    return [_table(runs, options, baselines) for runs in ledger.groups]


def _table(runs: list[Run], options: ReportOptions, baselines: list[Run]) -> Table:
    metric = options.metric or default_metric(runs)
    scores = {run: RunScores.of(run, metric, options.as_zero) for run in runs}
    bins = sorted({bin for each in scores.values() for bin in each.by_bin})
    scores_for = dict.fromkeys(report_aggregates(bins), scores)

    headline, headline_scores = _choose_headline(scores, bins, options.rank_by, options.as_zero)
    whole = scores_for.pop(MEAN_ALL)  # it stays last
    scores_for |= {headline: headline_scores, MEAN_ALL: whole}
    bin_aggregates = length_aggregates = list(map(bin_aggregate, bins))
    if options.edges:
        lengths = Lengths(runs)
        length_aggregates = lengths.aggregates(bins, options.edges)
        for aggregate in length_aggregates:
            if aggregate.kind == "range":
                scores_for[aggregate] = {run: lengths.scores_in(aggregate, scores[run]) for run in runs}

    baseline = next((run for run in runs if run in baselines), None)
    of_baseline = _values(baseline, scores_for, {}) if baseline else {}
    values = {run: _values(run, scores_for, of_baseline) for run in runs}
    series = series_in(runs, baseline)
    rivals = _rivals(runs, series)
    ranks = ranks_of([values[run][headline] for run in runs if run in rivals])
    lines = [_line(scores[run], values[run], headline, ranks, options) for run in runs]
    places = {run: place for place, run in enumerate(run for each in series for run in each.runs)}
    lines.sort(key=lambda line: (line.rank or (math.inf,), places.get(line.run, -1), line.run.name))
    return Table(
        lines=lines,
        rivals=[line for line in lines if line.run in rivals],
        series=series,
        options=options,
        metric=metric,
        aggregates=list(scores_for),
        bin_aggregates=bin_aggregates,
        length_aggregates=length_aggregates,
        headline=headline,
        baseline=next((line for line in lines if line.run is baseline), None),
        has_near_identical_needles=has_near_identical_needles(runs),
    )


def _rivals(runs: list[Run], series: list[Series]) -> set[Run]:
    """The runs to rank. A series is ranked by its latest run, and not at all if it has the table to itself."""
    if len(series) == 1 and set(runs) == {*series[0].runs, series[0].baseline}:
        return set()
    return set(runs) - {run for each in series for run in each.runs[:-1]}


def _values(
    run: Run, scores_for: dict[Aggregate, dict[Run, RunScores]], of_baseline: dict[Aggregate, AggregateValue]
) -> dict[Aggregate, AggregateValue]:
    values = {}
    differences: dict[RunScores, Differences] = {}  # most aggregates are of the same scores
    for aggregate, scores in scores_for.items():
        baseline = of_baseline.get(aggregate)
        if baseline and scores[run] not in differences:
            differences[scores[run]] = Differences(scores[run], baseline.scores)
        values[aggregate] = AggregateValue(aggregate, scores[run], baseline, differences.get(scores[run]))
    return values


def _line(
    scores: RunScores,
    values: dict[Aggregate, AggregateValue],
    headline: Aggregate,
    ranks: dict[AggregateValue, Rank],
    options: ReportOptions,
) -> Line:
    run, model = scores.run, scores.run.settings.model
    return Line(
        run=run,
        scores=scores,
        values=values,
        headline=values[headline],
        rank=ranks.get(values[headline]),
        effective_context=scores.effective_context(options.threshold),
        window=options.windows.get(model) or options.windows.get("") or run.window or advertised_window(model),
        bill=Bill(run, options.prices),
    )


def _choose_headline(
    scores: dict[Run, RunScores], bins: list[Bin], rank_by: str | None, as_zero: list[Status]
) -> tuple[Aggregate, dict[Run, RunScores]]:
    """The aggregate to rank by, and the runs' scores on its rows."""
    left_out = _rows_left_out(list(scores))
    shared = scores
    if left_out:
        shared = {run: RunScores.of(run, each.metric, as_zero, left_out) for run, each in scores.items()}
    if not all(each.by_bin for each in shared.values()):  # their ranges don't meet
        shared, left_out = scores, set()
    aggregate = parse_aggregate(rank_by, bins) if rank_by else _default_aggregate(list(shared.values()))
    if set(map(bin_of_id, left_out)) & set(aggregate.bins or bins):
        return aggregate.on_shared_rows(), shared
    return aggregate, scores


def _rows_left_out(runs: list[Run]) -> set[str]:
    """The rows that some run's range or length filter leaves out, whether or not that run drew them."""
    rows = {row for run in runs for row in run.out_of_range | run.rows_with(Status.TOO_LONG)}
    results = [result for run in runs for result in run.results.values()]
    for selection in {repr(selection): selection for run in runs for selection in run.selections}.values():
        if limit := selection.max_row_tokens:
            rows |= {result.row for result in results if selection.has(result.bin) and result.length > limit}
    bins = {result.row: result.bin for result in results}
    for table in (run for run in runs if not run.logs):  # it doesn't say which rows of a bin were out of its range
        rows |= {row for row, bin in bins.items() if table.rows_outside[bin]} - table.rows
    return rows


def _shared_bins(scores: list[RunScores]) -> list[Bin]:
    """The bins that every run was asked for, or if there are none, those that the most of them were."""
    asked = Counter(bin for each in scores for bin in each.by_bin)
    return sorted(bin for bin, runs in asked.items() if runs == max(asked.values()))


def _default_aggregate(scores: list[RunScores]) -> Aggregate:
    """The area over the bins that were asked for, as in `plan` and `compare`, as far as any run could go."""
    bins = _shared_bins(scores)
    for length in range(len(bins), 0, -1):
        if any(all(each.has_all_of(bin) for bin in bins[:length]) for each in scores):
            return area_over(bins[:length])
    return area_over([bin for bin in bins if any(bin in each.values for each in scores)] or bins)
