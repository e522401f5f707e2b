"""The user's own writings: a table with `key` and `text`, or a folder with a subfolder for each key."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from inspect_mrcr.errors import MrcrError
from inspect_mrcr.synthesis.material import fingerprint
from inspect_mrcr.synthesis.text_files import MAX_FILE_BYTES, TextReader, is_hidden

HEADER_WITHIN_LINES = 20
MAX_KEY_LENGTH = 200


class _Found(NamedTuple):
    key: str
    text: str
    where: str


def read_writings(path: Path, reader: TextReader) -> list[tuple[str, str]]:
    if path.is_dir():
        found = _folder(path, reader)
    elif path.suffix.lower() in (".jsonl", ".ndjson"):
        found = _json_lines(path, reader.read(path))
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        found = _table(path, reader.read(path))
    else:
        raise MrcrError(f"{path} is not a .csv, .tsv, .jsonl or .parquet file, or a folder. Save it as one.")

    keys: dict[str, _Found] = {}
    texts: dict[bytes, _Found] = {}
    for key, text, where in found:
        writing = _Found(" ".join(key.split()), text, where)
        if not text.strip():
            reader.note("Left out, as empty", where)
            continue
        if not 0 < len(writing.key) <= MAX_KEY_LENGTH:
            raise MrcrError(f"{where}: give this text a key of 1 to {MAX_KEY_LENGTH} characters.")
        if writing.key != key:
            reader.note("Extra spacing was taken out of a key", where)
        twin = keys.setdefault(unicodedata.normalize("NFKC", writing.key).casefold(), writing)
        if twin.key != writing.key:
            raise MrcrError(
                f"{where}: the key {writing.key!r} differs only in case or encoding from {twin.key!r} ({twin.where}). "
                "Spell them alike, or make them clearly different."
            )
        twin = texts.setdefault(fingerprint(text), writing)
        if twin.key != writing.key:
            raise MrcrError(f"{where}: this text also stands under another key ({twin.where}). Keep one of them.")
        if twin is not writing:
            reader.note("Left out, as a repeat of an earlier text", where)
    if not texts:
        raise MrcrError(f"{path} holds no writings. Give rows with a key and a text, or a subfolder for each key.")
    return [(writing.key, writing.text) for writing in texts.values()]


def _folder(folder: Path, reader: TextReader) -> Iterator[_Found]:
    for entry in sorted(folder.iterdir()):
        if is_hidden(entry.name):
            continue
        if not entry.is_dir():
            reader.note("Left out, as not in a key's subfolder", entry.name)
            continue
        for path in reader.text_files(entry):
            yield _Found(entry.name, reader.read(path), str(path))


def _json_lines(path: Path, content: str) -> Iterator[_Found]:
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            record = {name.strip().lower(): value for name, value in json.loads(line).items()}
            key, text = record["key"], record["text"]
            "".join((key, text)).encode()  # fails on all but whole text
        except (ValueError, AttributeError, KeyError, TypeError, RecursionError) as error:
            raise MrcrError(f'{where} is not like {{"key": "…", "text": "…"}}. Mend or remove it.') from error
        if not record.get("dropped"):  # as in the file that `--model` keeps
            yield _Found(key, text, where)


def _table(path: Path, content: str) -> Iterator[_Found]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    lines = io.StringIO(content).readlines()
    start, delimiter, header = _find_header(path, lines)
    key_at, text_at = header.index("key"), header.index("text")
    rows = csv.reader(
        lines[start:],
        delimiter=delimiter,
        strict=True,
        skipinitialspace=delimiter != "\t" and (f"{delimiter} " in lines[start - 1]),
    )
    while True:
        where = f"{path}, line {start + rows.line_num + 1}"
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            raise MrcrError(
                f'{where}: a quote is out of place. Quote the whole cell, and double any " in it.'
            ) from error
        if not any(cell.strip() for cell in cells) or _names(cells) == header:
            continue
        if len(cells) <= max(key_at, text_at) or any(cell.strip() for cell in cells[len(header) :]):
            raise MrcrError(
                f"{where} has {len(cells)} cells and the header {len(header)}. "
                f"Put quotes around any text that holds {delimiter!r} or a line break, or remove the line."
            )
        yield _Found(cells[key_at], cells[text_at], where)


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip().strip('"').lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, and the delimiter, which is whichever gives it both columns."""
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line], delimiter=delimiter), []))
            if "key" in names and "text" in names:
                if names.count("key") + names.count("text") > 2:
                    raise MrcrError(f"{path}, line {number} names key or text twice. Rename the other column.")
                return number, delimiter, names
    raise MrcrError(f"{path} has no header in lines 1 to {HEADER_WITHIN_LINES}. Add one with the columns key and text.")
