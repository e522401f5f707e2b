"""A table worded for people: the answer first, then the scores, and then what could change the answer."""

from collections.abc import Iterator
from dataclasses import replace

from inspect_mrcr.toolbox.analysis.losses import Losses
from inspect_mrcr.toolbox.analysis.study import Findings, Study
from inspect_mrcr.toolbox.analysis.table import Table
from inspect_mrcr.toolbox.report.answer import answer
from inspect_mrcr.toolbox.report.causes import cause_remarks
from inspect_mrcr.toolbox.report.caveats import caveats, loss_caveats
from inspect_mrcr.toolbox.report.columns import selection_text
from inspect_mrcr.toolbox.report.details import detail_grids, published_grid
from inspect_mrcr.toolbox.report.grids import against_baseline, by_length, by_range, series_grid
from inspect_mrcr.toolbox.report.layout import FOR_PEOPLE, Grid, Section
from inspect_mrcr.toolbox.report.methods import methods
from inspect_mrcr.toolbox.report.wording import title_of

MORE = "`--all` shows the rest, and `--html report.html` draws it."
# A terminal, and the page's first sheet, show this many models of a table, or runs of a series.
MOST_SHOWN = 12


def short_report(study: Study, format: str) -> str:
    most = MOST_SHOWN if format == "table" else None
    if len(study.findings) == 1:
        section = short_section(study.findings[0], most, study.losses)
        return FOR_PEOPLE[format](_each_note_once([replace(section, remarks=[*section.remarks, MORE])]))
    sections = [short_section(findings, most, losses={}) for findings in study.findings]
    of_all = [remark for remark in sections[0].remarks if all(remark in section.remarks for section in sections)]
    sections = [replace(each, remarks=[remark for remark in each.remarks if remark not in of_all]) for each in sections]
    losses = _large_losses(study.losses, study.findings[0].table)
    sections.append(Section("In all the tables", "", remarks=[*losses, *of_all, MORE]))
    return FOR_PEOPLE[format](_each_note_once(sections))


def full_section(findings: Findings) -> Section:
    table = findings.table
    losses = loss_caveats(findings.losses, table.options.overflow_is_zero, include_small=True)
    return Section(
        title=title_of(table),
        answer=answer(findings),
        main_grids=_main_grids(findings, most=None),
        remarks=[*losses, *caveats(findings)],
        details=_tidied([*detail_grids(findings), published_grid(table, findings.published)]),
        record=list(_record(table)),
    )


def short_section(findings: Findings, most: int | None, losses: Losses) -> Section:
    table = findings.table
    causes = cause_remarks(findings, findings.current_lines[:most])
    remarks = [*causes, *_large_losses(losses, table), *caveats(findings)]
    users_figures = published_grid(table, [row for row in findings.published if not row.is_built_in])
    grids = _main_grids(findings, most) + _tidied([users_figures])
    return Section(title_of(table), answer(findings), grids, remarks)


def _large_losses(losses: Losses, table: Table) -> list[str]:
    return list(loss_caveats(losses, table.options.overflow_is_zero, include_small=False))


def _each_note_once(sections: list[Section]) -> list[Section]:
    said: set[str] = set()

    def unsaid(grid: Grid) -> Grid:
        title = "" if grid.title in said else grid.title
        notes = [note for note in grid.notes if note not in said]
        said.update([grid.title, *grid.notes])
        return replace(grid, title=title, notes=notes)

    return [replace(section, main_grids=list(map(unsaid, section.main_grids))) for section in sections]


def _main_grids(findings: Findings, most: int | None) -> list[Grid]:
    table, rivals = findings.table, findings.table.rivals[:most]
    grids = [by_length(findings, rivals), against_baseline(findings, rivals)]
    grids += [series_grid(table, trend, most) for trend in findings.trends]
    grids.append(by_range(table, findings.lines_to_show(most_rivals=most, most_of_a_series=most)))
    return _tidied(grids)


def _tidied(grids: list[Grid]) -> list[Grid]:
    return list(filter(None, map(Grid.tidied, grids)))


def _record(table: Table) -> Iterator[str]:
    yield f"Methods: {methods([table])}"
    yield f"Selection: {' | '.join(dict.fromkeys(selection_text(line.run) for line in table.lines))}."
    if names := [line.run.name for line in table.lines if line.run.name != line.name]:
        yield f"Full names: {'; '.join(names)}."
