"""Token counts by the dataset card's rule: `o200k_base`, content only, special tokens as plain text."""

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.protocols import count_words

if TYPE_CHECKING:
    import tiktoken

MAX_BLANK_RUN = 500_000


class Size(NamedTuple):
    tokens: int
    words: int


@cache
def _encoding() -> "tiktoken.Encoding":
    import tiktoken

    try:
        return tiktoken.get_encoding("o200k_base")
    except (OSError, ValueError) as error:
        raise MrcrError(
            f"Could not load tiktoken's o200k_base vocabulary ({type(error).__name__}), which sorts rows into "
            "bins. Set TIKTOKEN_CACHE_DIR to a folder that holds it, or run `mrcr prepare --to DIR` on a "
            "machine with a network and pass data=DIR here. data=demo needs neither."
        ) from error


def count_tokens(text: str) -> int:
    if len(text) > MAX_BLANK_RUN and any(len(run) > MAX_BLANK_RUN for run in re.findall(r"\s{100,}", text)):
        raise MrcrError(
            f"The text that starts {text.strip()[:40]!r} has over {MAX_BLANK_RUN:,} whitespace characters in a row, "
            "which tiktoken can't count. Shorten that run."
        )
    return len(_encoding().encode_ordinary(text))


class Measurer:
    """Measures each distinct text once: nine in ten of the official set's turns are repeats."""

    def __init__(self) -> None:
        # Keyed by hash and length, so that a set with no repeats isn't held in memory.
        self._known: dict[tuple[int, int], Size] = {}

    def measure(self, texts: Iterable[str]) -> Size:
        tokens = words = 0
        for text in texts:
            key = hash(text), len(text)
            if (size := self._known.get(key)) is None:
                size = self._known[key] = Size(count_tokens(text), count_words(text))
            tokens += size.tokens
            words += size.words
        return Size(tokens, words)
