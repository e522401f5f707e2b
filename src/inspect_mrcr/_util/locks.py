"""Locks between processes, also on a file system that has none, as some NFS and Lustre mounts don't."""

import errno
import sys
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def has_locks(folder: Path) -> bool:
    """Raises an `OSError` if the folder can't be written."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno in _NO_LOCKS:
                return False
            raise
    return True


def lock_at(path: Path) -> BaseFileLock:
    """The system frees the lock of a process that is killed. Without locks, it is a file that such a one leaves."""
    return FileLock(path) if has_locks(path.parent) else SoftFileLock(f"{path}.held")


def if_it_was_killed(lock: BaseFileLock) -> str:
    """What to add to the message that another process has the lock."""
    return f" If it was killed, delete {lock.lock_file}." if isinstance(lock, SoftFileLock) else ""
