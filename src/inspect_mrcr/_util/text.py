"""Text files, in whatever encoding they were saved."""

from collections.abc import Callable, Iterator
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError

MAX_ROW_SIZE = 256 * 2**20  # characters: about 50 million tokens
DETECTED_BYTES = 16 * 2**20

Note = Callable[[str, str], None]
"""It is called with what was assumed or changed in a file, and where."""


def note_at_once(what: str, where: str) -> None:
    notify(f"{what}: {where}.")


def too_large(path: Path) -> MrcrError:
    return MrcrError(f"{path} has a row above the limit of {MAX_ROW_SIZE // 2**20} MiB. Remove that row.")


def read_lines(path: Path, note: Note = note_at_once) -> Iterator[str]:
    """The file's lines, each with the line end that it has there."""
    import chardet

    try:
        with path.open("rb") as raw:
            detected = chardet.detect(
                raw.read(DETECTED_BYTES),
                max_bytes=DETECTED_BYTES,
                encoding_era=chardet.EncodingEra.MODERN_WEB,
                exclude_encodings=["utf-7", "hz"],  # plain text can look like these
            )
        # ASCII says nothing of the rest of a long file.
        encoding = "utf-8" if detected["encoding"] in (None, "ascii") else str(detected["encoding"])
        if not encoding.lower().startswith("utf"):
            note(f"Not UTF-8, so read as {encoding}", path.name)
        with path.open(encoding=encoding, newline="") as file:
            while line := file.readline(MAX_ROW_SIZE + 1):
                if len(line) > MAX_ROW_SIZE:
                    raise too_large(path)
                if "\0" in line:
                    raise UnicodeError
                yield line
    except OSError as error:
        raise MrcrError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise MrcrError(f"{path} is not plain text in one encoding, or is cut off. Save it as UTF-8.") from error
