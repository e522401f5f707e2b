"""Text for a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len


def printable(text: str) -> str:
    """Control characters spelt out, so that text can't move a terminal's cursor or break a row."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plain_grid(header: Sequence[str], cells: Sequence[Sequence[str]]) -> str:
    rows = [[printable(cell) for cell in row] for row in (header, *cells)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    )
