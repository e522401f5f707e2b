"""A table worded for people: the answer first, then the scores, and then what could change the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from inspect_mrcr.analysis.figures import MEAN_ALL, edge_title
from inspect_mrcr.analysis.published import Published
from inspect_mrcr.analysis.table import Line, Table
from inspect_mrcr.report.answerers import who_answered
from inspect_mrcr.report.caveats import caveats
from inspect_mrcr.report.columns import selection_text
from inspect_mrcr.report.details import detail_grids, published_grid
from inspect_mrcr.report.failures import how_it_fails
from inspect_mrcr.report.findings import answer
from inspect_mrcr.report.methods import methods
from inspect_mrcr.report.wording import Grid, Section, interval, marked, metric_title, money, number, title_of
from inspect_mrcr.rules.answerers import are_several

MORE = "`--all` shows the rest, and `--html report.html` draws it."


class Room(NamedTuple):
    """This is how many of the best models get a line in the grid, and how many a sentence on how they fail."""

    models: int | None = None
    failures: int | None = None


def full_section(table: Table, published: Sequence[Published]) -> Section:
    details = _tidied([*detail_grids(table), published_grid(table, published)])
    return replace(_section(table, Room(), include_small=True), details=details, record=list(_record(table)))


def short_section(table: Table, room: Room) -> Section:
    return _section(table, room, include_small=False)


def short_sections(tables: list[Table], published: Sequence[Published], room: Room) -> list[Section]:
    """What holds for every table is said once, after the last."""
    sections = [short_section(table, room) for table in tables]
    of_all = [remark for remark in sections[0].remarks if all(remark in section.remarks for section in sections)]
    users_figures = [row for row in published if not row.is_built_in]
    said: set[str] = set()
    for place, (table, section) in enumerate(zip(tables, sections, strict=True)):
        grids = []
        for grid in section.main_grids + _tidied([published_grid(table, users_figures)]):
            title, notes = "" if grid.title in said else grid.title, [note for note in grid.notes if note not in said]
            grids.append(replace(grid, title=title, notes=notes))
            said |= {grid.title, *grid.notes}
        sections[place] = replace(section, main_grids=grids, remarks=[r for r in section.remarks if r not in of_all])
    return [*sections, Section("In every table" if of_all and len(tables) > 1 else "", "", remarks=[*of_all, MORE])]


def _section(table: Table, room: Room, include_small: bool) -> Section:
    grids = _tidied([_by_length(table, room.models), _differences(table, room.models)])
    failures = list(filter(None, map(how_it_fails, table.lines)))[: room.failures]
    return Section(title_of(table), answer(table), grids, [*failures, *caveats(table, include_small)])


def _tidied(grids: list[Grid]) -> list[Grid]:
    return list(filter(None, map(Grid.tidied, grids)))


def _by_length(table: Table, most_models: int | None) -> Grid:
    bins = [figure for figure in table.bin_figures if figure != table.headline]
    cells = []
    for line in table.lines[:most_models]:
        headline = table.headline_of(line)
        scores = [marked(line.values[figure.name], places=2) for figure in bins]
        row = [_rank(table, line), line.name, *scores, marked(headline), interval(headline.estimate, places=2)]
        cells.append([*row, money(line.bill.dollars())])
    edges = [edge_title(bin.top) for figure in bins for bin in figure.bins or ()]
    headline_title = {"area": "AUC", "mean": "Mean"}.get(
        table.headline.kind, table.headline.name.removesuffix("_shared")
    )
    header = ["#", "Model", *edges, headline_title, "95% interval", "Cost"]
    title = f"{metric_title(table)} by the length of the chat, in tokens up to:" if bins else metric_title(table)
    return Grid(title, header, cells, list(_notes(table, len(cells))), keys=2)


def _rank(table: Table, line: Line) -> str:
    if not line.rank or len(table.lines) == 1:
        return ""
    is_tied = sum(other.shared_rank == line.shared_rank for other in table.lines) > 1
    return f"{line.shared_rank}{'=' if is_tied else ''}"


def _notes(table: Table, shown: int) -> Iterator[str]:
    if shown < len(table.lines):
        yield f"These are the first {shown} of {len(table.lines)} models."
    if table.headline.kind == "area":
        yield "AUC is the area under the curve of these scores, so long chats count the most."
    if any(line.rank != line.shared_rank for line in table.lines[:shown]):
        yield "= marks a tie."
    # A mixture is among the warnings.
    if named := who_answered([line.run for line in table.lines[:shown] if not are_several(line.run.answerers)]):
        yield f"By their responses, {named}."


def _differences(table: Table, most_models: int | None) -> Grid:
    sent = _needles_sent(table) if table.baseline else {}
    cells = []
    for line in table.lines[:most_models]:
        value = table.headline_of(line)
        if table.baseline and line.run is not table.baseline and value.rows_paired:
            change = value.difference
            verdict = "better" if change.low > 0 else "worse" if change.high < 0 else "can't tell"
            cells.append([line.name, number(change.mean, "+"), interval(change, "+"), verdict, sent[line]])
    name = table.baseline.short_name if table.baseline else ""
    header = ["Model", "Difference", "95% interval", "Verdict", "Needle sent"]
    return Grid(f"{table.headline.title} against {name}, on the rows that both scored:", header, cells)


def _needles_sent(table: Table) -> dict[Line, str]:
    """The column is empty unless some method hid a needle."""
    shares = {line: line.scores.needle_visible(MEAN_ALL) for line in table.lines}
    hides_needles = any(share < 1 for share in shares.values())
    return {line: f"{share:.0%}" if hides_needles and share >= 0 else "" for line, share in shares.items()}


def _record(table: Table) -> Iterator[str]:
    yield f"Methods: {methods([table])}"
    yield f"Selection: {' | '.join(dict.fromkeys(selection_text(line.run) for line in table.lines))}."
    if names := [line.run.name for line in table.lines if line.run.name != line.name]:
        yield f"Full names: {'; '.join(names)}."
