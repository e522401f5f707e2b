"""Texts that a new set must not hold, so that a model that is trained on it can't have learnt a test's answers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

OPENING_WORDS = 8


class Exclusion:
    def __init__(self, texts: Iterable[str]) -> None:
        self._by_opening: dict[str, set[str]] = defaultdict(set)
        for words in map(_words, texts):
            self._by_opening[" ".join(words[:OPENING_WORDS])].add(" ".join(words))
        self.left_out = 0

    def forbids(self, text: str) -> bool:
        """Whether it is one of them or holds one, whatever its case, spacing and punctuation."""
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
