"""The one path of every attempt: it is sent, metered and classified, and tried again if that is worth its price."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from inspect_ai.model import Model, ModelOutput

from inspect_mrcr.inspect_adapter.attempts import Attempt, AttemptError, Received, Send, intercepting
from inspect_mrcr.inspect_adapter.patches import holding
from inspect_mrcr.providers.model_facts import model_address, server_name
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.runtime.answerers import answerer_of
from inspect_mrcr.runtime.batches import Batching
from inspect_mrcr.runtime.meter import RowMeter
from inspect_mrcr.runtime.output_cap import CapSearch
from inspect_mrcr.runtime.received import output_with_ending, read_response
from inspect_mrcr.runtime.request_history import RETRYING, RequestHistory
from inspect_mrcr.runtime.servers.address import proxy_advice
from inspect_mrcr.runtime.servers.discovery import ServerLookup
from inspect_mrcr.runtime.servers.server import ONE_AT_A_TIME
from inspect_mrcr.scoring.classify import Rejection, Reply, classify_response
from inspect_mrcr.scoring.faults import SHARED_WINDOW_FULL, TIMED_OUT, UNREACHABLE, Fault

# Texts of one length differ by up to a tenth in tokens.
CLEARLY_LONGER = 1.25


@dataclass
class RetryPolicy:
    """How one row's requests to one model are sent."""

    model: Model
    history: RequestHistory
    lookup: ServerLookup = field(default_factory=ServerLookup)
    answer_tokens: int = 0
    """The window must have room for the right answer too."""
    prepare: Callable[[Attempt], Attempt] = lambda attempt: attempt
    """Makes the last changes to a request."""
    on_reply: Callable[[Attempt, ModelOutput], None] = lambda attempt, output: None
    on_answerer: Callable[[Answerer, ModelOutput], None] = lambda answerer, output: None
    last_fault: Fault | None = None
    """Why the latest attempt failed, if it did."""
    row_meter: RowMeter = field(default_factory=RowMeter)
    batching: Batching = lambda attempt: nullcontext()

    def intercept(self, model: Model) -> AbstractContextManager[Send]:
        """Sends one call. A call to another model is metered under that name, and its faults are kept apart."""
        if str(model) == str(self.model) and model_address(model) == model_address(self.model):
            return _Call(self).under_way()
        history, row_meter = RequestHistory(warn=lambda message: None), self.row_meter.for_helper(str(model))
        return _Call(RetryPolicy(model, history, row_meter=row_meter, batching=self.batching)).under_way()

    async def rehearse(self, attempt: Attempt, batching: Batching) -> None:
        """Makes an attempt only so that `batching` can take its requests. They are not metered or classified."""
        await _Call(replace(self, row_meter=RowMeter(), batching=batching)).send(attempt)


_policy: ContextVar[RetryPolicy | None] = ContextVar("mrcr_retry_policy", default=None)


def current_policy() -> RetryPolicy | None:
    return _policy.get()


@contextmanager
def applying(policy: RetryPolicy) -> Iterator[RetryPolicy]:
    """Applies the policy to the calls that this async task, and any that it starts, makes to any model."""
    with holding(_policy, policy), intercepting(policy.intercept):
        yield policy


class _Call:
    """One call to a model. Inspect does the waiting between its attempts."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._history = policy.history
        self._caps = CapSearch(policy.history, partial(policy.history.explicit_mode.send, policy.row_meter.send))
        self._faults: list[Fault] = []

    @contextmanager
    def under_way(self) -> Iterator[Send]:
        try:
            yield self._attempt
        except Exception:
            self._history.outage.note_given_up(self._faults)
            raise

    async def _attempt(self, attempt: Attempt) -> Received:
        if self._is_hopeless():
            raise AttemptError(self._faults[-1].message)
        try:
            received = await self.send(attempt)
        except anyio.get_cancelled_exc_class():
            # If another attempt follows, this one was cancelled by one of Inspect's timeouts.
            self._note_fault(attempt, Fault(TIMED_OUT, "nothing in time"))
            raise

        response = read_response(received)
        longer_was_answered = self._history.longest_answered > CLEARLY_LONGER * attempt.characters
        ending = classify_response(response, longer_was_answered)
        if isinstance(ending, Fault):
            fault = replace(ending, advice=self._advice(ending, response, received))
            self._note_fault(attempt, fault)
            self._warn_of(fault)
            raise self._error_for(received.raised)

        self._note_answer(attempt, ending)
        output = output_with_ending(attempt.model, received.output, response, ending)
        self._policy.on_reply(attempt, output)
        answerer = answerer_of(received, str(self._policy.model)) if isinstance(response, Reply) else Answerer()
        self._policy.on_answerer(replace(answerer, loaded_model=self._policy.lookup.server.loaded), output)
        return replace(received, output=output)

    async def send(self, attempt: Attempt) -> Received:
        with self._policy.batching(attempt):
            return await self._send(attempt)

    async def _send(self, attempt: Attempt) -> Received:
        if not attempt.tools:  # an agent's conversation grows by the turn, which Inspect's own caching serves
            attempt = self._policy.prepare(attempt)
        lookup = self._policy.lookup
        server = await lookup.before_request()
        if server.kind in ONE_AT_A_TIME and not attempt.config.max_connections:
            self._history.take_turns(server_name(self._policy.model))
        async with self._history.turn():
            await server.ask_what_is_loaded()
            received = await server.send(attempt, self._policy.answer_tokens, partial(self._caps.send, server))
        if isinstance(received.output, Exception):
            return received
        answered_by = await lookup.after_reply()
        if answered_by.kind is ServerKind.OLLAMA and server.kind is not ServerKind.OLLAMA:
            return await self._send(attempt)  # it has only just come up, and may have cut the prompt unchecked
        return received

    def _note_answer(self, attempt: Attempt, ending: Ending) -> None:
        self._policy.last_fault = None
        self._faults.clear()
        self._history.note_answer(attempt.characters, ending)

    def _note_fault(self, attempt: Attempt, fault: Fault) -> None:
        self._policy.last_fault = fault = replace(fault, model=str(self._policy.model))
        self._faults.append(fault)
        may_be_too_long = attempt.characters > CLEARLY_LONGER * self._history.longest_answered
        self._history.outage.note_fault(attempt.request, fault, may_be_too_long)
        if fault.kind.may_be_outage:
            self._policy.lookup.note_outage()

    def _advice(self, fault: Fault, response: Reply | Rejection, received: Received) -> str:
        """A hint about the proxy, if the error may be its doing. A model's server sends its errors as JSON."""
        is_page = isinstance(response, Rejection) and response.status and isinstance(response.body, str)
        if not (is_page or fault.kind is UNREACHABLE):
            return ""
        request = vars(received.output).get("request")
        return proxy_advice(str(getattr(request, "url", None) or model_address(self._policy.model)))

    def _warn_of(self, fault: Fault) -> None:
        if fault.kind.may_be_outage:
            self._history.warn(" ".join(filter(None, [f"{fault.kind.name}.", fault.advice, fault.kind.cure, RETRYING])))
        if fault.kind is SHARED_WINDOW_FULL and self._history.lock is None:
            self._history.take_turns(server_name(self._policy.model))
            self._history.warn(f"{fault.kind.name}, so they now go one at a time. {fault.kind.cure}")

    def _error_for(self, raised: Exception | None) -> AttemptError:
        fault = self._faults[-1]
        # Once one request has waited for the server in vain, the others try only once.
        if self._is_hopeless() or (fault.kind.may_be_outage and self._history.outage.lasting_fault):
            return AttemptError(fault.message)
        # Not every provider would wait for a server that is restarting.
        may_come_back = fault.kind.may_be_outage and raised is not None
        return AttemptError(fault.message, fault.kind.may_pass or may_come_back, raised)

    def _is_hopeless(self) -> bool:
        if not self._faults:
            return False
        kind = self._faults[-1].kind
        return kind.attempts is not None and sum(fault.kind is kind for fault in self._faults) >= kind.attempts
