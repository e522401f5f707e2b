"""`mrcr resume`: run just the rows that a line still lacks, and log them beside its other logs."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from inspect_ai import eval

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import writing_errors
from inspect_mrcr.calls.prices import Prices, dollars, price_of, read_prices
from inspect_mrcr.commands.resume.arguments import Changes
from inspect_mrcr.commands.resume.rebuild import Rerun, rebuild
from inspect_mrcr.commands.resume.salvage import salvage, unproven_results
from inspect_mrcr.options import Typed, parse_whole
from inspect_mrcr.report.lines import Line, lines_called, sort_into_tables
from inspect_mrcr.report.log_files import Logs, find_logs, folder_of
from inspect_mrcr.report.logs import read_logs
from inspect_mrcr.rules.outcomes import Outcome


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
    folders = {folder_of(location) for location in find_logs(logs)}
    with _locked(set() if dry_run else folders), tempfile.TemporaryDirectory() as scratch:
        salvaged = salvage(_lines(logs, line, quietly=True), scratch if dry_run else None)
        # Every line is rebuilt before any is run, so that a refusal costs nothing.
        reruns = [rebuild(each, _results(each, overflow), changes) for each in _lines(logs, line, salvaged)]
        resumed = [_announce(rerun, changes) for rerun in reruns]
        if dry_run:
            return resumed
        for place, rerun in enumerate(reruns):
            if rerun.task:
                with _inspects_errors():
                    written = eval(rerun.task, **rerun.eval_arguments, log_header_only=True)
                if not written or written[0].status == "cancelled":
                    break
                [log] = read_logs(written[0].location, [])
                lacking = len(log.wanted - Line([log]).done)
                resumed[place] = replace(resumed[place], lacking=lacking, log=log.location)
        return resumed


def _lines(places: Logs, name: str | None, salvaged: list[str] | None = None, quietly: bool = False) -> list[Line]:
    notes: list[str] = []
    given = find_logs(places)
    # Without the logs beside a file, the rows of an earlier resume would be bought again.
    beside = [location for folder in {*map(folder_of, given)} for location in find_logs(folder, recursive=False)]
    logs = read_logs([*given, *beside, *(salvaged or [])] if given else places, notes)
    lines = [line for table in sort_into_tables(logs, notes) for line in table.lines]
    lines = [line for line in lines if any(log.location in given for log in line.logs)]
    if not lines:
        raise MrcrError("\n".join([*notes, "None of those is an MRCR log. Give the --log-dir of a run."]))
    lines = lines_called(name, lines, "--line") if name else lines
    notes += [f"{line.name} was imported, so it is left alone." for line in lines if line.is_imported]
    for note in [] if quietly else notes:
        notify(printable(note))
    return [line for line in lines if not line.is_imported]


def _results(line: Line, reruns_overflow: bool) -> set[tuple[str, int]]:
    """The rows and epochs that must not be paid for again."""
    done = line.done - unproven_results(line)
    if reruns_overflow:
        done -= {key for key, attempt in line.attempts.items() if attempt.outcome == Outcome.CONTEXT_OVERFLOW}
    return done


def _announce(rerun: Rerun, changes: Changes) -> ResumedLine:
    line, requests = rerun.line, len(rerun.missing)
    price = price_of(changes.costs, line.logs[0].model)
    cost = dollars(price, rerun.prompt_tokens, rerun.answer_tokens) if price else None
    needles = line.logs[0].record.needles
    size = f"{requests:,} to send, with {rerun.prompt_tokens:,} prompt tokens" if requests else "nothing to send"
    priced = f", for about ${cost:,.2f} before reasoning and discounts" if cost else ""
    notify("\n  ".join(map(printable, [f"{line.name}, {needles} needles: {size}{priced}.", *rerun.facts])))
    return ResumedLine(line.name, needles, requests, rerun.prompt_tokens, cost, lacking=requests)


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


@contextmanager
def _inspects_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a missing key or package, or a solver that can't be loaded
        raise MrcrError(f"Inspect could not start the run: {getattr(error, 'message', error)}") from error
