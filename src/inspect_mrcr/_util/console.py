"""Text for a terminal. Progress and notices go to standard error, which keeps results fit for a pipe."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def notify(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar, and the function that advances it."""
    columns = (TextColumn(description, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda amount: bar.advance(task, amount)


def printable(text: str) -> str:
    """Control characters spelt out, so that text can't move a terminal's cursor or break a row."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plain_grid(header: Sequence[str], cells: Sequence[Sequence[str]]) -> str:
    from tabulate import tabulate

    return str(tabulate([list(map(printable, row)) for row in cells], header, disable_numparse=True))
