"""The task's solver."""

from collections.abc import Iterator
from contextlib import contextmanager

from inspect_ai.model import Model, get_model
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError

from inspect_mrcr._util.patches import holding
from inspect_mrcr.guard.installing import current_row, installed_on
from inspect_mrcr.guard.records import record_row
from inspect_mrcr.guard.requests import RequestError
from inspect_mrcr.guard.turns import shared_by_runs
from inspect_mrcr.guard.wrapper import Guard, Row
from inspect_mrcr.log_schema import QUESTION_ONLY_KEY, fact_in


@solver
def guarded_generate() -> Solver:
    """Call the model. A failure is a short error that names its cure.

    In a `Task` of your own, this also checks each response and gives a reply the room that it needs.
    """

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if row := current_row.get():
            return await _with_short_errors(row, state, generate)
        with guarded(get_model()) as row:
            if QUESTION_ONLY_KEY not in state.metadata:
                row.note_conversation(state.messages)
            row.prompt_tokens = fact_in(state.metadata, "prompt_tokens", int) or 0
            row.answer_tokens = fact_in(state.metadata, "answer_tokens", int) or 0
            try:
                return await _with_short_errors(row, state, generate)
            finally:
                if "selection_id" in state.metadata:  # it is from `mrcr_samples`
                    record_row(row, state)

    return solve


@contextmanager
def guarded(model: Model) -> Iterator[Row]:
    """Guards the calls to a model outside our tasks."""
    guard = shared_by_runs(f"guard of {id(model)}", lambda: Guard(model))
    row = Row(guard)
    with installed_on(model), holding(current_row, row):
        yield row


async def _with_short_errors(row: Row, state: TaskState, generate: Generate) -> TaskState:
    try:
        return await generate(state)
    except LimitExceededError:
        raise
    except Exception:
        if row.fault is None:
            raise
    # Raised out here, so that Inspect's `RetryError` is not chained to it.
    raise RequestError(row.fault.message)
