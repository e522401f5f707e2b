"""What results cost."""

import math
from collections.abc import Mapping

from inspect_ai.model import ModelCost

from inspect_mrcr.calls.prices import BATCH_SHARE, dollars, price_of
from inspect_mrcr.ledger.records import Result


def dollars_spent(result: Result, prices: Mapping[str, ModelCost]) -> float:
    """NaN if a model has no price here and the log has no cost."""
    total = 0.0
    for usage in result.usage:
        if price := price_of(prices, usage.model):
            share = BATCH_SHARE if result.is_batched else 1
            total += share * dollars(price, usage.fresh, usage.output, usage.cache_read, usage.cache_write)
        else:
            total += math.nan if usage.logged_cost is None else usage.logged_cost
    return total
