"""What a request costs. This is the one pricing function, for plans, budgets and reports alike."""

from dataclasses import dataclass
from typing import NamedTuple

from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.runtime.providers.table import provider_facts

# Anthropic bills a cache write that lasts an hour at twice the price of input.
HOUR_WRITE_FACTOR = 2


class Tier(NamedTuple):
    """These are dollars for a million tokens, for the whole of a request whose prompt is longer than `above`."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass(frozen=True)
class Price:
    tiers: tuple[Tier, ...]
    """They are in rising order, and the first is above 0."""
    source: str
    window: int | None = None
    earlier: "Price | None" = None
    """If the table has changed lately, this is what it said before."""
    peak: "Price | None" = None
    """The price at the dearest hour of the day, if that is higher."""
    unpriced_tier: str | None = None
    """The table has no price for this service tier, so these are the standard rates."""

    @property
    def doubt(self) -> str | None:
        return f"That entry has changed lately, so check it. It used to be {self.earlier}." if self.earlier else None

    def dollars(self, usage: Usage) -> float:
        length = usage.prompt / usage.requests
        tier = next((tier for tier in reversed(self.tiers) if length > tier.above), self.tiers[0])
        write = HOUR_WRITE_FACTOR * tier.input if usage.cache_lasts_an_hour else tier.cache_write
        cached = usage.cache_read * tier.cache_read + usage.cache_write * write
        share = provider_facts(usage.model).batch_share if usage.is_batched else None
        return (share or 1) * (usage.fresh * tier.input + cached + usage.output * tier.output) / 1e6

    def __str__(self) -> str:
        first, *higher = self.tiers
        cached = f" ({_rate(first.cache_read)} if cached)" if first.cache_read != first.input else ""
        text = f"{_rate(first.input)} a million input tokens{cached} and {_rate(first.output)} for output"
        for tier in higher:
            text += f", or {_rate(tier.input)} and {_rate(tier.output)} for a request above {tier.above:,} tokens"
        return text


def _rate(dollars: float) -> str:
    return f"${dollars:.2f}" if round(dollars, 2) == dollars and dollars % 1 else f"${dollars:g}"
