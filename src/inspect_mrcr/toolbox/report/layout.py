"""The parts of a report for people, and their layout as plain text or Markdown. A name is never taken for markup."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len
from tabulate import tabulate

from inspect_mrcr._util.console import plain_grid, printable, wrapped

NARROWEST, USUAL_WIDTH = 40, 100
NARROWEST_NAME = 14


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str] = field(default_factory=list)
    keys: int = 1
    """How many of the first columns say what a row is."""

    def tidied(self) -> "Grid | None":
        """Without its empty columns. None if nothing is left."""
        kept = [place for place in range(len(self.header)) if any(row[place] for row in self.cells)]
        keys = sum(place < self.keys for place in kept)
        if len(kept) == keys:
            return None
        cells = [[row[place] for place in kept] for row in self.cells]
        return Grid(self.title, [self.header[place] for place in kept], cells, self.notes, keys)


@dataclass(frozen=True)
class Section:
    """Its parts are in the order in which they are read."""

    title: str
    answer: str
    main_grids: list[Grid] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    details: list[Grid] = field(default_factory=list)
    record: list[str] = field(default_factory=list)


def _plain(sections: Sequence[Section]) -> str:
    width = max(NARROWEST, shutil.get_terminal_size((USUAL_WIDTH, 0)).columns)

    def paragraphs(*texts: str) -> str:
        return "\n".join(wrapped(text, min(width, USUAL_WIDTH)) for text in texts if text)

    def drawn(grid: Grid) -> str:
        return "\n".join(
            filter(None, [paragraphs(grid.title), *_fitted(grid, width), paragraphs(" ".join(grid.notes))])
        )

    blocks = []
    for section in sections:
        remarks = [_bullet(remark, min(width, USUAL_WIDTH)) for remark in section.remarks]
        heading = paragraphs(section.title, section.answer)
        if section.answer or section.main_grids:
            blocks += [heading, *map(drawn, section.main_grids), "\n".join(remarks)]
        else:
            blocks.append("\n".join(filter(None, [heading, *remarks])))
        blocks += [*map(drawn, section.details), paragraphs(*section.record)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _bullet(text: str, width: int) -> str:
    return "- " + wrapped(text, width - 2).replace("\n", "\n  ")


def _fitted(grid: Grid, width: int) -> Iterator[str]:
    """The grid in as few parts as fit the width, each with the columns that say what a row is."""
    keys = list(range(grid.keys))

    def drawn(places: list[int], widest_cell: int) -> str:
        rows = [[row[place] for place in places] for row in grid.cells]
        return plain_grid([grid.header[place] for place in places], rows, widest_cell)

    def excess(text: str) -> int:
        return max(map(cell_len, text.splitlines())) - width

    # Long names are wrapped before the columns are split.
    places = list(range(len(grid.header)))
    longest = max(cell_len(printable(cell)) for row in grid.cells for cell in row)
    room_for_names = longest - max(0, excess(drawn(places, longest)))
    if room_for_names >= min(longest, NARROWEST_NAME) and excess(whole := drawn(places, room_for_names)) <= 0:
        yield whole
        return
    part: list[int] = []
    for place in places[grid.keys :]:
        if part and excess(drawn([*keys, *part, place], width // 4)) > 0:
            yield drawn(keys + part, width // 4) + "\n"
            part = []
        part.append(place)
    yield drawn(keys + part, width // 4)


def _escape(text: str) -> str:
    # A bracket can only start a link if `(` follows its pair, and an underscore within a word is harmless.
    special = r"[\\`*<>|~&$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|:(?=//)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", printable(text))


def _markdown(sections: Sequence[Section]) -> str:
    def drawn(grid: Grid) -> str:
        header, *cells = ([*map(_escape, row)] for row in (grid.header, *grid.cells))
        table = tabulate(cells, header, "github", disable_numparse=True)
        return "\n\n".join(filter(None, [_escape(grid.title), table, _escape(" ".join(grid.notes))]))

    blocks = []
    for section in sections:
        blocks += [
            section.title and f"## {_escape(section.title)}",
            section.answer and f"**{_escape(section.answer)}**",
        ]
        blocks += [*map(drawn, section.main_grids), "\n".join(f"- {_escape(remark)}" for remark in section.remarks)]
        blocks += [*map(drawn, section.details), *map(_escape, section.record)]
    return "\n\n".join(filter(None, blocks)) + "\n"


FOR_PEOPLE: dict[str, Callable[[Sequence[Section]], str]] = {"table": _plain, "md": _markdown}
