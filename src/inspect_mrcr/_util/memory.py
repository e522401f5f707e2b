"""Memory management for bulk reading and writing."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes millions of small objects and no cycles: each sweep would walk all of Inspect."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def in_batches(items: Iterable[Item], size_of: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """A batch ends with the item that takes it past the limit."""
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size > limit:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
