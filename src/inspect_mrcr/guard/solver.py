"""The task's solver, and what a sample records of its row's requests."""

from dataclasses import asdict

from inspect_ai.log import transcript
from inspect_ai.model import get_model
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError
from pydantic import TypeAdapter

from inspect_mrcr.guard.installing import current_row, guarded
from inspect_mrcr.guard.requests import RequestError
from inspect_mrcr.guard.wrapper import Row
from inspect_mrcr.log_schema import ENDING_KEY, QUESTION_ONLY_KEY, fact_in
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens, with_counts, with_terms
from inspect_mrcr.rules.usage import Usage, summed
from inspect_mrcr.scoring.responses import body_of

_USAGE = TypeAdapter(list[Usage])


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


def record_row(row: Row, state: TaskState) -> None:
    """Who answered, and in what form it was asked."""
    state.metadata["joined_turns"] = bool(row.guard.learnt.get("joins_turns")) and row.is_chat
    state.metadata |= asdict(row.answerer)
    if row.server.kind:
        state.metadata |= {"server": row.server.kind.value, "window": row.server.window}


def record_usage(row: Row, state: TaskState) -> None:
    """Once, when the row has ended. The guard has not seen or marked the calls to other models."""
    for event in transcript().events:
        if event.event != "model" or event.error or event.cache == "read":
            continue
        if ENDING_KEY not in (event.output.metadata or {}):
            request = Usage(event.model, counted_prompt_tokens(event.output.usage))
            row.guard.count(row, with_terms(with_counts(request, event.output.usage), body_of(event.call)))
    if row.used:
        state.metadata["attempt_usage"] = _USAGE.dump_python(summed(row.used), exclude_defaults=True)
