"""The one path of every request, from `Guard.attempt` down to `_send_metered`. Inspect waits between the attempts."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import anyio
from inspect_ai.model import ChatMessage, Model

from inspect_mrcr.guard import forms
from inspect_mrcr.guard.answerers import AnswererCheck
from inspect_mrcr.guard.budget import Meter
from inspect_mrcr.guard.caching import UNASKED_WRITES, Reuse, is_written_in_vain, marked_for_cache
from inspect_mrcr.guard.clients import Client
from inspect_mrcr.guard.forms import Form
from inspect_mrcr.guard.requests import Received, Request, RequestError
from inspect_mrcr.guard.retries import Call, Outage
from inspect_mrcr.guard.servers.discovery import ServerLookup
from inspect_mrcr.guard.turns import one_at_a_time
from inspect_mrcr.log_schema import DEFAULT_CAP_KEY
from inspect_mrcr.providers.caching import writes_unasked
from inspect_mrcr.providers.table import JOINED_BY_API, provider_of
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.scoring.endings import CLEARLY_LONGER, note_on
from inspect_mrcr.scoring.faults import DOUBTFUL_OVERFLOW, NEVER_LOADED, SHARED_WINDOW_FULL, TIMED_OUT, Fault

logger = logging.getLogger(__name__)

JOINED = "The chat template refuses two user messages in a row, so they are joined. That can change the score."


@dataclass
class Row:
    """One epoch of a row: what its requests need to know, and what came of them."""

    guard: "Guard"
    prompt_tokens: int = 0
    answer_tokens: int = 0
    characters: int = 0
    """Those of its conversation, once that has been loaded."""
    is_chat: bool = True
    reuse: Reuse = field(default_factory=Reuse)
    batching: Callable[[Request], AbstractContextManager[None]] | None = None
    """With `--batch`, this takes the requests that the provider would put in a batch."""
    failing: dict[int, Call] = field(default_factory=dict)
    fault: Fault | None = None
    """Why its latest attempt failed, if it did."""
    used: list[Usage] = field(default_factory=list)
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
        self.client = Client(model)
        self.lookup = ServerLookup(model)
        self.meter = Meter()
        self.outage = Outage()
        self.answerers = AnswererCheck()
        self.learnt: dict[str, Any] = {"joins_turns": True} if provider_of(str(model)) in JOINED_BY_API else {}
        """The fields of a `Form` that the server has insisted on. Later requests start with them."""
        self.longest_answered = 0
        """In characters."""
        self._shares_a_window = False
        self._warnings: set[str] = set()
        self._on_warning = on_warning

    async def attempt(self, row: Row, call: Call) -> Received:
        """An answer or an overflow. Anything else is a `RequestError`, which says whether to try again."""
        if call.is_hopeless:  # Inspect retries its own timeouts without asking us
            return self._give_up(row, call, None)
        try:
            received = await self.ask(row, call)
        except anyio.get_cancelled_exc_class():
            self._note_fault(row, call, Fault(TIMED_OUT, "nothing in time", is_cancellation=True))
            raise

        if received.ending is Ending.OVERFLOW and self.longest_answered > CLEARLY_LONGER * call.request.characters:
            received = replace(received, ending=Fault(DOUBTFUL_OVERFLOW, received.output.completion))
        if not isinstance(received.ending, Fault):
            return self._accept(row, call, received)
        self._note_fault(row, call, received.ending)
        if retry := call.deserves_retry(received, self.model.api, self.outage):
            raise RequestError(call.faults[-1].message, retry, received.error)
        return self._give_up(row, call, received.error)

    async def ask(self, row: Row, call: Call) -> Received:
        """Sends the request. If a cap that the user didn't set cuts the reply, it asks once more with more room."""
        if not call.cut_reply:
            received = await self._send_until_taken(row, call.request)
            if not forms.needs_more_room(call.request, received, self.lookup.server.window):
                return received
            call.cut_reply = received
        for cap in forms.larger_caps(call.cut_reply):
            received = await self._send(row, call.request, replace(await self._form(call.request), cap=cap))
            if not forms.turns_down_a_cap(received):
                break
        if received.is_answer:
            self.learnt["cap"] = cap
        return call.cut_reply if received.ending is Ending.OVERFLOW else received

    async def _send_until_taken(self, row: Row, request: Request) -> Received:
        """A refusal is free, so we give way on each point of form that the server refuses."""
        changes: dict[str, Any] = {}
        while True:
            form = replace(await self._form(request), **changes)
            received = await self._send(row, request, form)
            if self.learnt.get("joins_turns") and not form.joins_turns and forms.has_two_user_turns(request.messages):
                continue  # meanwhile, the run's other rows have turned out to be joined
            if not (change := forms.giving_way(form, request, received, is_first=not self.longest_answered)):
                break
            changes |= change
        if received.is_answer:
            changes.pop("cap", None)  # it may have been too much only for this row, or in this minute
            self.learnt |= changes
            if changes.get("joins_turns"):
                self.warn(JOINED)
            elif forms.has_two_user_turns(request.messages):
                self.learnt.setdefault("joins_turns", False)
        return received

    async def _form(self, request: Request) -> Form:
        server = await self.lookup.before_request()
        return replace(forms.first_form(request, str(self.model), server), **self.learnt)

    async def _send(self, row: Row, request: Request, form: Form) -> Received:
        server = self.lookup.server
        shaped = forms.shaped(marked_for_cache(request, self.model, row.reuse, row.characters), form)
        goes_alone = self._shares_a_window or (server.takes_one_at_a_time and not request.config.max_connections)
        async with one_at_a_time(self.model) if goes_alone else nullcontext():
            with row.batching(request) if row.batching else nullcontext():
                received = await server.send(shaped, row.answer_tokens, lambda sent: self._send_metered(row, sent))
        if received.is_answer and await self.lookup.was_caught_unchecked(server):
            return await self._send(row, request, form)
        if shaped.config.max_tokens and not request.config.max_tokens:
            note_on(received.output, DEFAULT_CAP_KEY, shaped.config.max_tokens)
        return received

    async def _send_metered(self, row: Row, request: Request) -> Received:
        """Every request leaves through here."""
        sent = Usage(
            str(self.model),
            sent=round(row.prompt_tokens * request.characters / max(1, row.characters)),
            is_batched=bool(row.batching),
            cache_lasts_an_hour=self.client.caches_for_an_hour(request),
        )
        async with self.meter.room_for(sent, request.config.max_tokens or forms.FIRST_CAP):
            try:
                received = await self.client.send(request, is_batched=sent.is_batched)
            except anyio.get_cancelled_exc_class():
                if not sent.is_batched:  # there, the next attempt waits for the same request
                    self.count(row, replace(sent, is_answer=False))
                raise
            self.count(row, received.usage(sent))
        return received

    def count(self, row: Row, usage: Usage) -> None:
        row.used.append(usage)
        self.meter.count(usage)

    def _accept(self, row: Row, call: Call, received: Received) -> Received:
        row.fault = None
        row.answerer = self.answerers.of_reply(received, self.model, self.lookup.server.loaded)
        self.outage.note_answer()
        if received.is_answer and received.ending is not Ending.REFUSED:
            self.longest_answered = max(self.longest_answered, call.request.characters)
        if is_written_in_vain(received.output, self.model, row.reuse):
            # Only its reply shows which model a deployment or a gateway's alias stands for.
            if writes_unasked(f"/{received.output.model}") and "limits_cache" not in self.learnt:
                self.learnt["limits_cache"] = True
            else:
                self.warn(UNASKED_WRITES)
        return received

    def _note_fault(self, row: Row, call: Call, fault: Fault) -> None:
        row.fault = fault = replace(fault, model=str(self.model))
        call.faults.append(fault)
        may_be_too_long = call.request.characters > CLEARLY_LONGER * self.longest_answered
        self.outage.note_fault(fault, None if may_be_too_long else call.request.messages[-1].id)
        if fault.kind.may_be_outage and not fault.is_cancellation:
            self.lookup.note_outage()
            self.warn(fault.warning)
        if fault.kind is SHARED_WINDOW_FULL:
            self._shares_a_window = True
            self.warn(f"{fault.kind.name}, so they now go one at a time. {fault.kind.cure}")

    def _give_up(self, row: Row, call: Call, error: Exception | None) -> Received:
        kind = call.faults[-1].kind
        is_for_a_resume = kind.hits_every_row and not kind.needs_new_run  # such as an empty account
        if call.cut_reply and not is_for_a_resume:
            return self._accept(row, call, call.cut_reply)
        raise RequestError(call.faults[-1].message, original=error)

    def warn(self, message: str) -> None:
        """Once a run."""
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s: %s", self.model, message)
            self._on_warning(message)
