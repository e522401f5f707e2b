"""What `--batch` needs: a check of the key before an upload, and room within the account's limit."""

import anyio
from anyio.lowlevel import RunVar
from inspect_ai.model import Model

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.runtime.classify import quote
from inspect_mrcr.runtime.inspect_adapter.clients import provider_client
from inspect_mrcr.runtime.providers.model_facts import token_ratio
from inspect_mrcr.runtime.providers.table import provider_of
from inspect_mrcr.runtime.queueing import Release
from inspect_mrcr.runtime.responses import read_error

NO_BATCHES = "Inspect sends no batches to this provider, so --batch does nothing and saves nothing."
BATCH_OUTLIVES_US = (
    "A batch that is under way goes on, and is billed, after Ctrl-C or a kill. Inspect can't rejoin it, so "
    "`mrcr resume` would buy its rows again. If you stop, cancel it in the provider's console."
)


async def check_batch_key(model: Model) -> None:
    """A failed upload ends Inspect with pages of traceback, so a free listing tries the key first."""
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


class _Enqueued:
    def __init__(self) -> None:
        self.tokens, self.turn, self.freed = 0, anyio.Lock(), anyio.Event()


# By model, since the limit is the account's and several tasks may run at once.
_enqueued: RunVar[dict[str, _Enqueued]] = RunVar("mrcr_enqueued")


async def wait_for_batch_room(model: str, tokens: int, limit: int, releases: list[Release]) -> None:
    """Keep the tokens that wait at the provider within its limit. A row above the limit goes alone."""
    if (by_model := _enqueued.get(None)) is None:
        _enqueued.set(by_model := {})
    queue = by_model.setdefault(model, _Enqueued())
    async with queue.turn:
        while queue.tokens and (queue.tokens + tokens) * token_ratio(model)[1] > limit:
            queue.freed = anyio.Event()
            await queue.freed.wait()
        queue.tokens += tokens

    def release() -> None:
        queue.tokens -= tokens
        queue.freed.set()

    releases.append(release)
