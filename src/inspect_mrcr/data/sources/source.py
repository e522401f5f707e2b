"""What a lab's file must provide, and what the row store needs to know of a source."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import Cells
from inspect_mrcr.options.task_options import Options
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.conversation import Message
from inspect_mrcr.rules.protocols import PUBLISHED_NEEDLES

DEFAULT_NEEDLES = 8


class Counts(NamedTuple):
    length: int
    """What decides the bin."""
    prompt_tokens: int
    answer_tokens: int
    words: int


@dataclass(frozen=True)
class SourceRow:
    prompt: str
    """The messages as JSON, which is how they are stored."""
    messages: list[Message]
    answer: str
    prefix: str
    needles: int | None
    counts: Counts | None = None
    """Given where the source has its own token counts."""
    declared: dict[str, Any] = field(default_factory=dict)
    """The source's other columns, which only `mrcr check` relies on."""


@dataclass(frozen=True)
class Origin:
    dataset: str
    revision: str
    commit: str | None = None


@dataclass(frozen=True)
class Source:
    name: str
    """Tells this source from every other in the cache."""
    files: Callable[[], list[Path]]
    """Downloads or converts them if need be, so it is called only when the store must be built."""
    needles: int | None = None
    """The count that the files are named for."""
    origin: Origin | None = None
    """What the files are taken to be, unless their content says otherwise."""
    stamp: str = ""
    """A text that changes whenever one of the files does."""
    bands: dict[str, Bin] = field(default_factory=dict)
    """By file name, the bin that the file holds. Only for DeepMind's set, which has a file for each."""
    is_publishers: bool = False
    """It comes straight from its publisher, so a faulty row doesn't make it a custom set."""


@dataclass(frozen=True)
class Lab:
    """All that differs between one lab's files and another's."""

    task: str
    columns: tuple[str, ...]
    """Those that a set must have."""
    read_row: Callable[[Cells], SourceRow]
    published: Callable[[Options], Source]
    find: Callable[[Path, Options], Source | None]
    """The source in a file or folder that has this lab's names."""
    has_names: Callable[[Path], bool]
    """Whether a folder holds such files."""
    prepared_path: Callable[[Path, int, int], Path]
    """Where `mrcr prepare --to` puts a file, given the needle count and which part it is."""
    verified: Origin | None = None
    checksums: Mapping[int, list[str]] = field(default_factory=dict)
    """By needle count, the hashes that prove files to be `verified`."""
    demo: Path | None = None


class BadCellError(Exception):
    pass


def text_cell(cells: Cells, column: str) -> str:
    if not isinstance(value := cells[column], str) or not value:
        raise BadCellError(f"{column} is empty or is not text")
    return value


def number_cell(cells: Cells, column: str) -> int | None:
    """A whole number, also as pandas writes those in a column with gaps: `4.0`."""
    match = re.fullmatch(r"(\d{1,12})(\.0+)?", str(cells.get(column)).strip())
    return int(match[1]) if match else None


def positive_cell(cells: Cells, column: str) -> int:
    if not (number := number_cell(cells, column)):
        raise BadCellError(f"{column} is {str(cells[column])[:40]!r}, not a whole number above 0")
    return number


def parse_messages(prompt: str | bytes) -> list[Message]:
    try:
        messages = from_json(prompt, cache_strings="keys")  # nearly twice as fast as `json`
    except (ValueError, TypeError):
        messages = json.loads(prompt)  # which also takes half of a surrogate pair
    return [Message(message["role"], message["content"]) for message in messages]


def counts_file(path: Path) -> Path:
    """Where `mrcr prepare --to` keeps a file's token counts and origin."""
    return path.with_name(f"{path.name}.mrcr.json")


def stamp_of(files: Iterable[Path]) -> str:
    try:
        # The change time moves even when a copy keeps the size and the modification time.
        return repr([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, files)])
    except OSError as error:
        raise MrcrError(f"Could not read {error.filename}: {error.strerror}. Copy it again.") from error


def local_source(
    files: list[Path], needles: int | None = None, origin: Origin | None = None, bands: dict[str, Bin] | None = None
) -> Source:
    stamp = stamp_of([*files, *filter(Path.exists, map(counts_file, files))])
    return Source(repr((list(map(str, files)), needles)), lambda: files, needles, origin, stamp, bands or {})


def published_needles(needles: int | None) -> int:
    if needles not in (None, *PUBLISHED_NEEDLES):
        raise MrcrError(f"needles={needles} is not valid: the published sets have 2, 4 or 8.")
    return needles or DEFAULT_NEEDLES


def choose_needles(asked: int | None, held: set[int], where: object) -> int:
    chosen = asked or (min(held) if len(held) == 1 else DEFAULT_NEEDLES)
    if chosen not in held:
        counts = ", ".join(map(str, sorted(held)))
        raise MrcrError(f"{where} has no rows with {chosen} needles. Set needles to one of: {counts}.")
    return chosen
