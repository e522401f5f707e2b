"""What we assume of Inspect's `Batcher`, which knows how to create and read each provider's batches.

Its own queue forgets a batch when the process ends, and holds every request until its reply comes. So requests are
taken as they reach it, and only its calls to the provider are used.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from datetime import UTC, datetime
from typing import Any, cast

from inspect_ai.log import Transcript
from inspect_ai.log._transcript import init_transcript, transcript
from inspect_ai.model import ModelAPI
from inspect_ai.model._providers.util.batch import Batch, Batcher, BatchRequest

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.patches import holding, replaced

Results = dict[str, Any]
"""By the id of each request, the client library's response or an exception."""


class BatchApi:
    """One model's batches at its provider, with the settings of `--batch`."""

    def __init__(self, batcher: Any, api: ModelAPI) -> None:
        self._batcher, self._api = batcher, api
        self.name = f"{api.model_name} at {api.base_url}"
        self.endpoint: str = getattr(batcher, "endpoint", "")
        self.size: int = batcher._min_batch_request_count
        self.max_size: int = batcher._max_batch_request_count
        self.max_bytes: int = batcher._max_batch_size_bytes
        self.max_batches: int = batcher._max_batches
        self.send_delay: float = batcher._send_delay
        self.tick: float = batcher._tick
        self.max_failed_checks: int = batcher._max_consecutive_check_failures

    async def create(self, bodies: dict[str, "Body"]) -> str:
        """Returns the batch's id. It is tried only once, since a try that seemed to fail may have made a batch."""
        for request_id, body in bodies.items():
            body.request.custom_id = request_id
        with replaced(client, "max_retries", 0) if (client := getattr(self._api, "client", None)) else nullcontext():
            return str(await self._batcher._create_batch([body.request for body in bodies.values()]))

    async def results(self, batch_id: str, request_ids: Iterable[str]) -> Results | None:
        """None while it is running."""
        ended: list[Results] = []

        async def note_rejection(batch: object, results: Results) -> None:
            ended.append(results)

        batcher = copy(self._batcher)
        batcher._resolve_inflight_batch = note_rejection
        batch: Any = Batch(batch_id, cast(Any, dict.fromkeys(request_ids)))
        if (completion := (await batcher._check_batch(batch)).completion_info) is not None:
            ended.append(await batcher._handle_batch_result(batch, completion))
        return ended[0] if ended else None

    async def newest_first(self) -> AsyncIterator[tuple[str, datetime]]:
        """The account's batches, each with the time when it was made."""
        kind, client = type(self._batcher).__name__, cast(Any, getattr(self._api, "client", None))
        if kind == "OpenAIBatcher":
            async for batch in client.batches.list():
                yield batch.id, datetime.fromtimestamp(batch.created_at, UTC)
        elif kind == "AnthropicBatcher":
            async for batch in client.messages.batches.list():
                yield batch.id, batch.created_at
        elif kind == "GoogleBatcher":
            async for batch in await self._batcher._client.aio.batches.list():
                yield batch.name, batch.create_time
        else:
            raise NotImplementedError("this provider's batches can't be listed")


class Body:
    """A request in its provider's form."""

    def __init__(self, api: BatchApi, request: dict[str, Any]) -> None:
        self.api = api
        self.request: Any = BatchRequest(dict(request), result_stream=cast(Any, None))
        self.request.request.pop("extra_headers", None)  # they have been noted, less the one that has a random id
        self.kind = (api.name, api.endpoint, *sorted(self.request.headers.items()))
        """Only requests of one kind can share a batch."""
        text = json.dumps(self.request.request, default=str)
        self.size, self.sha256 = len(text), text_sha256(text)


Responder = Callable[[Body], Awaitable[Any]]
_batching: ContextVar[tuple[ModelAPI, Responder] | None] = ContextVar("mrcr_batching", default=None)


_enqueue = Batcher.generate_for_request


@contextmanager
def batching(api: ModelAPI, reply: Responder) -> Iterator[None]:
    """What the provider would add to a batch goes to `reply`, which returns the response or raises its error."""
    with holding(_batching, (api, reply)), replaced(Batcher, "generate_for_request", _hand_over):
        yield


async def _hand_over(batcher: Any, request: dict[str, Any]) -> Any:
    if not (handed_to := _batching.get()):  # it is another task's
        return await _enqueue(batcher, request)
    api, reply = handed_to
    return await reply(Body(BatchApi(batcher, api), request))


@contextmanager
def nothing_logged() -> Iterator[None]:
    samples_own = transcript()
    init_transcript(Transcript())
    try:
        yield
    finally:
        init_transcript(samples_own)
