"""Finds logs in files, folders and buckets."""

from collections.abc import Sequence
from pathlib import Path

from fsspec.core import url_to_fs
from inspect_ai.log import list_eval_logs

from inspect_mrcr._util.errors import MrcrError

Logs = str | Path | Sequence[str | Path]


def find_logs(places: Logs, recursive: bool = True) -> dict[str, float]:
    """Each log's location, and when it was last changed."""
    return {name: modified for place in listed_places(places) for name, modified in _find(place, recursive).items()}


def folder_of(location: str) -> str:
    return location.rpartition("/")[0]


def listed_places(places: Logs) -> list[str]:
    return [str(places)] if isinstance(places, str | Path) else list(map(str, places))


def _find(place: str, recursive: bool) -> dict[str, float]:
    try:
        system, path = url_to_fs(place)
        system.invalidate_cache()
        if system.info(path)["type"] != "directory":
            return {path if "file" in system.protocol else place: system.modified(path).timestamp()}
        found = list_eval_logs(path if "file" in system.protocol else place, recursive=recursive)
    except FileNotFoundError as error:
        raise MrcrError(f"There is no file or folder at {place}. Give the --log-dir of a run.") from error
    except Exception as error:  # each bucket's client has errors of its own
        raise MrcrError(f"Could not list {place}: {str(error)[:200]}. Check the address and credentials.") from error
    return {info.name.removeprefix("file://"): (info.mtime or 0) / 1000 for info in sorted(found, key=lambda i: i.name)}
