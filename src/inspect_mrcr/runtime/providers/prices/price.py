"""What a request costs. This is the one pricing function, for plans, budgets and reports alike."""

from dataclasses import dataclass
from typing import NamedTuple

# Anthropic bills a cache write that lasts an hour at twice the price of input.
HOUR_WRITE_FACTOR = 2


class Tokens(NamedTuple):
    """The tokens of one request, by how they are billed."""

    fresh: float = 0
    cache_read: float = 0
    cache_write: float = 0
    output: float = 0

    @property
    def prompt(self) -> float:
        return self.fresh + self.cache_read + self.cache_write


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

    @property
    def doubt(self) -> str | None:
        return f"That entry has changed lately, so check it. It used to be {self.earlier}." if self.earlier else None

    def dollars(self, tokens: Tokens, batch_share: float | None = None, lasts_an_hour: bool = False) -> float:
        tier = next((tier for tier in reversed(self.tiers) if tokens.prompt > tier.above), self.tiers[0])
        write = HOUR_WRITE_FACTOR * tier.input if lasts_an_hour else tier.cache_write
        cached = tokens.cache_read * tier.cache_read + tokens.cache_write * write
        return (batch_share or 1) * (tokens.fresh * tier.input + cached + tokens.output * tier.output) / 1e6

    def __str__(self) -> str:
        first, *higher = self.tiers
        cached = f" ({_rate(first.cache_read)} if cached)" if first.cache_read != first.input else ""
        text = f"{_rate(first.input)} a million input tokens{cached} and {_rate(first.output)} for output"
        for tier in higher:
            text += f", or {_rate(tier.input)} and {_rate(tier.output)} for a request above {tier.above:,} tokens"
        return text


def _rate(dollars: float) -> str:
    return f"${dollars:.2f}" if round(dollars, 2) == dollars and dollars % 1 else f"${dollars:g}"
