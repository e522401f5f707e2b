"""The texts of other MRCR sets: to deal anew, or to keep out of a set that a model will be trained on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.sources import openai_mrcr
from inspect_mrcr.data.sources.labs import LABS, find_source, read_rows, task_for
from inspect_mrcr.data.sources.source import Lab
from inspect_mrcr.options.task_options import parse_options
from inspect_mrcr.rules.conversation import Turn, read_conversation
from inspect_mrcr.rules.protocols import PUBLISHED_NEEDLES

OPENING_WORDS = 8
OFFICIAL = "official"


def is_set(writings: str | Path) -> bool:
    path = Path(writings).expanduser()
    return writings == OFFICIAL or path.suffix.lower() == ".parquet" or openai_mrcr.LAB.has_names(path)


def writings_of_set(data: str, needles: int) -> list[tuple[str, str]]:
    try:
        files = _files(openai_mrcr.LAB, data, needles)
    except MrcrError:  # the turns of any needle count will do
        files = _files(openai_mrcr.LAB, data, None)
    keys: dict[str, str] = {}
    for turn in _turns(openai_mrcr.LAB, files):
        keys.setdefault(turn.text, turn.key)
    return [(key, text) for text, key in keys.items() if text.strip()]


def texts_to_exclude(data: str) -> set[str]:
    """Those of every needle count that the set has."""
    lab, folder = LABS[task_for(data)], Path(data).expanduser()
    if data in (OFFICIAL, "demo"):
        files = [file for needles in PUBLISHED_NEEDLES for file in _files(lab, data, needles)]
    elif folder.is_dir() and lab.has_names(folder):
        files = [file for file in folder.rglob("*") if file.suffix.lower() in (".parquet", ".csv")]
    else:
        files = _files(lab, data, None)
    if not (texts := {turn.text for turn in _turns(lab, files)}):
        raise MrcrError(f"No writings were found in {data}, so --exclude would do nothing. Give it an MRCR set.")
    return texts


def _files(lab: Lab, data: str, needles: int | None) -> list[Path]:
    return find_source(lab, parse_options(lab.task, data=None if data == OFFICIAL else data, needles=needles)).files()


def _turns(lab: Lab, files: list[Path]) -> Iterator[Turn]:
    # Opening a file takes several times its size, so the largest goes first, while nothing else is held.
    for path in sorted(files, key=lambda path: -path.stat().st_size):
        for row in read_rows(lab, path):
            yield from read_conversation(row.messages).turns


class Exclusion:
    def __init__(self, texts: Iterable[str]) -> None:
        self._by_opening: dict[str, set[str]] = defaultdict(set)
        for words in map(_words, texts):
            self._by_opening[" ".join(words[:OPENING_WORDS])].add(" ".join(words))
        self.left_out = 0

    def forbids(self, text: str) -> bool:
        """Whether the text is an excluded one or holds one, whatever its case, spacing and punctuation."""
        if not self._by_opening:
            return False
        words = _words(text)
        whole = " ".join(words)
        openings = (
            " ".join(words[start : start + OPENING_WORDS]) for start in range(max(1, len(words) - OPENING_WORDS + 1))
        )
        return any(excluded in whole for opening in openings for excluded in self._by_opening.get(opening, ()))

    def allowed(self, writings: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        for key, text in writings:
            if self.forbids(text):
                self.left_out += 1
            else:
                yield key, text


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
