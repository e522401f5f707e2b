"""The cache folder, files that appear whole or not at all, and locks between processes."""

import errno
import glob
import hashlib
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock, SoftFileLock
from fsspec.core import url_to_fs

from inspect_mrcr._util.errors import MrcrError

CACHE_CURE = "Free some space, or set MRCR_CACHE_DIR to a folder that can be written."
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def cache_folder() -> Path:
    chosen = os.environ.get("MRCR_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("inspect-mrcr")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def text_sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def joint_sha256(hashes: list[str]) -> str:
    """The one hash, or the hash of several joined by newlines."""
    return hashes[0] if len(hashes) == 1 else text_sha256("\n".join(hashes))


@contextmanager
def writing_errors(path: Path | str, cure: str = "Free some space, or choose another place.") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MrcrError(f"Could not write {path}: {error.strerror or error}. {cure}") from error


@contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Let one process at a time make a file in the cache. Where there are no locks, each makes its own."""
    with writing_errors(path, CACHE_CURE):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not has_locks(path.parent):
            yield
            return
        with FileLock(path.with_name(f"{path.name}.lock")):
            remove_abandoned(path)
            yield


def remove_abandoned(path: Path) -> None:
    """Deletes the scratch files that killed processes left for this path. The caller must hold its lock."""
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        abandoned.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` if the block succeeds, and is removed if not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def replacing_anywhere(location: str) -> Iterator[Path]:
    """As `replacing`, for a path or a bucket's URL. A bucket replaces a file in one step anyway."""
    if "://" not in location:
        with replacing(Path(location)) as scratch:
            yield scratch
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "scratch")
        system, path = url_to_fs(location)
        system.put_file(str(Path(folder, "scratch")), path)


def folder_of(location: str) -> str:
    return location.rpartition("/")[0]


def exists_anywhere(location: str) -> bool:
    system, path = url_to_fs(location)
    system.invalidate_cache()
    return bool(system.exists(path))


def stamp_of(location: str) -> str | None:
    """It changes whenever the file is written, and is None if the file is gone."""
    system, path = url_to_fs(location)
    return str(system.ukey(path)) if exists_anywhere(location) else None


def delete_anywhere(location: str) -> None:
    system, path = url_to_fs(location)
    system.rm_file(path)


def refuse_to_replace(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise MrcrError(f"{path} exists. Pass --force to replace it, or choose another name.")


def write_text(path: Path, text: str) -> None:
    with writing_errors(path), replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def has_locks(folder: Path) -> bool:
    """Some NFS and Lustre mounts have none. Raises an `OSError` if the folder can't be written."""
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
    """The system frees it if the process is killed. Where there are no locks it is a plain file, which stays."""
    return FileLock(path) if has_locks(path.parent) else SoftFileLock(f"{path}.held")


def if_it_was_killed(lock: BaseFileLock) -> str:
    """What to add to the message that another process has the lock."""
    return f" If it was killed, delete {lock.lock_file}." if isinstance(lock, SoftFileLock) else ""
