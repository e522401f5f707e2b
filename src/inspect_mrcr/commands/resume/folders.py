"""Opens runs for more rows: their folders are locked, and whatever was paid for is made readable first."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.commands.resume.salvage import Salvage
from inspect_mrcr.ledger.log_files import Logs, find_logs, folder_of, listed_places
from inspect_mrcr.ledger.logs import read_logs
from inspect_mrcr.ledger.names import runs_called
from inspect_mrcr.ledger.reading import read_ledger
from inspect_mrcr.ledger.row_table import tables_and_logs
from inspect_mrcr.ledger.runs import Run


def salvaged_runs(logs: Logs, salvage: Salvage, name: str | None = None) -> list[Run]:
    if tables := tables_and_logs(logs)[0]:
        raise MrcrError(f"{tables[0]} is a saved table, which can't be given more rows. Give the logs of its run.")
    given = find_logs(logs)
    # Without the logs beside a file, the rows of an earlier resume would be bought again.
    places = [*listed_places(logs), *find_logs(sorted({folder_of(location) for location in given}), recursive=False)]

    def read() -> list[Run]:
        ledger = read_ledger([*places, *salvage.written])
        runs = [run for run in ledger.runs if any(log.location in given for log in run.all_logs)]
        if not runs:
            raise MrcrError("\n".join([*ledger.notes, "None of those is an MRCR log. Give the --log-dir of a run."]))
        return runs_called(name, runs, "--line") if name else runs

    for skipped in read_logs(places)[1]:
        if not skipped.may_hold_results:
            notify(str(skipped))
        elif (mended := salvage.mend(skipped)) and skipped.location in given:
            given.append(mended)
    runs = read()
    for step in (salvage.recover, salvage.grade):
        written = len(salvage.written)
        for run in runs:
            step(run)
        if len(salvage.written) > written:
            runs = read()
    salvage.doubts += [run.gap for run in runs if run.gap]
    return runs


@dataclass(frozen=True)
class Locks:
    failed: dict[Path, OSError]
    """A folder that can't be locked can't be written either, which matters only if its run needs rows."""

    def check_writable(self, run: Run) -> None:
        folder = Path(folder_of(run.logs[0].location)).resolve()
        if error := self.failed.get(folder):
            raise MrcrError(
                f"{run.name} needs more rows, but {folder} can't be written: {error.strerror or error}. "
                "Copy the logs to a folder that can be written."
            )


@contextmanager
def locked(logs: Logs) -> Iterator[Locks]:
    """Locks are taken in one order, so that two commands can't wait for each other. A bucket has no locks."""
    folders = {folder_of(location) for location in find_logs(logs)}
    failed = {}
    with ExitStack() as stack:
        for folder in sorted({Path(folder).resolve() for folder in folders if "://" not in folder}):
            lock = FileLock(folder / ".mrcr-resume.lock")
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except Timeout:
                notify(f"Waiting for another `mrcr resume` in {folder}.")
                stack.enter_context(lock.acquire())
            except OSError as error:
                failed[folder] = error
        yield Locks(failed)
