"""How long a server takes over a row, fitted to rows that it has finished."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

FEWEST_TIMED_ROWS = 3
Period = tuple[float, float]
"""A start and an end, in seconds."""


class Work(NamedTuple):
    """What a request's time depends on. It is a weighted sum of these."""

    written: float
    read: float
    pairs: float
    """The square of the prompt's length. Each token attends to all before it, so time grows faster than length."""

    @classmethod
    def of(cls, prompt_tokens: float, output_tokens: float, cached_tokens: float = 0) -> "Work":
        return cls(output_tokens, prompt_tokens - cached_tokens, prompt_tokens**2 - cached_tokens**2)

    def seconds(self, rates: Sequence[float]) -> float:
        return sum(rate * amount for rate, amount in zip(rates, self, strict=True))


def fit_rates(timed: Sequence[tuple[Work, float]]) -> list[float] | None:
    """The seconds for each unit of work, by least squares on the relative errors, with no negative rate."""
    import numpy as np

    per_second = np.array([np.divide(work, seconds) for work, seconds in timed if seconds > 0 and work.read > 0])
    if len(per_second) < FEWEST_TIMED_ROWS:
        return None
    fits = []
    for terms in [list(each) for size in (1, 2, 3) for each in combinations(range(3), size)]:
        rates = np.zeros(3)
        rates[terms] = np.linalg.lstsq(per_second[:, terms], np.ones(len(per_second)), rcond=None)[0]
        if rates.min() >= 0 and rates[1:].any():  # a longer row must take longer
            fits.append(rates)
    return list(map(float, min(fits, key=lambda rates: np.square(per_second @ rates - 1).sum())))


def busy_seconds(periods: Iterable[Period]) -> float:
    """How long at least one of these was under way."""
    busy, last_end = 0.0, -math.inf
    for start, end in sorted(periods):
        busy += max(0, end - max(start, last_end))
        last_end = max(last_end, end)
    return busy
