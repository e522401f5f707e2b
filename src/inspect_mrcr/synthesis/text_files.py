"""Users' text files, read however they were saved. Whatever is assumed or changed is said."""

import re
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.text import read_lines

MAX_FILE_BYTES = 512 * 2**20
TEXT_SUFFIXES = (".txt", ".md")


class TextReader:
    """Reads files, and then says once what it did to how many."""

    def __init__(self) -> None:
        self._notices: dict[str, dict[str, None]] = {}

    def read(self, path: Path) -> str:
        refuse_too_large(path)
        return self.plain_newlines("".join(read_lines(path, self.note)), path)

    def plain_newlines(self, text: str, path: Path) -> str:
        if "\r" in text:
            self.note("Line ends were read as plain newlines", path.name)
        return re.sub("\r+\n|\r", "\n", text)

    def note(self, what: str, where: str) -> None:
        self._notices.setdefault(what, {})[where] = None

    def report(self) -> None:
        for what, places in self._notices.items():
            more = f" and {len(places) - 3} more" if len(places) > 3 else ""
            notify(f"{what}: {'; '.join(list(places)[:3])}{more}.")
        self._notices.clear()

    def text_files(self, folder: Path) -> list[Path]:
        """A folder's .txt and .md files at any depth, less hidden ones, in one order on every system."""
        files = []
        for path in sorted(folder.rglob("*"), key=lambda path: path.parts):
            if path.is_file() and not any(map(is_hidden, path.relative_to(folder).parts)):
                if path.suffix.lower() in TEXT_SUFFIXES:
                    files.append(path)
                else:
                    self.note("Left out, as not .txt or .md", path.name)
        return files


def refuse_too_large(path: Path) -> None:
    if path.exists() and path.stat().st_size > MAX_FILE_BYTES:
        raise MrcrError(f"{path} is above the limit of {MAX_FILE_BYTES // 2**20} MiB. Use a part of it.")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))
