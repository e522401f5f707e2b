"""Users' text files, read however they were saved. Whatever is assumed or changed is said."""

import codecs
import re
from pathlib import Path

from inspect_mrcr.data.progress import notify
from inspect_mrcr.errors import MrcrError

MAX_FILE_BYTES = 512 * 2**20
TEXT_SUFFIXES = (".txt", ".md")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class TextReader:
    """Reads files, and then says once what it did to how many."""

    def __init__(self) -> None:
        self._notices: dict[str, list[str]] = {}

    def read(self, path: Path) -> str:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise MrcrError(f"{path} is above the limit of {MAX_FILE_BYTES // 2**20} MiB. Use a part of it.")
            raw = path.read_bytes()
        except OSError as error:
            raise MrcrError(f"Could not read {path}: {error.strerror}. Check the path.") from error
        text = self._decode(raw, path)
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise MrcrError(f"{path}, line {line} is not plain text. Save the file as UTF-8 text.")
        if "\r" in text:
            self.note("Line ends were read as plain newlines", path.name)
        return re.sub("\r+\n|\r", "\n", text)

    def note(self, what: str, where: str) -> None:
        self._notices.setdefault(what, []).append(where)

    def report(self) -> None:
        for what, places in self._notices.items():
            more = f" and {len(places) - 3} more" if len(places) > 3 else ""
            notify(f"{what}: {'; '.join(places[:3])}{more}.")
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

    def _decode(self, raw: bytes, path: Path) -> str:
        encoding = next((name for mark, name in _MARKS.items() if raw.startswith(mark)), None)
        if encoding is None and raw.count(0) > len(raw) // 4:  # UTF-16 without its mark
            encoding = "utf-16-le" if raw[1::2].count(0) > raw[::2].count(0) else "utf-16-be"
        try:
            return raw.decode(encoding or "utf-8")
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            if encoding is None and (text := _western(raw)):
                self.note("Not UTF-8, so read as Windows-1252", path.name)
                return text
            raise MrcrError(f"{path}, line {line}: the encoding is unclear. Save the file as UTF-8.") from error


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def _western(raw: bytes) -> str | None:
    """The text, if it reads as Windows-1252. Other code pages would give runs of accented letters."""
    partly_utf8 = re.search(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]", raw)
    if partly_utf8 or re.search(rb"[\xc0-\xff]{4}|[\x80-\x9f\xa1-\xff]{6}", raw):
        return None
    try:
        return raw.decode("cp1252")
    except UnicodeDecodeError:
        return None
