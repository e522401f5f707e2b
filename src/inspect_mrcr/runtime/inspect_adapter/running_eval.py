"""What we assume of an `eval` while `start_task` is called: where it logs, and the order of its rows."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from inspect_ai._control.eval_state import get_eval_state
from inspect_ai._eval.task.scheduler import SampleScheduler
from inspect_ai.log import EvalSpec

from inspect_mrcr.runtime.inspect_adapter.patches import wrapped
from inspect_mrcr.runtime.inspect_adapter.versions import broken_assumption

Start = tuple[int, int]
"""A sample's place in the dataset, and an epoch."""
_order: ContextVar[tuple[Callable[[Start], Any], ExitStack] | None] = ContextVar("mrcr_order", default=None)


def log_location(spec: EvalSpec) -> str:
    """A URL, or a full path with forward slashes. Its header has been written by now."""
    if not (state := get_eval_state(spec.eval_id)):
        raise broken_assumption("says where a run's log is")
    location = state.log_location.removeprefix("file://")
    return location if "://" in location else Path(location).absolute().as_posix()


def start_rows_in_order(key: Callable[[Start], Any]) -> None:
    """Inspect would start every row's first epoch before any row's second."""
    patch = ExitStack()
    _order.set((key, patch))
    patch.enter_context(wrapped(SampleScheduler, "run", _run_in_order, only_in=_order))


def _run_in_order(run: Callable[..., Any], scheduler: object, plan: list[Start], *args: Any, **kwargs: Any) -> Any:
    order = _order.get()
    assert order
    key, patch = order
    _order.set(None)
    patch.close()
    return run(scheduler, sorted(plan, key=key), *args, **kwargs)
