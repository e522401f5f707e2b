"""Locks on folders of logs, so that two commands never buy the same rows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import if_it_was_killed, lock_at
from inspect_mrcr.toolbox.ledger.places import Logs, find_logs, folder_of
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.own_files import home_of


@dataclass(frozen=True)
class Locks:
    failed: dict[Path, OSError]
    """The folders that can't be written, which matters only if their run needs rows."""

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
            try:
                stack.enter_context(_lock_of(folder))
            except OSError as error:
                failed[folder] = error
        yield Locks(failed)


def _lock_of(folder: Path) -> AbstractContextManager[object]:
    lock = lock_at(folder / ".mrcr-resume.lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        notify(f"Waiting for another `mrcr resume` in {folder}.{if_it_was_killed(lock)}")
        return lock.acquire()
