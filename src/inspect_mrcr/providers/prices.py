"""What a request costs, and the providers' list prices from the offline table of Pydantic's genai-prices."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from inspect_mrcr.providers.table import name_at_provider, provider_facts
from inspect_mrcr.rules.usage import Usage

# Anthropic bills a cache write that lasts an hour at twice the price of input.
HOUR_WRITE_FACTOR = 2


class Tier(NamedTuple):
    """Dollars for a million tokens, for the whole of a request whose prompt is longer than `above`."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass(frozen=True)
class Price:
    tiers: tuple[Tier, ...]
    """In rising order, from 0."""
    source: str
    batch_share: float = 1
    window: int | None = None
    peak: "Price | None" = None
    """The price at the most expensive hour of the day, if that is higher."""
    unpriced_tier: str | None = None
    """A service tier that the table lacks, and that is given the standard rates."""

    def dollars(self, usage: Usage) -> float:
        length = usage.prompt / usage.requests
        tier = next((tier for tier in reversed(self.tiers) if length > tier.above), self.tiers[0])
        write = HOUR_WRITE_FACTOR * tier.input if usage.cache_lasts_an_hour else tier.cache_write
        prompt = usage.fresh * tier.input + usage.cache_read * tier.cache_read + usage.cache_write * write
        return (prompt + usage.output * tier.output) * (self.batch_share if usage.is_batched else 1) / 1e6

    def __str__(self) -> str:
        first, *higher = self.tiers
        cached = f" ({_rate(first.cache_read)} if cached)" if first.cache_read != first.input else ""
        text = f"{_rate(first.input)} a million input tokens{cached} and {_rate(first.output)} for output"
        for tier in higher:
            text += f", or {_rate(tier.input)} and {_rate(tier.output)} for a request above {tier.above:,} tokens"
        return text


def _rate(dollars: float) -> str:
    return f"${dollars:.2f}" if round(dollars, 2) == dollars and dollars % 1 else f"${dollars:g}"


@cache
def listed_price(model: str, address: str | None, when: datetime, service_tier: str | None) -> Price | None:
    """None at an address that isn't a known provider's, where a model of the same name may be anyone's."""
    facts = provider_facts(model)
    if facts.is_self_hosted or not (provider := provider_at(address) if address else facts.price_list):
        return None
    import genai_prices  # it takes a second

    try:
        entry = genai_prices.calc_price(genai_prices.Usage(), name_at_provider(model), provider_id=provider).model
    except LookupError:
        return None
    source = f"genai-prices {genai_prices.__version__}, {provider}/{entry.id}, as of {when:%Y-%m-%d}"
    # The table has one entry for Vertex and the Gemini API, and only the API sends some old names to cheaper models.
    rerouted = re.search(r"From (\d{4}-\d\d-\d\d) the Gemini API routes", entry.price_comments or "")
    if rerouted and model.startswith("google/vertex/"):
        when = min(when, datetime.fromisoformat(rerouted[1]).replace(tzinfo=UTC) - timedelta(days=1))

    def tiers_at(time: datetime, **terms: str) -> tuple[Tier, ...]:
        return _tiers(entry.get_prices(time, terms), provider)

    terms = {"service_tier": service_tier, "speed": service_tier} if service_tier else {}  # Anthropic says speed
    if not (tiers := tiers_at(when, **terms)):
        return None
    is_standard = tiers == tiers_at(when)
    # The table has a batch's rates only from the day on which they were checked, so today's discount stands in.
    today = datetime.now(UTC)
    live, batched = tiers_at(today), tiers_at(today, processing="batch")
    share = batched[0].input / live[0].input if facts.has_batches and live and live[0].input else 1
    peak = max(tiers_at(when.replace(hour=hour), **terms) for hour in range(24))
    return Price(
        tiers,
        source if is_standard else f"{source}, {service_tier} tier",
        share,
        entry.context_window,
        peak=Price(peak, source, share) if peak != tiers else None,
        unpriced_tier=service_tier if is_standard else None,
    )


def provider_at(address: str) -> str | None:
    """The hosted API that has this address, by its name in genai-prices."""
    if not address.startswith("https://"):
        return None
    from genai_prices.data_snapshot import get_snapshot

    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, address)), None)


def _tiers(prices: Any, provider: str) -> tuple[Tier, ...]:
    if prices.input_mtok is None or prices.output_mtok is None:
        return ()
    rates = [prices.input_mtok, prices.output_mtok, prices.cache_read_mtok, prices.cache_write_mtok]
    rates = [prices.input_mtok if rate is None else rate for rate in rates]
    tiers = []
    for edge in sorted({0} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}):
        fresh, output, read, write = (_rate_above(edge, rate) for rate in rates)
        if provider == "openrouter" and write < fresh:  # for Gemini it lists only the price of storage
            write += fresh
        tiers.append(Tier(edge, fresh, output, read, write))
    return tuple(tiers)


def _rate_above(edge: int, rate: Any) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= edge]
    return float(reached[-1] if reached else getattr(rate, "base", rate))
