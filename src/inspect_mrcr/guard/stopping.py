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
        self._eval = _task_of_eval()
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
        if callable(signal.getsignal(signal.SIGTERM)) or not self._must_go_on:
            signal.raise_signal(signal.SIGTERM)

    def _step_aside(self) -> None:
        is_in_place = signal.getsignal(signal.SIGTERM) is self  # Inspect's control server puts the program's back too
        if is_in_place:
            signal.signal(signal.SIGTERM, self._earlier)


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # Inspect is running on trio
        return None


def _task_of_eval() -> asyncio.Task[Any]:
    """The async task that Inspect's `eval_async` started, or else the outermost. Cancelled, it closes every log."""
    running = {task.id: task for task in anyio.get_running_tasks()}
    task = running[anyio.get_current_task().id]
    while task.parent_id in running and "eval_async." not in (task.name or ""):
        task = running[task.parent_id]
    return next(each for each in asyncio.all_tasks() if id(each) == task.id)
