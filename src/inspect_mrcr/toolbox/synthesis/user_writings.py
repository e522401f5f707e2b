"""The user's own writings: a table with `key` and `text`, or a folder with a subfolder for each key."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.office import WORKBOOKS
from inspect_mrcr._util.tables import DELIMITED, JSON_LINES, read_records
from inspect_mrcr.toolbox.synthesis.material import fingerprint
from inspect_mrcr.toolbox.synthesis.text_files import TextReader, is_hidden, refuse_too_large

MAX_KEY_LENGTH = 200


class _Found(NamedTuple):
    key: str
    text: str
    where: str


def read_writings(path: Path, reader: TextReader, key_column: str, text_column: str) -> list[tuple[str, str]]:
    if path.is_dir():
        found = _folder(path, reader)
    elif path.suffix.lower() in JSON_LINES + DELIMITED + WORKBOOKS:
        found = _table(path, reader, key_column.strip().lower(), text_column.strip().lower())
    else:
        raise MrcrError(f"{path} is not a .csv, .tsv, .xlsx, .jsonl or .parquet file, or a folder. Save it as one.")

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
        for path, text in reader.read_folder(entry):
            yield _Found(entry.name, text, str(path))


def _table(path: Path, reader: TextReader, key_column: str, text_column: str) -> Iterator[_Found]:
    refuse_too_large(path)
    for where, cells in read_records(path, (key_column, text_column), reader.note):
        if not {key_column, text_column} <= cells.keys():
            raise MrcrError(
                f"{where} has no {key_column} or no {text_column}. "
                f"Its columns are: {', '.join(filter(None, cells))[:200]}. "
                "Choose two with --key-column and --text-column."
            )
        key, text = cells[key_column], cells[text_column]
        try:
            "".join((key, text)).encode()
        except (TypeError, UnicodeError) as error:
            raise MrcrError(f"{where}: its key or its text is missing, or is not text. Fix or remove it.") from error
        if path.suffix.lower() not in JSON_LINES:
            yield _Found(key, reader.plain_newlines(text, path), where)
        elif not cells.get("dropped"):  # as in the file that `--model` keeps
            yield _Found(key, text, where)
