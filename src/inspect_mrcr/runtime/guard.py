"""`generate()`, with errors made short and named."""

from inspect_ai.model import get_model
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError

from inspect_mrcr.runtime.inspect_adapter.attempts import AttemptError
from inspect_mrcr.runtime.referee import Referee, Traffic, current_referee, referee_calls
from inspect_mrcr.runtime.watch import note_fault, warn_once_a_run


@solver
def guarded_generate() -> Solver:
    """Call the model. A failure is a short error that names its cure, and one that would hit every row stops the run.

    `--solver` replaces this, so end your own chain of solvers with it in place of `generate()`.
    """

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        # In another task, no setup has made one.
        referee = current_referee() or referee_calls(get_model(), Referee(str(state.model), Traffic(warn_once_a_run)))
        try:
            return await generate(state)
        except LimitExceededError:
            raise
        except Exception:
            if referee.last_fault is None:
                raise
            fault = referee.last_fault
        note_fault(state, fault)
        # Raised out here, so that the provider's error, which may quote the conversation, isn't chained to it.
        raise AttemptError(fault.message)

    return solve
