"""A batch from its first request to its results: it is filled, recorded, sent once, and waited for."""

import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import anyio
from inspect_ai.log import EvalSpec

from inspect_mrcr._util.files import writing_errors
from inspect_mrcr.batches.batcher import BatchApi, Body, Results
from inspect_mrcr.batches.record import FORMAT, BatchRecord, SentBatch, SentRequest, read_records, record_location
from inspect_mrcr.guard.notices import announce
from inspect_mrcr.guard.turns import shared_by_runs
from inspect_mrcr.scoring.errors import read_error

# The largest batch. A client library needs several times this much memory to send it.
MOST_BYTES = 100_000_000
# If a batch's id never reached us, it is looked for in this span of time. Clocks differ, and uploads are slow.
BEFORE_SENDING, AFTER_SENDING = timedelta(minutes=10), timedelta(hours=2)
MOST_CANDIDATES = 5
# How long a provider is given to show a new batch, in the intervals at which it is asked.
TICKS_TO_APPEAR = 4
_NO_SUCH_BATCH = (400, 401, 403, 404)


class LostBatchError(RuntimeError):
    """The provider may have results, and may bill for them, but they can't be had."""


@dataclass(eq=False)
class Job:
    sent: SentBatch
    is_earlier: bool = False
    """Another process sent it."""
    bodies: dict[str, Body] = field(default_factory=dict)
    """Its requests, until it is sent."""
    failure: Exception | None = None
    """The error from sending it, if there was one."""
    results: Results | None = None
    has_place: bool = False
    is_due: anyio.Event = field(default_factory=anyio.Event)
    sending: anyio.Lock = field(default_factory=anyio.Lock)
    waiting: anyio.Lock = field(default_factory=anyio.Lock)

    def has_room_for(self, body: Body) -> bool:
        size = body.size + sum(each.size for each in self.bodies.values())
        return len(self.bodies) < body.api.max_size and size < min(MOST_BYTES, 0.95 * body.api.max_bytes)


class Jobs:
    """One of the rows that wait for a batch sends it and asks after it. If that row is cancelled, the next goes on."""

    def __init__(self, spec: EvalSpec, log_folders: list[str], buys_lost: bool, warn: Callable[[str], None]) -> None:
        """The first folder is that of this run's log. With `buys_lost`, an earlier batch that is lost has failed."""
        self._log_folders, self._buys_lost, self._warn = log_folders, buys_lost, warn
        self._spec = spec
        self._location = record_location(log_folders[0], spec.task_id, spec.eval_id)
        self._record = BatchRecord(format=FORMAT)
        self._filling: dict[object, Job] = {}
        self._places: anyio.Semaphore | None = None
        self._write_record()  # even an empty one tells a resume that no batch is missing

    async def add(self, request: SentRequest, body: Body) -> tuple[Job, str]:
        """Returns the batch that it will go in, and its id there."""
        while (job := self._filling.get(body.kind)) and not job.has_room_for(body):
            await self._send(job, body.api)
        job = self._filling.setdefault(body.kind, Job(SentBatch(sent_at=datetime.now(UTC), requests={})))
        name = uuid.uuid4().hex[:16]
        job.sent.requests[name], job.bodies[name] = request, body
        if len(job.bodies) >= body.api.size:
            job.is_due.set()
        return job, name

    async def results(self, job: Job, api: BatchApi) -> Results:
        async with job.waiting:
            if job.results is None:
                job.results = await self._see_through(job, api)
                self.give_up([name for name, result in job.results.items() if has_failed(result)])
                if self._places and job.has_place:
                    self._places.release()
        return job.results

    def give_up(self, requests: Collection[str]) -> None:
        if requests:
            self._record.given_up += requests
            self._update_record()

    async def _see_through(self, job: Job, api: BatchApi) -> Results:
        if job.bodies:
            with anyio.move_on_after(api.send_delay):
                await job.is_due.wait()
        await self._send(job, api)
        try:
            found = await self._wait_for(job.sent.id, job, api) if job.sent.id else await self._search_for(job, api)
        except LostBatchError as error:
            is_left_behind = job.is_earlier and self._buys_lost
            return dict.fromkeys(job.sent.requests, RuntimeError(str(error)) if is_left_behind else error)
        missing = job.failure or ConnectionError("The provider has no result for this request.")
        return {name: found.get(name, missing) for name in job.sent.requests}

    async def _send(self, job: Job, api: BatchApi) -> None:
        async with job.sending:
            if not job.bodies:
                return
            self._places = self._places or anyio.Semaphore(api.max_batches)
            if not job.has_place:
                await self._places.acquire()
                job.has_place = True
            async with shared_by_runs("uploads of batches", anyio.Lock):
                await self._create(job, api)

    async def _create(self, job: Job, api: BatchApi) -> None:
        self._filling = {kind: other for kind, other in self._filling.items() if other is not job}
        bodies, job.bodies = job.bodies, {}
        job.is_due.set()
        job.sent.sent_at = datetime.now(UTC)
        self._record.batches.append(job.sent)
        try:
            self._write_record()
            job.sent.id = await api.create(bodies)
        except Exception as error:  # each client library has errors of its own
            job.failure = error.with_traceback(None)
        self._update_record()

    async def _wait_for(self, batch_id: str, job: Job, api: BatchApi) -> Results:
        """Waits until the provider says that it has ended. A row that gave up sooner would be paid for twice."""
        news = f"waiting for {batch_id}, sent at {job.sent.sent_at:%Y-%m-%d %H:%M} UTC."
        announce(self._spec, f"{news} If you stop, `mrcr resume LOGS` collects it.")
        failed_checks = 0
        while True:
            try:
                if (results := await api.results(batch_id, job.sent.requests)) is not None:
                    return results
                failed_checks = 0
            except Exception as error:
                failed_checks += 1
                rejection = read_error(error)
                is_final = rejection.status in _NO_SUCH_BATCH and failed_checks > TICKS_TO_APPEAR
                if is_final or failed_checks >= api.max_failed_checks:
                    raise LostBatchError(f"batch {batch_id}: {rejection.quote}") from None
                if failed_checks == TICKS_TO_APPEAR and rejection.status not in _NO_SUCH_BATCH:
                    self._warn(f"The provider doesn't say how a batch is doing. It said: {rejection.quote}")
            await anyio.sleep(api.tick)

    async def _search_for(self, job: Job, api: BatchApi) -> Results:
        """Looks for a batch whose id never came back. If the provider took it, a batch's results have our ids."""
        if job.failure and 400 <= (read_error(job.failure).status or 0) < 500:
            return {}
        await anyio.sleep(TICKS_TO_APPEAR * api.tick)
        for batch_id in await self._candidates(job.sent.sent_at, api):
            results = await self._wait_for(batch_id, job, api)
            if any(name in results and not has_failed(results[name]) for name in job.sent.requests):
                return results
        return {}

    async def _candidates(self, sent_at: datetime, api: BatchApi) -> list[str]:
        lost = f"a batch was on its way at {sent_at:%Y-%m-%d %H:%M} UTC, and its id never came back"
        candidates = []
        try:
            known = {batch.id for record in read_records(self._log_folders) for batch in record.batches}
            async for batch_id, made_at in api.newest_first():
                if made_at < sent_at - BEFORE_SENDING:
                    break
                if made_at < sent_at + AFTER_SENDING and batch_id not in known:
                    candidates.append(batch_id)
        except Exception as error:
            raise LostBatchError(f"{lost} ({read_error(error).quote})") from None
        if len(candidates) > MOST_CANDIDATES:
            raise LostBatchError(f"{lost}, and {len(candidates)} of the account's batches might be it")
        return candidates

    def _write_record(self) -> None:
        with writing_errors(self._location, "No batch is sent without its record, so free some space."):
            self._record.write(self._location)

    def _update_record(self) -> None:
        """A failure is ignored, since a resume needs only what was recorded before the batch was sent."""
        with suppress(Exception):
            self._record.write(self._location)


def has_failed(result: object) -> bool:
    """Whether the provider has said that it has no reply, and so bills none."""
    return isinstance(result, Exception) and not isinstance(result, LostBatchError)
