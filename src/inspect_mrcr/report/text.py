"""Sections and rows as text. Names come from logs, so each format keeps them from being taken for markup."""

import csv
import io
import json
import math
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tabulate import tabulate

from inspect_mrcr._util.console import plain_grid, printable, wrapped
from inspect_mrcr.report.sections import Grid, Section

NARROWEST, WIDEST_PARAGRAPH = 40, 120


def _plain(sections: Sequence[Section]) -> str:
    width = max(NARROWEST, shutil.get_terminal_size().columns)

    def paragraphs(*texts: str) -> str:
        most = min(width, WIDEST_PARAGRAPH)
        return "\n".join(wrapped(text, most) for text in texts)

    blocks = []
    for section in sections:
        blocks += [paragraphs(section.title, "=" * min(width, len(section.title)), section.finding).strip()]
        blocks += map(paragraphs, section.caveats)
        for grid in section.grids:
            blocks.append(
                "\n".join(
                    filter(None, [paragraphs(grid.title), "\n\n".join(_fitted(grid, width)), paragraphs(*grid.notes)])
                )
            )
        blocks.append(paragraphs(*section.record))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _fitted(grid: Grid, width: int) -> Iterator[str]:
    """The grid in as few parts as fit the width, each with the columns that say what a row is."""
    keys = list(range(grid.keys))
    cells = [list(row) for row in grid.cells]
    for row, above in zip(cells[1:], grid.cells, strict=False):
        if grid.is_detail and row[0] == above[0]:
            row[0] = ""

    def drawn(places: list[int], widest_cell: int) -> str:
        rows = [[row[place] for place in places] for row in cells]
        # A part leaves out the rows that are blank in it, unless they name those below.
        kept = [row for row in rows if grid.is_detail or len(places) == len(grid.header) or any(row[grid.keys :])]
        return plain_grid([grid.header[place] for place in places], kept, widest_cell)

    def fits(text: str) -> bool:
        return len(next(line for line in text.splitlines() if set(line) <= {"-", " "})) <= width

    # Long names are wrapped before the columns are split.
    places, narrow = list(range(len(grid.header))), max(12, width // 4)
    for widest_cell in (width, width // 3, narrow):
        if fits(whole := drawn(places, widest_cell)):
            yield whole
            return
    part: list[int] = []
    for place in places[grid.keys :]:
        if part and not fits(drawn([*keys, *part, place], narrow)):
            yield drawn(keys + part, narrow)
            part = []
        part.append(place)
    yield drawn(keys + part, narrow)


def _escape(text: str) -> str:
    # A bracket can only start a link if `(` follows its pair, and an underscore within a word is harmless.
    special = r"[\\`*<>|~&$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|:(?=//)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", printable(text))


def _markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        blocks.append(f"## {_escape(section.title)}")
        if section.finding:
            blocks.append(f"**{_escape(section.finding)}**")
        blocks += map(_escape, section.caveats)
        for grid in section.grids:
            header, *cells = ([*map(_escape, row)] for row in (grid.header, *grid.cells))
            blocks += [f"### {_escape(grid.title)}", tabulate(cells, header, "github", disable_numparse=True)]
            blocks += map(_escape, grid.notes)
        blocks += map(_escape, section.record)
    return "\n\n".join(blocks) + "\n"


def _latex(sections: Sequence[Section]) -> str:
    """A `tabular` for each of the main grids, with the words around it as comments. It needs `booktabs`."""
    blocks = []
    for section in sections:
        blocks.append("\n".join(f"% {printable(text)}" for text in (section.title, section.finding, *section.caveats)))
        for grid in (grid for grid in section.grids if not grid.is_detail):
            cells = [[*map(printable, row)] for row in grid.cells]
            tabular = tabulate(cells, grid.header, "latex_booktabs", disable_numparse=True)
            # After a row's end, LaTeX would take a bracket or a star for an option.
            tabular = re.sub(r"(?m)^ (?=[\[*])", " {}", tabular).replace("|", r"\textbar{}")
            blocks.append("\n".join([*(f"% {printable(text)}" for text in (grid.title, *grid.notes)), tabular]))
    return "\n\n".join(blocks) + "\n"


def _blanked(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{name: None if isinstance(v, float) and math.isnan(v) else v for name, v in row.items()} for row in rows]


def _csv(rows: Sequence[dict[str, Any]]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet runs a cell that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([*map(list, rows[:1]), *(map(inert, row.values()) for row in _blanked(rows))])
    return out.getvalue()


FOR_PEOPLE: dict[str, Callable[[Sequence[Section]], str]] = {"table": _plain, "md": _markdown, "latex": _latex}
FOR_PROGRAMS: dict[str, Callable[[Sequence[dict[str, Any]]], str]] = {
    "csv": _csv,
    "json": lambda rows: json.dumps(_blanked(rows), indent=1) + "\n",
}
