"""The prices of the tests, the manual and the benchmarks, so that a new genai-prices changes none of their figures."""

from datetime import UTC, time
from decimal import Decimal

from genai_prices import types
from genai_prices.data_snapshot import DataSnapshot, set_custom_snapshot

from inspect_mrcr.providers.prices import listed_price
from support.billing import LABS

RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


def rates(*dollars, higher_tier=None):
    amounts = [Decimal(str(each)) for each in dollars]
    if higher_tier:
        start, higher = higher_tier
        tiers = [types.Tier(start, Decimal(str(each))) for each in higher]
        amounts = [types.TieredPrices(base, [tier]) for base, tier in zip(amounts, tiers, strict=True)]
    return types.ModelPrice(**dict(zip(RATES, amounts, strict=False)))


def entry(name, prices, **more):
    return types.ModelInfo(name, types.ClauseEquals(name), prices=prices, **more)


def billed(model, **more):
    """At the prices of the loopback server that bills."""
    lab = LABS[model]
    return half_in_a_batch(model.partition("/")[2], *lab.rates, higher_tier=lab.higher_tier, **more)


def service_tier(name, prices):
    return types.PriceVariant({"service_tier": name}, prices)


def half_in_a_batch(name, *dollars, higher_tier=None, **more):
    start, higher = higher_tier or (None, ())
    halves = rates(*(each / 2 for each in dollars), higher_tier=start and (start, [each / 2 for each in higher]))
    variants = [*more.pop("price_variants", []), types.PriceVariant({"processing": "batch"}, halves)]
    return entry(name, rates(*dollars, higher_tier=higher_tier), price_variants=variants, **more)


def table():
    tiers = [service_tier("priority", rates(5, 30, 0.5)), service_tier("flex", rates(1.25, 7.5, 0.125))]
    at_night = types.TimeOfDateConstraint(time(1, tzinfo=UTC), time(4, tzinfo=UTC))
    double_at_night = [
        types.ConditionalPrice(None, prices=rates(1, 2)),
        types.ConditionalPrice(at_night, prices=rates(2, 4)),
    ]
    models = {
        "openai": [billed("openai/gpt-5.4", price_variants=tiers), half_in_a_batch("gpt-4.1", 2, 8, 0.5)],
        "anthropic": [billed("anthropic/claude-opus-5-5")],
        "google": [billed("google/gemini-3.1-pro-preview")],
        "together": [half_in_a_batch("discounted", 2, 8), entry("in-full", rates(2, 8))],
        "azure": [entry("gpt-5.6", rates(4, 0, 0.4, 5))],
        "deepseek": [entry("double-at-night", double_at_night)],
        "openrouter": [entry("google/gemini-3.8-flash", rates(0.75, 3.75, 0.075, 0.042))],
    }
    providers = [types.Provider(name, name, f"https://api\\.{name}\\.", models=each) for name, each in models.items()]
    return DataSnapshot(providers, from_auto_update=False)


def use(snapshot):
    """None is the table that genai-prices comes with."""
    set_custom_snapshot(snapshot)
    listed_price.cache_clear()
