"""All that a report says, worked out once. Each of its formats only renders this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.rules.protocols import CUSTOM_DATASET
from inspect_mrcr.toolbox.analysis.causes import LostPoints, lost_points
from inspect_mrcr.toolbox.analysis.conclusion import Conclusion, Costs, conclusion_of, costs_of
from inspect_mrcr.toolbox.analysis.losses import Losses, Share, losses_of, mixture_of
from inspect_mrcr.toolbox.analysis.reference_scores import Ceiling, Published, ceiling_of, chance_of
from inspect_mrcr.toolbox.analysis.run_scores import differing_mean
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.trends import Trend, trend_of
from inspect_mrcr.toolbox.analysis.values import Contrast
from inspect_mrcr.toolbox.ledger.records import LoggedMean


@dataclass(frozen=True, eq=False)
class Findings:
    """All that the report says about one table."""

    table: Table
    conclusion: Conclusion
    costs: Costs
    against_baseline: dict[Line, Contrast]
    trends: list[Trend]
    lost_points: dict[Line, LostPoints]
    losses: Losses
    mixtures: dict[Line, list[Share]]
    differing_means: dict[Line, tuple[LoggedMean, float]]
    """Inspect's mean and ours, for the runs where they differ."""
    chance: float | None
    """What a needle picked at random scores, if that is known."""
    ceiling: Ceiling | None
    published: list[Published]
    """The figures of others that are of this same measurement."""

    @property
    def current_lines(self) -> list[Line]:
        """The runs that are ranked, or the latest run if the table is one series."""
        return self.table.rivals or self.trends[0].lines[-1:]

    def lines_to_show(self, most_rivals: int | None, most_of_a_series: int | None) -> list[Line]:
        shown = set(self.table.rivals[:most_rivals])
        for trend in self.trends:
            shown |= {trend.baseline, *trend.evenly_spaced(most_of_a_series)}
        return [line for line in self.table.lines if line in shown]


@dataclass(frozen=True)
class Study:
    findings: list[Findings]
    sets: list[list[Findings]]
    """The findings, grouped by set. The tables of one set differ only in their needle count."""
    losses: Losses
    """Over all the tables."""

    @property
    def line_names(self) -> list[str]:
        """Sorted by name, so that a run keeps its colour whatever it scores."""
        return sorted({line.name for findings in self.findings for line in findings.table.lines})


def study_of(tables: list[Table], published: Sequence[Published]) -> Study:
    findings = [_findings(table, published) for table in tables]
    return Study(findings, _sets(findings), losses_of(tables))


def _findings(table: Table, published: Sequence[Published]) -> Findings:
    costs = costs_of(table)
    mixtures = {line: mixture_of(line.run, table.metric) for line in table.lines}
    differing_means = {line: differing_mean(line.run) for line in table.lines}
    return Findings(
        table=table,
        conclusion=conclusion_of(table, costs),
        costs=costs,
        against_baseline=_against_baseline(table),
        trends=[trend_of(table, series) for series in table.series],
        lost_points={line: lost_points(line) for line in table.lines},
        losses=losses_of([table]),
        mixtures={line: shares for line, shares in mixtures.items() if shares},
        differing_means={line: other for line, other in differing_means.items() if other},
        chance=chance_of(table),
        ceiling=ceiling_of(table),
        published=_published_for(table, published),
    )


def _against_baseline(table: Table) -> dict[Line, Contrast]:
    if not (baseline := table.baseline):
        return {}
    in_series = {run for series in table.series for run in series.runs}  # their trends compare those
    others = [line for line in table.lines if line is not baseline and line.run not in in_series]
    contrasts = {line: Contrast.of(line.headline, baseline.headline) for line in others}
    return {line: contrast for line, contrast in contrasts.items() if contrast.is_known}


def _published_for(table: Table, published: Sequence[Published]) -> list[Published]:
    if table.metric != "official":
        return []
    has_score = {
        aggregate.name for line in table.lines for aggregate, value in line.values.items() if not value.is_blank
    }
    return [row for row in published if row.is_of(table.measurement) and row.figure in has_score]


def _sets(findings: list[Findings]) -> list[list[Findings]]:
    sets = grouped(findings, _set_of)
    sets = _split_where_a_count_repeats(sets, _typed_data)
    return _split_where_a_count_repeats(sets, id)


def _split_where_a_count_repeats(sets: list[list[Findings]], key: Callable[[Findings], object]) -> list[list[Findings]]:
    split = []
    for each in sets:
        counts = {findings.table.measurement.needles for findings in each}
        split += [each] if len(counts) == len(each) else grouped(each, key)
    return split


def _set_of(findings: Findings) -> object:
    measured = findings.table.measurement._replace(needles=0)
    if measured.dataset == CUSTOM_DATASET:  # it has a file, and so a revision, for each needle count
        measured = measured._replace(revision="")
    return measured, findings.table.metric


def _typed_data(findings: Findings) -> object:
    return min((log.typed_data for line in findings.table.lines for log in line.run.logs), default="")
