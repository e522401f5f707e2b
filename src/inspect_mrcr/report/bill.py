"""What a run cost, and what could not be counted."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from inspect_mrcr.ledger.records import Status
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.ledger.spending import dollars_spent, price_paid
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.runtime.providers.prices import PriceBook


class Bill:
    def __init__(self, run: Run, prices: PriceBook) -> None:
        self._run, self._requests = run, run.requests
        self._by_bin: dict[Bin, float] = defaultdict(float)
        billed = [result for result in self._requests if result.usage or result.broken_off]
        for result in billed:
            self._by_bin[result.bin] += dollars_spent(result, run.settings, prices)
        self.price = price_paid(run.settings.model, billed[-1], run.settings, prices) if billed else None
        if any(usage.logged_cost is not None for result in billed[-1:] for usage in result.usage) and not prices.given:
            self.price = None  # the log's own costs were used

    def dollars(self, bins: Iterable[Bin] | None = None) -> float:
        """It is NaN if a price is unknown, or if no usage was reported."""
        costs = [self._by_bin[bin] for bin in bins or self._by_bin if bin in self._by_bin]
        return sum(costs) if costs else math.nan

    def uncounted(self) -> Iterator[str]:
        if attempts := sum(result.unknown_attempts for result in self._requests):
            yield f"attempts that timed out or broke off with no token count ({attempts:,})"
        if replies := sum(result.status is Status.SCORED and not result.usage for result in self._requests):
            yield f"replies that came with no token count ({replies:,})"
        if any(log.is_open for log in self._run.logs):
            yield "requests that were under way when its log ended"
