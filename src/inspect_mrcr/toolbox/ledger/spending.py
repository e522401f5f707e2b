"""What results cost, in tokens, dollars and time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime

from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.providers.prices import Price
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.ledger.records import Result, Settings, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.planning.timing import busy_seconds


@dataclass(frozen=True)
class Spending:
    tokens_sent: int
    """Prompt tokens by our count, in every attempt."""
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
    """It includes attempts that were broken off. It is NaN if a price is unknown, or no usage was reported."""
    costs = [prices.dollars(usage, address_of(usage, settings), start_of(result)) for usage in result.counted_attempts]
    return sum(costs) if costs else math.nan


def seconds_spent(results: Iterable[Result]) -> float:
    starts = [(start_of(result).timestamp(), result.seconds_with_waits) for result in results]
    return busy_seconds((start, start + seconds) for start, seconds in starts)


def address_of(usage: Usage, settings: Settings) -> str | None:
    return settings.address if settings.is_model_of(usage) else None


def start_of(result: Result) -> datetime:
    """A table that has no times gets today's prices."""
    return datetime.fromisoformat(result.started) if result.started else datetime.now(UTC).replace(hour=12)


class Bill:
    """What a run cost."""

    def __init__(self, run: Run, prices: PriceBook) -> None:
        self._run, self._requests = run, run.requests
        self._by_row: dict[str, float] = defaultdict(float)
        self.prices: dict[str | None, Price] = {}
        """The latest that its model was priced at, by service tier."""
        self.is_gateways = False
        """A gateway reported some or all of it."""
        for result in self._requests:
            if result.counted_attempts:
                self._by_row[result.row] += dollars_spent(result, run.settings, prices)
            for usage in result.counted_attempts:
                if prices.reported_dollars(usage) is not None:
                    self.is_gateways |= usage.billed is not None
                elif run.settings.is_model_of(usage):
                    self._note_price(prices, usage.service_tier, result)

    def _note_price(self, prices: PriceBook, service_tier: str | None, result: Result) -> None:
        settings = self._run.settings
        if price := prices.price_of(settings.model, settings.address, start_of(result), service_tier):
            self.prices[service_tier] = price

    def dollars(self, rows: Set[str] | None = None) -> float:
        """NaN if a price is unknown, or if no usage was reported."""
        costs = [cost for row, cost in self._by_row.items() if rows is None or row in rows]
        return math.fsum(costs) if costs else math.nan

    @property
    def lacks_a_price(self) -> bool:
        return any(map(math.isnan, self._by_row.values()))

    @property
    def uncounted_attempts(self) -> int:
        """Those that timed out or were broken off with no token count, and so may have cost more than is known."""
        failed = [usage for result in self._requests for usage in result.attempts if not usage.is_answer]
        return sum(usage.requests for usage in failed if not usage.is_counted)

    @property
    def uncounted_replies(self) -> int:
        return sum(result.status is Status.SCORED and not result.usage for result in self._requests)
