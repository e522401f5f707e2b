"""Inspect tells a task nothing when a run is cancelled, and SIGTERM would kill it before its log is closed."""

import asyncio
import signal
import threading
from collections.abc import Callable
from typing import Any

import anyio


def call_when_run_ends(callback: Callable[[], object]) -> None:
    """Inspect starts a run in an async task that ends once the run's log is closed."""
    if task := _current_task():
        task.add_done_callback(lambda task: callback())


def close_logs_on_sigterm(must_go_on: bool) -> None:
    """Until this run ends, that signal stops `eval` as Ctrl-C does, and only then has its usual effect.

    With `must_go_on` it doesn't end the process, since a command still has logs to merge and a status to give.
    """
    # Python gives signals only to the main thread.
    if not _current_task() or threading.current_thread() is not threading.main_thread():
        return
    if not isinstance(handler := signal.getsignal(signal.SIGTERM), _Handler):
        signal.signal(signal.SIGTERM, handler := _Handler(must_go_on))
    handler.runs += 1
    call_when_run_ends(handler.end_run)


class _Handler:
    """A process has one handler, which all its runs share."""

    def __init__(self, must_go_on: bool) -> None:
        self.runs = 0
        self._must_go_on = must_go_on
        self._earlier = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
        ancestors = _ancestors()
        self._outermost = ancestors[-1]
        # If the task that Inspect's `eval_async` started is cancelled, every log is closed, and `eval` returns.
        self._eval = next((task for task in ancestors if "eval_async." in task.get_name()), self._outermost)
        self._was_signalled = False

    def __call__(self, *signal_and_frame: object) -> None:
        """A job's wrapper may pass on a signal that the job got too, and a second cancel could cut the log short."""
        if not self._was_signalled:
            self._was_signalled = True
            self._eval.add_done_callback(self._pass_signal_on)
            self._eval.get_loop().call_soon_threadsafe(self._eval.cancel)

    def end_run(self) -> None:
        self.runs -= 1
        if not (self.runs or self._was_signalled):
            self._step_aside()

    def _pass_signal_on(self, ended: object) -> None:
        self._step_aside()
        if callable(signal.getsignal(signal.SIGTERM)):
            signal.raise_signal(signal.SIGTERM)
        elif not self._must_go_on:  # the full-screen display must first give the terminal back
            self._outermost.add_done_callback(lambda task: signal.raise_signal(signal.SIGTERM))
            self._outermost.cancel()

    def _step_aside(self) -> None:
        is_in_place = signal.getsignal(signal.SIGTERM) is self  # Inspect's control server puts the program's back too
        if is_in_place:
            signal.signal(signal.SIGTERM, self._earlier)


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # Inspect is running on trio
        return None


def _ancestors() -> list[asyncio.Task[Any]]:
    """The current async task, the one that started it, and so on."""
    tasks = {id(task): task for task in asyncio.all_tasks()}
    parents = {task.id: task.parent_id for task in anyio.get_running_tasks()}
    ids = [anyio.get_current_task().id]
    while (parent := parents[ids[-1]]) and parent in tasks:
        ids.append(parent)
    return [tasks[each] for each in ids]
