"""Two things that need a private name of Inspect's. A plain run asks for neither, and any run can do without them."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

from inspect_ai.log import EvalLog, EvalSpec, read_eval_log_async

from inspect_mrcr._util.patches import replaced

_ordering: ContextVar[tuple[int, ExitStack] | None] = ContextVar("mrcr_ordering", default=None)


async def header_of(spec: EvalSpec) -> EvalLog | None:
    """The header of the log that this run is writing."""
    try:
        from inspect_ai._control.eval_state import get_eval_state

        state: Any = get_eval_state(spec.eval_id)
        location = state.log_location
    except (ImportError, AttributeError):
        return None
    return await read_eval_log_async(location, header_only=True)


def start_epochs_together(rows_ahead: int, run_end: ExitStack) -> bool:
    """Inspect would start every first epoch before any second, by when no row is still cached. False if it still will.

    A row's first epoch goes some rows ahead, to write the cache. The change is undone before the first row starts.
    """
    try:
        from inspect_ai._eval.task.scheduler import SampleScheduler

        usual_run: Callable[..., Any] = SampleScheduler.run
    except (ImportError, AttributeError):
        return False

    def run(scheduler: object, plan: list[tuple[int, int]], *args: Any, **kwargs: Any) -> Any:
        if ordering := _ordering.get():  # if not, it is another task's
            ahead, patch = ordering
            _ordering.set(None)
            patch.close()
            plan = sorted(plan, key=lambda start: (start[0] + (ahead if start[1] > 1 else 0), start[1]))
        return usual_run(scheduler, plan, *args, **kwargs)

    patch = run_end.enter_context(ExitStack())
    patch.enter_context(replaced(SampleScheduler, "run", run))
    _ordering.set((rows_ahead, patch))
    return True
