"""Locks on folders of logs, so that two commands never buy the same rows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.files import folder_of, has_locks, if_it_was_killed, lock_at, writing_errors
from inspect_mrcr.toolbox.ledger.places import Logs, find_logs
from inspect_mrcr.toolbox.ledger.retry_notes import retry_folder_of

_LOCK = ".mrcr-resume.lock"


@contextmanager
def locked(logs: Logs) -> Iterator[None]:
    """Locks are taken in one order, so that two commands can't wait for each other. A bucket has no locks."""
    folders = {folder_of(location) for location in find_logs(logs) if not retry_folder_of(location)}
    with ExitStack() as stack:
        for folder in sorted({Path(folder).resolve() for folder in folders if "://" not in folder}):
            with suppress(OSError):
                lock = lock_at(folder / _LOCK)
                try:
                    stack.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    notify(f"Waiting for another `mrcr resume` in {folder}.{if_it_was_killed(lock)}")
                    stack.enter_context(lock.acquire())
        yield


def refuse_if_not_locked(folder: str) -> None:
    """A folder that can't be written matters only if its run needs rows."""
    if "://" not in folder:
        with writing_errors(Path(folder, _LOCK), "Copy the logs to a folder that can be written."):
            if has_locks(Path(folder)):
                Path(folder, _LOCK).open("ab").close()
