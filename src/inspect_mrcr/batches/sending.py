"""`--batch`: each request is bought once, by this process or an earlier one, and no row waits for it in memory."""

import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from inspect_ai.model import ChatMessage, Model

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.patches import holding
from inspect_mrcr.batches.batcher import BatchApi, Body, batching, nothing_logged
from inspect_mrcr.batches.jobs import Job, Jobs, LostBatchError, has_failed
from inspect_mrcr.batches.record import SentBatch, SentRequest
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.installing import current_row
from inspect_mrcr.guard.requests import Call, Request
from inspect_mrcr.guard.turns import shared_by_runs
from inspect_mrcr.guard.wrapper import Guard, Row
from inspect_mrcr.providers.model_facts import token_ratio
from inspect_mrcr.providers.table import TRANSPORT_CONFIG
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.scoring.responses import Received

# A request that the provider refuses for its output cap, or for an option, is sent again with another.
MOST_TRIES_AHEAD = 8
# Inspect would start every row at once. A row that has started takes about 45 bytes a token.
TOKENS_IN_MEMORY = 40_000_000


class TokenLimiter:
    """Lets rows in, in the order that they came, while their tokens are within a limit. A longer one goes alone."""

    def __init__(self) -> None:
        self._tokens, self._turn, self._freed = 0, anyio.Lock(), anyio.Event()

    async def enter(self, tokens: int, limit: float, row_end: ExitStack) -> None:
        async with self._turn:
            while self._tokens and self._tokens + tokens > limit:
                self._freed = anyio.Event()
                await self._freed.wait()
            self._tokens += tokens
        row_end.callback(self._leave, tokens)

    def _leave(self, tokens: int) -> None:
        self._tokens -= tokens
        self._freed.set()


@dataclass(eq=False)
class _Request:
    job: Job
    name: str
    body_sha256: str | None = None
    """None if an earlier process sent it."""

    @property
    def result(self) -> object:
        return (self.job.results or {}).get(self.name)

    def serves(self, fingerprint: str, body: Body) -> bool:
        """Whether its result answers this request. A failure counts only for the very same body."""
        if self.job.sent.requests[self.name].fingerprint != fingerprint + body.api.endpoint:
            return False
        return self.body_sha256 == body.sha256 or not has_failed(self.result)


class _Unsent(BaseException):
    """Stops a call before its request. It is no `Exception`, which would be taken for the provider's."""


class _Rehearsal(Row):
    """Makes a row's call just as the row will, so that its request can be taken. Nothing of it is recorded."""

    async def attempt(self, request: Request) -> Received:
        await self.guard.ask(self, Call(request))
        raise _Unsent


class Batches:
    """A run's batched requests, until their results have been given to their rows."""

    def __init__(
        self,
        jobs: Jobs,
        earlier: list[SentBatch],
        buys_lost: bool,
        most_enqueued: int | None,
        prompt_of: Callable[[Entry], list[ChatMessage]] | None,
    ) -> None:
        """`prompt_of` is given if it is sure what a row will send."""
        self._jobs, self._buys_lost = jobs, buys_lost
        self._most_enqueued, self._prompt_of = most_enqueued, prompt_of
        self._open: dict[Key, list[_Request]] = defaultdict(list)
        self._rehearsing = anyio.Lock()
        self.collected: dict[Key, list[str]] = defaultdict(list)
        """The ids of the requests whose results each row has been given."""
        for job in (Job(batch, is_earlier=True) for batch in earlier):
            for name, request in job.sent.requests.items():
                self._open[request.row, request.epoch].append(_Request(job, name))

    async def wait_for_result(self, row: Row, entry: Entry, key: Key, row_end: ExitStack) -> None:
        model = row.guard.model
        row.batching = partial(_taken_by, partial(self._reply, key), model)
        if self._most_enqueued:  # the limit is the account's, and is in the model's own tokens
            enqueued = shared_by_runs(f"tokens enqueued for {model}", TokenLimiter)
            await enqueued.enter(entry.prompt_tokens, self._most_enqueued / token_ratio(str(model))[1], row_end)
        if not row.guard.meter.has_budget:  # a budget is asked only once the row has started
            await self._send_ahead(row.guard, entry, key)
        in_memory = shared_by_runs("batched tokens in memory", TokenLimiter)
        await in_memory.enter(entry.prompt_tokens, TOKENS_IN_MEMORY, row_end)

    async def _send_ahead(self, guard: Guard, entry: Entry, key: Key) -> None:
        """Sends a row's request and waits for its result before the row starts, so its chat is not held in memory."""
        for _ in range(MOST_TRIES_AHEAD):
            async with self._rehearsing:
                if not (found := await self._next_request(guard, entry, key)):
                    return
            request, api = found
            await self._jobs.results(request.job, api)
            if not has_failed(request.result):
                return

    async def _next_request(self, guard: Guard, entry: Entry, key: Key) -> tuple[_Request, BatchApi] | None:
        """The row's first request that has no result."""
        if not self._prompt_of:
            return None
        found = []

        async def stop_at_new_request(fingerprint: str, body: Body) -> None:
            request = await self._request_for(key, fingerprint, body)
            if isinstance(request.result, Exception):
                raise request.result
            found.append((request, body.api))
            raise _Unsent

        rehearsal = _Rehearsal(guard, batching=partial(_taken_by, stop_at_new_request, guard.model))
        with suppress(_Unsent), nothing_logged(), holding(current_row, rehearsal):
            await guard.model.generate(self._prompt_of(entry))
        for request in self._open[key]:
            if isinstance(request.result, Exception):
                request.result.with_traceback(None)  # its frames hold the conversation
        return found[0] if found else None

    async def _reply(self, key: Key, fingerprint: str, body: Body) -> Any:
        request = await self._request_for(key, fingerprint, body)
        self._open[key].remove(request)  # a solver may make the same call twice at once
        try:
            results = await self._jobs.results(request.job, body.api)
        except anyio.get_cancelled_exc_class():
            self._open[key].append(request)  # after a timeout, the next attempt waits on
            raise
        if not request.serves(fingerprint, body):
            return await self._reply(key, fingerprint, body)
        if isinstance(result := results.pop(request.name), Exception):
            raise result.with_traceback(None)  # the rows of a batch that failed share one error
        self.collected[key].append(request.name)
        return result

    async def _request_for(self, key: Key, fingerprint: str, body: Body) -> _Request:
        if request := next((each for each in self._open[key] if each.serves(fingerprint, body)), None):
            return request
        self._leave_behind([each for each in self._open[key] if each.job.is_earlier and not has_failed(each.result)])
        job, name = await self._jobs.add(SentRequest(*key, fingerprint + body.api.endpoint), body)
        self._open[key].append(request := _Request(job, name, body.sha256))
        return request

    def _leave_behind(self, unmatched: list[_Request]) -> None:
        if unmatched and not self._buys_lost:
            raise LostBatchError("this row now makes another request than the one that is in its batch")
        self._jobs.give_up([request.name for request in unmatched])


def _taken_by(reply: Callable[..., Any], model: Model, request: Request) -> AbstractContextManager[None]:
    """`reply` is given each body that the request is sent as, and its fingerprint."""
    return batching(model.api, partial(reply, _fingerprint(model, request)))


def _fingerprint(model: Model, request: Request) -> str:
    """A hash of what the request asks. It leaves out our output cap and options, which a resume may change."""
    settings = request.config.model_dump(mode="json", exclude_none=True, exclude=TRANSPORT_CONFIG)
    parts = [model.name, json.dumps(settings, sort_keys=True, separators=(",", ":"))]
    parts += [tool.name for tool in request.tools]
    parts += [f"{message.role} {message.text}" for message in request.messages]
    return text_sha256("\0".join(parts))[:16]
