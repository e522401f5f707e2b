"""How long a server takes over a row, fitted to rows that it has finished."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple

FEWEST_TIMED_ROWS = 3
# How many requests a server may work on at a time.
SLOTS = (1, 2, 4, 8, 1024)
Span = tuple[float, float]
"""A start and an end, in seconds."""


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


def fit_overlapping(spans: Sequence[Span], known_work: Mapping[int, Work]) -> Timing | None:
    """A request's span includes its wait for the others. Logs don't show how a server queues, so the best fit decides.

    `known_work` is by place in `spans`. The times that it foresees add up to the time of a whole run.
    """
    readings = [_shared_equally(spans), *(_queued(spans, slots) for slots in SLOTS)]
    busy = busy_seconds(spans)
    fits = []
    for seconds in readings:
        overlap = sum(seconds) / busy
        fits.append(fit_timing([(work, seconds[place] / overlap) for place, work in known_work.items()]))
    return _best(fits)


def _best(fits: Iterable[Timing | None]) -> Timing | None:
    return min(filter(None, fits), key=lambda timing: timing.misfit, default=None)


def _queued(spans: Sequence[Span], slots: int) -> list[float]:
    """Each request's own seconds, if it had to wait for one of so many slots."""
    turns = sorted(range(len(spans)), key=lambda place: spans[place][1])
    slot_freed = {place: spans[before][1] for before, place in zip(turns, turns[slots:], strict=False)}
    return [end - max(start, slot_freed.get(place, start)) for place, (start, end) in enumerate(spans)]


def _shared_equally(spans: Sequence[Span]) -> list[float]:
    """Each request's own seconds, if all that were under way slowed each other down."""
    changes = sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans])
    share_until, under_way = {changes[0][0]: 0.0}, 0
    for (time, change), (next_time, _) in pairwise(changes):
        under_way += change
        share_until[next_time] = share_until[time] + (next_time - time) / max(1, under_way)
    return [share_until[end] - share_until[start] for start, end in spans]


def busy_seconds(spans: Iterable[Span]) -> float:
    """How long at least one of these was under way."""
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
