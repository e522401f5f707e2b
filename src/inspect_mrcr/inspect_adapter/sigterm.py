"""Slurm and Kubernetes stop a job with SIGTERM, which would kill it before its log is closed.

On Ctrl-C, asyncio cancels the outermost task, and Inspect then closes its logs. We do the same. It is assumed that
Inspect calls `start_task` in an async task that ends once the run's log is closed.
"""

import asyncio
import signal
import threading
from typing import Any

import anyio

_runs: set[asyncio.Task[Any]] = set()
"""A process has one handler, which all its runs share."""


class _Handler:
    def __init__(self, outermost: asyncio.Task[Any]) -> None:
        self._outermost = outermost
        self._has_cancelled = False
        self.earlier = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def __call__(self, *signal_and_frame: object) -> None:
        """A job's wrapper may pass on a signal that the job got too, and a second cancel could cut the log short."""
        if not self._has_cancelled:
            self._has_cancelled = True
            self._outermost.get_loop().call_soon_threadsafe(self._outermost.cancel)


def cancel_on_sigterm() -> None:
    """Until the calling async task ends. Sending SIGINT instead would not do: a background job ignores it."""
    if threading.current_thread() is not threading.main_thread():  # Python gives signals only to that one
        return
    try:
        run = asyncio.current_task()
    except RuntimeError:  # Inspect is running on trio
        return
    assert run
    if not _runs:
        signal.signal(signal.SIGTERM, _Handler(_outermost_task()))
    _runs.add(run)
    run.add_done_callback(_end)


def _end(run: asyncio.Task[Any]) -> None:
    _runs.remove(run)
    handler = signal.getsignal(signal.SIGTERM)
    if not _runs and isinstance(handler, _Handler):
        signal.signal(signal.SIGTERM, handler.earlier)


def _outermost_task() -> asyncio.Task[Any]:
    parents = {task.id: task.parent_id for task in anyio.get_running_tasks()}
    outermost = anyio.get_current_task().id
    while parent := parents[outermost]:
        outermost = parent
    return next(task for task in asyncio.all_tasks() if id(task) == outermost)
