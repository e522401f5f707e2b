"""What results cost."""

import math
from datetime import datetime

from inspect_mrcr.ledger.records import Result, Settings, Usage
from inspect_mrcr.runtime.providers.prices import PriceBook
from inspect_mrcr.runtime.providers.prices.price import Price, Tokens
from inspect_mrcr.runtime.providers.table import provider_facts


def dollars_spent(result: Result, settings: Settings, prices: PriceBook) -> float:
    """With the attempts that were broken off. It is NaN if a model's price is unknown."""
    usages = [*result.usage, result.broken_off] if result.broken_off else result.usage
    return sum(_dollars(usage, result, settings, prices) for usage in usages)


def price_paid(model: str, result: Result, settings: Settings, prices: PriceBook) -> Price | None:
    """A list price is the one of the day on which the row ran."""
    address = settings.address if model == settings.model else None
    return prices.price_of(model, address, datetime.fromisoformat(result.started))


def _dollars(usage: Usage, result: Result, settings: Settings, prices: PriceBook) -> float:
    # A cost is in the log only if the user gave the run a price.
    if usage.logged_cost is not None and not prices.given.keys() & {"", usage.model}:
        return usage.logged_cost
    if not (price := price_paid(usage.model, result, settings, prices)):
        return math.nan
    # The tier goes by the size of one request, and the log has only their sum.
    counts = (usage.fresh, usage.cache_read, usage.cache_write, usage.output)
    tokens = Tokens(*(count / usage.requests for count in counts))
    share = provider_facts(usage.model).batch_share if result.is_batched else None
    return usage.requests * price.dollars(tokens, share, result.cache_lasts_an_hour)
