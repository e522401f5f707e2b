"""`mrcr export`: a selection's rows with their conversations, for use outside Inspect."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa
import pyarrow.parquet as pq

from inspect_mrcr._util.console import notify, progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import refuse_to_replace, replacing, writing_errors
from inspect_mrcr._util.grouping import in_batches
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.loading import SelectedRows, rows_for
from inspect_mrcr.options.task_options import DataOptions
from inspect_mrcr.options.values import Typed, parse_choice, parse_size
from inspect_mrcr.rules.conversation import Message, merge_opening_turns
from inspect_mrcr.toolbox.replies.batch_files import BATCH_FORMATS, generation_for, how_to_submit, write_requests

BATCH_TOKENS = 2 * 2**20
_MESSAGES = [("messages", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())])))]
_FLAT = [("context", pa.string()), ("question", pa.string())]
_FACTS = [(name, pa.string()) for name in ("answer", "random_string_to_prepend", "bin")]
_FACTS += [(name, pa.int64()) for name in ("needles", "index", "prompt_tokens", "answer_tokens")]


@dataclass(frozen=True)
class Records:
    rows: SelectedRows
    merge_user_turns: bool
    is_flat: bool

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([("id", pa.string()), *(_FLAT if self.is_flat else _MESSAGES), *_FACTS])

    def conversations(self) -> Iterator[tuple[Entry, list[Message]]]:
        with progress("Writing rows", len(self.rows.entries)) as advance:
            for entry in self.rows.entries:
                messages = self.rows.store.messages(entry)
                yield entry, merge_opening_turns(messages) if self.merge_user_turns else messages
                advance(1)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for entry, messages in self.conversations():
            chat = _flat(messages, entry.question) if self.is_flat else {"messages": [m._asdict() for m in messages]}
            yield {
                "id": entry.id,
                **chat,
                "answer": entry.answer,
                "random_string_to_prepend": entry.prefix,
                "bin": entry.bin.label,
                "needles": entry.needles,
                "index": entry.index,
                "prompt_tokens": entry.prompt_tokens,
                "answer_tokens": entry.answer_tokens,
            }

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in in_batches(self, lambda record: record["prompt_tokens"], BATCH_TOKENS):
            try:
                yield pa.RecordBatch.from_pylist(batch, self.schema)
            except UnicodeError as error:
                raise MrcrError(
                    "A row holds half of a character, which Arrow can't store. Export it as .jsonl."
                ) from error


def _flat(messages: list[Message], question: str) -> dict[str, Any]:
    if len(messages) == 1:  # DeepMind's rows are flat already, and end in the question
        context = messages[0].content.rpartition(question)[0].removesuffix("User: ").removesuffix("\n\n")
        return {"context": context, "question": question}
    turns = [f"{role.capitalize()}: {content}" for role, content in messages[:-1]]
    return {"context": "\n\n".join(turns), "question": messages[-1].content}


def export_rows(
    out: str | Path,
    *,
    needles: Typed = None,
    task: str | None = None,
    merge_user_turns: bool = False,
    flat: bool = False,
    for_api: str | None = None,
    model: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    batch_tokens: Typed = None,
    force: bool = False,
    **selection: Unpack[DataOptions],
) -> int:
    """Write rows, or requests for a batch API, to a `.jsonl` or `.parquet` file, and return how many there are.

    The arguments are the flags that `mrcr export --help` explains, and `for_api` is `--for`.
    """
    path = Path(out).expanduser()
    if path.suffix not in (".jsonl", ".parquet") or path.is_dir():
        raise MrcrError(f"{path} is not the name of a file that can be written. End it in .jsonl or .parquet.")
    api = BATCH_FORMATS[parse_choice("for", for_api, BATCH_FORMATS)] if for_api else None
    if api and (not model or flat or path.suffix != ".jsonl"):
        raise MrcrError("--for writes requests as JSON Lines. Give it a --model and a .jsonl file, and no --flat.")
    if not api and (model, max_tokens, temperature, batch_tokens) != (None, None, None, None):
        raise MrcrError(
            "--model, --max-tokens, --temperature and --batch-tokens are for requests. Add --for, or leave them out."
        )
    if api and batch_tokens is not None:
        api = replace(api, most_tokens=parse_size("batch_tokens", batch_tokens))
    refuse_to_replace(path, force)
    rows = rows_for(task, needles=needles, **selection)
    records = Records(rows, merge_user_turns, flat)
    with writing_errors(path):
        if api and model:
            generation = generation_for(api, model, max_tokens, temperature, rows.options.protocol)
            notify(*how_to_submit(write_requests(path, records.conversations(), api, generation, force), api))
        else:
            _write_records(path, records)
    return len(rows.entries)


def _write_records(path: Path, records: Records) -> None:
    with replacing(path) as scratch:
        if path.suffix == ".jsonl":
            with scratch.open("w", encoding="ascii", newline="") as file:
                file.writelines(json.dumps(record) + "\n" for record in records)
        else:
            with pq.ParquetWriter(scratch, records.schema, compression="zstd") as writer:
                for batch in records.batches():
                    writer.write_batch(batch)
