"""The grids of the short report."""

from collections.abc import Iterator

from inspect_mrcr.toolbox.analysis.aggregates import edge_title
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.table import Line, Table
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
    set_name,
    unpaired_notes,
    who_answered,
)


def by_length(findings: Findings, lines: list[Line]) -> Grid:
    table, costs = findings.table, findings.costs
    bins = [aggregate for aggregate in table.bin_aggregates if aggregate != table.headline]
    quotes_100_rows = findings.answer.by_cost and costs.are_for_100_rows and not findings.only_history
    cells = []
    for line in lines:
        row = [
            _rank(findings, line),
            line.name,
            *(score_or_reason(line.values[aggregate], places=2) for aggregate in bins),
        ]
        row += [score_or_reason(line.headline), interval(line.headline.estimate, places=2), money(line.bill.dollars())]
        cells.append([*row, money(costs.dollars.get(line, 0)) if quotes_100_rows else ""])
    edges = [edge_title(bin.top) for aggregate in bins for bin in aggregate.bins or ()]
    header = ["#", "Model", *edges, column_title(table.headline), "95% interval", "Cost", "100 rows"]
    title = f"{metric_title(table)} by the length of the chat, in tokens up to:" if bins else metric_title(table)
    values = [line.values[aggregate] for line in lines for aggregate in (*bins, table.headline)]
    return Grid(title, header, cells, [*_notes(findings, lines), *partial_notes(values)], keys=2)


def _rank(findings: Findings, line: Line) -> str:
    if not line.rank or len(findings.table.lines) == 1 or findings.only_history:
        return ""
    return f"{line.rank.shared}{'=' if _is_tied(findings.table, line) else ''}"


def _is_tied(table: Table, line: Line) -> bool:
    ranks = [other.rank.shared for other in table.lines if other.rank]
    return line.rank is not None and ranks.count(line.rank.shared) > 1


def _notes(findings: Findings, lines: list[Line]) -> Iterator[str]:
    table = findings.table
    if len(lines) < len(table.lines) and not findings.only_history:
        yield f"These are the first {len(lines)} of {len(table.lines)} models."
    yield from model_notes(lines)
    if table.headline.kind == "area":
        yield "AUC is the area under the curve of these scores, so long chats count the most."
    if any(_is_tied(table, line) for line in lines) and not findings.only_history:
        yield "= marks a tie."
    # A mixture is among the warnings.
    if named := who_answered([line.run for line in lines if line not in findings.mixtures]):
        yield f"By their responses, {named}."


def by_range(table: Table, lines: list[Line]) -> Grid:
    aggregates = [aggregate for aggregate in table.length_aggregates if aggregate.kind == "range"]
    cells = [[line.name, *(_with_rows(line.values[aggregate]) for aggregate in aggregates)] for line in lines]
    notes = partial_notes(line.values[aggregate] for line in lines for aggregate in aggregates)
    title = f"{metric_title(table)} between the lengths that you chose, with the number of rows:"
    return Grid(title, ["Model", *(aggregate.title for aggregate in aggregates)], cells, notes)


def _with_rows(value: AggregateValue) -> str:
    return score_or_reason(value, places=2) + ("" if value.is_blank else f" ({value.rows_scored:,})")


def against_baseline(findings: Findings, lines: list[Line]) -> Grid:
    """The runs of a history are compared in its own grid."""
    table = findings.table
    in_histories = {line for history in findings.histories for line in history.runs}
    contrasts = {
        line: contrast
        for line, contrast in findings.against_baseline.items()
        if line in lines and line not in in_histories
    }
    cells = []
    for line, contrast in contrasts.items():
        needle_sent = f"{line.needle_visible:.0%}" if table.hides_needles and line.needle_visible >= 0 else ""
        cells.append([line.name, *contrast_cells(contrast), needle_sent])
    name = table.baseline.name if table.baseline else ""
    header = ["Model", "Difference", "95% interval", "Verdict", "Needle sent"]
    title = f"{table.headline.title} against {name}, on the rows that both scored:"
    return Grid(title, header, cells, unpaired_notes(contrasts))


def by_needles(tables: list[Table], names: list[str]) -> Grid:
    """The headlines of one set's tables, for the lines that have these names."""
    headlines = [{line.name: line.headline for line in table.lines} for table in tables]
    cells = [[name, *(_with_interval(values.get(name)) for values in headlines)] for name in names]
    lines = [line for table in tables for line in table.lines]
    shown = [line for line in lines if line.name in names]
    notes = [*model_notes(shown), *partial_notes(line.headline for line in shown)]
    if len(names) < (count := len({line.name for line in lines})):
        notes.insert(0, f"These are {len(names)} of the {count} lines.")
    headline_titles = " or ".join(dict.fromkeys(table.headline.title for table in tables))
    title = f"{headline_titles} on {set_name(tables[0])}, with its 95% interval:"
    return Grid(title, ["Model", *(f"{table.measurement.needles} needles" for table in tables)], cells, notes)


def _with_interval(value: AggregateValue | None) -> str:
    if value is None:
        return ""
    return score_or_reason(value) + ("" if value.is_blank else f" ({interval(value.estimate, places=2)})")
