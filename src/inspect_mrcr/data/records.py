"""Parquet, JSON Lines and CSV files as streams of records, with memory that follows the largest row."""

import codecs
import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from inspect_mrcr.errors import MrcrError

MAX_ROW_SIZE = 256 * 2**20  # characters: about 50 million tokens
RECIPE_KEY = b"inspect_mrcr"

Record = dict[str, Any]


def read_records(path: Path) -> Iterator[Record]:
    reader = {".parquet": _parquet, ".jsonl": _json_lines, ".csv": _csv}[path.suffix.lower()]
    try:
        yield from reader(path)
    except UnicodeError as error:
        raise MrcrError(f"{path} is not UTF-8 text, or is cut off. Save or copy it again as UTF-8.") from error
    except (OSError, ValueError, csv.Error) as error:
        raise MrcrError(
            f"Could not read {path}: it is cut off, damaged or not a {path.suffix} file "
            f"({str(error)[:150].strip()}). Replace it with a whole copy, or delete it if it was downloaded."
        ) from error


def read_footer(path: Path) -> tuple[int | None, Any]:
    """A Parquet file's number of rows, and the recipe that `mrcr generate` left in it."""
    import pyarrow.parquet as pq

    try:
        footer = pq.read_metadata(path)
        return footer.num_rows, json.loads((footer.metadata or {}).get(RECIPE_KEY, "null"))
    except (OSError, ValueError):  # another format, or damage that reading the rows will name
        return None, None


def _too_large(path: Path) -> MrcrError:
    return MrcrError(
        f"{path} has a row above the limit of {MAX_ROW_SIZE // 2**20} MiB (about 50 million tokens). "
        "Remove that row, or check that the file is an MRCR set."
    )


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow as pa

    yield from _parquet_records(path)
    # Only now is the reader gone. Its gigabyte must go back to the system before the next file's is taken.
    pa.default_memory_pool().release_unused()


def _parquet_records(path: Path) -> Iterator[Record]:
    import pyarrow.parquet as pq

    # An official file is one row group. Unbuffered and threaded reads would hold it several times over.
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if any(group.total_byte_size > MAX_ROW_SIZE * max(1, group.num_rows) for group in groups):
            raise _too_large(path)
        for batch in file.iter_batches(batch_size=1, use_threads=False):
            if batch.nbytes > MAX_ROW_SIZE:
                raise _too_large(path)
            yield from batch.to_pylist()


def _open_text(path: Path, newline: str) -> TextIO:
    with path.open("rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if wide else "utf-8-sig", newline=newline)


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_ROW_SIZE + 1):
        if len(line) > MAX_ROW_SIZE:
            raise _too_large(path)
        yield line


def _json_lines(path: Path) -> Iterator[Record]:
    with _open_text(path, newline="") as file:
        lines = ((number, line) for number, line in enumerate(_lines(path, file), 1) if not line.isspace())
        for index, (number, line) in enumerate(lines):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise MrcrError(
                    f"{path}, row {index} (line {number}) is not a JSON object. Mend that line, "
                    "or copy the file again if it was cut off."
                )
            yield record


def _csv(path: Path) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    with _open_text(path, newline="") as file:
        delimiter = max(",;\t", key=file.read(1000).strip().partition("\n")[0].count)
        file.seek(0)
        reader = csv.reader(_lines(path, file), delimiter=delimiter, strict=True)
        rows = (cells for cells in reader if any(cell and not cell.isspace() for cell in cells))
        try:
            header = [name.strip().lower() for name in next(rows, [])]
            for index, cells in enumerate(rows):
                if len(cells) != len(header):
                    raise csv.Error(f"row {index} has {len(cells)} cells and the header {len(header)}")
                yield dict(zip(header, cells, strict=True))
        except csv.Error as error:
            if "field limit" in str(error):
                raise _too_large(path) from error
            raise
