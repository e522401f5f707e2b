"""What this user has run, kept in their home folder, where no log can forge it and a cleared cache doesn't lose it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ValidationError

from inspect_mrcr._util.files import replacing, text_sha256


class OwnRun(BaseModel):
    """What a resume needs of a run, and its log should not give away."""

    folders: list[str] = []
    """Those that a relative path in its log may be relative to, the likeliest first."""
    log_folders: list[str] = []
    """Those of a run that sends batches, whose retry may log to another."""
    address: str | None = None
    """If it came from the environment."""


def own_run(task_id: str) -> OwnRun:
    """It is empty for someone else's."""
    with suppress(OSError, ValidationError):
        return OwnRun.model_validate_json(_path("runs", task_id).read_bytes())
    return OwnRun()


def remember_run(task_id: str, run: OwnRun) -> None:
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
