"""Parquet, JSON and CSV files as streams of records, with memory that follows the largest row."""

import csv
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from inspect_mrcr._util import text
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.office import WORKBOOKS, workbook_sheets
from inspect_mrcr._util.text import Note, note_at_once, read_lines, too_large

HEADER_WITHIN_LINES = 20
JSON_LINES, DELIMITED = (".jsonl", ".ndjson"), (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (".parquet", *JSON_LINES, *DELIMITED, *WORKBOOKS)

Cells = dict[str, Any]


class Record(NamedTuple):
    where: str
    """The file, and the line or row."""
    cells: Cells
    """By the column's name in lower case. A cell is None where a row of a CSV file ends early."""


def suffix_of(path: Path) -> str:
    """Bedrock names a batch's results after its input, with `.out` added."""
    return ".jsonl" if path.name.lower().endswith(".jsonl.out") else path.suffix.lower()


def read_records(path: Path, columns: Collection[str], note: Note = note_at_once) -> Iterator[Record]:
    """`columns` are those that the caller wants, by which a header is told from the titles above it."""
    suffix = suffix_of(path)
    if suffix == ".parquet":
        return _parquet(path)
    if suffix in (*JSON_LINES, ".json") and is_json_array(path):
        return _json_array(path, note)
    if suffix in JSON_LINES:
        return _json_lines(path, note)
    if suffix in WORKBOOKS:
        return _workbook(path, columns, note)
    return _delimited(path, columns, note)


def column_names(path: Path, columns: Collection[str]) -> list[str]:
    if path.suffix.lower() == ".parquet":
        return list(_by_name(dict.fromkeys(footer.schema.names))) if (footer := parquet_footer(path)) else []
    return next((list(record.cells) for record in read_records(path, columns, lambda what, where: None)), [])


def parquet_footer(path: Path) -> Any:
    """None if the file is of another format, or damaged. Reading its rows then gives the error."""
    import pyarrow.parquet as pq

    try:
        return pq.read_metadata(path)
    except (OSError, ValueError):
        return None


def _by_name(cells: Cells) -> Cells:
    return {name.strip().lower(): value for name, value in cells.items()}


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow as pa

    try:
        for row, cells in enumerate(_parquet_rows(path)):
            yield Record(f"{path}, row {row}", _by_name(cells))
    except (OSError, ValueError) as error:
        raise MrcrError(
            f"Could not read {path}: it is cut off, damaged or not a Parquet file ({str(error)[:150].strip()}). "
            "Replace it with a whole copy, or delete it if it was downloaded."
        ) from error
    # Only now is the reader gone. Its gigabyte must go back to the system before the next file's is taken.
    pa.default_memory_pool().release_unused()


def _parquet_rows(path: Path) -> Iterator[Cells]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # An official file is one row group. Unbuffered and threaded reads would hold it several times over.
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if any(group.total_byte_size > text.MAX_ROW_SIZE * max(1, group.num_rows) for group in groups):
            raise too_large(path)
        for batch in file.iter_batches(batch_size=1, use_threads=False):
            if batch.nbytes > text.MAX_ROW_SIZE:
                raise too_large(path)
            pa.default_memory_pool().release_unused()
            yield from batch.to_pylist()


def is_json_array(path: Path) -> bool:
    """Whether it opens with `[{` or `[]`, whatever its encoding puts around those."""
    try:
        with path.open("rb") as file:
            return bool(re.match(rb"[^!-~]*\[[^!-~]*[{\]]", file.read(1024)))
    except OSError:  # reading its rows names the cause
        return False


def _json_array(path: Path, note: Note) -> Iterator[Record]:
    if path.stat().st_size > text.MAX_ROW_SIZE:
        raise MrcrError(f"{path} is one JSON array of over {text.MAX_ROW_SIZE // 2**20} MiB. Save it as JSON Lines.")
    try:
        items = json.loads("".join(read_lines(path, note)))
    except (ValueError, RecursionError) as error:
        raise MrcrError(f"{path} is not valid JSON ({error}). Fix it, or copy it again if it was cut off.") from error
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise MrcrError(f"{path}, item {number} is not a JSON object. Fix or remove it.")
        yield Record(f"{path}, item {number}", _by_name(item))


def _json_lines(path: Path, note: Note) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, note), 1):
        where = f"{path}, line {number}"
        try:
            if line.strip():
                yield Record(where, _by_name(json.loads(line)))
        except (ValueError, AttributeError, RecursionError) as error:
            raise MrcrError(
                f"{where} is not a JSON object. Fix or remove it, or copy the file again if it was cut off."
            ) from error


def _delimited(path: Path, columns: Collection[str], note: Note) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), text.MAX_ROW_SIZE))
    lines = read_lines(path, note)
    if not (top := list(islice(lines, HEADER_WITHIN_LINES))):
        return
    start, delimiter, header = _find_header(top, columns)
    _refuse_twice(header, columns, f"{path}, line {start}")
    is_spaced = delimiter != "\t" and f"{delimiter} " in top[start - 1]
    rows = csv.reader(chain(top[start:], lines), delimiter=delimiter, strict=True, skipinitialspace=is_spaced)
    where = f"{path}, line {start + 1}"
    try:
        for cells in rows:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise MrcrError(
                    f"{where} has {len(cells)} cells and the header {len(header)}. "
                    f"Put quotes around any text that holds {delimiter!r} or a line break, or remove the line."
                )
            if any(cell.strip() for cell in cells) and _names(cells) != header:
                yield Record(where, dict.fromkeys(header) | dict(zip(header, cells, strict=False)))
            where = f"{path}, line {start + rows.line_num + 1}"
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_large(path) from error
        raise MrcrError(
            f'{where}: a quote is out of place, or the file is cut off. Quote the whole cell, and double any " in it.'
        ) from error


def _workbook(path: Path, columns: Collection[str], note: Note) -> Iterator[Record]:
    """Every sheet that has as many of the wanted columns as any."""

    def fit(cells: list[str]) -> int:
        return len(set(_names(cells)) & set(columns))

    sheets = {name: rows for name, rows in workbook_sheets(path).items() if any(map(any, rows))}
    headers = {
        name: max(rows[:HEADER_WITHIN_LINES], key=lambda row: (fit(row), sum(map(bool, row))))
        for name, rows in sheets.items()
    }
    best = max(map(fit, headers.values()), default=0)
    for name, rows in sheets.items():
        if fit(headers[name]) < best:
            note("Left out, as a sheet without those columns", name)
            continue
        header, start = _names(headers[name]), rows.index(headers[name]) + 1
        _refuse_twice(header, columns, f"{path}, sheet {name}")
        if len(sheets) > 1:
            note("Read from the sheet", name)
        for number, cells in enumerate(rows[start:], start + 1):
            if any(cell.strip() for cell in cells) and _names(cells) != header:
                yield Record(f"{path}, sheet {name}, row {number}", dict(zip(header, cells, strict=False)))


def _refuse_twice(header: list[str], columns: Collection[str], where: str) -> None:
    if twice := [name for name in columns if header.count(name) > 1]:
        raise MrcrError(f"{where} names {twice[0]} twice. Rename the other column.")


def _names(cells: list[str]) -> list[str]:
    names = [cell[:200].strip().strip('"').lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _find_header(lines: list[str], columns: Collection[str]) -> tuple[int, str, list[str]]:
    """The first line and delimiter that give the most of the wanted columns, or failing that the first line's."""
    readings = [
        (number, delimiter, _names(next(csv.reader([line[:10_000]], delimiter=delimiter), [])))
        for number, line in enumerate(lines, 1)
        for delimiter in ",;\t|"
    ]
    return max(readings, key=lambda found: (len(set(found[2]) & set(columns)), -found[0], len(found[2])))
