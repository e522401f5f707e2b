"""`mrcr export`: a selection's rows with their conversations, for use outside Inspect."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pyarrow as pa
import pyarrow.parquet as pq

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import cache_folder, cache_lock, refuse_to_replace, replacing, text_sha256, writing_errors
from inspect_mrcr.commands.export.batch_files import BATCH_APIS, BatchApi, Generation, RequestFile, write_requests
from inspect_mrcr.commands.export.records import Records
from inspect_mrcr.data.loading import load_rows
from inspect_mrcr.data.sources import task_for
from inspect_mrcr.options import DataOptions, parse_options
from inspect_mrcr.options.values import Typed, parse_choice, parse_size
from inspect_mrcr.rules.protocols import LabProtocol
from inspect_mrcr.runtime.providers.model_facts import may_reason

if TYPE_CHECKING:
    from datasets import Dataset

# OpenAI's lowest tiers may have about this many enqueued.
SMALL_ACCOUNT_TOKENS = 1_000_000


def mrcr_dataset(
    needles: Typed = None,
    *,
    task: str | None = None,
    merge_user_turns: bool = False,
    flat: bool = False,
    **selection: Unpack[DataOptions],
) -> "Dataset":
    """The rows that a task with these options would run. They are mapped from the cache, not held in memory.

    This is a `datasets.Dataset`, for use outside Inspect. `mrcr_samples` gives the dataset for a `Task`.
    With `flat`, a row has the texts `context` and `question` in place of `messages`.
    """
    from inspect_mrcr.commands.export.table import RowTable

    rows = load_rows(parse_options(task or task_for(selection.get("data")), needles=needles, **selection))
    records = Records(rows, merge_user_turns, flat)
    ids = [entry.id for entry in rows.entries]
    contents = (records.schema.names, rows.store.provenance.sha256, ids, merge_user_turns)
    path = cache_folder() / "datasets" / f"{text_sha256(repr(contents))[:32]}.arrow"
    with cache_lock(path):
        if not path.exists():
            with replacing(path) as scratch, pa.ipc.new_stream(scratch, records.schema) as file:
                for batch in records.batches():
                    file.write_batch(batch)
    return RowTable.from_file(str(path))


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
    """Write `mrcr_dataset`'s rows to a `.jsonl` or `.parquet` file, and return how many there are.

    With `for_api` (`openai-batch`, `anthropic-batch` or `gemini-batch`), it writes requests to `model` for that API, in
    as many files as its size limit needs. `max_tokens` and `temperature` go into those requests. With `batch_tokens`,
    the account's limit on enqueued tokens, no file holds more than that.
    """
    path = Path(out).expanduser()
    if path.suffix not in (".jsonl", ".parquet") or path.is_dir():
        raise MrcrError(f"{path} is not the name of a file that can be written. End it in .jsonl or .parquet.")
    api = BATCH_APIS[parse_choice("for", for_api, BATCH_APIS)] if for_api else None
    if api and (not model or flat or path.suffix != ".jsonl"):
        raise MrcrError("--for writes requests as JSON Lines. Give it a --model and a .jsonl file, and no --flat.")
    if not api and (model, max_tokens, temperature, batch_tokens) != (None, None, None, None):
        raise MrcrError(
            "--model, --max-tokens, --temperature and --batch-tokens are for requests. Add --for, or leave them out."
        )
    if api and batch_tokens is not None:
        api = replace(api, most_tokens=parse_size("batch_tokens", batch_tokens))
    refuse_to_replace(path, force)
    rows = load_rows(parse_options(task or task_for(selection.get("data")), needles=needles, **selection))
    records = Records(rows, merge_user_turns, flat)
    with writing_errors(path):
        if api and model:
            generation = _generation(api, model, max_tokens, temperature, rows.options.protocol)
            notify(*_how_to_submit(write_requests(path, records, api, generation, force), api))
        else:
            _write_records(path, records)
    return len(rows.entries)


def _generation(
    api: BatchApi, model: str, max_tokens: int | None, temperature: float | None, protocol: LabProtocol
) -> Generation:
    model = model.removeprefix(f"{api.provider}/")
    if api.provider == "anthropic":
        if temperature is not None:
            notify("From version 2026-10-21, Anthropic's API refuses these requests. For it, leave out --temperature.")
    elif temperature is None and api.provider != "google" and may_reason(model):
        notify(f"No temperature is sent, since {model} may refuse one. To send one, give --temperature.")
    elif temperature is None:
        temperature = protocol.temperature
    return Generation(model, max_tokens or protocol.max_tokens, temperature)


def _how_to_submit(files: list[RequestFile], api: BatchApi) -> Iterator[str]:
    if len(files) > 1:
        when = ", each after the last has finished" if api.most_tokens else ""
        yield f"One batch can't hold them all. Submit these files{when}:"
        yield from (str(file.path) for file in files)
    for file in files:
        if api.most_tokens and file.tokens > api.most_tokens:
            yield f"The one row in {file.path} may count as {file.tokens:,} tokens, which is above the limit."
    tokens = sum(file.tokens for file in files)
    if api.provider == "openai" and not api.most_tokens and tokens > SMALL_ACCOUNT_TOKENS:
        yield (
            f"These requests hold up to {tokens:,} tokens. If your account may enqueue fewer, OpenAI refuses them, so "
            "run `mrcr export` with --batch-tokens LIMIT and --force."
        )


def _write_records(path: Path, records: Records) -> None:
    with replacing(path) as scratch:
        if path.suffix == ".jsonl":
            with scratch.open("w", encoding="ascii", newline="") as file:
                file.writelines(json.dumps(record) + "\n" for record in records)
        else:
            with pq.ParquetWriter(scratch, records.schema, compression="zstd") as writer:
                for batch in records.batches():
                    writer.write_batch(batch)
