"""Which column of a file holds what. A column may be a path into nested JSON, such as `a.b.0.c`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import Cells

ABSENT: Any = object()


class Columns(NamedTuple):
    reply: str | None = None
    id: str | None = None
    place: str | None = None
    prefix: str | None = None
    gold: str | None = None

    @property
    def name_a_row(self) -> bool:
        return any(self[1:])


# An `index` column is as likely to be a data frame's own, so it is used only when it is named.
USUAL = {
    "reply": ("reply", "response", "completion"),
    "id": ("id",),
    "place": (),
    "prefix": ("random_string_to_prepend", "hash", "prefix"),
    "gold": ("gold", "answer", "target"),
}


def find(cells: Cells, column: str) -> Any:
    """The value, or `ABSENT`."""
    if column in cells:
        return cells[column]
    value: Any = cells
    for step in column.split("."):
        if isinstance(value, str):  # a CSV file has nested values as JSON
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if isinstance(value, dict):
            value = next((item for name, item in value.items() if name.lower() == step), ABSENT)
        elif isinstance(value, list) and step.removeprefix("-").isdecimal() and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


def value_at(cells: Cells, column: str | None) -> Any:
    value = find(cells, column) if column else None
    return None if value is ABSENT else value


def text_at(cells: Cells, column: str | None) -> str | None:
    value = value_at(cells, column)
    return None if value is None else str(value).strip() or None


def texts_in(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Each text at any depth, after the path that `find` takes to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from texts_in(item, f"{path}.{name}")
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from texts_in(item, f"{path}.{place}")


def choose_columns(path: Path, given: Columns, present: list[str]) -> Columns:
    """For a table of the user's own."""
    usual = {kind: [name for name in names if name in present and name not in given] for kind, names in USUAL.items()}
    if not given.reply and "reply" not in present and len(usual["reply"]) != 1:
        raise MrcrError(f"{path} has no column reply. Name it with --reply-column. {columns_found(present)}")
    if given.place or given.prefix or given.gold:  # then an `id` is the other harness's own
        usual["id"] = []
    chosen = Columns(*(name or next(iter(usual[kind]), None) for kind, name in given._asdict().items()))
    if not chosen.name_a_row:
        raise MrcrError(
            f"{path} has no column id. Give --id-column, --index-column, --hash-column or --gold-column. "
            + columns_found(present)
        )
    return chosen


def columns_found(present: list[str]) -> str:
    return f"Its columns are: {', '.join(present)[:300]}. A flag also takes a path into one, such as a.b.0.c."
