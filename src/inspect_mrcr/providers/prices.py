"""What a request costs, and the providers' list prices from the offline table of Pydantic's genai-prices."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from inspect_mrcr.providers.table import name_at_provider, provider_facts
from inspect_mrcr.rules.usage import Usage

# A price that is this new may be a mistake in the table that nobody has noticed yet.
RECENT = timedelta(days=60)
# Anthropic bills a cache write that lasts an hour at twice the price of input.
HOUR_WRITE_FACTOR = 2
_IN_A_BATCH = {"processing": "batch"}
_FOR_EVER = datetime.max.replace(tzinfo=UTC)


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
    window: int | None = None
    earlier: "Price | None" = None
    """What the table said before a recent change."""
    peak: "Price | None" = None
    """The price at the most expensive hour of the day, if that is higher."""
    unpriced_tier: str | None = None
    """A service tier that the table lacks, and that is given the standard rates."""
    batch_tiers: tuple[Tier, ...] = ()
    """The rates in a batch. Providers discount only some of their models."""

    @property
    def batch_share(self) -> float:
        return self.batch_tiers[0].input / self.tiers[0].input if self.batch_tiers and self.tiers[0].input else 1

    def with_batch_share(self, share: float) -> "Price":
        discounted = (Tier(above, *(share * rate for rate in rates)) for above, *rates in self.tiers)
        return replace(self, batch_tiers=tuple(discounted))

    @property
    def doubt(self) -> str | None:
        return f"That entry has changed lately, so check it. It used to be {self.earlier}." if self.earlier else None

    def dollars(self, usage: Usage) -> float:
        length = usage.prompt / usage.requests
        is_batched = usage.is_batched and provider_facts(usage.model).has_batches
        tiers = self.batch_tiers if is_batched and self.batch_tiers else self.tiers
        tier = next((tier for tier in reversed(tiers) if length > tier.above), tiers[0])
        write = HOUR_WRITE_FACTOR * tier.input if usage.cache_lasts_an_hour else tier.cache_write
        cached = usage.cache_read * tier.cache_read + usage.cache_write * write
        return (usage.fresh * tier.input + cached + usage.output * tier.output) / 1e6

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
    if not (facts.price_list or (address and address.startswith("https://") and not facts.is_self_hosted)):
        return None
    import genai_prices  # it takes a second

    provider_id = provider_at(address) if address else facts.price_list
    if not provider_id:
        return None
    try:
        found = genai_prices.calc_price(
            genai_prices.Usage(), name_at_provider(model), provider_id=provider_id, genai_request_timestamp=when
        )
    except LookupError:
        return None
    # Anthropic calls its faster tier a speed.
    context = {"service_tier": service_tier, "speed": service_tier} if service_tier else {}

    last_time = _last_time_on_vertex(found.model) if model.startswith("google/vertex/") else _FOR_EVER

    def tiers_at(time: datetime, context: dict[str, str]) -> tuple[Tier, ...]:
        return _tiers(found.model.get_prices(min(time, last_time), context), found.provider.id)

    entry = f"{found.provider.id}/{found.model.id}"
    is_standard = tiers_at(when, context) == tiers_at(when, {})
    tier_name = "" if is_standard else f", {service_tier} tier"
    source = f"genai-prices {genai_prices.__version__}, {entry}{tier_name}, as of {when:%Y-%m-%d}"

    def price_at(time: datetime) -> Price:
        return Price(tiers_at(time, context), source, batch_tiers=tiers_at(time, _IN_A_BATCH))

    if not (price := price_at(when)).tiers:
        return None
    earlier = price_at(when - RECENT)
    # The table has a batch's rates only from the day on which they were checked, so today's discount stands in.
    share = price_at(datetime.now(UTC)).batch_share
    price, earlier = (each.with_batch_share(share) if each.batch_share == 1 else each for each in (price, earlier))
    peak = price_at(max((when.replace(hour=hour) for hour in range(24)), key=lambda time: tiers_at(time, context)))
    return replace(
        price,
        window=found.model.context_window,
        earlier=earlier if earlier.tiers not in ((), price.tiers) else None,
        peak=peak if peak.tiers != price.tiers else None,
        unpriced_tier=service_tier if is_standard else None,
    )


def _last_time_on_vertex(entry: Any) -> datetime:
    """The last date whose price holds on Vertex.

    The table has one entry for Vertex and the Gemini API, and only the API sends some old names to cheaper models.
    """
    rerouted = re.search(r"From (\d{4}-\d\d-\d\d) the Gemini API routes", entry.price_comments or "")
    return datetime.fromisoformat(rerouted[1]).replace(tzinfo=UTC) - timedelta(seconds=1) if rerouted else _FOR_EVER


def provider_at(address: str) -> str | None:
    """The hosted API that has this address, by its name in genai-prices."""
    from genai_prices.data_snapshot import get_snapshot

    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, address)), None)


def _tiers(prices: Any, provider: str) -> tuple[Tier, ...]:
    if prices.input_mtok is None or prices.output_mtok is None:
        return ()
    cache_rates = [
        prices.input_mtok if rate is None else rate for rate in (prices.cache_read_mtok, prices.cache_write_mtok)
    ]
    rates = [prices.input_mtok, prices.output_mtok, *cache_rates]
    edges = {0} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())}
    tiers = [Tier(edge, *(_rate_above(edge, rate) for rate in rates)) for edge in sorted(edges)]
    return tuple(map(_with_whole_write, tiers) if provider == "openrouter" else tiers)


def _with_whole_write(tier: Tier) -> Tier:
    """For Gemini, OpenRouter lists only the price of storage, which comes on top of the input's."""
    return tier._replace(cache_write=tier.input + tier.cache_write) if tier.cache_write < tier.input else tier


def _rate_above(edge: int, rate: Any) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= edge]
    return float(reached[-1] if reached else getattr(rate, "base", rate))
