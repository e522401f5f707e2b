"""What a run with `--batch` checks before anything is sent."""

from collections.abc import Callable
from contextvars import Context
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.to_thread
from inspect_ai.log import EvalSpec
from inspect_ai.model import ChatMessage, Model

from inspect_mrcr._util.errors import MrcrError, inspect_has_changed
from inspect_mrcr.batches.record import uncollected_batches
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.optional import header_of
from inspect_mrcr.guard.wrapper import Guard
from inspect_mrcr.providers.table import provider_facts, provider_of
from inspect_mrcr.scoring.errors import read_error
from inspect_mrcr.trust.demands import has_default_solver
from inspect_mrcr.trust.own_runs import own_run, remember_run

if TYPE_CHECKING:
    from inspect_mrcr.batches.sending import Batches

NO_BATCHES = "Inspect sends no batches to this provider, so --batch does nothing and saves nothing."


async def open_batches(
    spec: EvalSpec,
    guard: Guard,
    other_log_folders: list[str],
    task_ids: list[str],
    buys_lost: bool,
    most_enqueued: int | None,
    prompt_of: Callable[[Entry], list[ChatMessage]],
) -> "Batches | None":
    """None if the provider has no batches. `task_ids` are the run's own and those of the logs that it continues."""
    refuse_batches_on(getattr(guard.model.api, "service", None))  # a variable may choose that, as well as the name
    if not provider_facts(spec.model).has_batches:
        guard.warn(NO_BATCHES)
        return None
    try:
        from inspect_mrcr.batches.jobs import Jobs
        from inspect_mrcr.batches.sending import Batches
    except ImportError as error:
        raise inspect_has_changed("has what --batch needs") from error
    if not (header := await header_of(spec)):
        raise inspect_has_changed("has what --batch needs")

    log_folders = [_folder_of(header.location), *other_log_folders]
    known = own_run(spec.task_id)
    remember_run(spec.task_id, known.model_copy(update={"log_folders": sorted({log_folders[0], *known.log_folders})}))
    jobs = Jobs(spec, log_folders, buys_lost, guard.warn)
    await _check_key(guard.model)
    # In a context of its own, or Inspect's readers would use this event loop's S3 client from another.
    earlier = await anyio.to_thread.run_sync(Context().run, uncollected_batches, log_folders, task_ids)
    is_prompt_known = has_default_solver(header) and not spec.config.message_limit
    return Batches(jobs, earlier, buys_lost, most_enqueued, prompt_of if is_prompt_known else None)


def _folder_of(location: str) -> str:
    """A URL, or a full path with forward slashes."""
    location = location.removeprefix("file://")
    return (location if "://" in location else Path(location).absolute().as_posix()).rpartition("/")[0]


def refuse_batches_on(service: str | None) -> None:
    if service in ("bedrock", "vertex"):
        raise MrcrError(
            f"Inspect can't send batches through {service.title()}, so nothing was sent. Leave out --batch, or use "
            "the API of the model's maker. To go on with this log, run `mrcr resume LOGS --batch false`."
        )


async def _check_key(model: Model) -> None:
    """A free listing tries the key before anything is uploaded."""
    provider, client = provider_of(str(model)), getattr(model.api, "client", None)
    try:
        if client and provider == "openai":
            await client.files.list(limit=1)
        elif client and provider == "anthropic":
            await client.messages.batches.list(limit=1)
    except Exception as error:  # anything but a refused key is left for the upload to report
        if (rejection := read_error(error)).status in (401, 403):
            raise MrcrError(
                f"Key refused. Check the API key, and that it may use batches. The provider said: {rejection.quote}"
            ) from None
