"""What `--batch` needs: a check of the key before an upload, and room within the account's limit."""

from inspect_ai.model import Model

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.runtime.classify import quote
from inspect_mrcr.runtime.inspect_adapter.clients import provider_client
from inspect_mrcr.runtime.providers.table import provider_of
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
