"""A table worded for people: the answer first, then the scores, and then what could change the answer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from inspect_mrcr.toolbox.analysis.losses import Losses
from inspect_mrcr.toolbox.analysis.study import Findings, Study
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.report.answer import answer
from inspect_mrcr.toolbox.report.causes import cause_words
from inspect_mrcr.toolbox.report.caveats import caveats, loss_caveats
from inspect_mrcr.toolbox.report.columns import selection_text
from inspect_mrcr.toolbox.report.details import detail_grids, published_grid
from inspect_mrcr.toolbox.report.grids import against_baseline, by_length, by_needles, by_range
from inspect_mrcr.toolbox.report.history import history_grid
from inspect_mrcr.toolbox.report.layout import FOR_PEOPLE, SCREEN_LINES, Grid, Section
from inspect_mrcr.toolbox.report.methods import methods
from inspect_mrcr.toolbox.report.wording import title_of

MORE = "`--all` shows the rest, and `--html report.html` draws it."


class Room(NamedTuple):
    """How much of each table is shown. None stands for all."""

    models: int | None = None
    causes: int | None = None
    """How many models get a sentence on where their points went."""
    runs: int | None = None
    """In a history."""
    has_bins: bool = True
    """Otherwise a set's needle counts share one grid, of their headlines."""


_ROOMS = [
    Room(),
    Room(None, 3, 20),
    Room(12, 3, 12),
    Room(6, 2, 8),
    Room(3, 1, 6),
    Room(3, 0, 4),
    Room(12, 0, 4, has_bins=False),
    Room(6, 0, 3, has_bins=False),
    Room(3, 0, 3, has_bins=False),
    Room(3, 0, 0, has_bins=False),
    Room(0, 0, 0, has_bins=False),
]
# The user asked for the ranges of --lengths, so this many lines have them however little room there is.
FEWEST_WITH_RANGES = 3


def short_report(study: Study, format: str) -> str:
    """A terminal gets the most that fits one screen. The answers and the warnings are never left out."""
    for room in _ROOMS:
        text = FOR_PEOPLE[format](_short_sections(study, room))
        if format != "table" or text.count("\n") <= SCREEN_LINES:
            break
    return text


def full_section(findings: Findings) -> Section:
    table, history = findings.table, findings.only_history
    lines = list(dict.fromkeys([history.baseline, *history.runs])) if history else table.lines
    losses = loss_caveats(findings.losses, table.options.overflow_is_zero, include_small=True)
    return Section(
        title=title_of(table),
        answer=answer(findings),
        main_grids=_main_grids(findings, lines, Room()),
        remarks=[*losses, *caveats(findings)],
        details=_tidied([*detail_grids(findings), published_grid(table, findings.published)]),
        record=list(_record(table)),
    )


def short_section(findings: Findings, room: Room, losses: Losses) -> Section:
    table, lines = findings.table, foremost_lines(findings, room.models)
    causes = list(filter(None, (cause_words(line, findings.lost_points[line]) for line in lines)))
    remarks = [*causes[: room.causes], *_large_losses(losses, table), *caveats(findings)]
    users_figures = published_grid(table, [row for row in findings.published if not row.is_built_in])
    grids = _main_grids(findings, lines, room) + _tidied([users_figures])
    return Section(title_of(table), answer(findings), grids, remarks)


def foremost_lines(findings: Findings, most: int | None) -> list[Line]:
    """The best ones, or of a history its baseline and its latest run."""
    if history := findings.only_history:
        return list(dict.fromkeys([history.baseline, history.runs[-1]]))[:most]
    return findings.table.lines[:most]


def _large_losses(losses: Losses, table: Table) -> list[str]:
    return list(loss_caveats(losses, table.options.overflow_is_zero, include_small=False))


def _short_sections(study: Study, room: Room) -> list[Section]:
    if len(study.findings) == 1:
        section = short_section(study.findings[0], room._replace(has_bins=True), study.losses)
        return _each_note_once([replace(section, remarks=[*section.remarks, MORE])])
    sections = [short_section(findings, room, losses={}) for findings in study.findings]
    of_all = [remark for remark in sections[0].remarks if all(remark in section.remarks for section in sections)]
    sections = [replace(each, remarks=[remark for remark in each.remarks if remark not in of_all]) for each in sections]
    shared_grids = [] if room.has_bins else _tidied([_headlines(each, room) for each in study.sets])
    losses = _large_losses(study.losses, study.findings[0].table)
    return _each_note_once([*sections, Section("In all the tables", "", shared_grids, [*losses, *of_all, MORE])])


def _each_note_once(sections: list[Section]) -> list[Section]:
    said: set[str] = set()

    def unsaid(grid: Grid) -> Grid:
        title = "" if grid.title in said else grid.title
        notes = [note for note in grid.notes if note not in said]
        said.update([grid.title, *grid.notes])
        return replace(grid, title=title, notes=notes)

    return [replace(section, main_grids=list(map(unsaid, section.main_grids))) for section in sections]


def _headlines(of_one_set: list[Findings], room: Room) -> Grid:
    names = dict.fromkeys(line.name for findings in of_one_set for line in foremost_lines(findings, None))
    return by_needles([findings.table for findings in of_one_set], list(names)[: room.models])


def _main_grids(findings: Findings, lines: list[Line], room: Room) -> list[Grid]:
    table = findings.table
    grids = [by_range(table, lines or foremost_lines(findings, FEWEST_WITH_RANGES))]
    if room.has_bins:
        grids = [by_length(findings, lines), *grids, against_baseline(findings, lines)]
    histories = [history_grid(table, history, room.runs) for history in findings.histories]
    return _tidied([*histories, *grids] if findings.only_history else [*grids, *histories])


def _tidied(grids: list[Grid]) -> list[Grid]:
    return list(filter(None, map(Grid.tidied, grids)))


def _record(table: Table) -> Iterator[str]:
    yield f"Methods: {methods([table])}"
    yield f"Selection: {' | '.join(dict.fromkeys(selection_text(line.run) for line in table.lines))}."
    if names := [line.run.name for line in table.lines if line.run.name != line.name]:
        yield f"Full names: {'; '.join(names)}."
