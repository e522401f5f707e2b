"""The report as text. Names come from logs, so each format keeps them from being taken for markup."""

import json
import re
from collections.abc import Callable

import pandas as pd

from inspect_mrcr._util.console import plain_grid, printable
from inspect_mrcr.report.sections import word_table
from inspect_mrcr.report.tidy import TidyTable, as_frame


def _plain(tables: list[TidyTable]) -> str:
    blocks = []
    for section in map(word_table, tables):
        blocks.append("\n".join(map(printable, [section.title, "=" * len(section.title), *section.facts])))
        blocks += [f"{printable(grid.title)}\n{plain_grid(grid.header, grid.cells)}" for grid in section.grids]
        blocks.append("\n".join(section.footnotes))
    return "\n\n".join(blocks) + "\n"


def _escape(text: str) -> str:
    # A bracket can only start a link if `(` follows its pair, and an underscore within a word is harmless.
    special = r"[\\`*<>|~&$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(|:(?=//)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", printable(text))


def _markdown(tables: list[TidyTable]) -> str:
    blocks = []
    for section in map(word_table, tables):
        blocks += [f"## {_escape(section.title)}", *map(_escape, section.facts)]
        for grid in section.grids:
            rows = [grid.header, ["---"] * len(grid.header), *grid.cells]
            blocks += [
                f"### {_escape(grid.title)}",
                "\n".join(f"| {' | '.join(map(_escape, r))} |" for r in rows),
            ]
        blocks += map(_escape, section.footnotes)
    return "\n\n".join(blocks) + "\n"


def _csv(tables: list[TidyTable]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet runs a cell that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    frame = as_frame(tables).astype(object)
    return str(
        pd.DataFrame({name: [*map(inert, cells)] for name, cells in frame.items()}, dtype=object).to_csv(
            index=False, lineterminator="\n"
        )
    )


def _json(tables: list[TidyTable]) -> str:
    # pandas would round the scores, and NaN is not JSON.
    rows = [
        {name: None if pd.isna(cell) else cell for name, cell in row.columns().items()}
        for t in tables
        for row in t.rows
    ]
    return json.dumps(rows, indent=1) + "\n"


FORMATS: dict[str, Callable[[list[TidyTable]], str]] = {
    "table": _plain,
    "md": _markdown,
    "csv": _csv,
    "json": _json,
}
