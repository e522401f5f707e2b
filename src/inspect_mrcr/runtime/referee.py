"""Judges each attempt as the provider returns it, and decides whether another is worth its price."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import anyio
from inspect_ai.model import Model, ModelOutput, StopReason
from inspect_ai.util import LimitExceededError, suspend_working_limit

from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.runtime.answerers import answerer_in
from inspect_mrcr.runtime.faults import SHARED_WINDOW_FULL, TIMED_OUT, Fault, may_be_billed
from inspect_mrcr.runtime.inspect_adapter.attempts import (
    Attempt,
    AttemptError,
    Response,
    intercept_attempts,
    output_and_call,
)
from inspect_mrcr.runtime.judge import Rejection, Reply, judge, quote
from inspect_mrcr.runtime.meter import Tab
from inspect_mrcr.runtime.outage import RETRYING, Outage
from inspect_mrcr.runtime.providers.servers.server import Server
from inspect_mrcr.runtime.providers.table import provider_facts
from inspect_mrcr.runtime.responses import read_response, reply_text

# Texts of one length differ by up to a tenth in tokens.
CLEARLY_LONGER = 1.25
_STOP_REASONS: dict[Ending, StopReason] = {
    Ending.OVERFLOW: "model_length",
    Ending.REFUSED: "content_filter",
    Ending.LOOP: "unknown",
}


@dataclass
class Traffic:
    """What a run has learnt from its requests."""

    warn: Callable[[str], None]
    longest_answered: int = 0
    """The characters in the longest request that it has answered."""
    outage: Outage = field(default_factory=Outage)
    lock: anyio.Lock | None = None
    """Once requests have collided in a shared window they take turns, or their retries would collide too."""

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if lock := self.lock:
            with suspend_working_limit():
                await lock.acquire()
        try:
            yield
        finally:
            if lock:
                lock.release()


@dataclass
class Referee:
    model: str
    traffic: Traffic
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

    async def judge_attempt(self, attempt: Attempt) -> Response:
        faults = self._faults[attempt.request]
        if _is_hopeless(faults):
            raise _give_up(faults)
        async with self.tab.room_for(attempt):
            return await self._send_and_judge(attempt, faults)

    async def _send_and_judge(self, attempt: Attempt, faults: list[Fault]) -> Response:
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
        ending = judge(response, longer_was_answered=self.traffic.longest_answered > CLEARLY_LONGER * size)
        if isinstance(ending, Fault):
            self._note(attempt, ending)
            self.tab.add(attempt, output, body, is_answer=False, may_be_billed=may_be_billed(ending, raised))
            self._warn_of(ending)
            raise self._error_for(faults, raised)

        self.last_fault = None
        is_reply = isinstance(response, Reply)
        self.tab.add(attempt, output, body, is_answer=True, may_be_billed=is_reply)
        faults.clear()
        self.traffic.outage.note_answer()
        if ending in (Ending.FINISHED, Ending.CUT, Ending.LOOP):
            self.traffic.longest_answered = max(self.traffic.longest_answered, size)
        judged = judged_output(attempt.model, output, response, ending)
        self.on_reply(attempt, judged)
        self.on_answerer(answerer_in(body if is_reply else {}, self.server.loaded), judged)
        return (judged, call) if call else judged

    async def _send(self, attempt: Attempt) -> Response:
        if not attempt.tools:  # an agent's conversation grows by the turn, which Inspect's own caching serves
            attempt = self.prepare(attempt)
        async with self.traffic.turn():
            await self.server.ask_what_is_loaded()
            return await self.server.send(attempt, self.answer_tokens)

    def _note(self, attempt: Attempt, fault: Fault) -> None:
        self.last_fault = replace(fault, model=self.model)
        faults = self._faults[attempt.request]
        faults.append(self.last_fault)
        retries = attempt.config.max_retries
        self.traffic.outage.note_faults(
            attempt.request,
            faults,
            is_last_try=_is_hopeless(faults) or (retries is not None and len(faults) > retries),
            may_be_too_long=attempt.characters > CLEARLY_LONGER * self.traffic.longest_answered,
        )

    def _warn_of(self, fault: Fault) -> None:
        if fault.kind.may_be_outage:
            self.traffic.warn(f"{fault.kind.name}. {fault.kind.cure} {RETRYING}")
        if fault.kind is SHARED_WINDOW_FULL and self.traffic.lock is None:
            self.traffic.lock = anyio.Lock()
            self.traffic.warn(f"{fault.kind.name}, so they now go one at a time. {fault.kind.cure}")

    def _error_for(self, faults: list[Fault], raised: Exception | None) -> Exception:
        kind = faults[-1].kind
        # Once one request has waited for the server in vain, the others try only once.
        if _is_hopeless(faults) or (kind.may_be_outage and self.traffic.outage.lasting_fault):
            return _give_up(faults)
        # Inspect's `vllm/` provider would not wait for a server that is restarting.
        may_restart = kind.may_be_outage and provider_facts(self.model).is_self_hosted
        if kind.may_pass or may_restart:
            return AttemptError(faults[-1].message, deserves_retry=True)
        # The provider knows whether its own error is worth a retry, and how soon.
        return raised or _give_up(faults)


def judged_output(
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


_referee: ContextVar[Referee | None] = ContextVar("mrcr_referee", default=None)


def current_referee() -> Referee | None:
    return _referee.get()


def referee_calls(model: Model, referee: Referee) -> Referee:
    """Judge the calls that this async task, and any that it starts, makes to the model from now on."""
    intercept_attempts(model, referee.judge_attempt)
    _referee.set(referee)
    return referee
