"""What `plan_sweep` returns: sizes, costs and what they rest on. Throughout, None stands for unknown."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.providers.table import provider_facts
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate
from inspect_mrcr.toolbox.analysis.allocation import detectable_difference, half_width
from inspect_mrcr.toolbox.planning.choosing import weights_of
from inspect_mrcr.toolbox.planning.pilot import PilotedForecast
from inspect_mrcr.toolbox.planning.timing import FEWEST_TIMED_ROWS

# Beyond this many times the pilot's longest row, a time is only a rough guess.
FARTHEST_EXTRAPOLATION = 4
# Above this, enough of a pilot's rows ran at once to have slowed each other.
MOST_OVERLAP = 1.2


@dataclass(frozen=True)
class BinPlan:
    needles: int
    bin: str
    rows: int
    prompt_tokens: int
    answer_tokens: int


@dataclass(frozen=True)
class ModelPlan:
    model: str
    window: int | None
    fit: int | None
    borderline: int | None
    too_long: int | None
    prompt_tokens: int
    """By our count and over all epochs, for the rows that fit the window."""
    least_cost: float | None
    """The bottom of its range, in dollars."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """Both parts of `prompt_tokens`."""
    seconds: float | None = None
    """Only with a pilot."""
    remarks: tuple[str, ...] = ()
    """What the figures rest on."""
    most_cost: float | None = None
    expected_cost: float | None = None
    """Only with a pilot."""


@dataclass(frozen=True)
class SweepPlan:
    dataset: str
    revision: str
    bins: list[BinPlan]
    models: list[ModelPlan]
    command: str
    total_least_cost: float | None
    """For all the models together, if each has a price."""
    figure: str
    half_width: float
    """The most that its 95% interval reaches either way, for one needle count and independent rows."""
    detectable_difference: float
    """The difference between two models that four runs in five would show."""
    shares_chats: bool
    batch_rounds: int | None
    """About how many batches each model needs in turn, to stay within `batch_tokens`."""
    total_most_cost: float | None
    flip_rate: float | None
    """The share of rows that flipped between two runs of the pilot. `detectable_difference` rests on it."""
    report_command: str | None = None
    """The command that reports on the run at the plan's prices, if it was given any."""


def sweep_plan(
    sets: list[SelectedRows],
    forecasts: list[PilotedForecast],
    aggregate: Aggregate,
    command: str,
    report_command: str | None,
    flips: float | None,
    rounds: int | None,
) -> SweepPlan:
    entries = [entry for rows in sets for entry in rows.entries]
    models = [_model_plan(forecast, entries) for forecast in forecasts]
    all_are_priced = bool(forecasts) and all(forecast.price for forecast in forecasts)
    precisions = [(weights_of(rows, aggregate), Counter(entry.bin for entry in rows.entries)) for rows in sets]
    return SweepPlan(
        dataset=sets[0].store.provenance.dataset,
        revision=sets[0].store.provenance.revision,
        bins=[plan for rows in sets for plan in _bin_plans(rows)],
        models=models,
        command=command,
        report_command=report_command,
        total_least_cost=sum(plan.least_cost or 0 for plan in models) if all_are_priced else None,
        total_most_cost=sum(plan.most_cost or 0 for plan in models) if all_are_priced else None,
        figure=aggregate.name,
        half_width=max(half_width(*each) for each in precisions),
        detectable_difference=max(detectable_difference(*each, flips) for each in precisions),
        flip_rate=flips,
        shares_chats=any(entry.transcript for entry in entries),
        batch_rounds=rounds,
    )


def batch_rounds(sets: list[SelectedRows], forecasts: list[PilotedForecast], queue_limit: int) -> int:
    sizes = [entry.prompt_tokens for rows in sets for entry in rows.entries]
    if max(sizes) > queue_limit:
        raise MrcrError(
            f"A row of {max(sizes):,} tokens is above --batch-tokens. Leave such rows out with --max-row-tokens."
        )
    return max(math.ceil(forecast.epochs * sum(sizes) * forecast.ratio.most / queue_limit) for forecast in forecasts)


def _bin_plans(rows: SelectedRows) -> list[BinPlan]:
    plans = []
    for bin in sorted({entry.bin for entry in rows.entries}):
        entries = [entry for entry in rows.entries if entry.bin == bin]
        tokens = sum(entry.prompt_tokens for entry in entries), sum(entry.answer_tokens for entry in entries)
        plans.append(BinPlan(rows.needles, bin.label, len(entries), *tokens))
    return plans


def _model_plan(forecast: PilotedForecast, entries: list[Entry]) -> ModelPlan:
    fit = borderline = too_long = None
    if forecast.window:
        fit = sum(forecast.fits(entry, forecast.ratio.most) for entry in entries)
        too_long = sum(not forecast.fits(entry, forecast.ratio.least) for entry in entries)
        borderline = len(entries) - fit - too_long
    tokens, cost = forecast.tokens(entries), forecast.cost(entries)
    is_measured = forecast.pilot and forecast.pilot.output_in(entries[0].bin)
    return ModelPlan(
        model=forecast.model,
        window=forecast.window,
        fit=fit,
        borderline=borderline,
        too_long=too_long,
        prompt_tokens=tokens.prompt,
        least_cost=cost.least if cost else None,
        most_cost=cost.most if cost else None,
        expected_cost=cost.expected if cost and is_measured else None,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        seconds=forecast.seconds(entries),
        remarks=(*_on_price(forecast), *_on_tokens(forecast, entries), *_on_time(forecast, entries)),
    )


def _on_price(forecast: PilotedForecast) -> Iterator[str]:
    facts = provider_facts(forecast.model)
    if price := forecast.price:
        yield f"It is priced at {price} ({price.source})."
        if price.peak:
            yield f"At some hours of the day it costs {price.peak}, which the top of the range allows for."
        if price.unpriced_tier:
            yield f"The pilot's service tier, {price.unpriced_tier}, has no list price. Give it with --price."
    elif facts.price_list and forecast.address:
        yield "At that address it may be your own model, so it has no price. If it is a proxy, add --price list."
    elif not facts.is_self_hosted:
        yield "No price is known for it. Give one with --price."
    if forecast.wants_batches and not forecast.is_batched:
        yield "Inspect sends no batches to this provider, so it is planned without --batch."
    elif forecast.is_batched and price and price.batch_share < 1:
        yield f"Batches cost {1 - price.batch_share:.0%} less."
    elif forecast.is_batched and price:
        yield "No discount is listed for this model's batches, so they are priced in full."


def _on_tokens(forecast: PilotedForecast, entries: list[Entry]) -> Iterator[str]:
    ratio, pilot = forecast.ratio, forecast.pilot
    if pilot and pilot.token_ratio:
        yield f"In the pilot it counted {ratio.expected:.2f} times these tokens."
    elif forecast.price or forecast.window:
        yield f"It is assumed to count {ratio.least:.2f} to {ratio.most:.2f} times these tokens."
    if not forecast.price:
        return
    if forecast.reasoning and not (pilot and pilot.output_in(entries[0].bin)):
        yield f"The range allows {forecast.reasoning:,} tokens of reasoning a row (--reasoning-allowance)."
    if read := forecast.tokens(entries).cache_read:
        yield f"Up to {read:,.0f} of its prompt tokens are read from the cache."


def _on_time(forecast: PilotedForecast, entries: list[Entry]) -> Iterator[str]:
    if not (pilot := forecast.pilot) or forecast.is_batched:
        return
    if not pilot.timing:
        yield f"The pilot has fewer than {FEWEST_TIMED_ROWS} timed rows, which is too few to give a time."
        return
    longest = min(max(entry.length for entry in entries), forecast.window or math.inf)
    longest_in_pilot = max(result.length for result in pilot.answered)
    if longest > FARTHEST_EXTRAPOLATION * longest_in_pilot:
        yield "The time is a rough guess, since the pilot's rows were far shorter. Add a longer one to it."
    if longest > longest_in_pilot and pilot.overlap > MOST_OVERLAP:
        yield (
            "The pilot's rows overlapped. If they shared your own server, their times don't show what length costs, "
            "and the run may take far longer. Run a new pilot with --max-connections 1."
        )
