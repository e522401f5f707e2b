"""The one path of every request, from `Guard.attempt` down to `_send_metered`. Inspect waits between the attempts."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import anyio
from inspect_ai.model import ChatMessage, Model, ModelOutput, RetryDecision

from inspect_mrcr.guard import caching, clients, forms
from inspect_mrcr.guard.budget import Meter
from inspect_mrcr.guard.discovery import ServerLookup
from inspect_mrcr.guard.requests import Call, Request, RequestError, Silence
from inspect_mrcr.guard.servers import ONE_AT_A_TIME, Ollama, Server
from inspect_mrcr.guard.turns import one_at_a_time
from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, OTHER_MODEL_KEY
from inspect_mrcr.providers.model_facts import writes_unasked
from inspect_mrcr.providers.reported_usage import with_counts, with_terms
from inspect_mrcr.providers.table import JOINED_BY_API, is_deployment, provider_of
from inspect_mrcr.rules.answerers import Answerer, answerer_in, as_name, is_another_model
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.scoring.faults import CANCELLED, DOUBTFUL_OVERFLOW, NEVER_LOADED, SHARED_WINDOW_FULL, Fault, Reach
from inspect_mrcr.scoring.responses import CLEARLY_LONGER, Received, body_of, note_on

logger = logging.getLogger(__name__)

JOINED = "The chat template refuses two user messages in a row, so they are joined. That can change the score."
RETRYING = "The run is retrying. If the server stays down, it stops, and `mrcr resume LOGS` finishes it."


@dataclass
class Row:
    """One epoch of a row: what its requests need to know, and what came of them."""

    guard: "Guard"
    prompt_tokens: int = 0
    answer_tokens: int = 0
    characters: int = 0
    """Those of its conversation, once that has been loaded."""
    is_chat: bool = True
    reuse: caching.Reuse | None = None
    in_batch: Callable[[Request, Request], Awaitable[Received]] | None = None
    """With `--batch`, this sends a request. It is given it before and after the guard's changes."""
    failing: dict[int, Call] = field(default_factory=dict)
    fault: Fault | None = None
    """Why its latest attempt failed, if it did."""
    used: list[Usage] = field(default_factory=list)
    server: Server = field(default_factory=Server)
    answerer: Answerer = field(default_factory=Answerer)

    def note_conversation(self, messages: list[ChatMessage]) -> None:
        self.characters = sum(len(message.text) for message in messages)
        self.is_chat = len(messages) > 1

    async def attempt(self, request: Request) -> Received:
        if self.prompt_tokens and not self.characters:
            self.fault = Fault(NEVER_LOADED)
            raise RequestError(self.fault.message)
        # Inspect makes a config for each call, and gives the same one to all its attempts.
        call = self.failing.setdefault(id(request.config), Call(request))
        received = await self.guard.attempt(self, call)
        del self.failing[id(request.config)]
        return received


class Guard:
    """Guards one model's requests for the length of a run, and keeps what they have shown of its server."""

    def __init__(self, model: Model, on_warning: Callable[[str], None] = lambda message: None) -> None:
        self.model = model
        self.lookup = ServerLookup(model)
        self.meter = Meter()
        self.silence = Silence()
        self.learnt: dict[str, Any] = {"joins_turns": True} if provider_of(str(model)) in JOINED_BY_API else {}
        """The fields of a `Form` that the server has insisted on. Later requests start with them."""
        self.longest_answered = 0
        """In characters."""
        self.expected: list[Answerer] = []
        """Who answered the run's earlier logs."""
        self.change_of_model: str | None = None
        self._shares_a_window = False
        self._warnings: set[str] = set()
        self._on_warning = on_warning

    async def attempt(self, row: Row, call: Call) -> Received:
        """An answer or an overflow. Anything else is a `RequestError`, which says whether to try again."""
        if call.faults and not call.has_tries_left:  # Inspect retries its own timeouts without asking us
            return self._give_up(row, call, None)
        try:
            received = await self.ask(row, call)
        except anyio.get_cancelled_exc_class():
            self._note_fault(row, call, Fault(CANCELLED))
            raise

        if received.ending is Ending.OVERFLOW and self.longest_answered > CLEARLY_LONGER * call.request.characters:
            received = replace(received, ending=Fault(DOUBTFUL_OVERFLOW, received.output.completion))
        if not isinstance(fault := received.ending, Fault):
            return self._accept(row, call, received)
        self._note_fault(row, call, fault)
        if fault.kind.reach is Reach.SERVER:
            self.lookup.is_due = True
            self.warn(f"{replace(fault, said='').message} {RETRYING}")
        if fault.kind is SHARED_WINDOW_FULL:
            self._shares_a_window = True
            self.warn(f"{fault.kind.name}, so they now go one at a time. {fault.kind.cure}")
        if retry := self._should_retry(call, received):
            raise RequestError(fault.message, retry, received.error)
        return self._give_up(row, call, received.error)

    async def ask(self, row: Row, call: Call) -> Received:
        """Sends the request, and again in another form while the server refuses ours or a cap has cut the reply."""
        request = call.request
        changes = forms.more_room(call.cut_reply) if call.cut_reply else {}
        while True:
            row.server = await self.lookup.current()
            form = replace(forms.first_form(request, str(self.model), row.server), **self.learnt | changes)
            received = await self._send(row, request, form)
            if await self._was_sent_too_soon(row, request, form, received):
                continue
            if change := forms.giving_way(form, call, received, is_first=not (self.longest_answered or call.cut_reply)):
                changes |= change
                continue
            if received.is_answer:
                self._learn(changes, call)
            if call.cut_reply:
                return call.cut_reply if received.ending is Ending.OVERFLOW else received
            if not forms.needs_more_room(request, received, row.server.window):
                return received
            call.cut_reply, changes = received, forms.more_room(received)

    async def _was_sent_too_soon(self, row: Row, request: Request, form: forms.Form, received: Received) -> bool:
        """Whether the run's other rows have turned out to be joined, or the server to be an Ollama, which may cut."""
        if self.learnt.get("joins_turns") and not form.joins_turns and forms.has_two_user_turns(request.messages):
            return True
        if row.server.kind or not received.is_answer:
            return False
        self.lookup.is_due |= not self.longest_answered  # it may have come up since it was asked
        row.server = await self.lookup.current()
        return isinstance(row.server, Ollama)

    def _learn(self, changes: dict[str, Any], call: Call) -> None:
        """A first cap that was refused may have been too much only for this row, or in this minute."""
        self.learnt |= {name: value for name, value in changes.items() if name != "cap" or call.cut_reply}
        if changes.get("joins_turns"):
            self.warn(JOINED)
        elif forms.has_two_user_turns(call.request.messages):
            self.learnt.setdefault("joins_turns", False)

    async def _send(self, row: Row, request: Request, form: forms.Form) -> Received:
        shaped = forms.shaped(caching.marked(request, self.model, row.reuse, row.characters), form)
        goes_alone = self._shares_a_window or (row.server.kind in ONE_AT_A_TIME and not request.config.max_connections)
        async with one_at_a_time(self.model) if goes_alone else nullcontext():
            received = await row.server.send(shaped, row.answer_tokens, partial(self._send_metered, row, request))
        if shaped.config.max_tokens and not request.config.max_tokens:
            note_on(received.output, DEFAULT_CAP_KEY, shaped.config.max_tokens)
        return received

    async def _send_metered(self, row: Row, asked: Request, request: Request) -> Received:
        """Every request leaves through here."""
        sent = Usage(
            str(self.model),
            sent=round(row.prompt_tokens * request.characters / max(1, row.characters)),
            is_batched=bool(row.in_batch),
            cache_lasts_an_hour=request.model_args.get("cache_ttl", self.model.model_args.get("cache_ttl")) == "1h",
        )
        async with self.meter.room_for(sent, request.config.max_tokens or forms.FIRST_CAP):
            try:
                received = await (row.in_batch(asked, request) if row.in_batch else clients.send(self.model, request))
            except anyio.get_cancelled_exc_class():
                if not sent.is_batched:  # there, the next attempt waits for the same request
                    self.count(row, replace(sent, is_answer=False))
                raise
            used = with_terms(with_counts(sent, received.output.usage), body_of(received.call))
            used = replace(used, is_answer=isinstance(received.ending, Ending))
            self.count(row, used if used.is_counted or received.may_be_billed else Usage.turned_away(sent.model))
        return received

    def count(self, row: Row, usage: Usage) -> None:
        row.used.append(usage)
        self.meter.count(usage)

    def _accept(self, row: Row, call: Call, received: Received) -> Received:
        row.fault = None
        self.silence = Silence()
        if received.is_answer and received.ending is not Ending.REFUSED:
            self.longest_answered = max(self.longest_answered, call.request.characters)

        named = Answerer() if received.is_rejection else answerer_in(body_of(received.call))
        name = as_name(received.model_header) or named.answered_by
        is_users_name = is_deployment(name, str(self.model))
        row.answerer = Answerer(None if is_users_name else name, named.upstream_host, row.server.loaded)
        self.check_answerer(row.answerer, received.output)

        if not row.reuse and caching.was_written_unasked(received.output, self.model):
            # Only its reply shows which model a deployment or a gateway's alias stands for.
            if writes_unasked(f"/{received.output.model}") and "limits_cache" not in self.learnt:
                self.learnt["limits_cache"] = True
            else:
                self.warn(caching.UNASKED_WRITES)
        return received

    def check_answerer(self, answerer: Answerer, output: ModelOutput | None = None) -> None:
        """Another model than the run's stops it, and its output is marked, so that the scorer leaves it out."""
        if is_another_model(answerer, self.expected):
            was = " and ".join(map(str, self.expected))
            self.change_of_model = f"The model has changed: this run was answered by {was}, and now it is {answerer}."
            if output:
                note_on(output, OTHER_MODEL_KEY, self.change_of_model)

    def _note_fault(self, row: Row, call: Call, fault: Fault) -> None:
        row.fault = fault
        call.silence = call.silence or self.silence
        call.faults.append(fault)

    def _should_retry(self, call: Call, received: Received) -> bool | RetryDecision:
        kind = call.faults[-1].kind
        raised = None if received.call else received.error  # a provider returns an error if a retry is no use
        if not call.has_tries_left or (kind.reach is Reach.SERVER and (self.silence.fault or not raised)):
            return False
        # The provider's decision comes first, since it also tells Inspect when to lower its concurrency.
        return (raised is not None and self.model.api.should_retry(raised)) or kind.tries is not None

    def _give_up(self, row: Row, call: Call, error: Exception | None) -> Received:
        fault = call.faults[-1]
        if call.cut_reply and fault.kind.reach is not Reach.RUN:  # after an empty account, a resume asks again
            return self._accept(row, call, call.cut_reply)
        raise RequestError(fault.message, original=error)

    def warn(self, message: str) -> None:
        """Once a run."""
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s: %s", self.model, message)
            self._on_warning(message)
