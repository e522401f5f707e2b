"""`mrcr resume`: decide which rows a run still lacks, check that it is safe to send them, and have Inspect retry."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.batches.record import uncollected_batches
from inspect_mrcr.options.values import MAX_EPOCHS, Typed, parse_whole
from inspect_mrcr.providers.price_book import Prices, read_prices
from inspect_mrcr.providers.table import provider_facts
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.toolbox.ledger.places import Logs
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.serving import may_have_replaced
from inspect_mrcr.toolbox.planning.pilot import forecast_for_more
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.locks import locked
from inspect_mrcr.toolbox.resuming.one_log import keep, tidied
from inspect_mrcr.toolbox.resuming.parts import parts_of
from inspect_mrcr.toolbox.resuming.plan import Retry, done_in, plan_retry
from inspect_mrcr.toolbox.resuming.recovery import Recovery
from inspect_mrcr.toolbox.resuming.retry import refusal_of, run_retries
from inspect_mrcr.toolbox.resuming.widening import widened


@dataclass(frozen=True)
class ResumedRun:
    line: str
    """The run's name."""
    needles: int
    requests: int
    """One for each row and epoch that had no result, and was in no batch."""
    prompt_tokens: int
    least_cost: float | None
    """The bottom of a range in dollars, if the model has a price."""
    lacking: int
    """How many rows still have no result."""
    log: str | None = None
    """The run's log, if it was written."""
    most_cost: float | None = None


def resume_runs(
    logs: Logs,
    *,
    model_args: Mapping[str, Any] | None = None,
    model_base_url: str | None = None,
    extra_headers: Mapping[str, str] | None = None,
    max_connections: int | None = None,
    max_retries: int | None = None,
    batch: bool | int | None = None,
    overflow: bool = False,
    task_args: Mapping[str, Any] | None = None,
    epochs: Typed = None,
    lift_limits: bool = False,
    line: str | None = None,
    dry_run: bool = False,
    force: bool = False,
    trust: bool = False,
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
) -> list[ResumedRun]:
    """Run the rows that these logs lack, each with its own run's task, data, model, settings and solver.

    The arguments are the flags that `mrcr resume --help` explains. `model_args` is `-M`, `task_args` is `-T`, and
    `prices` is as for `plan_sweep`.
    """
    sending = {"max_connections": max_connections, "max_retries": max_retries, "batch": batch}
    changes = Changes(
        model_args=dict(model_args or {}),
        model_base_url=model_base_url,
        extra_headers=extra_headers,
        config={name: value for name, value in sending.items() if value is not None},
        task_args=dict(task_args or {}),
        epochs=None if epochs is None else parse_whole("epochs", epochs, 1, MAX_EPOCHS),
        overflow=overflow,
        lift_limits=lift_limits,
        force=force,
        trust=trust,
        is_dry_run=dry_run,
        prices=read_prices(prices, model_cost_config),
    )
    with locked([] if dry_run else logs), tempfile.TemporaryDirectory() as scratch:
        recovery = Recovery(Path(scratch), dry_run, force)
        runs = recovery.runs_in(logs, line)
        notify(*(f"{run.name} was imported, so it is left alone." for run in runs if run.settings.is_imported))
        # Every run is planned before any is sent, so that a refusal costs nothing.
        wanted = [widened(run, changes) for run in runs if not run.settings.is_imported]
        plans = {run: _plan(run, runs, changes) for run in wanted}
        resumed = {run: _announce(run, plans[run], changes) for run in plans}
        retries = [retry for run in plans for retry in plans[run]]
        to_send = [retry for retry in retries if retry.missing]
        _refuse_one_address_for_two_servers(to_send, model_base_url)
        doubts = recovery.doubts + list(filter(None, map(_left_in_batches, to_send)))
        notify(*doubts)
        if doubts and not (force or to_send):
            raise MrcrError(
                "A run may not be complete, for the reasons above. Mend or move those logs, or add --force."
            )
        if doubts and not (force or dry_run):
            raise MrcrError("Nothing was sent, since the rows above may be paid for twice. To send them, add --force.")
        if not dry_run:
            _finish(retries, resumed)
    return list(resumed.values())


def _plan(run: Run, runs: list[Run], changes: Changes) -> list[Retry]:
    missing = run.asked - done_in(run, changes.overflow)
    if missing and (other := _successor_at_its_address(run, runs)):
        cause = f"{run.name} lacks {len(missing):,} rows, but {other.name} has run at its address since."
        notify(f"{cause} Serve its own model there, and name it with --line.")
        return []
    try:
        return [plan_retry(part, changes) for part in parts_of(run) if part.keys & missing or part.is_scattered]
    except MrcrError as error:
        if missing:
            raise
        notify(f"{run.name} is complete, but stays in several logs. {error.message}")
        return []


def _successor_at_its_address(run: Run, runs: list[Run]) -> Run | None:
    """A later run whose model the server may now hold. Another needle count of the same sweep is none."""
    own = run.settings
    if not (own.address or provider_facts(own.model).is_self_hosted):
        return None
    others = [each for each in runs if each.settings.label != own.label or each.settings.measurement == own.measurement]
    return next((other for other in others if other.last_ran > run.last_ran and may_have_replaced(other, run)), None)


def _in_batches(retry: Retry) -> set[Key]:
    """Those of its rows that have been sent already, and whose results are at the provider."""
    batches = uncollected_batches(retry.steering.logs, retry.part.run.task_ids) if retry.missing else []
    return {(request.row, request.epoch) for batch in batches for request in batch.requests.values()} & retry.missing


def _announce(run: Run, retries: list[Retry], changes: Changes) -> ResumedRun:
    needles = run.settings.measurement.needles
    batched = [retry for retry in retries if retry.model.config.batch]
    to_collect = {key for retry in batched for key in _in_batches(retry)}
    to_send = {key for retry in retries for key in retry.missing} - to_collect
    known = {entry.id: entry for retry in retries if retry.source for entry in retry.source.entries}
    entries = [known[row] for row, _ in to_send if row in known]
    cost = forecast_for_more(run, changes.prices, bool(batched), has_larger_window=changes.overflow).cost(entries)
    tokens = sum(entry.prompt_tokens for entry in entries)

    words = f"{len(to_send):,} to send" if to_send else "nothing to send"
    if entries:
        words += f", with {tokens:,} prompt tokens" + (f", for {cost.in_dollars}" if cost else "")
    if to_collect:
        words = f"{len(to_collect):,} to collect from batches that were sent, and {words}"
    facts = [fact for retry in retries if retry.missing for fact in retry.facts]
    if ungraded := run.keys_with(Status.UNGRADED):
        facts.append(f"{len(ungraded):,} replies have no grade of ours yet. A resume grades them for nothing.")
    facts += _scorer_errors(run.results.values())
    notify(f"{run.name}, {needles} needles: {words}.", *(f"  {fact}" for fact in dict.fromkeys(facts)))
    least, most = (cost.least, cost.most) if cost else (None, None)
    lacking = len(run.asked - done_in(run, changes.overflow) | ungraded)
    return ResumedRun(run.name, needles, len(to_send), tokens, least, lacking, most_cost=most)


def _scorer_errors(results: Iterable[Result]) -> list[str]:
    count = sum(result.has_scorer_error for result in results)
    cure = "They are not sent again, so apply it with `inspect score`."
    return [f"A scorer of yours did not finish on {count:,} replies. {cure}"] if count else []


def _left_in_batches(retry: Retry) -> str | None:
    if retry.model.config.batch or not (keys := _in_batches(retry)):
        return None
    return f"{len(keys):,} rows of {retry.part.run.name} are in batches that were sent, and only --batch collects them."


def _refuse_one_address_for_two_servers(retries: list[Retry], new_address: str | None) -> None:
    addresses: dict[str, str | None] = {}
    for settings in (retry.part.run.settings for retry in retries if new_address):
        if addresses.setdefault(settings.model, settings.address) != settings.address:
            raise MrcrError(
                f"{settings.model} ran at several addresses, which may serve different weights. "
                "Say with --line which of them has moved."
            )


def _finish(retries: list[Retry], resumed: dict[Run, ResumedRun]) -> None:
    """A run that fails doesn't stop the others, and a dead server is waited for only once."""
    errors: list[str] = []
    outages: dict[tuple[str, str | None], Fault | None] = {}
    for retry in retries:
        run, server = retry.part.run, (retry.model.name, retry.model.address)
        retry.steering.outage = outages.get(server)
        try:
            [retried] = run_retries([retry])
            if not retried:
                break
            keep(retry, retried)
        except MrcrError as error:
            if retry.missing:
                errors.append(error.message)
            else:
                notify(f"{run.name} is complete, but stays in several logs. {error.message}")
            continue
        notify(*_scorer_errors(retried.results))
        finished = retry.missing & retried.finished
        resumed[run] = replace(resumed[run], lacking=resumed[run].lacking - len(finished), log=retry.part.base.location)
        if retried.was_stopped:
            break
        if live := retry.steering.run:
            outages[server] = live.guard.silence.fault
        if refusal := refusal_of(retry) or retried.error:
            errors.append(refusal)
        elif live and live.stop_reason:
            notify(live.stop_reason)
    for run in resumed:
        tidied(run)
    if errors:
        raise MrcrError("\n".join(errors))
