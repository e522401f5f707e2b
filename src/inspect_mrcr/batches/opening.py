"""What a run with `--batch` checks before anything is sent."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

import anyio.to_thread
from inspect_ai.log import EvalSpec
from inspect_ai.model import ChatMessage

from inspect_mrcr._util.errors import inspect_has_changed
from inspect_mrcr.batches.record import OpenRecord, with_logs_beside
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.live_run import LiveRun
from inspect_mrcr.guard.notices import announce
from inspect_mrcr.guard.optional import header_of
from inspect_mrcr.providers.table import provider_facts, provider_of, refuse_unsafe_batches
from inspect_mrcr.trust.demands import has_default_solver

if TYPE_CHECKING:
    from inspect_mrcr.batches.sending import Batches

NO_BATCHES = "Inspect sends no batches to this provider, so --batch does nothing and saves nothing."


async def open_batches(
    spec: EvalSpec, run: LiveRun, prompt_of: Callable[[Entry], list[ChatMessage]]
) -> "Batches | None":
    """None if the provider has no batches."""
    guard, steering = run.guard, run.steering
    service = getattr(guard.model.api, "service", None)  # a variable may choose that, as well as the model's name
    refuse_unsafe_batches(f"{provider_of(spec.model)}/{service}" if service else spec.model)
    if not provider_facts(spec.model).has_batches:
        guard.warn(NO_BATCHES)
        return None
    try:
        from inspect_mrcr.batches.jobs import Jobs
        from inspect_mrcr.batches.sending import Batches
    except (ImportError, AttributeError) as error:
        raise inspect_has_changed("has what --batch needs") from error
    if not (header := await header_of(spec)):
        raise inspect_has_changed("has what --batch needs")

    def open_record() -> OpenRecord:
        if steering:
            return OpenRecord(spec, steering.logs, replacing=steering.missing)
        return OpenRecord(spec, with_logs_beside(header.location), replacing=())

    # In a context of its own, or Inspect's readers would use this event loop's S3 client from another.
    record = await anyio.to_thread.run_sync(Context().run, open_record)
    jobs = Jobs(record, partial(announce, spec), guard.warn)
    is_prompt_known = has_default_solver(header) and not spec.config.message_limit
    force = bool(steering and steering.force)
    return Batches(guard, record, jobs, force, run.options.batch_tokens, prompt_of if is_prompt_known else None)
