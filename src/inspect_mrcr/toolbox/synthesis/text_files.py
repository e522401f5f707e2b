"""Users' text files, whole or cut into passages for the haystack. Whatever is assumed or changed is said."""

import re
from collections.abc import Iterator
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.office import DOCUMENTS, MissingExtraError, document_text
from inspect_mrcr._util.text import read_lines

MAX_FILE_BYTES = 512 * 2**20
TEXT_SUFFIXES = (".txt", ".md", *DOCUMENTS)
PASSAGE_LENGTH = 1600  # characters, which is about as long as an official writing
_BREAKS = ("\n\n", "\n", ". ", "。", " ")


class TextReader:
    """Reads files, and then says once what it did to how many."""

    def __init__(self) -> None:
        self._notices: dict[str, dict[str, None]] = {}

    def read(self, path: Path) -> str:
        refuse_too_large(path)
        if path.suffix.lower() in DOCUMENTS:
            return self.plain_newlines(document_text(path, self.note), path)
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

    def read_folder(self, folder: Path) -> Iterator[tuple[Path, str]]:
        """Its texts at any depth, less hidden ones, in one order on every system."""
        for path in sorted(folder.rglob("*"), key=lambda path: path.parts):
            if not path.is_file() or any(map(is_hidden, path.relative_to(folder).parts)):
                continue
            if path.suffix.lower() not in TEXT_SUFFIXES:
                self.note("Left out, as not .txt, .md, .docx or .pdf", path.name)
                continue
            try:
                yield path, self.read(path)
            except MrcrError as error:
                if path.suffix.lower() not in DOCUMENTS or isinstance(error, MissingExtraError):
                    raise
                notify(f"Left out: {error.message}")  # one scan must not stop a folder of contracts


def refuse_too_large(path: Path) -> None:
    if path.exists() and path.stat().st_size > MAX_FILE_BYTES:
        raise MrcrError(f"{path} is above the limit of {MAX_FILE_BYTES // 2**20} MiB. Use a part of it.")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def read_passages(path: Path, reader: TextReader) -> list[tuple[str, str]]:
    if not path.is_dir() and path.suffix.lower() not in TEXT_SUFFIXES:
        raise MrcrError(f"{path} is not a folder, or a file of one of these kinds: {', '.join(TEXT_SUFFIXES)}.")
    texts = reader.read_folder(path) if path.is_dir() else [(path, reader.read(path))]
    passages = [
        (f"passage from {' '.join(file.stem.split())}", passage)
        for file, text in texts
        for passage in _cut(text)
        if passage.strip()
    ]
    if not passages:
        raise MrcrError(f"{path} has no text. Save the documents as one of: {', '.join(TEXT_SUFFIXES)}.")
    return passages


def _cut(text: str) -> Iterator[str]:
    """Pieces that join to make the text again, each ending at the largest break in its second half."""
    start = 0
    while len(text) - start > PASSAGE_LENGTH:
        limit = start + PASSAGE_LENGTH
        places = ((text.rfind(mark, limit - PASSAGE_LENGTH // 2, limit), mark) for mark in _BREAKS)
        end = next((place + len(mark) for place, mark in places if place >= 0), limit)
        yield text[start:end]
        start = end
    yield text[start:]
