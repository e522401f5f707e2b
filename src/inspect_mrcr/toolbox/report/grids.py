"""The grids of the short report."""

from collections.abc import Iterator

from inspect_mrcr.rules.answerers import are_several
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, edge_title
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.trends import Trend
from inspect_mrcr.toolbox.analysis.values import AggregateValue
from inspect_mrcr.toolbox.report.layout import Grid
from inspect_mrcr.toolbox.report.wording import (
    column_title,
    contrast_cells,
    interval,
    metric_title,
    model_notes,
    money,
    partial_notes,
    score_or_reason,
    unpaired_notes,
    who_answered,
)


def by_length(findings: Findings, lines: list[Line]) -> Grid:
    table, costs = findings.table, findings.costs
    quotes_100_rows = findings.conclusion.by_cost and costs.are_for_100_rows
    cells = []
    for line in lines:
        row = [_rank(table, line), line.name, *_length_cells(table, line), interval(line.headline.estimate, places=2)]
        row += [money(line.bill.dollars()), money(costs.dollars.get(line, 0)) if quotes_100_rows else ""]
        cells.append(row)
    header = ["#", "Model", *_length_header(table), "95% interval", "Cost", "100 rows"]
    title = metric_title(table) + _by_length_words(table)
    return Grid(title, header, cells, [*_notes(table, lines), *_length_notes(table, lines)], keys=2)


def _bins(table: Table) -> list[Aggregate]:
    return [aggregate for aggregate in table.bin_aggregates if aggregate != table.headline]


def _by_length_words(table: Table) -> str:
    return " by the length of the chat, in tokens up to:" if _bins(table) else ""


def _length_header(table: Table) -> list[str]:
    """The bins, and then the headline."""
    edges = [edge_title(bin.top) for aggregate in _bins(table) for bin in aggregate.bins or ()]
    return [*edges, column_title(table.headline)]


def _length_cells(table: Table, line: Line) -> list[str]:
    scores = [score_or_reason(line.values[aggregate], places=2) for aggregate in _bins(table)]
    return [*scores, score_or_reason(line.headline)]


def _length_notes(table: Table, lines: list[Line]) -> Iterator[str]:
    if table.headline.kind == "area":
        yield "AUC is the area under the curve of these scores, so long chats count the most."
    # A mixture is among the warnings.
    if named := who_answered([line.run for line in lines if not are_several(line.run.answerers)]):
        yield f"By their responses, {named}."
    yield from partial_notes(line.values[aggregate] for line in lines for aggregate in (*_bins(table), table.headline))


def _rank(table: Table, line: Line) -> str:
    if not line.rank or len(table.rivals) == 1:
        return ""
    return f"{line.rank.shared}{'=' if _is_tied(table, line) else ''}"


def _is_tied(table: Table, line: Line) -> bool:
    ranks = [other.rank.shared for other in table.rivals if other.rank]
    return line.rank is not None and ranks.count(line.rank.shared) > 1


def _notes(table: Table, lines: list[Line]) -> Iterator[str]:
    if len(lines) < len(table.rivals):
        yield f"These are the first {len(lines)} of {len(table.rivals)} models."
    yield from model_notes(lines)
    if any(_is_tied(table, line) for line in lines):
        yield "= marks a tie."


def by_range(table: Table, lines: list[Line]) -> Grid:
    aggregates = [aggregate for aggregate in table.length_aggregates if aggregate.kind == "range"]
    cells = [[line.name, *(_with_rows(line.values[aggregate]) for aggregate in aggregates)] for line in lines]
    notes = partial_notes(line.values[aggregate] for line in lines for aggregate in aggregates)
    title = f"{metric_title(table)} between the lengths that you chose, with the number of rows:"
    return Grid(title, ["Model", *(aggregate.title for aggregate in aggregates)], cells, notes)


def _with_rows(value: AggregateValue) -> str:
    return score_or_reason(value, places=2) + ("" if value.is_blank else f" ({value.rows_scored:,})")


def against_baseline(findings: Findings, lines: list[Line]) -> Grid:
    table = findings.table
    contrasts = {line: contrast for line, contrast in findings.against_baseline.items() if line in lines}
    cells = []
    for line, contrast in contrasts.items():
        needle_sent = f"{line.needle_visible:.0%}" if table.hides_needles and line.needle_visible >= 0 else ""
        cells.append([line.name, *contrast_cells(contrast), needle_sent])
    name = table.baseline.name if table.baseline else ""
    header = ["Model", "Difference", "95% interval", "Verdict", "Needle sent"]
    title = f"{table.headline.title} against {name}, on the rows that both scored:"
    return Grid(title, header, cells, unpaired_notes(contrasts))


def series_grid(table: Table, trend: Trend, most_runs: int | None) -> Grid:
    lines = trend.evenly_spaced(most_runs)
    if trend.baseline not in trend.lines:
        lines = [trend.baseline, *lines]
    contrasts = {line: trend.against_baseline[line] for line in lines if line is not trend.baseline}
    cells = []
    for line in lines:
        compared = contrast_cells(contrasts[line]) if line in contrasts else ["", "", "baseline"]
        is_night = not trend.series.is_by_step and line in trend.lines
        cells.append([line.run.date_name if is_night else line.name, *_length_cells(table, line), *compared])
    header = ["Run", *_length_header(table), "Change", "95% interval", "Verdict"]
    title = f"{metric_title(table)} of {trend.series.name}{_by_length_words(table)}"
    notes = [*_series_notes(trend, lines, most_runs), *_length_notes(table, lines), *unpaired_notes(contrasts)]
    return Grid(title, header, cells, notes)


def _series_notes(trend: Trend, lines: list[Line], most_runs: int | None) -> Iterator[str]:
    if most_runs and most_runs < len(trend.lines):
        yield f"These are {most_runs} of the {len(trend.lines)} runs."
    yield f"The change is from {trend.baseline.name}, on the rows that both scored."
    yield from model_notes(lines)
