"""Puts the guard between Inspect and a model's provider, so that it holds under any solver.

It replaces documented methods of `ModelAPI`, on that one object. Outside our rows, they do what they did before.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI
from inspect_ai.tool import ToolChoice, ToolInfo

from inspect_mrcr._util.patches import holding, replaced
from inspect_mrcr.guard.requests import Request, RequestError
from inspect_mrcr.guard.turns import shared_by_runs
from inspect_mrcr.guard.wrapper import Guard, Row
from inspect_mrcr.providers.model_facts import inspects_cap

Method = Callable[..., Any]
current_row: ContextVar[Row | None] = ContextVar("mrcr_row", default=None)


@contextmanager
def installed_on(model: Model) -> Iterator[None]:
    overrides: dict[str, Method] = {
        "generate": _generate,
        "should_retry": _should_retry,
        "is_auth_failure": _is_auth_failure,
        # Some providers join user messages whether their server needs it or not.
        "collapse_user_messages": _collapse_user_messages,
        # Inspect would fill in a cap before we could tell it from the user's.
        "max_tokens": _nothing,
        "max_tokens_for_config": _nothing,
    }
    if "retry_delay" not in model.model_args:
        overrides["retry_wait"] = _nothing  # `vllm/` and `sglang/` wait five seconds, which no restart fits into
    with ExitStack() as stack:
        for name, override in overrides.items():
            method = partial(_in_our_rows, model.api, getattr(model.api, name), override)
            stack.enter_context(replaced(model.api, name, method))
        yield


@contextmanager
def guarded(model: Model) -> Iterator[Row]:
    """Guards the calls to a model outside our tasks."""
    row = Row(shared_by_runs(f"guard of {id(model)}", lambda: Guard(model)))
    with installed_on(model), holding(current_row, row):
        yield row


def _in_our_rows(api: ModelAPI, original: Method, override: Method, *args: Any, **kwargs: Any) -> Any:
    row = current_row.get()
    if row and row.guard.model.api is api:
        return override(row, original, *args, **kwargs)
    return original(*args, **kwargs)


async def _generate(
    row: Row,
    original: Method,
    input: list[ChatMessage],
    tools: list[ToolInfo],
    tool_choice: ToolChoice,
    config: GenerateConfig,
) -> Any:
    with holding(current_row, None):  # from here on, the provider has its own methods
        cap = inspects_cap(row.guard.model, config)
        received = await row.attempt(Request(input, tools, tool_choice, config, cap))
    return (received.output, received.call) if received.call else received.output


def _should_retry(row: Row, original: Method, error: Exception) -> Any:
    return error.retry if isinstance(error, RequestError) else original(error)


def _is_auth_failure(row: Row, original: Method, error: Exception) -> Any:
    """Inspect then asks the user's hook for a new key."""
    return original(error.original if isinstance(error, RequestError) and error.original else error)


def _collapse_user_messages(row: Row, original: Method) -> bool:
    return bool(row.guard.learnt.get("joins_turns"))


def _nothing(*args: object) -> None:
    return None
