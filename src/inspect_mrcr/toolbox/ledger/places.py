"""Finds logs and saved tables in files, folders and buckets."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fsspec.core import url_to_fs
from inspect_ai.log import list_eval_logs

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import folder_of
from inspect_mrcr._util.tables import TABLE_SUFFIXES
from inspect_mrcr.toolbox.ledger.retry_notes import retries_of, retry_folder_of

Logs = str | Path | Sequence[str | Path]


def find_logs(places: Logs, recursive: bool = True) -> list[str]:
    """With the logs of their retries that are under way, or were killed."""
    found = {location for place in listed_places(places) for location in _find(place, recursive)}
    return sorted(found | {retry for location in found for retry in retries_of(location)})


def nearest_plain_folder(folder: str) -> str:
    """Inspect lists a local folder's logs as URLs, so it can't read them if the path has `#`, `?` or an escape."""
    mark = None if "://" in folder else re.search("[#?]|%[0-9a-fA-F]{2}", folder)
    return folder_of(folder[: mark.start()]) if mark else folder


def merged_log_of(location: str) -> str | None:
    """If the log is one of Inspect's shards, where the merged log goes."""
    return f"{shard[1]}.eval" if (shard := re.fullmatch(r"(.*)\.shards/\d+/[^/]*", location)) else None


def listed_places(places: Logs) -> list[str]:
    return [str(places)] if isinstance(places, str | Path) else list(map(str, places))


def _find(place: str, recursive: bool) -> list[str]:
    try:
        system, path = url_to_fs(place)
        system.invalidate_cache()
        location = path if "file" in system.protocol else place
        if system.info(path)["type"] != "directory":
            return [location]
        found = [log.name.removeprefix("file://") for log in list_eval_logs(location, recursive=recursive)]
        return found if retry_folder_of(f"{location}/") else [each for each in found if not retry_folder_of(each)]
    except FileNotFoundError as error:
        raise MrcrError(f"There is no file or folder at {place}. Give the --log-dir of a run.") from error
    except Exception as error:  # each bucket's client has errors of its own
        raise MrcrError(f"Could not list {place}: {str(error)[:200]}. Check the address and credentials.") from error


class Places(NamedTuple):
    tables: list[Path]
    logs: list[str]
    """Files, folders and bucket URLs."""


def tables_and_logs(given: Logs) -> Places:
    places = Places([], [])
    for place in listed_places(given):
        path = Path(os.path.expanduser(place))  # noqa: PTH111 - `Path` raises for an unknown user
        if _is_table(path):
            places.tables.append(path)
        else:
            places.logs.append(place)
    return places


def _is_table(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 - `Path` raises for a name that is too long
        return False
    if path.suffix.lower() == ".json":  # a log is an object, and a table a list
        with path.open("rb") as file:
            return not file.read(100).lstrip().startswith(b"{")
    return path.suffix.lower() in TABLE_SUFFIXES
