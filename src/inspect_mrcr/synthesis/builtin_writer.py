"""A writer that needs no model. Its texts are grammatical nonsense, which is enough to be told apart."""

import random
import re
from collections.abc import Iterator
from itertools import product

from inspect_mrcr.synthesis.vocabulary import FORMATS, SENTENCES, TOPICS, WORDS

_VERSE = ("poem", "song", "riddle")
_LEAST_KEYS = 40


def all_keys() -> list[str]:
    """Always in one order, so that a larger request starts with the keys of a smaller one."""
    keys = [f"{form} about {topic}" for form, topic in product(FORMATS, TOPICS)]
    random.Random(0).shuffle(keys)
    return keys


def builtin_writings(
    needles: int, longest_row: int, shortest_row: int, seed: int, groups: int = 1
) -> Iterator[tuple[str, str]]:
    """Enough texts for the longest row, each short enough that so many groups of needles fit the shortest."""
    rng = random.Random(f"{seed} writer")
    sentences = max(2, min(16, shortest_row // (groups * needles * 60)))
    texts = longest_row // (sentences * 7)  # a sentence is at least 7 tokens, and mostly twice that
    keys = all_keys()[: max(_LEAST_KEYS, 2 * groups, texts // needles)]
    for key in keys:
        for _ in range(max(needles, -(-texts // len(keys)))):
            yield key, _write(key, rng.randint(max(2, sentences * 2 // 3), sentences * 4 // 3), rng)


def _write(key: str, length: int, rng: random.Random) -> str:
    form, topic = key.split(" about ")

    def word(slot: re.Match[str]) -> str:
        if slot[1] == "number":
            return str(rng.randint(2, 999))
        return topic if slot[1] == "topic" else rng.choice(WORDS[slot[1]])

    lines = [re.sub(r"\{(\w+)\}", word, rng.choice(SENTENCES)).capitalize() for _ in range(length)]
    within, end = (",\n", "") if form in _VERSE else (". ", ".")
    return "\n\n".join(within.join(lines[start : start + 4]) + end for start in range(0, length, 4))
