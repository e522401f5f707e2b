"""Token counts by OpenAI's rule for its bins: `o200k_base`, content only, special tokens as plain text."""

import re
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.protocols import count_words

if TYPE_CHECKING:
    import tiktoken

MAX_BLANK_RUN = 500_000
MAX_WAITING_CHARACTERS = 48 * 2**20
_SEPARATOR = "<|endoftext|>"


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
    _refuse_uncountable(text)
    return len(_encoding().encode_ordinary(text))


def _refuse_uncountable(text: str) -> None:
    if len(text) > MAX_BLANK_RUN and any(len(run) > MAX_BLANK_RUN for run in re.findall(r"\s{100,}", text)):
        raise MrcrError(
            f"The text that starts {text.strip()[:40]!r} has over {MAX_BLANK_RUN:,} whitespace characters in a row, "
            "which tiktoken can't count. Shorten that run."
        )


def _count_each(texts: list[str]) -> list[int]:
    """The same counts as `count_tokens` gives, from one call, which leaves Python free to run meanwhile."""
    import numpy as np

    for text in texts:
        _refuse_uncountable(text)
    with suppress(UnicodeEncodeError):
        joined = "".join(text + _SEPARATOR for text in texts)
        tokens = _encoding().encode_to_numpy(joined, allowed_special={_SEPARATOR}, disallowed_special=())
        ends = np.flatnonzero(tokens == _encoding().eot_token)
        if len(ends) == len(texts):  # or else a text spells the separator itself
            return [int(gap) - 1 for gap in np.diff(ends, prepend=-1)]
    return [count_tokens(text) for text in texts]


class Measurer:
    """Measures each distinct text once, on another core. Nine in ten of the official set's turns are repeats."""

    def __init__(self, worker: Executor) -> None:
        self._worker = worker
        # By hash and length, so that a set with no repeats isn't held in memory.
        self._places: dict[tuple[int, int], int] = {}
        self._tokens: list[int] = []
        self._words: list[int] = []
        self._batches: deque[tuple[Future[list[int]], int]] = deque()

    def start(self, texts: Iterable[str]) -> Callable[[], Size]:
        """Returns at once, with a function that waits for the size of all these texts together."""
        places, new = array("L"), []
        for text in texts:
            place = self._places.setdefault((hash(text), len(text)), len(self._words))
            if place == len(self._words):
                self._words.append(count_words(text))
                new.append(text)
            places.append(place)
        if new:
            _encoding()  # a missing vocabulary is reported now, and not after all the reading
            self._batches.append((self._worker.submit(_count_each, new), sum(map(len, new))))
            self._collect(leave=MAX_WAITING_CHARACTERS)

        def size() -> Size:
            self._collect(leave=-1)
            return Size(sum(map(self._tokens.__getitem__, places)), sum(map(self._words.__getitem__, places)))

        return size

    def _collect(self, leave: int) -> None:
        while self._batches and (self._batches[0][0].done() or sum(size for _, size in self._batches) > leave):
            self._tokens += self._batches.popleft()[0].result()
