"""What a model's tokens cost, as users give it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml
from inspect_ai.model import ModelCost

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.options import as_typed

Prices = Mapping[str, Sequence[float] | str]
"""By model, dollars for a million tokens: input and output, and optionally a cache read and a cache write."""

# What OpenAI, Anthropic and Google charge for a batch.
BATCH_SHARE = 0.5
_FIELDS = ("input", "output", "input_cache_read", "input_cache_write")


def read_prices(prices: Prices | None, model_cost_config: str | Path | None) -> dict[str, ModelCost]:
    """`model_cost_config` is the file that Inspect's flag of that name reads. `prices` override it."""
    from_file = _read_file(Path(model_cost_config)) if model_cost_config else {}
    return from_file | {model: _parse(as_typed(price)) for model, price in (prices or {}).items()}


def dollars(price: ModelCost, fresh: float, output: float, cache_read: float = 0, cache_write: float = 0) -> float:
    cached = cache_read * price.input_cache_read + cache_write * price.input_cache_write
    return (fresh * price.input + output * price.output + cached) / 1e6


def _parse(text: str) -> ModelCost:
    try:
        numbers = [float(part.strip().removeprefix("$")) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not (2 <= len(numbers) <= len(_FIELDS) and all(0 <= number < 1e6 for number in numbers)):
        raise MrcrError(
            f"{text} is not a price. Give dollars for a million input and output tokens, like 2.50,10, "
            "and after them those of a cache read and a cache write if they differ from the input's."
        )
    while len(numbers) < len(_FIELDS):  # the cache is priced as input, unless its prices are given
        numbers.append(numbers[0])
    return ModelCost(**dict(zip(_FIELDS, numbers, strict=True)))


def _read_file(path: Path) -> dict[str, ModelCost]:
    try:
        costs = yaml.safe_load(path.expanduser().read_bytes())  # JSON is YAML too
        # Inspect demands the cache's prices, so a file may say 0 for "does not apply". No cache write is free.
        return {
            model: _parse(
                as_typed([cost["input"], cost["output"], *(cost.get(n) or cost["input"] for n in _FIELDS[2:])])
            )
            for model, cost in costs.items()
        }
    except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError, MrcrError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not in the expected form"
        raise MrcrError(
            f"Could not read prices from {path}: {cause}. It must be YAML or JSON that gives each model its "
            '`input` and `output` in dollars for a million tokens: {"openai/gpt-4.1": {"input": 2, "output": 8}}.'
        ) from error


def price_of(prices: Mapping[str, ModelCost], model: str) -> ModelCost | None:
    """A price under the empty name is for every model that has none of its own."""
    return prices.get(model) or prices.get("")
