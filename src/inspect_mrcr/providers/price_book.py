"""A model's price: the one that the user gave, or else its provider's list price."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import clean_text
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.providers.prices import Price, Tier, listed_price
from inspect_mrcr.providers.table import provider_facts
from inspect_mrcr.rules.usage import Usage

Prices = Mapping[str, Sequence[float] | str]
"""By model, dollars for a million tokens: input and output, and optionally a cache read and a cache write.

As text, higher tiers may follow: `2.5,15/272k:5,22.5`. The word `list` asks for the list price at any address.
"""


@dataclass(frozen=True)
class PriceBook:
    given: Mapping[str, Price | None] = field(default_factory=dict)
    """By a model's name as a report has it. The empty name stands for every other, and None for the list price."""

    def price_of(
        self, model: str, address: str | None, when: datetime | None = None, service_tier: str | None = None
    ) -> Price | None:
        """With no time, it is today's at noon. A price that was given gets the model's listed discount in a batch."""
        hour = (when or datetime.now(UTC).replace(hour=12)).replace(minute=0, second=0, microsecond=0)
        if (name := self._name_for(model)) is None:
            return listed_price(model, address, hour, service_tier)
        if not (price := self.given[name]):
            return listed_price(model, None, hour, service_tier)
        listed = provider_facts(model).has_batches and listed_price(model, None, hour, None)
        return replace(price, batch_share=listed.batch_share) if listed else price

    def dollars(self, usage: Usage, address: str | None, when: datetime) -> float:
        """NaN if nothing gives it a price."""
        if (reported := self.reported_dollars(usage)) is not None:
            return reported
        price = self.price_of(usage.model, address, when, usage.service_tier)
        return price.dollars(usage) if price else math.nan

    def reported_dollars(self, usage: Usage) -> float | None:
        """A gateway's bill or the log's own cost, unless the user has asked for another price."""
        if (name := self._name_for(usage.model)) is None:
            return usage.billed or usage.logged_cost
        return None if self.given[name] else usage.billed

    def _name_for(self, model: str) -> str | None:
        return next((name for name in (clean_text(model), "") if name in self.given), None)


def read_prices(prices: Prices | None, model_cost_config: str | Path | None) -> PriceBook:
    """`model_cost_config` is the file that Inspect's flag of that name reads. `prices` override it."""
    in_file = _read_file(Path(model_cost_config)) if model_cost_config else {}
    typed = {model: _parse(as_typed(price).strip().lower()) for model, price in (prices or {}).items()}
    return PriceBook({clean_text(str(model)): price for model, price in (in_file | typed).items()})


def _parse(text: str) -> Price | None:
    try:
        tiers = (tier.split(":") for tier in f"0:{text}".split("/"))
        return None if text == "list" else _price([(above, rates.split(",")) for above, rates in tiers], "with --price")
    except ValueError as error:
        raise MrcrError(
            f"{text} is not a price. Give dollars for a million input and output tokens, like 2.50,15, and after them "
            "those of a cache read and a cache write if they differ. A higher tier follows as in 2.50,15/272k:5,22.50."
        ) from error


def _read_file(path: Path) -> dict[str, Price]:
    try:
        costs = yaml.safe_load(path.expanduser().read_bytes())  # JSON is YAML too
        return {model: inspects_price(cost, f"in {path.name}") for model, cost in costs.items()}
    except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not in the expected form"
        raise MrcrError(
            f"Could not read prices from {path}: {cause}. It must be YAML or JSON that gives each model its "
            '`input` and `output` in dollars for a million tokens: {"openai/gpt-5.4": {"input": 2.5, "output": 15, '
            '"tiers": [{"above": 272000, "input": 5, "output": 22.5}]}}.'
        ) from error


def inspects_price(cost: dict[str, Any], where: str = "to Inspect") -> Price:
    """Inspect demands the cache's prices, so a file may say 0 for "does not apply". No cache write is free."""
    tiers = []
    for tier in [cost | {"above": 0}, *cost.get("tiers", [])]:
        cache_rates = [tier.get(name) or tier["input"] for name in ("input_cache_read", "input_cache_write")]
        tiers.append((tier["above"], [tier["input"], tier["output"], *cache_rates]))
    return _price(tiers, where)


def _price(typed: Iterable[tuple[object, Sequence[object]]], where: str) -> Price:
    """From each tier's threshold and rates. Here k is 1,000, as it is on the providers' price pages."""
    tiers: dict[float, Tier] = {}
    for threshold, typed_rates in typed:
        above = float(str(threshold).lower().replace(",", "").replace("k", "e3").replace("m", "e6"))
        rates = [float(str(rate).strip().removeprefix("$")) for rate in typed_rates]
        is_plausible = 2 <= len(rates) <= 4 and all(0 <= rate < 1e6 for rate in rates)
        if not is_plausible or above in tiers or (tiers and not 1000 <= above < 1e9):
            raise ValueError(threshold, rates)
        rates += [rates[0]] * (4 - len(rates))  # by default the cache is priced as input
        tiers[above] = Tier(round(above), *rates)
    return Price(tuple(sorted(tiers.values())), f"given {where}")
