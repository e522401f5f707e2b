"""`mrcr resume`: run just the rows that a line still lacks, and log them beside its other logs."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from inspect_ai import eval

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.console import printable as printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import writing_errors
from inspect_mrcr.calls.prices import Prices, dollars, price_of, read_prices
from inspect_mrcr.commands.resume.arguments import Changes
from inspect_mrcr.commands.resume.rebuild import Rerun, rebuild
from inspect_mrcr.commands.resume.salvage import Salvage, unproven_results
from inspect_mrcr.ledger.log_files import Logs, find_logs, folder_of, listed_places
from inspect_mrcr.ledger.logs import read_logs
from inspect_mrcr.ledger.records import Key, Status
from inspect_mrcr.ledger.runs import Ledger, Run, read_ledger, runs_called
from inspect_mrcr.options import Typed, parse_whole
from inspect_mrcr.rules.outcomes import Outcome as Outcome


@dataclass(frozen=True)
class ResumedLine:
    line: str
    needles: int
    requests: int
    """One for each row and epoch that had no result."""
    prompt_tokens: int
    least_cost: float | None
    """In dollars, if the model has a price."""
    lacking: int
    """How many of them still have none."""
    log: str | None = None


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
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
) -> list[ResumedLine]:
    """Finish each line of these logs, with its own task, data, model, settings and solver.

    Args:
        logs: Files, folders or bucket URLs. A file stands for its whole line, with the logs beside it.
        model_args: Inspect's `-M`, for arguments that only change how requests are sent.
        model_base_url: The server's new address.
        max_connections: As Inspect's flag.
        max_retries: As Inspect's flag.
        batch: As Inspect's flag.
        overflow: Also run the rows that overflowed.
        task_args: `per_bin`, `bins`, `max_row_tokens` or `max_words`, to widen a line, or `data`, if it has moved.
        epochs: Widen each line to this many.
        lift_limits: Drop a solver's token, cost, message and time limits.
        line: Only the lines with this in their name.
        dry_run: Send and write nothing.
        force: Send rows although a damaged log, or a run that may be alive elsewhere, could already have them.
        prices: As for `plan_sweep`.
        model_cost_config: As for `plan_sweep`.
    """
    costs = read_prices(prices, model_cost_config)
    sending = {"max_connections": max_connections, "max_retries": max_retries, "batch": batch}
    changes = Changes(
        model_args=dict(model_args or {}),
        model_base_url=model_base_url,
        config={name: value for name, value in sending.items() if value is not None},
        task_args=dict(task_args or {}),
        epochs=None if epochs is None else parse_whole("epochs", epochs, least=1),
        lift_limits=lift_limits,
        costs=costs,
    )
    given = find_logs(logs) or listed_places(logs)
    folders = {folder_of(location) for location in find_logs(logs)}
    with _locked(set() if dry_run else folders), tempfile.TemporaryDirectory() as scratch:
        salvage = Salvage(Path(scratch) if dry_run else None)
        runs = _salvaged_runs(given, folders, line, salvage, grades=not dry_run)
        # Every run is rebuilt before any is sent, so that a refusal costs nothing.
        reruns = [rebuild(run, _to_send_again(run, overflow), changes) for run in runs]
        resumed = [_announce(rerun, changes) for rerun in reruns]
        _refuse_one_address_for_two_servers(reruns, model_base_url)
        notify(*salvage.doubts)
        if salvage.doubts and any(rerun.missing for rerun in reruns) and not (force or dry_run):
            raise MrcrError("Nothing was sent, since the rows above may be paid for twice. To send them, add --force.")
        for place, rerun in enumerate([] if dry_run else reruns):
            if rerun.task:
                resumed[place], was_stopped = _send(rerun, resumed[place])
                if was_stopped:
                    break
        return resumed


def _salvaged_runs(given: list[str], folders: set[str], name: str | None, salvage: Salvage, grades: bool) -> list[Run]:
    def read() -> Ledger:
        # Without the logs beside a file, the rows of an earlier resume would be bought again.
        return read_ledger([*given, *find_logs(list(folders), recursive=False), *salvage.written])

    for skipped in read_logs([*given, *find_logs(list(folders), recursive=False)])[1]:
        if not skipped.may_hold_results:
            notify(str(skipped))
        elif (mended := salvage.mend(skipped)) and skipped.location in given:
            given.append(mended)
    for run in _chosen(read(), given, name):
        salvage.recover(run)
    runs = _chosen(read(), given, name)
    if grades and any(run.keys_with(Status.UNGRADED) for run in runs):
        for run in runs:
            salvage.grade(run)
        runs = _chosen(read(), given, name)
    notify(*(f"{run.name} was imported, so it is left alone." for run in runs if run.settings.is_imported))
    return [run for run in runs if not run.settings.is_imported]


def _chosen(ledger: Ledger, given: list[str], name: str | None) -> list[Run]:
    runs = [run for run in ledger.runs if any(log.location in given for log in run.logs)]
    if not runs:
        raise MrcrError("\n".join([*ledger.notes, "None of those is an MRCR log. Give the --log-dir of a run."]))
    return runs_called(name, runs, "--line") if name else runs


def _to_send_again(run: Run, overflow: bool) -> set[Key]:
    return unproven_results(run) | (run.keys_with(Status.OVERFLOW) if overflow else set())


def _announce(rerun: Rerun, changes: Changes) -> ResumedLine:
    run, requests = rerun.run, len(rerun.missing)
    prompt_tokens = sum(entry.prompt_tokens for entry in rerun.entries)
    price = price_of(changes.costs, run.settings.model)
    cost = dollars(price, prompt_tokens, sum(entry.answer_tokens for entry in rerun.entries)) if price else None
    needles = run.settings.measurement.needles
    size = f"{requests:,} to send, with {prompt_tokens:,} prompt tokens" if requests else "nothing to send"
    priced = f", for about ${cost:,.2f} before reasoning and discounts" if cost else ""
    notify(f"{run.name}, {needles} needles: {size}{priced}.", *(f"  {fact}" for fact in rerun.facts))
    return ResumedLine(run.name, needles, requests, prompt_tokens, cost, lacking=requests)


def _refuse_one_address_for_two_servers(reruns: list[Rerun], new_address: str | None) -> None:
    addresses: dict[str, str | None] = {}
    for settings in (rerun.run.settings for rerun in reruns if rerun.missing and new_address):
        if addresses.setdefault(settings.model, settings.address) != settings.address:
            raise MrcrError(
                f"{settings.model} ran at several addresses, which may serve different weights. "
                "Say with --line which of them has moved."
            )


def _send(rerun: Rerun, announced: ResumedLine) -> tuple[ResumedLine, bool]:
    """Returns what is left, and whether the user stopped it."""
    folder = rerun.eval_arguments["log_dir"]
    before = set(find_logs(folder, recursive=False))
    try:
        headers = eval(rerun.task, **rerun.eval_arguments, log_header_only=True)
    except Exception as error:  # a missing key or package, a solver that can't be loaded, or a full disk
        raise MrcrError(f"Inspect could not run it: {getattr(error, 'message', error)}") from error
    # After Ctrl-C, Inspect returns no log although it has written one.
    written, _ = read_logs(sorted(set(find_logs(folder, recursive=False)) - before))
    ours = [log for log in written if rerun.run.logs[0].task_id in log.continues]
    was_stopped = not headers or headers[0].status == "cancelled"
    if not ours:
        return announced, was_stopped
    return replace(announced, lacking=len(Run.of(ours).lacking), log=ours[-1].location), was_stopped


@contextmanager
def _locked(folders: set[str]) -> Iterator[None]:
    """In one order, so that two resumes can't each hold what the other waits for. A bucket has no locks."""
    with ExitStack() as stack:
        for folder in sorted({Path(folder).resolve() for folder in folders if "://" not in folder}):
            lock = FileLock(folder / ".mrcr-resume.lock")
            with writing_errors(folder, "Copy the logs to a folder that can be written."):
                try:
                    stack.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    notify(f"Waiting for another `mrcr resume` in {folder}.")
                    stack.enter_context(lock.acquire())
        yield
