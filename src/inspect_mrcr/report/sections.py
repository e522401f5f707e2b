"""A table worded for people: the answer first, then the scores, and then what could change the answer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from inspect_mrcr.analysis.study import Findings, Study
from inspect_mrcr.analysis.table import Line, Table
from inspect_mrcr.report.answer import answer
from inspect_mrcr.report.causes import cause_words
from inspect_mrcr.report.caveats import caveats
from inspect_mrcr.report.columns import selection_text
from inspect_mrcr.report.details import detail_grids, published_grid
from inspect_mrcr.report.grids import against_baseline, by_length, by_range
from inspect_mrcr.report.history import history_grid
from inspect_mrcr.report.layout import Grid, Section
from inspect_mrcr.report.methods import methods
from inspect_mrcr.report.text import FOR_PEOPLE, SCREEN_LINES
from inspect_mrcr.report.wording import title_of

MORE = "`--all` shows the rest, and `--html report.html` draws it."


class Room(NamedTuple):
    """How much of each table is shown. None stands for all."""

    models: int | None = None
    causes: int | None = None
    """So many models get a sentence on where their points went."""
    runs: int | None = None
    """In a history."""


_ROOMS = [
    Room(),
    Room(None, 3, 20),
    Room(12, 3, 12),
    Room(6, 2, 8),
    Room(3, 1, 6),
    Room(3, 0, 4),
    Room(0, 0, 3),
    Room(0, 0, 0),
]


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
    return Section(
        title=title_of(table),
        answer=answer(findings),
        main_grids=_main_grids(findings, lines, most_runs=None),
        remarks=list(caveats(findings, include_small=True)),
        details=_tidied([*detail_grids(findings), published_grid(table, findings.published)]),
        record=list(_record(table)),
    )


def short_section(findings: Findings, room: Room) -> Section:
    lines = foremost_lines(findings, room.models)
    causes = list(filter(None, (cause_words(line, findings.lost_points[line]) for line in lines)))
    remarks = [*causes[: room.causes], *caveats(findings, include_small=False)]
    return Section(title_of(findings.table), answer(findings), _main_grids(findings, lines, room.runs), remarks)


def foremost_lines(findings: Findings, most: int | None) -> list[Line]:
    """The best ones, or of a history its baseline and its latest run."""
    if history := findings.only_history:
        return list(dict.fromkeys([history.baseline, history.runs[-1]]))[:most]
    return findings.table.lines[:most]


def _short_sections(study: Study, room: Room) -> list[Section]:
    """What holds for every table is said once, after the last."""
    sections = [short_section(findings, room) for findings in study.findings]
    of_all = [remark for remark in sections[0].remarks if all(remark in section.remarks for section in sections)]
    said: set[str] = set()
    for place, (findings, section) in enumerate(zip(study.findings, sections, strict=True)):
        users_figures = [row for row in findings.published if not row.is_built_in]
        grids = []
        for grid in section.main_grids + _tidied([published_grid(findings.table, users_figures)]):
            title, notes = "" if grid.title in said else grid.title, [note for note in grid.notes if note not in said]
            grids.append(replace(grid, title=title, notes=notes))
            said |= {grid.title, *grid.notes}
        sections[place] = replace(section, main_grids=grids, remarks=[r for r in section.remarks if r not in of_all])
    return [*sections, Section("In every table" if of_all and len(sections) > 1 else "", "", remarks=[*of_all, MORE])]


def _main_grids(findings: Findings, lines: list[Line], most_runs: int | None) -> list[Grid]:
    table = findings.table
    grids = [by_length(findings, lines), by_range(table, lines), against_baseline(findings, lines)]
    histories = [history_grid(table, history, most_runs) for history in findings.histories]
    return _tidied([*histories, *grids] if findings.only_history else [*grids, *histories])


def _tidied(grids: list[Grid]) -> list[Grid]:
    return list(filter(None, map(Grid.tidied, grids)))


def _record(table: Table) -> Iterator[str]:
    yield f"Methods: {methods([table])}"
    yield f"Selection: {' | '.join(dict.fromkeys(selection_text(line.run) for line in table.lines))}."
    if names := [line.run.name for line in table.lines if line.run.name != line.name]:
        yield f"Full names: {'; '.join(names)}."
