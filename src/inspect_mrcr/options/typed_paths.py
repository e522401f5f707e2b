"""Relative paths, when Inspect has moved to a task file's folder to build the task.

Inspect doesn't say where it came from, so that is a guess until the run starts, back in the user's folder.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError

# Inspect imports its extensions before it moves.
_STARTING_FOLDER = Path.cwd()


class TypedPath(str):
    """For a task's `data`: a path that is relative to where the command was typed, and never to the task's file."""


@dataclass(frozen=True)
class Guess:
    typed: Path
    folder: Path

    @property
    def found(self) -> Path:
        return self.folder / self.typed

    def confirm(self) -> None:
        if not (self.typed.exists() and self.typed.samefile(self.found)):
            raise MrcrError(
                f"data={self.typed} was taken for {self.found}, but this run is in {Path.cwd()}. "
                "Give data= an absolute path."
            )


def likely_folders(guess: Guess | None) -> list[str]:
    """Where the command was typed, the likeliest first."""
    return list(dict.fromkeys(map(str, [guess.folder if guess else Path.cwd(), _STARTING_FOLDER])))


def guess_path(data: object) -> Guess | None:
    """None if the path needs no guess, or is no path."""
    if not isinstance(data, str) or data.lower() in ("", "demo") or (typed := Path(data).expanduser()).is_absolute():
        return None
    if isinstance(data, TypedPath):
        folders = [_STARTING_FOLDER, Path(os.environ.get("PWD", "")).absolute(), Path.cwd()]
    else:
        folders = [] if typed.exists() else [_STARTING_FOLDER]
    return next((Guess(typed, folder) for folder in folders if (folder / typed).exists()), None)
