"""`mrcr resume`: run just the rows that a run still lacks, and add them to its log."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.options.values import MAX_EPOCHS, Typed, parse_whole
from inspect_mrcr.providers.price_book import Prices, read_prices
from inspect_mrcr.providers.table import provider_facts
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.toolbox.analysis.losses import mixture_of
from inspect_mrcr.toolbox.ledger.places import Logs
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.serving import may_have_replaced
from inspect_mrcr.toolbox.planning.pilot import forecast_for_more
from inspect_mrcr.toolbox.report.wording import mixture_words
from inspect_mrcr.toolbox.resuming.arguments import Changes
from inspect_mrcr.toolbox.resuming.joining import join_logs
from inspect_mrcr.toolbox.resuming.locks import Locks, locked
from inspect_mrcr.toolbox.resuming.rebuild import Rerun, rebuild
from inspect_mrcr.toolbox.resuming.recovery import LogRecovery, recovered_runs
from inspect_mrcr.toolbox.resuming.sending import Sent, send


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
    with locked([] if dry_run else logs) as locks, tempfile.TemporaryDirectory() as scratch:
        recovery = LogRecovery(Path(scratch) if dry_run else None, force)
        runs = recovered_runs(logs, recovery, line)
        notify(*(f"{run.name} was imported, so it is left alone." for run in runs if run.settings.is_imported))
        # Every run is rebuilt before any is sent, so that a refusal costs nothing.
        reruns = [rebuild(run, changes) for run in runs if not run.settings.is_imported]
        reruns = [_unless_replaced(rerun, runs) for rerun in reruns]
        resumed = [_announce(rerun, changes) for rerun in reruns]
        _refuse_one_address_for_two_servers(reruns, model_base_url)
        recovery.doubts += [_left_in_batches(rerun) for rerun in reruns if rerun.in_batches and not rerun.is_batched]
        notify(*recovery.doubts)
        to_send = [rerun for rerun in reruns if rerun.task]
        if dry_run:
            return resumed
        if recovery.doubts and not force:
            if not to_send:  # nothing is joined either, since that deletes logs
                return resumed
            raise MrcrError("Nothing was sent, since the rows above may be paid for twice. To send them, add --force.")
        for rerun in to_send:
            locks.check_writable(rerun.run)
        return _finish(reruns, resumed, locks)


def _finish(reruns: list[Rerun], announced: list[ResumedRun], locks: Locks) -> list[ResumedRun]:
    """Sends each run's rows. A run that fails doesn't stop the others, and a dead server is waited for only once."""
    resumed, errors = list(announced), []
    outages: dict[tuple[str, str | None], Fault | None] = {}
    for place, rerun in enumerate(reruns):
        server = rerun.run.settings.model, rerun.run.settings.address
        sent = Sent([])
        if rerun.task:
            rerun.watch.outage = outages.get(server)
            [sent] = send([rerun])
            outages[server] = sent.outage
        whole = rerun.run.with_logs(sent.logs)
        if sent.refusal:
            errors.append(sent.refusal)
        elif sent.logs:
            resumed[place] = replace(resumed[place], lacking=len(rerun.missing & Run.of(sent.logs).lacking))
            if shares := mixture_of(whole, "official"):
                notify(mixture_words(whole, shares))
        try:
            whole = join_logs(whole, locks)
        except MrcrError as error:
            errors.append(error.message)
        if whole is not rerun.run:
            resumed[place] = replace(resumed[place], log=whole.logs[-1].location)
        if sent.was_interrupted:
            break
    if errors:
        raise MrcrError("\n".join(errors))
    return resumed


def _unless_replaced(rerun: Rerun, runs: list[Run]) -> Rerun:
    """Leaves a run unsent if another has used its address since, as the server may now hold that model."""
    run = rerun.run
    if not (rerun.missing and (run.settings.address or provider_facts(run.settings.model).is_self_hosted)):
        return rerun
    for other in runs:
        if other.settings.label == run.settings.label and other.settings.measurement != run.settings.measurement:
            continue  # another needle count of the same sweep
        if other.last_ran > run.last_ran and may_have_replaced(other, run):
            fact = (
                f"It lacks {len(rerun.missing):,} rows, but {other.name} has run at its address since. "
                "Serve its own model there, and name it with --line."
            )
            return Rerun(run, rerun.missing, facts=[fact])
    return rerun


def _announce(rerun: Rerun, changes: Changes) -> ResumedRun:
    run, to_collect = rerun.run, rerun.in_batches if rerun.is_batched else set()
    entries = [entry for key, entry in rerun.entries.items() if key not in to_collect]
    requests, prompt_tokens = len(entries), sum(entry.prompt_tokens for entry in entries)
    cost = forecast_for_more(run, changes.prices, rerun.is_batched, has_larger_window=changes.overflow).cost(entries)
    needles = run.settings.measurement.needles
    size = f"{requests:,} to send, with {prompt_tokens:,} prompt tokens" if requests else "nothing to send"
    priced = f", for {cost.in_dollars}" if cost and requests else ""
    collected = f"{len(to_collect):,} to collect from batches that were sent, and " if to_collect else ""
    notify(f"{run.name}, {needles} needles: {collected}{size}{priced}.", *(f"  {fact}" for fact in rerun.facts))
    least, most = (cost.least, cost.most) if cost else (None, None)
    return ResumedRun(run.name, needles, requests, prompt_tokens, least, lacking=len(rerun.missing), most_cost=most)


def _left_in_batches(rerun: Rerun) -> str:
    return (
        f"{len(rerun.in_batches):,} rows of {rerun.run.name} are in batches that were sent, and only --batch collects "
        "them."
    )


def _refuse_one_address_for_two_servers(reruns: list[Rerun], new_address: str | None) -> None:
    addresses: dict[str, str | None] = {}
    for settings in (rerun.run.settings for rerun in reruns if rerun.task and new_address):
        if addresses.setdefault(settings.model, settings.address) != settings.address:
            raise MrcrError(
                f"{settings.model} ran at several addresses, which may serve different weights. "
                "Say with --line which of them has moved."
            )
