"""What a run says of itself as it starts: its size, and the range of costs that `mrcr plan` would give."""

from inspect_ai.log import EvalSpec
from inspect_ai.model import Model, get_model_info
from inspect_ai.util import display_counter, display_type
from rich.markup import escape

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.log_schema import RECORD_KEY
from inspect_mrcr.providers.forecast import Forecast
from inspect_mrcr.providers.model_facts import chosen_address
from inspect_mrcr.providers.price_book import PriceBook, inspects_price
from inspect_mrcr.rules.protocols import DEEPMIND_TASK, LabProtocol

# A run is large if it has more prompt tokens than this, and more rows a bin than the smaller run that it suggests.
LARGE_TOKENS, FEW_PER_BIN = 20_000_000, 5


def announce(spec: EvalSpec, news: str) -> None:
    name = printable(f"{spec.model}, {(spec.metadata or {})[RECORD_KEY]['needles']} needles")
    if display_type() == "full":  # it hides what is printed
        display_counter(escape(name), escape(news))
    if display_type() != "none":
        notify(f"{name}: {news}")


def forecast_for(model: Model, protocol: LabProtocol, served_window: int | None, is_batched: bool) -> Forecast:
    address, info = chosen_address(model), get_model_info(model)
    given = {"": inspects_price(info.cost.model_dump())} if info and info.cost else {}
    price = PriceBook(given).price_of(str(model), address)
    return Forecast(str(model), address, price, protocol.task == DEEPMIND_TASK, served_window, wants_batches=is_batched)


def size_words(requests: list[Entry], forecast: Forecast) -> str:
    """`requests` has an entry for each epoch of each row."""
    rows, tokens = len({entry.id for entry in requests}), sum(entry.prompt_tokens for entry in requests)
    words = f"{rows:,} rows" if rows > 1 else "1 row"
    if len(requests) > rows:
        words += f" in {len(requests):,} requests"
    words += f" with {tokens:,} prompt tokens"
    words += f", for {cost.in_dollars}." if (cost := forecast.cost(requests)) else "."
    if tokens > LARGE_TOKENS and rows > FEW_PER_BIN * len({entry.bin for entry in requests}):
        words += f" For a smaller run, give -T per_bin={FEW_PER_BIN}."
    elif tokens > LARGE_TOKENS:
        words += " For a smaller run, choose shorter rows with -T bins=."
    return words
