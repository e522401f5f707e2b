"""Whether a run is still going. It holds a lock in the cache, which the system frees if it is killed."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from inspect_mrcr._util.files import cache_folder, text_sha256
from inspect_mrcr._util.locks import has_locks


def mark_as_running(eval_id: str) -> Callable[[], None]:
    """Returns the function that ends the mark."""
    mark = _mark(eval_id)
    lock = FileLock(f"{mark}.lock", timeout=0)
    with suppress(OSError):  # a cache that can't be written must not stop a run
        mark.parent.mkdir(parents=True, exist_ok=True)
        if has_locks(mark.parent):
            lock.acquire()
            mark.touch()

    def end() -> None:
        lock.release()
        with suppress(OSError):
            mark.unlink()
            Path(lock.lock_file).unlink()

    return end


def mark_as_dead(eval_id: str) -> None:
    """For a run that has ended here without closing its log. It leaves the mark that a killed one does."""
    with suppress(OSError):
        _mark(eval_id).touch()


def is_running(eval_id: str) -> bool | None:
    """None if it left no mark, as on another machine or where there are no locks."""
    if not _mark(eval_id).exists():
        return None
    if not has_locks(_mark(eval_id).parent):
        return None
    try:
        with FileLock(f"{_mark(eval_id)}.lock", timeout=0):
            return False
    except Timeout:
        return True


def _mark(eval_id: str) -> Path:
    return cache_folder() / "running" / text_sha256(eval_id)[:32]
