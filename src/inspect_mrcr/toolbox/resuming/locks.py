"""Locks on folders of logs, so that two commands never buy the same rows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.toolbox.ledger.places import Logs, find_logs, folder_of
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.own_files import home_of


@dataclass(frozen=True)
class Locks:
    failed: dict[Path, OSError]
    """A folder that can't be locked can't be written either, which matters only if its run needs rows."""

    def is_writable(self, run: Run) -> bool:
        return Path(home_of(run)).resolve() not in self.failed

    def check_writable(self, run: Run) -> None:
        folder = Path(home_of(run)).resolve()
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
