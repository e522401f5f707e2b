"""`generate()`, with overflow told apart from errors, and errors made short and named."""

import re

import anyio
from inspect_ai.event import ModelEvent
from inspect_ai.log import transcript
from inspect_ai.model import ModelOutput
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError

from inspect_mrcr.evaluation.faults import (
    OVERFLOW,
    QUOTED_LENGTH,
    UNREACHABLE,
    Fault,
    mistaken_for_overflow,
    read_fault,
)
from inspect_mrcr.evaluation.watch import note_fault, warn_once_a_run

# Inspect waits at least three seconds before a retry.
CHECK_EVERY_SECONDS = 1


class RequestFailedError(RuntimeError):
    pass


@solver
def guarded_generate() -> Solver:
    """Call the model. An overflow leaves the row unscored, and any other failure is a short, named error.

    `--solver` replaces this, so end your own chain of solvers with it in place of `generate()`.
    """

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        result = await _generate(state, generate)
        if isinstance(result, TaskState):
            return result
        if result.kind is OVERFLOW:
            # The form in which Inspect's providers report the overflows that they recognise.
            state.output = ModelOutput.from_content(str(state.model), result.said, stop_reason="model_length")
            return state
        note_fault(state, result)
        # Raised out here, so that Inspect's error, which quotes the conversation, isn't chained to it.
        raise RequestFailedError(result.message)

    return solve


def is_overflow(output: ModelOutput) -> bool:
    """With output tokens, the same stop reason means that the model ran out of room mid-answer."""
    return (
        not output.empty and output.stop_reason == "model_length" and not (output.usage and output.usage.output_tokens)
    )


async def _generate(state: TaskState, generate: Generate) -> TaskState | Fault:
    raised: Exception | None = None
    answered = False
    hopeless: Fault | None = None

    async def cut_retries_short() -> None:
        nonlocal hopeless
        hopeless = await _hopeless_fault()
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(cut_retries_short)
        try:
            state = await generate(state)
            answered = True
        except Exception as error:  # caught inside, or the group would wrap it
            raised = error
        group.cancel_scope.cancel()

    if answered:
        if is_overflow(state.output) and (fault := mistaken_for_overflow(state.output.completion)):
            state.output = ModelOutput()
            return fault
        return state
    if hopeless:
        return hopeless
    errors = _failed_attempts()
    if raised and (not errors or isinstance(raised, LimitExceededError)):
        raise raised
    # Once its retries run out, Inspect wraps the provider's error in another.
    statuses = (getattr(error, "status_code", None) for error in (raised, raised and raised.__cause__))
    return read_fault(errors[-1], next(filter(None, statuses), None))


def _failed_attempts() -> list[str]:
    """The errors of this sample's latest requests, back to the last one that didn't fail."""
    errors: list[str] = []
    for event in transcript().events:
        if isinstance(event, ModelEvent) and not event.pending:
            errors = [*errors, _with_codes(event)] if event.error else []
    return errors


def _with_codes(event: ModelEvent) -> str:
    """Some errors differ only in the code in their body: an empty account is a 429 too."""
    body = str(event.call.response)[:2000] if event.call else ""
    codes = dict.fromkeys(re.findall(r"'(?:code|type)': '(\w{1,40})'", body))
    return str(event.error)[: QUOTED_LENGTH - 100] + "".join(f" [{code}]" for code in codes)


async def _hopeless_fault() -> Fault:
    """Waits until more retries would be in vain. Inspect does the retrying, so its flags keep their meaning."""
    while True:
        await anyio.sleep(CHECK_EVERY_SECONDS)
        faults = [read_fault(error) for error in _failed_attempts()]
        if not faults:
            continue
        kind = faults[-1].kind
        if kind is UNREACHABLE:
            warn_once_a_run(f"{kind.name}; retrying. {kind.cure}")
        if kind.attempts and sum(fault.kind is kind for fault in faults) >= kind.attempts:
            return faults[-1]
