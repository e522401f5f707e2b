"""What a run tells its user: its size and price as it starts, and any set-up that costs rows or points."""

import math

from inspect_ai.log import EvalSpec
from inspect_ai.model import get_model_info
from inspect_ai.scorer import Score
from inspect_ai.util import display_counter, display_type
from rich.markup import escape

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.wrapper import Guard
from inspect_mrcr.log_schema import NOT_OWN, RECORD_KEY, ScoreMetadata, scores_by_metric
from inspect_mrcr.providers.addresses import chosen_address
from inspect_mrcr.providers.forecast import Forecast
from inspect_mrcr.providers.model_facts import advertised_window
from inspect_mrcr.providers.price_book import PriceBook, inspects_price
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.outcomes import Outcome, problem_of

REPLIES_ARE_NOT_OWN = (
    "Replies from Inspect's cache or from a fallback model are not this model's own, and are unscored. "
    "`mrcr resume LOGS` asks the model itself."
)
SEVERAL_ANSWERERS = (
    "Several models or hosts are answering, so this score mixes them. `mrcr report LOGS` gives the score of each. "
    "Behind a gateway, pin one model and one provider."
)
_WINDOW_SETTING: dict[ServerKind | None, str] = {
    ServerKind.OLLAMA: " (OLLAMA_CONTEXT_LENGTH)",
    ServerKind.LLAMA_CPP: " (-c, with -np 1)",
    ServerKind.TRANSFORMERS: " (-M max_position_embeddings=)",
    ServerKind.VLLM: " (--max-model-len)",
    ServerKind.SGLANG: " (--context-length)",
}


def announce(spec: EvalSpec, news: str) -> None:
    name = printable(f"{spec.model}, {(spec.metadata or {})[RECORD_KEY]['needles']} needles")
    if display_type() == "full":  # it hides what is printed
        display_counter(escape(name), escape(news))
    if display_type() != "none":
        notify(f"{name}: {news}")


def size_and_price(guard: Guard, requests: list[Entry], is_deepminds: bool, is_batched: bool) -> str:
    """The range is the one that `mrcr plan` would give. `requests` has an entry for each epoch of each row."""
    model, address, info = str(guard.model), chosen_address(guard.model), get_model_info(guard.model)
    given = {"": inspects_price(info.cost.model_dump())} if info and info.cost else {}
    price = PriceBook(given).price_of(model, address)
    forecast = Forecast(model, address, price, is_deepminds, guard.lookup.server.window, wants_batches=is_batched)

    rows, tokens = len({entry.id for entry in requests}), sum(entry.prompt_tokens for entry in requests)
    words = f"{rows:,} rows" if rows > 1 else "1 row"
    if len(requests) > rows:
        words += f" in {len(requests):,} requests"
    words += f" with {tokens:,} prompt tokens"
    return f"{words}, for {cost.in_dollars}." if (cost := forecast.cost(requests)) else f"{words}."


def warn_if_most_overflow(guard: Guard, entries: list[Entry]) -> None:
    window = guard.lookup.server.window or advertised_window(str(guard.model)) or math.inf
    if 2 * (too_long := sum(entry.length > window for entry in entries)) > len(entries):
        guard.warn(
            f"{too_long:,} of the {len(entries):,} rows selected are longer than its window of {window:,} tokens, "
            f"and are likely to go unscored. {_overflow_cure(guard)}"
        )


def warn_of_score(guard: Guard, score: Score, asked_needle: int | None) -> None:
    if score.reason == NOT_OWN and not guard.change_of_model:
        guard.warn(REPLIES_ARE_NOT_OWN)
    if score.reason == Outcome.CONTEXT_OVERFLOW:
        guard.warn(f"Rows overflow the window, and are unscored. {_overflow_cure(guard)}")
    if score.metadata and not math.isnan(score.as_float()):
        found = ScoreMetadata(**score.metadata)
        scores = scores_by_metric(score.as_float(), found, asked_needle)
        if problem := problem_of(found.outcome, scores, found.stray_opening):
            guard.warn(problem.words())


def _overflow_cure(guard: Guard) -> str:
    return (
        f"If the model takes more, raise the window{_WINDOW_SETTING.get(guard.lookup.server.kind, '')} and run "
        "`mrcr resume LOGS --overflow`. If not, start a new run of shorter rows, with -T bins=."
    )
