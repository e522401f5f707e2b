"""The user's documents, cut into passages for the haystack."""

from collections.abc import Iterator
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.synthesis.text_files import TEXT_SUFFIXES, TextReader

PASSAGE_LENGTH = 1600  # characters, which is about as long as an official writing
_BREAKS = ("\n\n", "\n", ". ", "。", " ")


def read_passages(path: Path, reader: TextReader) -> list[tuple[str, str]]:
    files = reader.text_files(path) if path.is_dir() else [path]
    passages = [
        (f"passage from {' '.join(file.stem.split())}", passage)
        for file in files
        if file.suffix.lower() in TEXT_SUFFIXES
        for passage in _cut(reader.read(file))
        if passage.strip()
    ]
    if not passages:
        raise MrcrError(f"{path} has no text in .txt or .md files. Save the documents in one of those formats.")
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
