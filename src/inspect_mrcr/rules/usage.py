"""What requests use. Plans, the meter, logs and reports all have it in this one form."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

# No provider's higher price starts below this length.
SHORT_PROMPT = 100_000
_COUNTS = ("sent", "fresh", "cache_read", "cache_write", "output", "reasoning", "requests")


@dataclass(frozen=True, slots=True)
class Usage:
    """One attempt at a request, or the sum of several that are priced alike."""

    model: str
    sent: int = 0
    """The prompt's tokens by our count. The other counts are the server's."""
    fresh: int = 0
    """Prompt tokens that were neither read from a cache nor written to one."""
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    """A part of the output."""
    requests: int = 1
    is_answer: bool = True
    """False if it was broken off, timed out or turned away."""
    service_tier: str | None = None
    """None for the standard one."""
    is_batched: bool = False
    cache_lasts_an_hour: bool = False
    billed: float | None = None
    """Dollars, as a gateway reported them."""
    logged_cost: float | None = None
    """Dollars, at a price that the user gave the run."""

    @classmethod
    def turned_away(cls, model: str) -> "Usage":
        """A request that cost nothing, as after a rate limit, an overflow or a refused connection."""
        return cls(model, is_answer=False)

    @property
    def was_turned_away(self) -> bool:
        return not (self.is_answer or self.sent or self.is_counted)

    @property
    def prompt(self) -> int:
        return self.fresh + self.cache_read + self.cache_write

    @property
    def is_counted(self) -> bool:
        """Whether the server said what it used."""
        return bool(self.prompt or self.output or self.billed or self.logged_cost)


def summed(attempts: Iterable[Usage]) -> list[Usage]:
    """Adds up the attempts that have the same price a token, so that an agent's many calls fit in a log's summary."""
    alike: dict[object, list[Usage]] = defaultdict(list)
    for usage in attempts:
        terms = usage.model, usage.service_tier, usage.is_batched, usage.cache_lasts_an_hour
        known = usage.is_answer, usage.was_turned_away, usage.is_counted, usage.billed is None
        size = (usage.prompt // SHORT_PROMPT).bit_length()
        alike[terms, known, size].append(usage)
    return list(map(_sum, alike.values()))


def _sum(alike: list[Usage]) -> Usage:
    counts: dict[str, Any] = {name: sum(getattr(usage, name) for usage in alike) for name in _COUNTS}
    billed = sum(usage.billed or 0 for usage in alike)
    return replace(alike[0], **counts, billed=billed or None)
