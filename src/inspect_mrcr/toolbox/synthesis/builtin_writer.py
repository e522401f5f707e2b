"""A writer that needs no model. Its texts are grammatical nonsense, which is enough to be told apart."""

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from inspect_mrcr.toolbox.synthesis.vocabulary import FORMATS, SENTENCES, TOPICS, WORDS

# A set records this. Raise it if a seed gives other texts than before.
WRITER_EDITION = 2
_VERSE = ("poem", "song", "riddle")
_LEAST_KEYS = 40


def all_keys() -> list[str]:
    """Always in one order, so that a larger request starts with the keys of a smaller one."""
    keys = [f"{form} about {topic}" for form, topic in product(FORMATS, TOPICS)]
    random.Random(0).shuffle(keys)
    return keys


@dataclass(frozen=True)
class BuiltInWriter:
    """Keeps its texts short enough for `groups` groups of needles to fit the shortest row."""

    needles: int
    shortest_row: int
    groups: int
    forbids: Callable[[str], bool]

    @property
    def _usual_sentences(self) -> int:
        return max(2, min(16, self.shortest_row // (self.groups * self.needles * 60)))

    def writings(self, longest_row: int, seed: int) -> Iterator[tuple[str, str]]:
        """Enough texts for the longest row."""
        rng = random.Random(f"{seed} writer")
        texts = longest_row // (self._usual_sentences * 7)  # a sentence is at least 7 tokens, and mostly twice that
        keys = all_keys()[: max(_LEAST_KEYS, 2 * self.groups, texts // self.needles)]
        for key in keys:
            for _ in range(max(self.needles, -(-texts // len(keys)))):
                yield key, self.write(key, rng)

    def write(self, key: str, rng: random.Random) -> str:
        while True:
            length = rng.randint(max(2, self._usual_sentences * 2 // 3), self._usual_sentences * 4 // 3)
            if not self.forbids(text := _write(key, length, rng)):
                return text


def _write(key: str, length: int, rng: random.Random) -> str:
    form, topic = key.split(" about ")

    def word(slot: re.Match[str]) -> str:
        if slot[1] == "number":
            return str(rng.randint(2, 999))
        return topic if slot[1] == "topic" else rng.choice(WORDS[slot[1]])

    lines = [re.sub(r"\{(\w+)\}", word, rng.choice(SENTENCES)).capitalize() for _ in range(length)]
    within, end = (",\n", "") if form in _VERSE else (". ", ".")
    return "\n\n".join(within.join(lines[start : start + 4]) + end for start in range(0, length, 4))
