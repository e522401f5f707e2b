"""What a run says of itself: its size and price as it starts, and then its progress."""

import time
from collections import Counter
from statistics import fmean

from inspect_ai.log import EvalSpec
from inspect_ai.model import Model, get_model_info
from inspect_ai.util import display_counter, display_type
from rich.markup import escape

from inspect_mrcr._util.console import duration, notify, printable
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.log_schema import RECORD_KEY
from inspect_mrcr.providers.model_facts import chosen_address
from inspect_mrcr.providers.price_book import PriceBook, inspects_price
from inspect_mrcr.runtime.forecast import Forecast, Range
from inspect_mrcr.runtime.timing import Work, fit_timing

SECONDS_BETWEEN_UPDATES, SECONDS_BETWEEN_LINES = 2, 60
# A run is large if it has more prompt tokens than this, and more rows a bin than the smaller run that it suggests.
LARGE_TOKENS, FEW_PER_BIN = 20_000_000, 5


def run_name(spec: EvalSpec) -> str:
    return printable(f"{spec.model}, {(spec.metadata or {})[RECORD_KEY]['needles']} needles")


def announce(name: str, news: str) -> None:
    """The full-screen display hides what is printed, so its footer has this until there is more to say."""
    display_counter(escape(name), escape(news))
    if display_type() != "none":
        notify(f"{name}: {news}")


class Progress:
    """It goes by tokens, since rows differ 200-fold in length and a count of them says little."""

    def __init__(self, name: str, requests: list[Entry], window: int | None) -> None:
        """`requests` has an entry for each epoch. Rows beyond the window take no time, so they aren't counted."""
        self._name = name
        self._entries = {entry.id: entry for entry in requests if not window or entry.prompt_tokens <= window}
        self._left = Counter(entry.id for entry in requests if entry.id in self._entries)
        self._requests_left = self._left.total()
        self._total = self._tokens_left()
        self._row_starts: dict[tuple[str, int], float] = {}
        self._timed: list[tuple[Work, float]] = []
        self._scores: list[float] = []
        self._started = self._last_line = time.monotonic()
        self._last_update = 0.0

    def start(self, row: str, epoch: int) -> None:
        self._row_starts[row, epoch] = time.monotonic()

    def note_score(self, score: float) -> None:
        """Inspect's progress line shows `overall`, in which a row that is still to come counts as 0."""
        self._scores.append(score)

    def finish(self, row: str, epoch: int, was_answered: bool) -> None:
        now = time.monotonic()
        started = self._row_starts.pop((row, epoch), now)
        if not self._left[row]:
            return
        self._left[row] -= 1
        self._requests_left -= 1
        if was_answered:
            self._timed.append((_work(self._entries[row]), now - started))
        is_last = not self._requests_left
        if is_last or now - self._last_update > SECONDS_BETWEEN_UPDATES:
            self._show(now, is_last)

    def _show(self, now: float, is_last: bool) -> None:
        self._last_update = now
        text = self._text(now - self._started)
        display_counter(escape(self._name), text)
        # The plain display has no counters.
        if display_type() == "plain" and (is_last or now - self._last_line > SECONDS_BETWEEN_LINES):
            self._last_line = now
            notify(f"{self._name}: {text}.")

    def _tokens_left(self) -> int:
        return sum(self._entries[row].prompt_tokens * count for row, count in self._left.items())

    def _text(self, elapsed: float) -> str:
        left = self._tokens_left()
        text = f"{1 - left / self._total:.0%} of {self._total:,} tokens"
        if left and self._scores:
            text += f", scoring {fmean(self._scores):.2f} so far"
        if not left or not (timing := fit_timing(self._timed)):
            return text
        # The fit says how much work is left, and the clock how fast work gets done, however many rows run at once.
        done = sum(timing.seconds(work) for work, _ in self._timed)
        to_do = sum(count * timing.seconds(_work(self._entries[row])) for row, count in self._left.items())
        return f"{text}, about {duration(elapsed * to_do / done)} left"


def _work(entry: Entry) -> Work:
    return Work.of(entry.prompt_tokens, entry.answer_tokens)


def cost_of(requests: list[Entry], model: Model, is_deepminds: bool, window: int | None, batch: bool) -> Range | None:
    """The range that `mrcr plan` would give. `window` is the one that the server says it has."""
    address = chosen_address(model)
    info = get_model_info(model)
    given = inspects_price(info.cost.model_dump()) if info and info.cost else None
    price = PriceBook({"": given} if given else {}).price_of(str(model), address)
    return Forecast(str(model), address, price, is_deepminds, window, wants_batches=batch).cost(requests)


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
