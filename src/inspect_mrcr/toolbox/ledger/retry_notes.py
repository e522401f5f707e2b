"""A retry logs to a folder of its own, and a note beside the run's log says which.

The two sides of a top-up share one such folder, beside one of them. Each side's note has its task id.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from fsspec.core import url_to_fs
from inspect_ai.log import list_eval_logs

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import delete_anywhere, exists_anywhere, replacing_anywhere

RETRY_FOLDER, NOTE = "mrcr-retry-", ".retry"


def retry_folder_of(location: str) -> str | None:
    """The retry's folder that a file is in, if it is in one."""
    return found[1] if (found := re.fullmatch(rf"(.*/{RETRY_FOLDER}[0-9a-f]{{8}})/[^/]*", location)) else None


def note_retry(location: str, folder: str, task_id: str) -> None:
    """The folder also gets a mark, which keeps it until this log has no more need of it."""
    with replacing_anywhere(f"{folder}/{task_id}.noted") as mark:
        mark.touch()
    is_local = "://" not in location + folder
    place = Path(os.path.relpath(folder, Path(location).parent)).as_posix() if is_local else folder
    with replacing_anywhere(location + NOTE) as note:
        note.write_text(json.dumps(_read_note(location) | {place: task_id}), encoding="utf-8")


def retries_of(location: str) -> list[str]:
    """Their logs. If a folder is gone, the note is listed in its place, and counts as a log that can't be read."""
    found = []
    for folder, task_id in _noted(location):
        if exists_anywhere(f"{folder}/{task_id}.noted"):
            logs = [log.name.removeprefix("file://") for log in list_eval_logs(folder, recursive=False)]
            found += [log for log in logs if task_id in log.rpartition("/")[2]]
        else:
            found.append(location + NOTE)
    return found


def notes_without_logs(folder: str) -> list[str]:
    system, path = url_to_fs(folder)
    names = {file.rpartition("/")[2] for file in system.ls(path, detail=False)}
    notes = [name for name in sorted(names) if name.endswith((f".eval{NOTE}", f".json{NOTE}"))]
    return [f"{folder}/{note}" for note in notes if note.removesuffix(NOTE) not in names]


def forget_retries(location: str) -> bool:
    """Once their logs have been deleted, this deletes the note, and any folder that no other log has noted."""
    noted = _noted(location)
    if not noted or set(retries_of(location)) - {location + NOTE}:
        return False
    delete_anywhere(location + NOTE)
    for folder, task_id in noted:
        system, path = url_to_fs(folder)
        with suppress(OSError):  # it may be gone, and a bucket has no empty folders
            delete_anywhere(f"{folder}/{task_id}.noted")
            if not any(name.endswith(".noted") for name in system.ls(path, detail=False)):
                for name in system.ls(path, detail=False):
                    system.rm_file(name)
                system.rmdir(path)
    return True


def _read_note(location: str) -> dict[str, str]:
    system, path = url_to_fs(location + NOTE)
    try:
        return dict(json.loads(system.cat_file(path))) if system.exists(path) else {}
    except (ValueError, TypeError) as error:
        raise MrcrError(
            f"{location}{NOTE} is damaged. Restore it, or delete it to give up its retry's rows."
        ) from error


def _noted(location: str) -> list[tuple[str, str]]:
    """Each folder, with the task id. A note may be someone else's, so it counts only if it names a folder of ours."""
    noted = []
    for place, task_id in _read_note(location).items():
        is_local = "://" not in location + place
        folder = Path(os.path.normpath(Path(location).parent / place)).as_posix() if is_local else place
        if retry_folder_of(f"{folder}/{task_id}") == folder:
            noted.append((folder, task_id))
    return noted
