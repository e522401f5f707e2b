"""What a run says of itself: its size and price as it starts, and then its progress."""

import time

from inspect_ai.log import EvalSpec
from inspect_ai.model import Model, get_model_info
from inspect_ai.util import display_counter, display_type
from rich.markup import escape

from inspect_mrcr._util.console import duration, notify, printable
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.log_schema import RECORD_KEY
from inspect_mrcr.providers.forecast import Forecast
from inspect_mrcr.providers.model_facts import chosen_address
from inspect_mrcr.providers.price_book import PriceBook, inspects_price
from inspect_mrcr.rules.protocols import DEEPMIND_TASK, LabProtocol

SECONDS_BETWEEN_LINES = 60
# A run is large if it has more prompt tokens than this, and more rows a bin than the smaller run that it suggests.
LARGE_TOKENS, FEW_PER_BIN = 20_000_000, 5
# Short rows end first, so the pace says little until this share of the tokens is done.
TELLING_SHARE = 0.05


def announce(spec: EvalSpec, news: str) -> None:
    """The full-screen display hides what is printed, so its footer has this until there is more to say."""
    display_counter(escape(_run_name(spec)), escape(news))
    if display_type() != "none":
        notify(f"{_run_name(spec)}: {news}")


def _run_name(spec: EvalSpec) -> str:
    return printable(f"{spec.model}, {(spec.metadata or {})[RECORD_KEY]['needles']} needles")


class Progress:
    """It goes by tokens, since rows differ 200-fold in length and a count of them says little."""

    def __init__(self, spec: EvalSpec, requests: list[Entry], window: int | None) -> None:
        """`requests` has an entry for each epoch of each row."""
        self._spec, self._requests, self._window = spec, requests, window
        self._total = self._left = sum(map(self._work, requests))
        self._done = 0
        self._started = self._last_line = time.monotonic()

    def _work(self, entry: Entry) -> int:
        """A row beyond the window takes no time."""
        return 0 if self._window and entry.prompt_tokens > self._window else entry.prompt_tokens

    def announce_size(self, model: Model, protocol: LabProtocol, served_window: int | None, is_batched: bool) -> None:
        """With the range of costs that `mrcr plan` would give."""
        address, info = chosen_address(model), get_model_info(model)
        given = {"": inspects_price(info.cost.model_dump())} if info and info.cost else {}
        price = PriceBook(given).price_of(str(model), address)
        is_deepminds = protocol.task == DEEPMIND_TASK
        forecast = Forecast(str(model), address, price, is_deepminds, served_window, wants_batches=is_batched)

        requests, cost = self._requests, forecast.cost(self._requests)
        rows, tokens = len({entry.id for entry in requests}), sum(entry.prompt_tokens for entry in requests)
        words = f"{rows:,} rows" if rows > 1 else "1 row"
        if len(requests) > rows:
            words += f" in {len(requests):,} requests"
        words += f" with {tokens:,} prompt tokens"
        words += f", for {cost.in_dollars}." if cost else "."
        if tokens > LARGE_TOKENS and rows > FEW_PER_BIN * len({entry.bin for entry in requests}):
            words += f" For a smaller run, give -T per_bin={FEW_PER_BIN}."
        elif tokens > LARGE_TOKENS:
            words += " For a smaller run, choose shorter rows with -T bins=."
        announce(self._spec, words)

    def note_end(self, entry: Entry, is_from_earlier_log: bool = False) -> None:
        if not (work := self._work(entry)):
            return
        self._left = max(0, self._left - work)
        if is_from_earlier_log:
            return
        self._done += work
        now = time.monotonic()
        text = f"{1 - self._left / self._total:.0%} of {self._total:,} tokens"
        if self._left and self._done >= TELLING_SHARE * self._left:
            text += f", about {duration((now - self._started) * self._left / self._done)} left"
        display_counter(escape(_run_name(self._spec)), text)
        # The plain display has no counters.
        if display_type() == "plain" and (not self._left or now - self._last_line > SECONDS_BETWEEN_LINES):
            self._last_line = now
            notify(f"{_run_name(self._spec)}: {text}.")
