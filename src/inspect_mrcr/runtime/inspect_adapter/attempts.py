"""Lets us see each attempt at a request, whichever solver or agent made the call.

Inspect maps every finish reason that it doesn't know to `unknown`, and drops the raw response under
`--no-log-model-api`. So `generate` and a few other methods are replaced on the live model's `ModelAPI`. Inspect still
does the retrying, and outside an interceptor's context its requests and retries are unchanged.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakSet

from inspect_ai.model import (
    ChatMessage,
    GenerateConfig,
    Model,
    ModelAPI,
    ModelCall,
    ModelOutput,
    RetryDecision,
    get_model,
)
from inspect_ai.tool import ToolChoice, ToolInfo
from inspect_ai.util import concurrency

from inspect_mrcr.runtime.inspect_adapter.versions import broken_assumption
from inspect_mrcr.runtime.providers.dialects import in_openai_form
from inspect_mrcr.runtime.providers.model_facts import named_address

Response = ModelOutput | tuple[ModelOutput | Exception, ModelCall]


def output_and_call(response: Response) -> tuple[ModelOutput | Exception, ModelCall | None]:
    return response if isinstance(response, tuple) else (response, None)


@dataclass(frozen=True)
class Attempt:
    model: str
    messages: list[ChatMessage]
    config: GenerateConfig
    tools: list[ToolInfo]
    tool_choice: ToolChoice
    generate: Callable[..., Awaitable[Response]]
    """The provider's own."""

    @property
    def request(self) -> str | None:
        """The same for every attempt at one request."""
        return self.messages[-1].id

    @property
    def characters(self) -> int:
        return sum(len(message.text) for message in self.messages)

    async def send(self) -> Response:
        return await self.generate(
            input=self.messages, tools=self.tools, tool_choice=self.tool_choice, config=self.config
        )

    def with_provider(self, model: Model, **attributes: object) -> "Attempt":
        """A provider takes some settings only as it is made, so a copy of it, with these changed, sends this."""
        api = copy(model.api)
        vars(api).update(attributes)
        return replace(self, generate=partial(type(api).generate, api))


class AttemptError(RuntimeError):
    def __init__(self, message: str, deserves_retry: bool = False) -> None:
        super().__init__(message)
        self.deserves_retry = deserves_retry


Interceptor = Callable[[Attempt], Awaitable[Response]]
_interceptor: ContextVar[Interceptor | None] = ContextVar("mrcr_interceptor", default=None)
_wrapped: WeakSet[ModelAPI] = WeakSet()


def intercept_attempts(model: Model, interceptor: Interceptor | None) -> None:
    """Hand over the attempts that this async task, and any that it starts, makes on the model from now on."""
    if model.api not in _wrapped:
        _wrap(model.api)
        _mend_responses(model)
        _lengthen_retries(model)
        _keep_to_its_address(model)
        _wrapped.add(model.api)
    _interceptor.set(interceptor)


def _wrap(api: ModelAPI) -> None:
    provider_generate, provider_should_retry = api.generate, api.should_retry

    async def generate(
        input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> Response:
        attempt = Attempt(api.model_name, input, config, tools, tool_choice, provider_generate)
        interceptor = _interceptor.get()
        return await interceptor(attempt) if interceptor else await attempt.send()

    def should_retry(ex: Exception) -> bool | RetryDecision:
        return ex.deserves_retry if isinstance(ex, AttemptError) else provider_should_retry(ex)

    api.generate = generate  # type: ignore[method-assign]
    api.should_retry = should_retry  # type: ignore[method-assign]


def _mend_responses(model: Model) -> None:
    """A provider may make its client later, as `vllm/` does at its first request, or make it again."""
    provider_initialize = model.api.initialize

    def initialize() -> None:
        provider_initialize()
        _mend_client(provider_client(model))

    model.api.initialize = initialize  # type: ignore[method-assign]
    _mend_client(provider_client(model))


def _mend_client(client: Any) -> None:
    """OpenAI's client makes its objects of every body and every chunk of a stream in this one method."""
    if not (parse := getattr(client, "_process_response_data", None)):
        return

    def parse_mended(*, data: object, **options: Any) -> Any:
        return parse(data=in_openai_form(data) if _interceptor.get() else data, **options)

    client._process_response_data = parse_mended


def _lengthen_retries(model: Model) -> None:
    """`vllm/` and `sglang/` wait five seconds each time, which no restart fits into. None gets the doubling waits."""
    if hasattr(model.api, "retry_delay") and "retry_delay" not in model.model_args:
        fixed_wait = model.api.retry_wait
        model.api.retry_wait = lambda: None if _interceptor.get() else fixed_wait()  # type: ignore[method-assign]


def _keep_to_its_address(model: Model) -> None:
    """`vllm/` would send to the first address that this process used for the name, such as the other side's."""
    api: Any = model.api
    if hasattr(api, "_resolved_epoch") and named_address(model):
        api._server, api._resolved_epoch = type(api._server)(), -1


async def check_interception() -> None:
    """Try it on a model that costs nothing, so that a run whose replies we couldn't check never starts."""
    seen = []

    async def answer(attempt: Attempt) -> Response:
        seen.append(attempt)
        return ModelOutput.from_content(attempt.model, "")

    model = get_model("mockllm/model", memoize=False)
    intercept_attempts(model, answer)
    await _hide_counter(model)
    with suppress(Exception):
        await model.generate("", config=GenerateConfig(max_connections=1), cache=False)
    intercept_attempts(model, None)
    if not seen:
        raise broken_assumption("lets each response be checked")


async def _hide_counter(model: Model) -> None:
    """Inspect shows a counter for each model's connections, unless a hidden one has taken its key."""
    name = "mrcr-check"
    model.api.connection_key = lambda: name  # type: ignore[method-assign]
    async with concurrency(name, 1, key=f"Model{type(model.api).__name__}:{name}", visible=False):
        pass


def provider_client(model: Model) -> Any:
    """The provider's own client library, if it keeps one."""
    return getattr(model.api, "client", None)
