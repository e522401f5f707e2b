"""Work on several cores, where that is both safe and quick to start."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

FEWEST_ITEMS, MOST_WORKERS = 8, 4
Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    # A spawned worker would spend its gain on importing Inspect, and a fork isn't safe beside other threads.
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    if len(items) < FEWEST_ITEMS or not can_fork or multiprocessing.current_process().daemon:
        return list(map(work, items))
    with ProcessPoolExecutor(min(MOST_WORKERS, os.cpu_count() or 1), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(work, items))
