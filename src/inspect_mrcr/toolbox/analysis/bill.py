"""What a run cost, and what could not be counted."""

import math
from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from inspect_mrcr.runtime.providers.price_book import PriceBook
from inspect_mrcr.runtime.providers.prices import Price
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.spending import dollars_spent, start_of


class Uncounted(NamedTuple):
    attempts: int
    """Timed out or broken off, with no token count."""
    replies: int
    """With no token count."""
    has_open_log: bool
    """Requests were under way when it ended."""


class Bill:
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
    def uncounted(self) -> Uncounted:
        failed = [usage for result in self._requests for usage in result.attempts if not usage.is_answer]
        return Uncounted(
            attempts=sum(usage.requests for usage in failed if not usage.is_counted),
            replies=sum(result.status is Status.SCORED and not result.usage for result in self._requests),
            has_open_log=any(log.was_killed for log in self._run.logs),
        )
