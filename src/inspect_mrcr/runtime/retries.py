"""Classifies each attempt as the provider returns it, and decides whether another is worth its price."""

from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import anyio
from inspect_ai.model import Model, ModelOutput, StopReason
from inspect_ai.util import LimitExceededError

from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.runtime.answerers import answerer_in
from inspect_mrcr.runtime.classify import Rejection, Reply, classify_response, quote
from inspect_mrcr.runtime.faults import SHARED_WINDOW_FULL, TIMED_OUT, Fault, may_be_billed
from inspect_mrcr.runtime.inspect_adapter.attempts import (
    Attempt,
    AttemptError,
    Response,
    intercept_attempts,
    output_and_call,
)
from inspect_mrcr.runtime.meter import Tab
from inspect_mrcr.runtime.providers.servers.server import Server
from inspect_mrcr.runtime.providers.table import provider_facts
from inspect_mrcr.runtime.request_history import RETRYING, RequestHistory
from inspect_mrcr.runtime.responses import read_response, reply_text

# Texts of one length differ by up to a tenth in tokens.
CLEARLY_LONGER = 1.25
_STOP_REASONS: dict[Ending, StopReason] = {
    Ending.OVERFLOW: "model_length",
    Ending.REFUSED: "content_filter",
    Ending.LOOP: "unknown",
}


@dataclass
class RetryPolicy:
    model: str
    history: RequestHistory
    server: Server = field(default_factory=Server)
    answer_tokens: int = 0
    """The window must have room for the right answer too."""
    prepare: Callable[[Attempt], Attempt] = lambda attempt: attempt
    """Makes the last changes to a request."""
    on_reply: Callable[[Attempt, ModelOutput], None] = lambda attempt, output: None
    on_answerer: Callable[[Answerer, ModelOutput], None] = lambda answerer, output: None
    last_fault: Fault | None = None
    """Why the latest attempt failed, if it did."""
    tab: Tab = field(default_factory=Tab)
    _faults: dict[str | None, list[Fault]] = field(default_factory=lambda: defaultdict(list))
    """The faults of each request under way."""

    async def send(self, attempt: Attempt) -> Response:
        faults = self._faults[attempt.request]
        if _is_hopeless(faults):
            raise _give_up(faults)
        async with self.tab.room_for(attempt):
            return await self._send_and_classify(attempt, faults)

    async def _send_and_classify(self, attempt: Attempt, faults: list[Fault]) -> Response:
        raised, call = None, None
        try:
            output, call = output_and_call(await self._send(attempt))
        except anyio.get_cancelled_exc_class():
            # If another attempt follows, this one was cancelled by one of Inspect's timeouts.
            self._note(attempt, Fault(TIMED_OUT, "nothing in time"))
            self.tab.add(attempt, None, {}, is_answer=False, may_be_billed=True)
            raise
        except LimitExceededError:
            raise
        except Exception as error:
            output = raised = error

        response = read_response(output, call)
        body = (call and call.response) or {}
        size = attempt.characters
        ending = classify_response(response, longer_was_answered=self.history.longest_answered > CLEARLY_LONGER * size)
        if isinstance(ending, Fault):
            self._note(attempt, ending)
            self.tab.add(attempt, output, body, is_answer=False, may_be_billed=may_be_billed(ending, raised))
            self._warn_of(ending)
            raise self._error_for(faults, raised)

        self.last_fault = None
        is_reply = isinstance(response, Reply)
        self.tab.add(attempt, output, body, is_answer=True, may_be_billed=is_reply)
        faults.clear()
        self.history.outage.note_answer()
        if ending in (Ending.FINISHED, Ending.CUT, Ending.LOOP):
            self.history.longest_answered = max(self.history.longest_answered, size)
        ended = output_with_ending(attempt.model, output, response, ending)
        self.on_reply(attempt, ended)
        self.on_answerer(answerer_in(body if is_reply else {}, self.server.loaded), ended)
        return (ended, call) if call else ended

    async def _send(self, attempt: Attempt) -> Response:
        if not attempt.tools:  # an agent's conversation grows by the turn, which Inspect's own caching serves
            attempt = self.prepare(attempt)
        async with self.history.turn():
            await self.server.ask_what_is_loaded()
            return await self.server.send(attempt, self.answer_tokens)

    def _note(self, attempt: Attempt, fault: Fault) -> None:
        self.last_fault = replace(fault, model=self.model)
        faults = self._faults[attempt.request]
        faults.append(self.last_fault)
        retries = attempt.config.max_retries
        self.history.outage.note_faults(
            attempt.request,
            faults,
            is_last_try=_is_hopeless(faults) or (retries is not None and len(faults) > retries),
            may_be_too_long=attempt.characters > CLEARLY_LONGER * self.history.longest_answered,
        )

    def _warn_of(self, fault: Fault) -> None:
        if fault.kind.may_be_outage:
            self.history.warn(f"{fault.kind.name}. {fault.kind.cure} {RETRYING}")
        if fault.kind is SHARED_WINDOW_FULL and self.history.lock is None:
            self.history.lock = anyio.Lock()
            self.history.warn(f"{fault.kind.name}, so they now go one at a time. {fault.kind.cure}")

    def _error_for(self, faults: list[Fault], raised: Exception | None) -> Exception:
        kind = faults[-1].kind
        # Once one request has waited for the server in vain, the others try only once.
        if _is_hopeless(faults) or (kind.may_be_outage and self.history.outage.lasting_fault):
            return _give_up(faults)
        # Inspect's `vllm/` provider would not wait for a server that is restarting.
        may_restart = kind.may_be_outage and provider_facts(self.model).is_self_hosted
        if kind.may_pass or may_restart:
            return AttemptError(faults[-1].message, deserves_retry=True)
        # The provider knows whether its own error is worth a retry, and how soon.
        return raised or _give_up(faults)


def output_with_ending(
    model: str, output: ModelOutput | Exception, response: Reply | Rejection, ending: Ending
) -> ModelOutput:
    if isinstance(output, Exception) or isinstance(response, Rejection) or ending is Ending.OVERFLOW:
        # This is the form in which Inspect's providers give the overflows and refusals that they recognise.
        usage = None if isinstance(output, Exception) else output.usage
        words = "" if ending is Ending.LOOP else quote(response)
        output = ModelOutput.from_content(model, words, _STOP_REASONS[ending])
        output.usage = usage
    output.completion = reply_text(output)
    output.metadata = {**(output.metadata or {}), ENDING_KEY: ending.value}
    return output


def _give_up(faults: list[Fault]) -> AttemptError:
    message = faults[-1].message
    faults.clear()
    return AttemptError(message)


def _is_hopeless(faults: list[Fault]) -> bool:
    if not faults:
        return False
    kind = faults[-1].kind
    return kind.attempts is not None and sum(fault.kind is kind for fault in faults) >= kind.attempts


_policy: ContextVar[RetryPolicy | None] = ContextVar("mrcr_retry_policy", default=None)


def current_policy() -> RetryPolicy | None:
    return _policy.get()


def apply_policy(model: Model, policy: RetryPolicy) -> RetryPolicy:
    """Apply it to the calls that this async task, and any that it starts, makes to the model from now on."""
    intercept_attempts(model, policy.send)
    _policy.set(policy)
    return policy
