"""Which batch has a row's result. Each request is bought once, by this process or an earlier one."""

import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial

import anyio
import anyio.to_thread
from inspect_ai.log import EvalSpec
from inspect_ai.model import ChatMessage, Model, ModelCall

from inspect_mrcr._util.errors import inspect_has_changed
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.patches import holding
from inspect_mrcr.batches.jobs import Job, Jobs, stopped
from inspect_mrcr.batches.provider import Body, body_of, nothing_logged
from inspect_mrcr.batches.record import OpenRecord, SentRequest
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.installing import current_row
from inspect_mrcr.guard.live_run import LiveRun
from inspect_mrcr.guard.notices import announce
from inspect_mrcr.guard.optional import header_of
from inspect_mrcr.guard.requests import Request
from inspect_mrcr.guard.turns import TokenLimiter, shared_by_runs
from inspect_mrcr.guard.wrapper import Row
from inspect_mrcr.providers.model_facts import token_ratio
from inspect_mrcr.providers.table import TRANSPORT_CONFIG, provider_facts, provider_of, refuse_unsafe_batches
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.scoring.faults import LOST_BATCH, NEED_FORCE, Fault
from inspect_mrcr.scoring.responses import Received
from inspect_mrcr.trust.demands import has_default_solver

# Inspect would start every row at once. A row that has started takes about 45 bytes a token.
TOKENS_IN_MEMORY = 40_000_000

Prompter = Callable[[Entry], list[ChatMessage]]


@dataclass(eq=False)
class _Ticket:
    """A request's place in a batch."""

    job: Job
    name: str
    body_sha256: str | None = None

    @property
    def is_earlier(self) -> bool:
        """Whether another process sent it, so that its body is not known."""
        return self.body_sha256 is None

    @property
    def result(self) -> Received | None:
        return self.job.results.get(self.name)

    @property
    def is_stuck(self) -> bool:
        ending = self.result and self.result.ending
        return isinstance(ending, Fault) and ending.kind in NEED_FORCE


async def open_batches(spec: EvalSpec, run: LiveRun, prompt_of: Prompter) -> "Batches | None":
    """None if the provider has no batches."""
    service = getattr(run.guard.model.api, "service", None)  # a variable may choose that, as well as the model's name
    refuse_unsafe_batches(f"{provider_of(spec.model)}/{service}" if service else spec.model)
    if not provider_facts(spec.model).has_batches:
        run.guard.warn("Inspect sends no batches to this provider, so --batch does nothing and saves nothing.")
        return None
    if not (header := await header_of(spec)):
        raise inspect_has_changed("has what --batch needs")
    # In a context of its own, or Inspect's readers would use this event loop's S3 client from another.
    record = await anyio.to_thread.run_sync(Context().run, OpenRecord, spec, header.location, run.steering)
    is_prompt_known = has_default_solver(header) and not spec.config.message_limit
    return Batches(spec, run, record, prompt_of if is_prompt_known else None)


class Batches:
    def __init__(self, spec: EvalSpec, run: LiveRun, record: OpenRecord, prompt_of: Prompter | None) -> None:
        """`prompt_of` is given if it is sure what a row will send."""
        self._guard, self._record, self._prompt_of = run.guard, record, prompt_of
        self._jobs = Jobs(record, partial(announce, spec), run.guard.warn)
        self._most_enqueued = run.options.batch_tokens
        self._force = bool(run.steering and run.steering.force)
        """What an earlier process sent, and can't be collected, is bought again."""
        self.collected: dict[Key, list[str]] = defaultdict(list)
        """The names of the requests whose results each row has been given."""
        self._tickets: dict[Key, list[_Ticket]] = defaultdict(list)
        self._one_chat_in_memory = anyio.Lock()
        for job in map(Job, record.uncollected):
            for name, request in job.sent.requests.items():
                self._tickets[request.row, request.epoch].append(_Ticket(job, name))

    async def wait_for_turn(self, row: Row, entry: Entry, key: Key, row_end: ExitStack) -> None:
        model = self._guard.model
        row.in_batch = partial(self._send, key)
        if self._most_enqueued:  # the limit is the account's, and is in the model's own tokens
            enqueued = shared_by_runs(f"tokens enqueued for {model}", TokenLimiter)
            await enqueued.enter(entry.prompt_tokens, self._most_enqueued / token_ratio(str(model))[1], row_end)
        if self._prompt_of and not self._guard.meter.has_budget:  # a budget is asked only once the row has started
            await self._send_ahead(key, partial(self._prompt_of, entry))
        in_memory = shared_by_runs("batched tokens in memory", TokenLimiter)
        await in_memory.enter(entry.prompt_tokens, TOKENS_IN_MEMORY, row_end)

    async def _send_ahead(self, key: Key, prompt: Callable[[], list[ChatMessage]]) -> None:
        """Makes the row's call as far as its batch, and waits there, so that its chat is not held in memory."""
        waits = []

        async def enqueue(asked: Request, request: Request) -> Received:
            body = await body_of(self._guard.model, request)
            if isinstance(body, Body) and (ticket := await self._ticket_for(key, asked, body)):
                waits.append(partial(self._jobs.wait_for, ticket.job, body.api))
            call.cancel()
            while True:
                await anyio.sleep_forever()

        async with self._one_chat_in_memory:
            stand_in = Row(self._guard, in_batch=enqueue)
            # The row's own call will meet any error again, and log it.
            with anyio.CancelScope() as call, nothing_logged(), holding(current_row, stand_in), suppress(Exception):
                await self._guard.model.generate(prompt())
            stand_in.failing.clear()
        for wait in waits:
            await wait()

    async def _send(self, key: Key, asked: Request, request: Request) -> Received:
        """`asked` is the request before the guard changed it."""
        if not isinstance(body := await body_of(self._guard.model, request), Body):
            return body
        while ticket := await self._ticket_for(key, asked, body):
            self._tickets[key].remove(ticket)  # a solver may make the same call twice at once
            try:
                await self._jobs.wait_for(ticket.job, body.api)
            except anyio.get_cancelled_exc_class():
                self._tickets[key].append(ticket)  # after a timeout, the next attempt waits on
                raise
            if self._may_serve(ticket, body):
                return self._hand_out(key, ticket, body)
            self._record.give_up([ticket.name])
        return stopped(LOST_BATCH, "This row now makes another request than the one that is in its batch.")

    def _hand_out(self, key: Key, ticket: _Ticket, body: Body) -> Received:
        result = ticket.job.results[ticket.name]
        if ticket.is_stuck:
            self._tickets[key].append(ticket)  # whoever asks again gets the same answer
        if not result.call:
            return result
        self.collected[key].append(ticket.name)
        return replace(result, call=ModelCall.create(body.request.request, result.call.response))

    async def _ticket_for(self, key: Key, asked: Request, body: Body) -> _Ticket | None:
        """The one that this request has, or else a new one. None if the row was paid for as another request."""
        fingerprint, tickets = _fingerprint(self._guard.model, asked) + body.api.endpoint, self._tickets[key]
        for ticket in tickets:
            if ticket.job.sent.requests[ticket.name].fingerprint == fingerprint:
                return ticket
        if others := [each.name for each in tickets if each.is_earlier]:
            if not self._force:
                return None
            self._record.give_up(others)
        job, name = await self._jobs.add(SentRequest(*key, fingerprint), body)
        tickets.append(ticket := _Ticket(job, name, body.sha256))
        return ticket

    def _may_serve(self, ticket: _Ticket, body: Body) -> bool:
        """A failure counts only for the very same body, since ours may have changed to avoid it."""
        if ticket.result and ticket.result.is_rejection:
            return ticket.body_sha256 == body.sha256
        return not (ticket.is_stuck and ticket.is_earlier and self._force)


def _fingerprint(model: Model, request: Request) -> str:
    """A hash of what the request asks. It leaves out our output cap and options, which a resume may change."""
    settings = request.config.model_dump(mode="json", exclude_none=True, exclude=TRANSPORT_CONFIG)
    parts = [model.name, json.dumps(settings, sort_keys=True, separators=(",", ":"))]
    parts += [tool.name for tool in request.tools]
    parts += [f"{message.role} {message.text}" for message in request.messages]
    return text_sha256("\0".join(parts))[:16]
