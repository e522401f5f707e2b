"""Text for a terminal. Progress and notices go to standard error, which keeps results fit for a pipe."""

import io
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

_UNBROKEN = "\ue000"  # printable text never holds it


def notify(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar, and the function that advances it."""
    columns = (TextColumn(description, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda amount: bar.advance(task, amount)


def shell_command(words: Sequence[str]) -> str:
    """The words, quoted for the user's platform."""
    if sys.platform != "win32":
        return shlex.join(words)
    # Both cmd and PowerShell take double quotes, and PowerShell would split a bare word at its commas.
    return " ".join(
        word if re.fullmatch(r"[\w./\\:=-]+", word) else '"' + word.replace('"', '""') + '"' for word in words
    )


def use_utf8_output() -> None:
    """A file or a pipe gets UTF-8. A terminal keeps its own encoding, and spells out what that lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def printable(text: str) -> str:
    """Control characters spelt out, so that text can't move a terminal's cursor or break a row."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def first_few(lines: Sequence[str], most: int) -> list[str]:
    """With a last line that counts the others."""
    more = [f"And {len(lines) - most:,} more."] if len(lines) > most else []
    return [*lines[:most], *more]


def wrapped(text: str, width: int) -> str:
    """The text made printable, in lines that fit so many columns."""
    if cell_len(text := printable(text)) <= width:
        return text
    # A command in backticks stays on one line, so that it can be copied.
    joined = re.sub("`[^`]{1,60}`", lambda command: command[0].replace(" ", _UNBROKEN), text)
    return "\n".join(line.plain.rstrip() for line in Text(joined).wrap(Console(), width)).replace(_UNBROKEN, " ")


def plain_grid(header: Sequence[str], cells: Sequence[Sequence[str]], widest_cell: int = 1000) -> str:
    from tabulate import tabulate

    rows = [[wrapped(cell, widest_cell) for cell in row] for row in cells]
    # The header goes in as a row, since tabulate would make each column two wider than its heading.
    rule, heading, *lines, _ = str(tabulate([header, *rows], disable_numparse=True)).splitlines()
    return "\n".join([heading, rule, *lines])


def counts_grid(rows_by_bin: dict[str, int]) -> str:
    counts = rows_by_bin | {"all": sum(rows_by_bin.values())}
    return plain_grid(["Bin", "Rows"], [[bin, f"{count:,}"] for bin, count in counts.items()])


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"
