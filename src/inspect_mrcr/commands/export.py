"""`mrcr export`: a selection's rows with their conversations, for use outside Inspect."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa
import pyarrow.parquet as pq

from inspect_mrcr._util.console import progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import cache_folder, cache_lock, refuse_to_replace, replacing, text_sha256, writing_errors
from inspect_mrcr._util.memory import in_batches
from inspect_mrcr.options import DataOptions, Typed, parse_options
from inspect_mrcr.rules.conversation import merge_opening_turns
from inspect_mrcr.sources import task_for
from inspect_mrcr.store.loading import SelectedRows, load_rows

if TYPE_CHECKING:
    from datasets import Dataset

SCHEMA = pa.schema(
    [("id", pa.string()), ("messages", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())])))]
    + [(name, pa.string()) for name in ("answer", "random_string_to_prepend", "bin")]
    + [(name, pa.int64()) for name in ("needles", "index", "prompt_tokens", "answer_tokens")]
)
BATCH_TOKENS = 2 * 2**20


def mrcr_dataset(
    needles: Typed = None, *, task: str | None = None, merge_user_turns: bool = False, **selection: Unpack[DataOptions]
) -> "Dataset":
    """The rows that a task with these options would run. They are mapped from the cache, not held in memory."""
    from datasets import Dataset

    rows = load_rows(parse_options(task or task_for(selection.get("data")), needles=needles, **selection))
    contents = (SCHEMA.names, rows.store.provenance.sha256, [entry.id for entry in rows.entries], merge_user_turns)
    path = cache_folder() / "datasets" / f"{text_sha256(repr(contents))[:32]}.arrow"
    with cache_lock(path):
        if not path.exists():
            with replacing(path) as scratch, pa.ipc.new_stream(scratch, SCHEMA) as file:
                for batch in _batches(rows, merge_user_turns):
                    file.write_batch(batch)
    return Dataset.from_file(str(path))


def export_rows(
    out: str | Path,
    *,
    needles: Typed = None,
    task: str | None = None,
    merge_user_turns: bool = False,
    force: bool = False,
    **selection: Unpack[DataOptions],
) -> int:
    """Write `mrcr_dataset`'s rows to a `.jsonl` or `.parquet` file, and return how many there are."""
    path = Path(out).expanduser()
    if path.suffix not in (".jsonl", ".parquet") or path.is_dir():
        raise MrcrError(f"{path} is not the name of a file that can be written. End it in .jsonl or .parquet.")
    refuse_to_replace(path, force)
    rows = load_rows(parse_options(task or task_for(selection.get("data")), needles=needles, **selection))
    with writing_errors(path), replacing(path) as scratch:
        if path.suffix == ".jsonl":
            with scratch.open("w", encoding="ascii", newline="") as file:
                file.writelines(json.dumps(record) + "\n" for record in _records(rows, merge_user_turns))
        else:
            with pq.ParquetWriter(scratch, SCHEMA, compression="zstd") as writer:
                for batch in _batches(rows, merge_user_turns):
                    writer.write_batch(batch)
    return len(rows.entries)


def _records(rows: SelectedRows, merge_user_turns: bool) -> Iterator[dict[str, Any]]:
    with progress("Writing rows", len(rows.entries)) as advance:
        for entry in rows.entries:
            messages = rows.store.messages(entry)
            if merge_user_turns:
                messages = merge_opening_turns(messages)
            yield {
                "id": entry.id,
                "messages": [message._asdict() for message in messages],
                "answer": entry.answer,
                "random_string_to_prepend": entry.prefix,
                "bin": entry.bin.label,
                "needles": entry.needles,
                "index": entry.index,
                "prompt_tokens": entry.prompt_tokens,
                "answer_tokens": entry.answer_tokens,
            }
            advance(1)


def _batches(rows: SelectedRows, merge_user_turns: bool) -> Iterator[pa.RecordBatch]:
    for batch in in_batches(_records(rows, merge_user_turns), lambda record: record["prompt_tokens"], BATCH_TOKENS):
        try:
            yield pa.RecordBatch.from_pylist(batch, SCHEMA)
        except UnicodeError as error:
            raise MrcrError("A row holds half of a character, which Arrow can't store. Export it as .jsonl.") from error
