"""What `mrcr_dataset` returns. It is easy to take for an Inspect dataset, so in a `Task` it names the right one."""

from collections.abc import Iterator
from typing import Any, NoReturn

from datasets import Dataset


class _Row(dict[str, Any]):
    @property
    def id(self) -> NoReturn:
        """The first thing that Inspect asks of a sample."""
        raise AttributeError(
            "mrcr_dataset() gives rows as dicts, for use outside Inspect. For a Task, use mrcr_samples() in its place."
        )


class RowTable(Dataset):  # type: ignore[misc]
    def __iter__(self) -> Iterator[Any]:
        for row in super().__iter__():
            yield _Row(row) if type(row) is dict else row
