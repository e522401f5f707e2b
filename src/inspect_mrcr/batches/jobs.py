"""A batch from its first request to its results: it is filled, recorded, sent once, and waited for."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import anyio
from inspect_ai.model import ModelOutput

from inspect_mrcr.batches.provider import BatchApi, Body
from inspect_mrcr.batches.record import OpenRecord, SentBatch, SentRequest
from inspect_mrcr.guard.turns import shared_by_runs
from inspect_mrcr.scoring.errors import Rejection, read_error
from inspect_mrcr.scoring.faults import BATCH_REJECTED, LOST_BATCH, RATE_LIMITED, UNREADABLE_RESULT, Fault, FaultKind
from inspect_mrcr.scoring.responses import Received, read_rejection
from inspect_mrcr.scoring.saved import read_saved, saved_in_batch_line

# The largest batch, which every provider takes. A client library needs several times this much memory to send it.
MOST_BYTES = 100_000_000
# How long a provider is given to show a new batch, in the intervals at which it is asked.
TICKS_TO_APPEAR = 4
_NO_SUCH_BATCH = (400, 401, 403, 404)


@dataclass(eq=False)
class Job:
    sent: SentBatch
    bodies: dict[str, Body] = field(default_factory=dict)
    """Its requests, until it is sent."""
    results: dict[str, Received] = field(default_factory=dict)
    is_due: anyio.Event = field(default_factory=anyio.Event)
    sending: anyio.Lock = field(default_factory=anyio.Lock)
    waiting: anyio.Lock = field(default_factory=anyio.Lock)

    def has_room_for(self, body: Body) -> bool:
        size = body.size + sum(each.size for each in self.bodies.values())
        return len(self.bodies) < body.api.max_size and size < MOST_BYTES

    def all_get(self, result: Received) -> dict[str, Received]:
        return dict.fromkeys(self.sent.requests, result)


class Jobs:
    """One of the rows that wait for a batch sends it and asks after it. If that row is cancelled, the next goes on."""

    def __init__(self, record: OpenRecord, announce: Callable[[str], None], warn: Callable[[str], None]) -> None:
        self._record, self._announce, self._warn = record, announce, warn
        self._filling: dict[object, Job] = {}
        self._unended: set[Job] = set()
        """Those that this process has sent."""

    async def add(self, request: SentRequest, body: Body) -> tuple[Job, str]:
        """Returns the batch that it will go in, and its name there."""
        while (job := self._filling.get(body.kind)) and not job.has_room_for(body):
            await self._send(job, body.api)
        job = self._filling.setdefault(body.kind, Job(SentBatch(sent_at=datetime.now(UTC), requests={})))
        name = uuid.uuid4().hex[:16]
        job.sent.requests[name], job.bodies[name] = request, body
        if len(job.bodies) >= body.api.size:
            job.is_due.set()
        return job, name

    async def wait_for(self, job: Job, api: BatchApi) -> None:
        async with job.waiting:
            with anyio.move_on_after(api.send_delay if job.bodies else 0):
                await job.is_due.wait()
            await self._send(job, api)
            job.results = job.results or await self._collect(job, api)
            self._unended.discard(job)

    async def _send(self, job: Job, api: BatchApi) -> None:
        async with job.sending:
            while job.bodies and len(self._unended - {job}) >= api.max_batches:
                await anyio.sleep(api.tick)
            if job.bodies:
                self._unended.add(job)
                async with shared_by_runs("uploads of batches", anyio.Lock):
                    await self._create(job, api)

    async def _create(self, job: Job, api: BatchApi) -> None:
        def record_it() -> None:
            job.sent.sent_at = datetime.now(UTC)
            self._record.add(job.sent)
            creating.shield = True  # so that Ctrl-C waits for its id

        self._filling = {kind: other for kind, other in self._filling.items() if other is not job}
        bodies, job.bodies = job.bodies, {}
        job.is_due.set()
        job.results = job.all_get(_failure(Rejection(None, "The upload of its batch was interrupted.")))
        with anyio.CancelScope() as creating:
            try:
                job.sent.id, job.results = await api.create(bodies, record_it), {}
            except Exception as error:  # each client library has errors of its own
                job.results = job.all_get(_not_created(read_error(error), may_exist=creating.shield))
            self._record.give_up(name for name, result in job.results.items() if result.is_rejection)

    async def _collect(self, job: Job, api: BatchApi) -> dict[str, Received]:
        """Waits until the provider says that it has ended. A row that gave up sooner would be paid for twice."""
        sent_at = f"{job.sent.sent_at:%Y-%m-%d %H:%M} UTC"
        if not job.sent.id:
            return job.all_get(stopped(LOST_BATCH, f"It was on its way at {sent_at}, and its id never came back."))
        self._announce(f"waiting for {job.sent.id}, sent at {sent_at}. If you stop, `mrcr resume LOGS` collects it.")
        failed_checks = 0
        while True:
            try:
                if (ending := await api.results(job.sent.id, job.sent.requests)) is not None:
                    break
                failed_checks = 0
            except Exception as error:
                failed_checks += 1
                rejection = read_error(error)
                is_final = rejection.status in _NO_SUCH_BATCH and failed_checks > TICKS_TO_APPEAR
                if is_final or failed_checks >= api.max_failed_checks:
                    return job.all_get(stopped(LOST_BATCH, f"Its id is {job.sent.id}.", rejection.quote))
                if failed_checks == TICKS_TO_APPEAR and rejection.status not in _NO_SUCH_BATCH:
                    self._warn(f"The provider doesn't say how a batch is doing. It said: {rejection.quote}")
            await anyio.sleep(api.tick)

        if isinstance(ending, dict):
            results = {name: _failure(read_error(error)) for name, error in ending.items()}
        else:
            results = await _read_lines(ending, job)
        self._record.give_up(name for name, result in results.items() if result.is_rejection)
        return results


async def _read_lines(lines: list[bytes], job: Job) -> dict[str, Received]:
    """If any line can't be read, it may be the reply to any request that has no other."""
    results = {}
    for text in lines:
        with suppress(Exception):
            line = json.loads(text)
            saved = saved_in_batch_line(line)
            result = _failure(saved) if isinstance(saved, Rejection) else await read_saved(saved)
            results[line.get("custom_id") or line["key"]] = result
    if len(results) < len(lines):
        return job.all_get(stopped(UNREADABLE_RESULT, f"It is in the batch {job.sent.id}.")) | results
    return job.all_get(_failure(Rejection(None, "The batch ended with no result for this request."))) | results


def _not_created(rejection: Rejection, may_exist: bool) -> Received:
    if may_exist and not 400 <= (rejection.status or 0) < 500:
        return stopped(LOST_BATCH, "Its id never came back.", rejection.quote)
    result = _failure(rejection)
    if isinstance(result.ending, Fault) and result.ending.kind is RATE_LIMITED:  # as Gemini says that its queue is full
        return replace(result, ending=Fault(BATCH_REJECTED, rejection.quote))
    return result


def _failure(rejection: Rejection) -> Received:
    """The provider has no reply, and so bills none."""
    return replace(read_rejection(rejection, "batch"), error=RuntimeError(rejection.quote))


def stopped(kind: FaultKind, cause: str, said: str = "") -> Received:
    """The request may have been paid for, so it is not sent again."""
    return Received(Fault(kind, said, cause), ModelOutput())
