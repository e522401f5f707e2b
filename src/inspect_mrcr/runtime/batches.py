"""`--batch`: each request is bought once, by this process or an earlier one, and no row waits for it in memory."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from inspect_ai.log import EvalSpec
from inspect_ai.model import Model

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.inspect_adapter.attempts import Attempt
from inspect_mrcr.inspect_adapter.batcher import BatchApi, Body, batching, service_of
from inspect_mrcr.inspect_adapter.clients import provider_client
from inspect_mrcr.providers.table import TRANSPORT_CONFIG, provider_facts, provider_of
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.runtime.batch_jobs import Job, Jobs, LostBatchError, has_failed
from inspect_mrcr.runtime.batch_record import SentBatch, SentRequest, uncollected_batches
from inspect_mrcr.runtime.received import read_error
from inspect_mrcr.scoring.classify import quote

NO_BATCHES = "Inspect sends no batches to this provider, so --batch does nothing and saves nothing."
# A request that the provider refuses for its output cap, or for an option, is sent again with another.
MOST_TRIES_AHEAD = 8

Batching = Callable[[Attempt], AbstractContextManager[None]]
"""It is entered for each attempt, and takes the requests that the provider would batch."""


async def open_batches(
    spec: EvalSpec,
    model: Model,
    log_folders: list[str],
    task_ids: list[str],
    buys_lost: bool,
    warn: Callable[[str], None],
) -> "Batches | None":
    """None unless the run sends batches. `task_ids` are its own and those of the logs that it continues."""
    if not spec.model_generate_config.batch:
        return None
    refuse_batches_on(service_of(model))
    if not provider_facts(spec.model).has_batches:
        return None
    jobs = Jobs(spec, log_folders, buys_lost, warn)
    await _check_key(model)
    # In a context of its own, or Inspect's readers would use this event loop's S3 client from another.
    earlier = await anyio.to_thread.run_sync(Context().run, uncollected_batches, log_folders, task_ids)
    return Batches(jobs, earlier, buys_lost)


def refuse_batches_on(service: str | None) -> None:
    if service in ("bedrock", "vertex"):
        raise MrcrError(
            f"Inspect can't send batches through {service.title()}, so nothing was sent. Leave out --batch, or use "
            "the API of the model's maker. To go on with this log, run `mrcr resume LOGS --batch false`."
        )


async def _check_key(model: Model) -> None:
    """A free listing tries the key before anything is uploaded."""
    provider, client = provider_of(str(model)), provider_client(model.api)
    try:
        if client and provider == "openai":
            await client.files.list(limit=1)
        elif client and provider == "anthropic":
            await client.messages.batches.list(limit=1)
    except Exception as error:  # anything but a refused key is left for the upload to report
        if (rejection := read_error(error)).status in (401, 403):
            raise MrcrError(
                f"Key refused. Check the API key, and that it may use batches. The provider said: {quote(rejection)}"
            ) from None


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


class Batches:
    """A run's batched requests, until their results have been given to their rows."""

    def __init__(self, jobs: Jobs, earlier: list[SentBatch], buys_lost: bool) -> None:
        self._jobs, self._buys_lost = jobs, buys_lost
        self._open: dict[Key, list[_Request]] = defaultdict(list)
        self._rehearsing = anyio.Lock()
        self.collected: dict[Key, list[str]] = defaultdict(list)
        """The ids of the requests whose results each row has been given."""
        for job in (Job(batch, is_earlier=True) for batch in earlier):
            for name, request in job.sent.requests.items():
                self._open[request.row, request.epoch].append(_Request(job, name))

    def for_row(self, key: Key) -> Batching:
        return lambda attempt: batching(attempt, partial(self._reply, key, _fingerprint(attempt)))

    async def send_ahead(self, key: Key, rehearse: Callable[[Batching], Awaitable[object]]) -> None:
        """Sends a row's request and waits for its result before the row starts, so its chat is not held in memory.

        `rehearse` makes the row's call just as the row will. It is stopped at the first request that has no result.
        """
        for _ in range(MOST_TRIES_AHEAD):
            async with self._rehearsing:
                if not (found := await self._next_request(key, rehearse)):
                    return
            request, api = found
            await self._jobs.results(request.job, api)
            if not has_failed(request.result):
                return

    async def _next_request(
        self, key: Key, rehearse: Callable[[Batching], Awaitable[object]]
    ) -> tuple[_Request, BatchApi] | None:
        found = []

        async def stop_at_new_request(fingerprint: str, body: Body) -> None:
            request = await self._request_for(key, fingerprint, body)
            if isinstance(request.result, Exception):
                raise request.result
            found.append((request, body.api))
            raise _Unsent

        try:
            await rehearse(lambda attempt: batching(attempt, partial(stop_at_new_request, _fingerprint(attempt))))
        except _Unsent:
            return found[0]
        finally:
            for request in self._open[key]:
                if isinstance(request.result, Exception):
                    request.result.with_traceback(None)  # its frames hold the conversation
        return None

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


def _fingerprint(attempt: Attempt) -> str:
    """A hash of what the attempt asks. It leaves out our output cap and options, which a resume may change."""
    settings = attempt.config.model_dump(mode="json", exclude_none=True, exclude=TRANSPORT_CONFIG)
    parts = [attempt.model, json.dumps(settings, sort_keys=True, separators=(",", ":"))]
    parts += [tool.name for tool in attempt.tools]
    parts += [f"{message.role} {message.text}" for message in attempt.messages]
    return text_sha256("\0".join(parts))[:16]
