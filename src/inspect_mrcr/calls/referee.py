"""Judges each attempt as the provider returns it, whichever solver or agent made the call.

Only there can the raw response be seen: Inspect maps every finish reason that it doesn't know to `unknown`, and
drops the response under `--no-log-model-api`. So the model's `ModelAPI.generate` and `should_retry` are wrapped.
Inspect still does the retrying, and its flags keep their meaning. Outside a referee's context nothing changes.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakSet

import anyio
from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI, ModelCall, ModelOutput, RetryDecision
from inspect_ai.tool import ToolChoice, ToolInfo
from inspect_ai.util import LimitExceededError

from inspect_mrcr.calls.caching import Request
from inspect_mrcr.calls.faults import SHARED_WINDOW_FULL, TIMED_OUT, UNREACHABLE, Fault
from inspect_mrcr.calls.judge import Rejection, judge, quote
from inspect_mrcr.calls.responses import read_error, read_output, reply_text
from inspect_mrcr.rules.outcomes import Ending

ENDING_KEY = "mrcr_ending"
# Texts of one length differ by up to a tenth in tokens.
CLEARLY_LONGER = 1.25

Result = ModelOutput | tuple[ModelOutput | Exception, ModelCall]


class RequestFailedError(RuntimeError):
    def __init__(self, fault: Fault, deserves_retry: bool = False) -> None:
        super().__init__(fault.message)
        self.fault, self.deserves_retry = fault, deserves_retry


@dataclass
class Server:
    """What a run has learnt of its server."""

    warn: Callable[[str], None]
    longest_answered: int = 0
    """In characters."""
    turn: anyio.Lock | None = None
    """Once requests have collided in a shared window they take turns, or their retries would collide too."""


@dataclass
class Referee:
    server: Server
    prepare: Callable[[list[ChatMessage], GenerateConfig], Request] = lambda messages, config: (messages, config)
    """Makes the last changes to a request."""
    on_reply: Callable[[ModelOutput], None] = lambda output: None
    last_fault: Fault | None = None
    """Of the latest attempt, if it failed."""
    _faults: dict[int, list[Fault]] = field(default_factory=lambda: defaultdict(list))
    """By request. Inspect passes one list of messages to all of a request's attempts."""

    async def attempt(self, send: Callable[[], Awaitable[Result]], messages: list[ChatMessage], model: str) -> Result:
        faults = self._faults[id(messages)]
        if _is_hopeless(faults):
            raise RequestFailedError(self._faults.pop(id(messages))[-1])
        raised, call = None, None
        try:
            async with self.server.turn or nullcontext():
                result = await send()
            output, call = result if isinstance(result, tuple) else (result, None)
        except anyio.get_cancelled_exc_class():
            # If another attempt follows, this one was cancelled by one of Inspect's timeouts.
            self._note(faults, Fault(TIMED_OUT, "nothing in time"))
            raise
        except LimitExceededError:
            raise
        except Exception as error:
            output = raised = error

        response = read_error(output) if isinstance(output, Exception) else read_output(output, call)
        size = sum(len(message.text) for message in messages)
        verdict = judge(response, longer_was_answered=self.server.longest_answered > CLEARLY_LONGER * size)
        if isinstance(verdict, Fault):
            self._note(faults, verdict)
            if raised and not (verdict.kind.may_pass or _is_hopeless(faults)):
                raise raised  # the provider knows whether it is worth a retry, and how soon
            deserves_retry = verdict.kind.may_pass and not _is_hopeless(faults)
            if not deserves_retry:
                del self._faults[id(messages)]
            raise RequestFailedError(verdict, deserves_retry)

        self.last_fault = None
        del self._faults[id(messages)]
        if isinstance(output, Exception) or isinstance(response, Rejection) or verdict is Ending.OVERFLOW:
            # The form in which Inspect's providers give the overflows and refusals that they recognise.
            usage = None if isinstance(output, Exception) else output.usage
            output = ModelOutput.from_content(
                model, quote(response), "model_length" if verdict is Ending.OVERFLOW else "content_filter"
            )
            output.usage = usage
        elif verdict is not Ending.REFUSED:
            self.server.longest_answered = max(self.server.longest_answered, size)
        output.completion = reply_text(output)
        output.metadata = {**(output.metadata or {}), ENDING_KEY: verdict.value}
        self.on_reply(output)
        return (output, call) if call else output

    def _note(self, faults: list[Fault], fault: Fault) -> None:
        faults.append(fault)
        self.last_fault = fault
        if fault.kind is UNREACHABLE:
            self.server.warn(f"{fault.kind.name}; retrying. {fault.kind.cure}")
        if fault.kind is SHARED_WINDOW_FULL and self.server.turn is None:
            self.server.turn = anyio.Lock()
            self.server.warn(f"{fault.kind.name}, so they now go one at a time. {fault.kind.cure}")


def _is_hopeless(faults: list[Fault]) -> bool:
    if not faults or (kind := faults[-1].kind).attempts is None:
        return False
    return sum(fault.kind is kind for fault in faults) >= kind.attempts


_referee: ContextVar[Referee | None] = ContextVar("mrcr_referee", default=None)
_wrapped: WeakSet[ModelAPI] = WeakSet()


def current_referee() -> Referee | None:
    return _referee.get()


def referee_calls(model: Model, referee: Referee) -> Referee:
    """Judge the calls that this async task, and any that it starts, makes to the model from now on."""
    if model.api not in _wrapped:
        _wrap(model.api)
        _wrapped.add(model.api)
    _referee.set(referee)
    return referee


def _wrap(api: ModelAPI) -> None:
    send, provider_would_retry = api.generate, api.should_retry

    async def generate(
        input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> Result:
        if (referee := _referee.get()) is None:
            return await send(input=input, tools=tools, tool_choice=tool_choice, config=config)
        # An agent's conversation grows by the turn, which Inspect's own caching serves.
        messages, config = (input, config) if tools else referee.prepare(input, config)
        request = partial(send, input=messages, tools=tools, tool_choice=tool_choice, config=config)
        return await referee.attempt(request, input, api.model_name)

    def should_retry(ex: Exception) -> bool | RetryDecision:
        return ex.deserves_retry if isinstance(ex, RequestFailedError) else provider_would_retry(ex)

    api.generate = generate  # type: ignore[method-assign]
    api.should_retry = should_retry  # type: ignore[method-assign]
