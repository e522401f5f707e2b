"""What results cost, in tokens, dollars and time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.runtime.providers.price_book import PriceBook
from inspect_mrcr.runtime.timing import busy_seconds
from inspect_mrcr.toolbox.ledger.records import Result, Settings
from inspect_mrcr.toolbox.ledger.runs import Run


@dataclass(frozen=True)
class Spending:
    tokens_sent: int
    """Prompt tokens by the bins' count, in every attempt."""
    tokens_computed: int | None
    """Prompt tokens that were not cached, by the server's count. None if it reported no cache hit."""
    output_tokens: int
    seconds: float
    """How long at least one row was under way."""
    dollars: float | None


def top_up_spending(runs: Sequence[Run], prices: PriceBook) -> Spending:
    bought = [(result, run.settings) for run in runs for result in run.top_up_requests]
    attempts = [usage for result, _ in bought for usage in result.attempts]
    computed = sum(usage.prompt - usage.cache_read if usage.is_counted else usage.sent for usage in attempts)
    costs = [dollars_spent(result, settings, prices) for result, settings in bought if result.counted_attempts]
    return Spending(
        tokens_sent=sum(usage.sent for usage in attempts),
        tokens_computed=computed if any(usage.cache_read for usage in attempts) else None,
        output_tokens=sum(usage.output for usage in attempts),
        seconds=seconds_spent(result for result, _ in bought),
        dollars=sum(costs) if costs and not math.isnan(sum(costs)) else None,
    )


def dollars_spent(result: Result, settings: Settings, prices: PriceBook) -> float:
    """With the attempts that were broken off. It is NaN if a model's price is unknown, or no usage was reported."""
    costs = [prices.dollars(usage, address_of(usage, settings), start_of(result)) for usage in result.counted_attempts]
    return sum(costs) if costs else math.nan


def seconds_spent(results: Iterable[Result]) -> float:
    starts = [(start_of(result).timestamp(), result.seconds_with_waits) for result in results]
    return busy_seconds((start, start + seconds) for start, seconds in starts)


def address_of(usage: Usage, settings: Settings) -> str | None:
    return settings.address if settings.is_model_of(usage) else None


def start_of(result: Result) -> datetime:
    """A table from release 0.3 or before has no times, and gets today's prices."""
    return datetime.fromisoformat(result.started) if result.started else datetime.now(UTC).replace(hour=12)
