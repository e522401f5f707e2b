"""What this machine knows of the user's own runs, apart from their logs.

What they have run is kept in their home folder, where no log can forge it and a cleared cache doesn't lose it. A run
that is going also holds a lock in the cache, which the system frees if it is killed.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from inspect_mrcr._util.files import cache_folder, has_locks, replacing, text_sha256


class OwnRun(BaseModel):
    """What a resume needs to know of a run, and what its log should not give away."""

    folders: list[str] = []
    """The folders that a relative path in its log may be relative to, the likeliest first."""
    log_folders: list[str] = []
    """Where a batched run has logged to. A retry may log elsewhere, and must find its batches."""
    address: str | None = None
    """The server's address, if it came from the environment."""


def own_run(task_id: str) -> OwnRun:
    """An empty record if the run is someone else's."""
    with suppress(OSError, ValidationError):
        return OwnRun.model_validate_json(_path("runs", task_id).read_bytes())
    return OwnRun()


def remember_run(task_id: str, news: OwnRun) -> None:
    """Adds to what is known, since Inspect's retry of a run has its id."""
    run = own_run(task_id)
    run.folders = list(dict.fromkeys(run.folders + news.folders))
    run.log_folders = list(dict.fromkeys(run.log_folders + news.log_folders))
    run.address = news.address or run.address
    with suppress(OSError), replacing(_path("runs", task_id)) as scratch:  # a run must not need a home folder
        scratch.touch(mode=0o600)
        scratch.write_text(run.model_dump_json(), encoding="utf-8")


def is_trusted(key: str) -> bool:
    return _path("trusted", key).exists()


def trust(keys: Iterable[str]) -> None:
    for path in (_path("trusted", key) for key in keys):
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()


def _path(kind: str, name: str) -> Path:
    """A file for each, so that runs on several machines need no lock."""
    return platformdirs.user_config_path("inspect-mrcr") / kind / text_sha256(name)[:32]


@contextmanager
def marked_as_running(name: str) -> Iterator[None]:
    """After an error or a kill, the mark stays without its lock, which shows that the run is dead."""
    mark = _mark(name)
    with ExitStack() as lock:
        with suppress(OSError):  # a cache that can't be written must not stop a run
            mark.parent.mkdir(parents=True, exist_ok=True)
            if has_locks(mark.parent):
                lock.enter_context(FileLock(f"{mark}.lock", timeout=0))
                mark.touch()
        yield
    with suppress(OSError):
        mark.unlink()
        Path(f"{mark}.lock").unlink()


def is_running(name: str) -> bool | None:
    """None if that can't be known, as for a run on another machine, or where there are no locks."""
    mark = _mark(name)
    if not (mark.exists() and has_locks(mark.parent)):
        return None
    try:
        with FileLock(f"{mark}.lock", timeout=0):
            return False
    except Timeout:
        return True


def _mark(name: str) -> Path:
    return cache_folder() / "running" / text_sha256(name)[:32]
