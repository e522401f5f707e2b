"""What top-ups may spend on each side, in tokens, dollars or time, and what they have spent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from inspect_mrcr._util.console import duration
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.budget import Meter, TimeMeter
from inspect_mrcr.options.values import Typed, parse_seconds, parse_size
from inspect_mrcr.providers.forecast import Forecast
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.comparing.sides import SIDES
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.spending import Spending, address_of, seconds_spent, start_of, top_up_spending
from inspect_mrcr.toolbox.planning.pilot import forecast_for_more
from inspect_mrcr.toolbox.report.wording import joined

# Few of the writings are longer than this, in tokens.
LONG_ANSWER = 1000

RowsByBin = Mapping[Bin, list[Entry]]


@dataclass(frozen=True)
class Budget(ABC):
    limit: float

    @abstractmethod
    def spent(self, run: Run) -> float: ...

    @abstractmethod
    def foreseen(self, run: Run, requests: list[Entry]) -> float:
        """About what these requests would spend. It only sizes a step, and the meter is what holds the budget."""

    @abstractmethod
    def row_costs(self, run: Run, rows: RowsByBin) -> dict[Bin, float]:
        """What one of each bin's rows takes, going by the run so far. It is 0 where nothing shows that."""

    @abstractmethod
    def meter(self, run: Run, left: float) -> Meter: ...

    @abstractmethod
    def doubled(self) -> dict[str, object]:
        """Twice this budget, as a flag's name and value."""


class TokenBudget(Budget):
    def spent(self, run: Run) -> float:
        return sum(usage.sent for result in run.top_up_requests for usage in result.attempts)

    def foreseen(self, run: Run, requests: list[Entry]) -> float:
        """A solver may send a row several times."""
        sent = [result for result in run.requests if result.attempts]
        tokens = sum(usage.sent for result in sent for usage in result.attempts)
        times_sent = tokens / sum(result.prompt_tokens for result in sent) if sent else 1
        return times_sent * sum(entry.prompt_tokens for entry in requests)

    def row_costs(self, run: Run, rows: RowsByBin) -> dict[Bin, float]:
        return {bin: self.foreseen(run, entries) / len(entries) for bin, entries in rows.items()}

    def meter(self, run: Run, left: float) -> Meter:
        return Meter(left, cost_of=lambda usage: usage.sent)

    def doubled(self) -> dict[str, object]:
        return {"budget_tokens": 2 * self.limit}


class TimeBudget(Budget):
    def spent(self, run: Run) -> float:
        return seconds_spent(run.top_up_requests)

    def foreseen(self, run: Run, requests: list[Entry]) -> float:
        """Nothing, since a server's first rows say too little of its pace. Steps go on until the time is up."""
        return 0

    def row_costs(self, run: Run, rows: RowsByBin) -> dict[Bin, float]:
        if not run.shares_chats:
            forecast = forecast_for_more(run, PriceBook())  # rows overlap, so their own times have to be fitted
            return {bin: (forecast.seconds(entries) or 0) / len(entries) for bin, entries in rows.items()}
        # Shared chats go one at a time, so the clock shows what they take, with or without a cache.
        bought = {bin: [result for result in run.top_up_requests if result.bin == bin] for bin in rows}
        return {bin: seconds_spent(results) / max(1, len(results)) for bin, results in bought.items()}

    def meter(self, run: Run, left: float) -> Meter:
        return TimeMeter(left)

    def doubled(self) -> dict[str, object]:
        return {"budget_time": f"{2 * self.limit / 60:g}m" if self.limit >= 60 else f"{2 * self.limit:g}s"}


@dataclass(frozen=True)
class DollarBudget(Budget):
    prices: PriceBook

    def spent(self, run: Run) -> float:
        if not (bought := run.top_up_requests):
            return 0
        forecast = self._forecast(run)
        return sum(self._cost(usage, run, forecast, start_of(result)) for result in bought for usage in result.attempts)

    def foreseen(self, run: Run, requests: list[Entry]) -> float:
        cost = self._forecast(run).cost(requests)
        return cost.most if cost else math.inf

    def row_costs(self, run: Run, rows: RowsByBin) -> dict[Bin, float]:
        forecast = forecast_for_more(run, self.prices)
        costs = {bin: forecast.cost(entries) for bin, entries in rows.items()}
        return {bin: cost.expected / len(rows[bin]) if cost else 0 for bin, cost in costs.items()}

    def meter(self, run: Run, left: float) -> Meter:
        forecast = self._forecast(run)
        return Meter(left, cost_of=lambda usage: self._cost(usage, run, forecast, datetime.now(UTC)))

    def doubled(self) -> dict[str, object]:
        return {"budget": f"{2 * self.limit:g}"}

    def _forecast(self, run: Run) -> Forecast:
        forecast = forecast_for_more(run, self.prices)
        if not forecast.price:
            raise MrcrError(f"--budget needs a price for {run.settings.model}. Give --price, or --budget-tokens.")
        return forecast

    def _cost(self, usage: Usage, run: Run, forecast: Forecast, when: datetime) -> float:
        """An attempt with no token count is taken to be a long one, and one with no price gets the forecast's."""
        if not usage.is_counted:
            output = usage.requests * (LONG_ANSWER + forecast.reasoning)
            usage = replace(usage, fresh=round(usage.sent * forecast.ratio.most), output=output)
        dollars = self.prices.dollars(usage, address_of(usage, run.settings), when)
        return forecast.price.dollars(usage) if forecast.price and math.isnan(dollars) else dollars


def budget_of(top_up: bool, dollars: float | None, tokens: Typed, time: str | None, prices: PriceBook) -> Budget | None:
    given: list[Budget] = []
    if dollars is not None:
        given.append(DollarBudget(dollars, prices))
    if (size := parse_size("budget_tokens", tokens)) is not None:
        given.append(TokenBudget(size))
    if (seconds := parse_seconds("budget_time", time)) is not None:
        given.append(TimeBudget(seconds))
    if given and not top_up:
        raise MrcrError("A budget is for --top-up. Add that, or leave the budget out.")
    if top_up and not (len(given) == 1 and given[0].limit > 0):
        raise MrcrError(
            "--top-up buys rows, so it needs one budget: --budget-tokens 20m, --budget-time 30m or --budget DOLLARS."
        )
    return given[0] if given else None


def spent_by_side(pairs: list[tuple[Run, Run]], prices: PriceBook) -> dict[str, Spending]:
    """It leaves out a side for which nothing was bought."""
    spent = {side: top_up_spending([pair[place] for pair in pairs], prices) for place, side in enumerate(SIDES)}
    return {side: spending for side, spending in spent.items() if spending.tokens_sent}


def spent_lines(spent: dict[str, Spending]) -> Iterator[str]:
    for side, spending in spent.items():
        amounts = [f"{spending.tokens_sent:,} tokens sent"]
        if spending.tokens_computed is not None:
            amounts.append(f"{spending.tokens_computed:,} computed by the server's count")
        if spending.output_tokens:
            amounts.append(f"{spending.output_tokens:,} of output")
        if spending.dollars is not None:
            amounts.append(f"${spending.dollars:,.2f}")
        amounts.append(duration(spending.seconds))
        yield f"Spent on the {side}: {joined(amounts)}."
