"""What top-ups may spend on each side, earlier calls included."""

import math
from dataclasses import dataclass

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.commands.forecast import Forecast
from inspect_mrcr.data.entries import Entry
from inspect_mrcr.ledger.records import Status
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.ledger.spending import dollars_spent
from inspect_mrcr.runtime.providers.prices import PriceBook


@dataclass(frozen=True)
class Budget:
    limit: float
    prices: PriceBook | None
    """With prices, the limit is in dollars. Without, it is in prompt tokens."""

    def show(self, amount: float) -> str:
        return f"${amount:,.2f}" if self.prices else f"{amount:,.0f} tokens"

    def most_for(self, run: Run, requests: list[Entry]) -> float:
        if not (self.prices and requests):
            return sum(entry.prompt_tokens for entry in requests)
        if not (cost := Forecast.for_more_of(run, self.prices).cost(requests)):
            raise MrcrError(f"--budget needs a price for {run.settings.model}. Give --price, or --budget-tokens.")
        return cost.most

    def spent(self, run: Run, entries: dict[str, Entry]) -> float:
        """A request with no token count is taken to have cost the most that it could."""
        total = 0.0
        for result in {result.request: result for log in run.all_logs if log.top_up for result in log.results}.values():
            was_answered = bool(result.usage) or result.status is not Status.FAILED
            dollars = dollars_spent(result, run.settings, self.prices) if self.prices else math.nan
            if result.usage and not math.isnan(dollars):
                total += dollars
            elif was_answered or result.broken_off or result.unknown_attempts:
                total += self.most_for(run, [entries[result.row]])
        return total
