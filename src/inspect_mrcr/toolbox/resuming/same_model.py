"""The stop when another model answers, for a `Task` that the user wrote. In ours, the guard has it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
from inspect_ai.model import Model, ModelOutput

from inspect_mrcr.guard.live_run import FIRST_ROW_SECONDS, Steering
from inspect_mrcr.guard.wrapper import Guard
from inspect_mrcr.providers.table import is_deployment
from inspect_mrcr.rules.answerers import Answerer, answerer_in
from inspect_mrcr.scoring.responses import body_of


def stop_at_another_model(model: Model, steering: Steering, is_batched: bool) -> None:
    """The requests stay as the user's solver makes them."""
    guard = steering.guard = Guard(model)
    guard.expected = steering.expects
    checked, first_call = partial(_checked, guard, model.api.generate), anyio.Event()
    calls = 0

    async def generate(*args: Any, **kwargs: Any) -> Any:
        nonlocal calls
        calls += 1
        if calls > 1 and not is_batched:  # so that another model is paid for only one row
            with anyio.move_on_after(FIRST_ROW_SECONDS):
                await first_call.wait()
        try:
            return await checked(*args, **kwargs)
        finally:
            first_call.set()

    model.api.generate = generate  # type: ignore[method-assign]


async def _checked(guard: Guard, generate: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
    server = await guard.lookup.current()
    guard.check_answerer(Answerer(loaded_model=server.loaded))
    if guard.change_of_model:
        raise RuntimeError(guard.change_of_model)
    returned = await generate(*args, **kwargs)
    output, call = returned if isinstance(returned, tuple) else (returned, None)
    name = answerer_in(body_of(call)).answered_by
    if isinstance(output, ModelOutput) and not is_deployment(name, str(guard.model)):
        guard.check_answerer(Answerer(name), output)
    return returned
