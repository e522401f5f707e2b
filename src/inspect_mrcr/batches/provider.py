"""What we assume of Inspect's `Batcher`, which knows how to create each provider's batches and ask after them.

Its own queue forgets a batch when the process ends, and its reader refuses results that it would take from a live
request. So a request is taken as it reaches that queue, and results are fetched as the provider wrote them.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from typing import Any, cast

import anyio
from inspect_ai.log import Transcript
from inspect_ai.model import Model

from inspect_mrcr._util.errors import inspect_has_changed
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.patches import holding, replaced
from inspect_mrcr.guard import clients
from inspect_mrcr.guard.requests import Request
from inspect_mrcr.scoring.responses import Received

try:
    from inspect_ai.log._transcript import init_transcript, transcript
    from inspect_ai.model._providers.util.batch import Batch, Batcher, BatchRequest

    _enqueue = Batcher.generate_for_request
except (ImportError, AttributeError) as error:
    raise inspect_has_changed("has what --batch needs") from error


class BatchApi:
    """One model's batches at its provider, with the settings of `--batch`."""

    def __init__(self, batcher: Any, model: Model) -> None:
        self._batcher, self._client = batcher, getattr(model.api, "client", None)
        self.endpoint: str = getattr(batcher, "endpoint", "")
        self.size: int = batcher._min_batch_request_count
        self.max_size: int = batcher._max_batch_request_count
        self.max_batches: int = batcher._max_batches
        self.send_delay: float = batcher._send_delay
        self.tick: float = batcher._tick
        self.max_failed_checks: int = batcher._max_consecutive_check_failures

    async def create(self, bodies: dict[str, "Body"], before_it_exists: Callable[[], None]) -> str:
        """Returns the batch's id. It is tried only once, since a try that seemed to fail may have made a batch."""

        async def submit(*file_and_headers: object) -> Any:
            before_it_exists()
            return await self._batcher._submit_batch_for_file(*file_and_headers)

        batcher = copy(self._batcher)
        if hasattr(batcher, "_submit_batch_for_file"):  # its file is uploaded first, which buys nothing
            batcher._submit_batch_for_file = submit
        else:
            before_it_exists()
        for name, body in bodies.items():
            body.request.custom_id = name
        with replaced(self._client, "max_retries", 0) if self._client else nullcontext():
            return str(await batcher._create_batch([body.request for body in bodies.values()]))

    async def results(self, batch_id: str, names: Iterable[str]) -> list[bytes] | dict[str, Exception] | None:
        """The lines of its results, or each request's error if it was rejected. None while it is running."""
        errors: dict[str, Exception] = {}

        async def note_errors(batch: object, by_name: dict[str, Exception]) -> None:
            errors.update(by_name)

        batcher = copy(self._batcher)
        batcher._resolve_inflight_batch = note_errors
        ending = (await batcher._check_batch(Batch(batch_id, cast(Any, dict.fromkeys(names))))).completion_info
        if ending is None:
            return errors or None
        if hasattr(batcher, "_download_result_file"):
            files = [await batcher._download_result_file(each) for each in batcher._uris_from_completion_info(ending)]
        else:  # Anthropic's
            results = await batcher._client.messages.batches.results(batch_id)
            files = [await results.http_response.aread()]
        return [line for file in files for line in file.splitlines() if line.strip()]


class Body:
    """A request in its provider's form."""

    def __init__(self, api: BatchApi, request: dict[str, Any]) -> None:
        self.api = api
        self.request: Any = BatchRequest(dict(request), result_stream=cast(Any, None))
        self.request.request.pop("extra_headers", None)  # they have been noted, less the one that has a random id
        self.kind = (api.endpoint, *sorted(self.request.headers.items()))
        """Only requests of one kind can share a batch."""
        text = json.dumps(self.request.request, default=str)
        self.size, self.sha256 = len(text), text_sha256(text)


_taker: ContextVar[Callable[[Any, dict[str, Any]], None] | None] = ContextVar("mrcr_taker", default=None)


async def body_of(model: Model, request: Request) -> Body | Received:
    """What the provider would add to a batch, or else what came of the request before it got that far."""
    bodies = []

    def take(batcher: Any, body: dict[str, Any]) -> None:
        bodies.append(Body(BatchApi(batcher, model), body))
        call.cancel()

    with anyio.CancelScope() as call, holding(_taker, take), replaced(Batcher, "generate_for_request", _hand_over):
        return await clients.send(model, request)
    return bodies[0]


async def _hand_over(batcher: Any, body: dict[str, Any]) -> Any:
    if not (take := _taker.get()):  # it is another task's
        return await _enqueue(batcher, body)
    take(batcher, body)
    await anyio.sleep_forever()


@contextmanager
def nothing_logged() -> Iterator[None]:
    samples_own = transcript()
    init_transcript(Transcript())
    try:
        yield
    finally:
        init_transcript(samples_own)
