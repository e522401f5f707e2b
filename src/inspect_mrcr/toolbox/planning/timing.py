"""How long a server takes over a row, fitted to rows that it has finished."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

FEWEST_TIMED_ROWS = 3
# How many requests a server may work on at a time.
SLOTS = (1, 2, 4, 8, 1024)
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


@dataclass(frozen=True)
class Timing:
    seconds_for_each: Work
    misfit: float
    """The root of its mean squared relative error."""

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
                misfit = math.sqrt(np.square(per_second @ rates - 1).mean())
                fits.append(Timing(Work(*map(float, rates)), misfit))
    return _best(fits)


def fit_overlapping(periods: Sequence[Period], known_work: Mapping[int, Work]) -> Timing | None:
    """Fits requests that ran at the same time, and so may have waited for each other.

    Logs don't show how a server queues, so several ways are tried, and the best fit is kept. `known_work` is by place
    in `periods`. The times that the result predicts add up to the time of a whole run.
    """
    readings = [_shared_equally(periods), *(_queued(periods, slots) for slots in SLOTS)]
    busy = busy_seconds(periods)
    fits = []
    for seconds in readings:
        overlap = sum(seconds) / busy
        fits.append(fit_timing([(work, seconds[place] / overlap) for place, work in known_work.items()]))
    return _best(fits)


def _best(fits: Iterable[Timing | None]) -> Timing | None:
    return min(filter(None, fits), key=lambda timing: timing.misfit, default=None)


def _queued(periods: Sequence[Period], slots: int) -> list[float]:
    """Each request's own seconds, if it had to wait for one of so many slots."""
    turns = sorted(range(len(periods)), key=lambda place: periods[place][1])
    slot_freed = {place: periods[before][1] for before, place in zip(turns, turns[slots:], strict=False)}
    return [end - max(start, slot_freed.get(place, start)) for place, (start, end) in enumerate(periods)]


def _shared_equally(periods: Sequence[Period]) -> list[float]:
    """Each request's own seconds, if all that were under way slowed each other down."""
    changes = sorted([(start, 1) for start, _ in periods] + [(end, -1) for _, end in periods])
    share_until, under_way = {changes[0][0]: 0.0}, 0
    for (time, change), (next_time, _) in pairwise(changes):
        under_way += change
        share_until[next_time] = share_until[time] + (next_time - time) / max(1, under_way)
    return [share_until[end] - share_until[start] for start, end in periods]


def busy_seconds(periods: Iterable[Period]) -> float:
    """How long at least one of these was under way."""
    busy, last_end = 0.0, -math.inf
    for start, end in sorted(periods):
        busy += max(0, end - max(start, last_end))
        last_end = max(last_end, end)
    return busy
