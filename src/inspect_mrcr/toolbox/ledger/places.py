"""Finds logs and saved tables in files, folders and buckets."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fsspec.core import url_to_fs
from inspect_ai.log import list_eval_logs

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import replacing_anywhere
from inspect_mrcr._util.tables import TABLE_SUFFIXES

Logs = str | Path | Sequence[str | Path]

RETRY_FOLDER = "mrcr-retry-"


def find_logs(places: Logs, recursive: bool = True) -> list[str]:
    """With the logs of their retries that are under way, or were killed."""
    found = {location for place in listed_places(places) for location in _find(place, recursive)}
    return sorted(found | {retry for location in found for retry in _retries_of(location)})


def folder_of(location: str) -> str:
    return location.rpartition("/")[0]


def retry_folder_of(location: str) -> str | None:
    """The folder of `mrcr resume` or a top-up that the log is in, if it is in one."""
    return folder if re.search(rf"/{RETRY_FOLDER}[0-9a-f]{{8}}$", folder := folder_of(location)) else None


def merged_log_of(location: str) -> str | None:
    """If the log is one of Inspect's shards, where the merged log goes."""
    return f"{shard[1]}.eval" if (shard := re.fullmatch(r"(.*)\.shards/\d+/[^/]*", location)) else None


def note_retry(location: str, folder: str, task_id: str) -> None:
    """Says beside a log where its retry logs to. The two sides of a top-up share a folder, beside one of them."""
    is_local = "://" not in location + folder
    place = Path(os.path.relpath(folder, folder_of(location))).as_posix() if is_local else folder
    notes = {f"{folder}/{task_id}.noted": "", f"{location}.retry": json.dumps(_notes_of(location) | {place: task_id})}
    for file, text in notes.items():
        with replacing_anywhere(file) as scratch:
            scratch.write_text(text, encoding="utf-8")


def forget_retries(location: str) -> bool:
    """Once their logs have been deleted, this deletes the note of them, and any folder that no other log has noted."""
    retries = list(_noted_retries(location))
    if is_over := bool(retries) and not _retries_of(location):
        delete(f"{location}.retry")
        for task_id, folder in retries:
            delete(f"{folder}/{task_id}.noted")
            system, path = url_to_fs(folder)
            with suppress(OSError):  # a bucket has no empty folders
                if not any(name.endswith(".noted") for name in system.ls(path, detail=False)):
                    for name in system.ls(path, detail=False):
                        system.rm_file(name)
                    system.rmdir(path)
    return is_over


def delete(location: str) -> None:
    system, path = url_to_fs(location)
    system.rm_file(path)


def _notes_of(location: str) -> dict[str, str]:
    system, path = url_to_fs(f"{location}.retry")
    return dict(json.loads(system.cat_file(path))) if system.exists(path) else {}


def _noted_retries(location: str) -> Iterator[tuple[str, str]]:
    """A note may be someone else's, so it counts only if it names a folder of ours."""
    for place, task_id in _notes_of(location).items():
        is_relative = "://" not in location + place
        folder = Path(os.path.normpath(Path(folder_of(location), place))).as_posix() if is_relative else place
        if task_id.isalnum() and retry_folder_of(f"{folder}/"):
            yield task_id, folder


def _retries_of(location: str) -> list[str]:
    """If a folder is gone, the note is listed in its place, and counts as a log that can't be read."""
    found = []
    for task_id, folder in _noted_retries(location):
        system, path = url_to_fs(f"{folder}/{task_id}.noted")
        system.invalidate_cache()
        if system.exists(path):
            found += [log for log in _find(folder, recursive=False) if task_id in log]
        else:
            found.append(f"{location}.retry")
    return found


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
