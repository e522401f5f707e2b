"""How long a server takes over a row, fitted to rows that it has finished."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

FEWEST_TIMED_ROWS = 3


class Work(NamedTuple):
    """A request's time is a weighted sum of these."""

    written: float
    read: float
    pairs: float
    """Each token that is read attends to all those before it, so time grows faster than length."""

    @classmethod
    def of(cls, prompt_tokens: float, output_tokens: float, cached_tokens: float = 0) -> "Work":
        return cls(output_tokens, prompt_tokens - cached_tokens, prompt_tokens**2 - cached_tokens**2)


@dataclass(frozen=True)
class Timing:
    seconds_for_each: Work

    def seconds(self, work: Work) -> float:
        return sum(rate * amount for rate, amount in zip(self.seconds_for_each, work, strict=True))


def fit_timing(timed: Sequence[tuple[Work, float]]) -> Timing | None:
    """Least squares on the relative errors, with no negative rate."""
    import numpy as np

    per_second = np.array([np.divide(work, seconds) for work, seconds in timed if seconds > 0 and work.read > 0])
    if len(per_second) < FEWEST_TIMED_ROWS:
        return None
    fits = []
    for size in range(1, len(Work._fields) + 1):
        for terms in map(list, combinations(range(len(Work._fields)), size)):
            rates = np.zeros(len(Work._fields))
            rates[terms] = np.linalg.lstsq(per_second[:, terms], np.ones(len(per_second)), rcond=None)[0]
            if rates.min() >= 0 and rates[1:].any():  # a longer row must take longer
                fits.append((float(np.square(per_second @ rates - 1).sum()), Work(*map(float, rates))))
    return Timing(min(fits)[1])


def busy_seconds(spans: Iterable[tuple[float, float]]) -> float:
    """How long at least one of these was under way. Each is a start and an end."""
    busy, last_end = 0.0, -math.inf
    for start, end in sorted(spans):
        busy += max(0, end - max(start, last_end))
        last_end = max(last_end, end)
    return busy


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"
