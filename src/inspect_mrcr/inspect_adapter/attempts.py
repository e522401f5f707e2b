"""Lets us see each attempt at a request, whichever solver or agent made the call, and to whichever model.

Inspect maps every finish reason that it doesn't know to `unknown`, and drops the raw response under
`--no-log-model-api`. So for the length of a call, `generate` and a few other methods are replaced on the model's
`ModelAPI`. Inspect still does the retrying, and outside `intercepting` its requests and retries are unchanged.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI, ModelCall, ModelOutput, RetryDecision
from inspect_ai.tool import ToolChoice, ToolInfo
from inspect_ai.util import LimitExceededError

from inspect_mrcr.inspect_adapter.clients import Arrived, one_request
from inspect_mrcr.inspect_adapter.patches import holding, replaced, wrapped
from inspect_mrcr.providers.model_facts import named_address
from inspect_mrcr.providers.table import provider_facts, provider_of

Response = ModelOutput | tuple[ModelOutput | Exception, ModelCall]
"""What a provider returns."""


@dataclass(frozen=True)
class Received:
    """All that came of an attempt, whether the provider returned it or raised it."""

    output: ModelOutput | Exception
    call: ModelCall | None = None
    arrived: Arrived = field(default_factory=Arrived)

    @property
    def raised(self) -> Exception | None:
        """The error, if the provider raised it. It returns an error only if it knows that a retry would not help."""
        return self.output if isinstance(self.output, Exception) and not self.call else None


@dataclass(frozen=True)
class Attempt:
    api: ModelAPI
    messages: list[ChatMessage]
    config: GenerateConfig
    """It has `max_tokens` only if somebody chose that."""
    tools: list[ToolInfo]
    tool_choice: ToolChoice
    default_cap: int | None
    """The `max_tokens` that Inspect would have filled in."""
    generate: Callable[..., Awaitable[Response]]
    """The provider's own method."""

    @property
    def model(self) -> str:
        return self.api.model_name

    @property
    def request(self) -> str | None:
        """An id that is the same for every attempt at one request."""
        return self.messages[-1].id

    @property
    def characters(self) -> int:
        return sum(len(message.text) for message in self.messages)

    async def send(self) -> Received:
        """Sends it once, with the client library's retries off. A batch's upload is shared, and is left alone."""
        is_batched = self.config.batch and provider_facts(str(self.api.qualified_model_name)).has_batches
        arrived = Arrived()
        try:
            async with nullcontext(arrived) if is_batched else one_request(self.api) as arrived:
                response = await self.generate(
                    input=self.messages, tools=self.tools, tool_choice=self.tool_choice, config=self.config
                )
        except LimitExceededError:
            raise
        except Exception as error:
            return Received(error, None, arrived)
        output, call = response if isinstance(response, tuple) else (response, None)
        return Received(output, call, arrived)

    def with_provider(self, **attributes: object) -> "Attempt":
        """Has a copy of the provider send this, with some settings that it takes only as it is made."""
        api = copy(self.api)
        vars(api).update(attributes)
        return replace(self, generate=partial(type(api).generate, api))


class AttemptError(RuntimeError):
    """Raised in place of the provider's own error, which may quote the whole conversation."""

    def __init__(self, message: str, deserves_retry: bool = False, original: Exception | None = None) -> None:
        """If there is an `original`, the provider may ask for a retry of it too, or for a new key."""
        super().__init__(message)
        self.deserves_retry = deserves_retry
        self.original = original


Send = Callable[[Attempt], Awaitable[Received]]
Interceptor = Callable[[Model], AbstractContextManager[Send]]
"""It is entered once for each call to a model, and gives what sends that call's attempts."""

_interceptor: ContextVar[Interceptor | None] = ContextVar("mrcr_interceptor", default=None)
_send: ContextVar[Send | None] = ContextVar("mrcr_send", default=None)


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Hands over the calls that this async task, and any that it starts, makes to any model."""
    with holding(_interceptor, interceptor), wrapped(Model, "generate", _call, only_in=_interceptor):
        yield


def hand_over_calls(interceptor: Interceptor) -> None:
    """Hands over this async task's calls too, for as long as a task that it starts is `intercepting`.

    A row's solvers run in a task of their own, and its scorers in the one that started that.
    """
    _interceptor.set(interceptor)


async def _call(
    generate: Callable[..., Awaitable[ModelOutput]], model: Model, *args: Any, **kwargs: Any
) -> ModelOutput:
    interceptor = _interceptor.get()
    assert interceptor
    with interceptor(model) as send, holding(_send, send), ExitStack() as changes:
        for name, wrapper in _wrappers_for(model).items():
            changes.enter_context(wrapped(model.api, name, wrapper, only_in=_send))
        changes.enter_context(_at_its_own_address(model))
        return await generate(model, *args, **kwargs)


def _wrappers_for(model: Model) -> dict[str, Callable[..., Any]]:
    wrappers: dict[str, Callable[..., Any]] = {
        "generate": partial(_attempt, model.api),
        "should_retry": _should_retry,
        "is_auth_failure": _is_auth_failure,
        # Inspect would fill in a cap before we could tell it from the user's.
        "max_tokens": _nothing,
        "max_tokens_for_config": _nothing,
    }
    # `vllm/` and `sglang/` wait five seconds each time, which no restart fits into. None gets the doubling waits.
    if hasattr(model.api, "retry_delay") and "retry_delay" not in model.model_args:
        wrappers["retry_wait"] = _nothing
    # LiteLLM ends a stream that was broken off as if it were whole. `-M stream=true` comes before this method.
    if provider_of(str(model)) == "litellm-proxy":
        wrappers["should_stream"] = _nothing
    return wrappers


async def _attempt(
    api: ModelAPI,
    generate: Callable[..., Awaitable[Response]],
    input: list[ChatMessage],
    tools: list[ToolInfo],
    tool_choice: ToolChoice,
    config: GenerateConfig,
) -> Response:
    send = _send.get()
    assert send
    with holding(_send, None):
        default_cap = api.max_tokens_for_config(config) or api.max_tokens()
    received = await send(Attempt(api, input, config, tools, tool_choice, default_cap, generate))
    if isinstance(received.output, Exception):
        raise received.output
    return (received.output, received.call) if received.call else received.output


def _should_retry(should_retry: Callable[[Exception], bool | RetryDecision], error: Exception) -> bool | RetryDecision:
    if not isinstance(error, AttemptError):
        return should_retry(error)
    # The provider's decision comes first, since it also tells Inspect when to lower its concurrency.
    providers = should_retry(error.original) if error.original else False
    return providers or error.deserves_retry


def _is_auth_failure(is_auth_failure: Callable[[Exception], bool], error: Exception) -> bool:
    original = error.original if isinstance(error, AttemptError) else None
    return is_auth_failure(original or error)


def _nothing(*args: object) -> None:
    return None


@contextmanager
def _at_its_own_address(model: Model) -> Iterator[None]:
    """`vllm/` would send to the first address that this process used for the name, such as the other side's."""
    api: Any = model.api
    address = named_address(model)
    if not (address and hasattr(api, "_resolved_epoch")):
        yield
        return
    own = type(api._server)()
    has_its_client = api.base_url == address
    with replaced(api, "_server", own), replaced(api, "_resolved_epoch", own._epoch if has_its_client else -1):
        yield
