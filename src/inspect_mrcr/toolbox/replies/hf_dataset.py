"""A selection's rows as a `datasets.Dataset`, for use outside Inspect."""

from collections.abc import Iterator
from typing import Any, NoReturn, Unpack

import pyarrow as pa
from datasets import Dataset

from inspect_mrcr._util.files import cache_folder, cache_lock, replacing, text_sha256
from inspect_mrcr.data.loading import rows_for
from inspect_mrcr.options.task_options import DataOptions
from inspect_mrcr.options.values import Typed
from inspect_mrcr.toolbox.replies.exporting import Records


def mrcr_dataset(
    needles: Typed = None,
    *,
    task: str | None = None,
    merge_user_turns: bool = False,
    flat: bool = False,
    **selection: Unpack[DataOptions],
) -> Dataset:
    """The rows that a task with these options would run. They are mapped from the cache, not held in memory.

    This is a `datasets.Dataset`, for use outside Inspect. `mrcr_samples` gives the dataset for a `Task`.
    With `flat`, a row has the texts `context` and `question` in place of `messages`.
    """
    rows = rows_for(task, needles=needles, **selection)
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


class _Row(dict[str, Any]):
    @property
    def id(self) -> NoReturn:
        """Inspect asks a sample for this first, so it is where the mistake can be named."""
        raise AttributeError(
            "mrcr_dataset() gives rows as dicts, for use outside Inspect. For a Task, use mrcr_samples() in its place."
        )


class RowTable(Dataset):  # type: ignore[misc]
    """A `datasets.Dataset` that gives a clear error if it is used as the dataset of an Inspect `Task`."""

    def __iter__(self) -> Iterator[Any]:
        for row in super().__iter__():
            yield _Row(row) if type(row) is dict else row
