"""A model's price: the one that the user gave, or else its provider's list price."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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

LIST = "list"
_CACHE_FIELDS = ("input_cache_read", "input_cache_write")


@dataclass(frozen=True)
class PriceBook:
    given: Mapping[str, Price | None] = field(default_factory=dict)
    """The empty name stands for every model that has no entry, and None for the list price."""

    def given_price(self, model: str) -> Price | None:
        return self.given.get(self._entry_for(model) or "")

    def price_of(
        self, model: str, address: str | None, when: datetime | None = None, service_tier: str | None = None
    ) -> Price | None:
        """With no time, it is today's at noon. A price that was given gets the model's listed discount in a batch."""
        hour = (when or datetime.now(UTC).replace(hour=12)).replace(minute=0, second=0, microsecond=0)
        if price := self.given_price(model):
            listed = listed_price(model, None, hour, None) if provider_facts(model).has_batches else None
            return price.with_batch_share(listed.batch_share) if listed else price
        return listed_price(model, None if self._has_entry(model) else address, hour, service_tier)

    def dollars(self, usage: Usage, address: str | None, when: datetime) -> float:
        """NaN if nothing gives it a price."""
        if (reported := self.reported_dollars(usage)) is not None:
            return reported
        price = self.price_of(usage.model, address, when, usage.service_tier)
        return price.dollars(usage) if price else math.nan

    def reported_dollars(self, usage: Usage) -> float | None:
        """A gateway's bill or the log's own cost, unless the user has asked for another price."""
        if self.given_price(usage.model):
            return None
        return usage.billed or (None if self._has_entry(usage.model) else usage.logged_cost)

    def _has_entry(self, model: str) -> bool:
        return self._entry_for(model) is not None or "" in self.given

    def _entry_for(self, model: str) -> str | None:
        """Compares cleaned names, since a report hides a checkpoint's folder and a request doesn't."""
        return next((name for name in self.given if clean_text(name) == clean_text(model)), None)


def read_prices(prices: Prices | None, model_cost_config: str | Path | None) -> PriceBook:
    """`model_cost_config` is the file that Inspect's flag of that name reads. `prices` override it."""
    given: dict[str, Price | None] = {**_read_file(Path(model_cost_config))} if model_cost_config else {}
    for model, price in (prices or {}).items():
        text = as_typed(price).strip().lower()
        given[model] = None if text == LIST else _parse(text)
    return PriceBook(given)


def inspects_price(cost: dict[str, Any]) -> Price:
    """A price that Inspect has read from its `--model-cost-config`."""
    return _price([_tier_in_file(0, cost)], "given to Inspect")


def _parse(text: str) -> Price:
    try:
        first, *higher = text.split("/")
        tiers = [_tier(0, first.split(","))]
        for threshold, rates in (tier.split(":") for tier in higher):
            tiers.append(_tier(_threshold(threshold), rates.split(",")))
        return _price(tiers, "given with --price")
    except ValueError as error:
        raise MrcrError(
            f"{text} is not a price. Give dollars for a million input and output tokens, like 2.50,15, and after them "
            "those of a cache read and a cache write if they differ. A higher tier follows as in 2.50,15/272k:5,22.50."
        ) from error


def _threshold(typed: object) -> int:
    """Here k is 1,000, as it is on the providers' price pages."""
    if (tokens := int(re.sub("[,_]", "", str(typed).lower()).replace("k", "000").replace("m", "000000"))) < 1000:
        raise ValueError(typed)
    return tokens


def _tier(above: int, typed: Sequence[object]) -> Tier:
    rates = [float(str(rate).strip().removeprefix("$")) for rate in typed]
    if not (2 <= len(rates) <= 4 and all(0 <= rate < 1e6 for rate in rates)):
        raise ValueError(typed)
    while len(rates) < 4:  # the cache is priced as input, unless its prices are given
        rates.append(rates[0])
    return Tier(above, *rates)


def _price(tiers: list[Tier], source: str) -> Price:
    if len({tier.above for tier in tiers}) < len(tiers):
        raise ValueError(tiers)
    return Price(tuple(sorted(tiers)), source)


def _tier_in_file(above: int, cost: dict[str, Any]) -> Tier:
    # Inspect demands the cache's prices, so a file may say 0 for "does not apply". No cache write is free.
    return _tier(above, [cost["input"], cost["output"], *(cost.get(name) or cost["input"] for name in _CACHE_FIELDS)])


def _read_file(path: Path) -> dict[str, Price]:
    try:
        prices = {}
        for model, cost in yaml.safe_load(path.expanduser().read_bytes()).items():  # JSON is YAML too
            higher = [_tier_in_file(_threshold(each["above"]), each) for each in cost.get("tiers", [])]
            prices[model] = _price([_tier_in_file(0, cost), *higher], f"given in {path.name}")
        return prices
    except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not in the expected form"
        raise MrcrError(
            f"Could not read prices from {path}: {cause}. It must be YAML or JSON that gives each model its "
            '`input` and `output` in dollars for a million tokens: {"openai/gpt-5.4": {"input": 2.5, "output": 15, '
            '"tiers": [{"above": 272000, "input": 5, "output": 22.5}]}}.'
        ) from error
