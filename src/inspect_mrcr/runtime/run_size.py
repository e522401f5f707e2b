"""What a run says before its first request: its rows, its tokens and its price."""

from inspect_ai.model import Model, get_model_info

from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.runtime.forecast import Forecast, Range
from inspect_mrcr.runtime.providers.model_facts import chosen_address
from inspect_mrcr.runtime.providers.price_book import PriceBook, inspects_price

# A run is large if it has more prompt tokens than this, and more rows a bin than the smaller run that it suggests.
LARGE_TOKENS, FEW_PER_BIN = 20_000_000, 5


def cost_of(requests: list[Entry], model: Model, is_deepminds: bool, window: int | None, batch: bool) -> Range | None:
    """As `mrcr plan` gives it. `window` is the one that the server says it has."""
    address = chosen_address(model)
    info = get_model_info(model)
    given = inspects_price(info.cost.model_dump()) if info and info.cost else None
    price = PriceBook({"": given} if given else {}).price_of(str(model), address)
    return Forecast(str(model), address, price, None, is_deepminds, window, wants_batches=batch).cost(requests)


def size_words(requests: list[Entry], cost: Range | None) -> str:
    """`requests` has an entry for each epoch of each row."""
    rows = len({entry.id for entry in requests})
    tokens = sum(entry.prompt_tokens for entry in requests)
    words = f"{rows:,} rows" if rows > 1 else "1 row"
    if len(requests) > rows:
        words += f" in {len(requests):,} requests"
    words += f" with {tokens:,} prompt tokens"
    words += f", for {cost.in_dollars}." if cost else "."
    if tokens > LARGE_TOKENS and rows > FEW_PER_BIN * len({entry.bin for entry in requests}):
        words += f" For a smaller run, give -T per_bin={FEW_PER_BIN}."
    elif tokens > LARGE_TOKENS:
        words += " For a smaller run, choose shorter rows with -T bins=."
    return words
