"""The user's documents, cut into passages for the haystack."""

from collections.abc import Iterator
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.synthesis.text_files import TEXT_SUFFIXES, TextReader

PASSAGE_LENGTH = 1600  # characters, which is about as long as an official writing
_BREAKS = ("\n\n", "\n", ". ", "。", " ")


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
