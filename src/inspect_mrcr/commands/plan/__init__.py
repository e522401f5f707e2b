"""`mrcr plan`: the size, cost and time of a sweep, before any model is called."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.calls.model_facts import advertised_window
from inspect_mrcr.calls.prices import Prices, price_of, read_prices
from inspect_mrcr.calls.timing import FEWEST_TIMED_ROWS, duration
from inspect_mrcr.commands.forecast import Forecast
from inspect_mrcr.commands.pilot import Pilot, pilots_by_model
from inspect_mrcr.commands.plan.choosing import (
    Currency,
    figure_within,
    narrowed,
    rows_reaching,
    rows_within,
    weights_of,
)
from inspect_mrcr.commands.plan.command import sweep_command
from inspect_mrcr.commands.plan.results import BinPlan, ModelPlan, SweepPlan
from inspect_mrcr.ledger.log_files import Logs
from inspect_mrcr.ledger.runs import read_ledger
from inspect_mrcr.options import DataOptions, Typed, parse_list, parse_options, parse_seconds, parse_size, parse_whole
from inspect_mrcr.report.allocation import detectable_difference, half_width
from inspect_mrcr.report.quoted_figures import Figure
from inspect_mrcr.rules.bins import TOKENIZER_SPREAD
from inspect_mrcr.sources import task_for
from inspect_mrcr.store.entries import Entry
from inspect_mrcr.store.loading import SelectedRows, load_rows

# Beyond this many times the pilot's longest row, a time is only a rough guess.
FARTHEST_EXTRAPOLATION = 4


def plan_sweep(
    models: Sequence[str] = (),
    *,
    task: str | None = None,
    needles: Typed = None,
    epochs: Typed = 1,
    windows: Mapping[str, Typed] | None = None,
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
    model_base_url: str | None = None,
    pilot: Logs | None = None,
    log_dir: str = "logs/sweep",
    figure: str | None = None,
    budget: float | None = None,
    budget_tokens: Typed = None,
    budget_time: str | None = None,
    precision: float | None = None,
    batch: bool = False,
    batch_tokens: Typed = None,
    **selection: Unpack[DataOptions],
) -> SweepPlan:
    """Size up a sweep. The selection's options are the task's, and `needles` may list several counts.

    Args:
        models: Inspect model names. By default they are the pilot's.
        epochs: How many times each row is run.
        windows: By model, in tokens. They override Inspect's model information.
        prices: By model: dollars for a million input tokens, for a million output tokens, and optionally
            for cache reads and writes.
        model_cost_config: The file that Inspect's flag of this name reads. `prices` override it.
        model_base_url: The address of the user's own server.
        pilot: The logs of a few finished rows. They give each model's address, settings, window and speed.
        log_dir: Where the printed command logs to.
        figure: The one whose precision counts. By default the area over the bins.
        budget: Choose the rows that make it most precise for these dollars, for all the models together.
        budget_tokens: The same, for these prompt tokens that each model must compute.
        budget_time: The same, for a time such as `2h` or `45m`. It needs a pilot.
        precision: Choose the cheapest rows that bring its interval within this, either way.
        batch: Price and run it through the providers' batch APIs.
        batch_tokens: The account's limit on enqueued tokens. It implies `batch`.
    """
    repeats = parse_whole("epochs", epochs, least=1)
    queue_limit = parse_size("batch_tokens", batch_tokens)
    is_batched = batch or queue_limit is not None
    task = task or task_for(selection.get("data"))
    counts: Sequence[str | None] = [None] if needles is None else parse_list(needles) or [""]
    checked = [parse_options(task, needles=count, **selection) for count in counts]
    budgets = {"dollars": budget, "tokens": parse_size("budget_tokens", budget_tokens)}
    budgets["time"] = parse_seconds("budget_time", budget_time)
    ways_to_choose = [*budgets.values(), precision, checked[0].selection.per_bin]
    if sum(way is not None for way in ways_to_choose) > 1:
        raise MrcrError("A budget, --precision and --per-bin each choose the rows. Give one of them.")

    pilots = _read_pilots(pilot)
    names = parse_list(models) or list(pilots)
    windows, costs = windows or {}, read_prices(prices, model_cost_config)
    if strays := [name for name in (*windows, *(prices or ())) if name and name not in names]:
        raise MrcrError(f"{strays[0]} has a window or a price, but is not a --model. Add it, or mend its name.")

    def forecast_for(model: str) -> Forecast:
        own = pilots.get(model)
        window = parse_size("window", windows.get(model) or windows.get(""))
        window = window or (own.window if own else None) or advertised_window(model)
        address = model_base_url or (own.runs[-1].settings.address if own else None)
        return Forecast(model, address, window, price_of(costs, model), own, repeats, is_batched)

    forecasts = list(map(forecast_for, names))
    sets = [load_rows(options) for options in checked]
    smallest_window = min((forecast.window for forecast in forecasts if forecast.window), default=math.inf)
    chosen = figure_within(smallest_window, figure, sets[0])
    typed: dict[str, Any] = {**selection, "batch_tokens": queue_limit}
    unit = next((unit for unit, amount in budgets.items() if amount is not None), None)
    if unit or precision is not None:
        currency = _currency(unit, forecasts or [forecast_for("")])
        if unit:
            per_bin = rows_within(budgets[unit] or 0, currency, sets, chosen)
        else:
            per_bin = rows_reaching(precision or 0, currency, sets, chosen)
        sets = [narrowed(rows, per_bin) for rows in sets]
        typed |= {"bins": sets[0].options.selection.typed_bins(), "per_bin": list(per_bin.values())}
    command = sweep_command(typed, sets, forecasts, repeats, is_batched, log_dir)
    return _sweep_plan(sets, forecasts, chosen, command, _batch_rounds(sets, repeats, queue_limit))


def _read_pilots(places: Logs | None) -> dict[str, Pilot]:
    if not places:
        return {}
    ledger = read_ledger(places)
    notify(*ledger.notes)
    return pilots_by_model(ledger.runs)


def _currency(unit: str | None, forecasts: list[Forecast]) -> Currency:
    """With no unit, it is dollars if every model has a price, and otherwise the tokens that must be computed."""
    if unit == "time":
        if not all(forecast.pilot and forecast.pilot.timing and not forecast.is_batched for forecast in forecasts):
            raise MrcrError(
                f"--budget-time needs at least {FEWEST_TIMED_ROWS} answered rows of every model, and no --batch. "
                "Run a few, and give their logs with --from."
            )
        return Currency(lambda entries: sum(forecast.seconds(entries) or 0 for forecast in forecasts), duration)
    if unit != "tokens" and all(forecast.price for forecast in forecasts):
        return Currency(lambda entries: sum(forecast.cost(entries) or 0 for forecast in forecasts), "${:,.2f}".format)
    if unit == "dollars":
        raise MrcrError(
            "--budget needs a price for every model. Give --price or --model-cost-config, or --budget-tokens."
        )

    def computed_tokens(entries: list[Entry]) -> float:
        return max(tokens.prompt - tokens.cache_read for tokens in (each.tokens(entries) for each in forecasts))

    return Currency(computed_tokens, "{:,.0f} tokens".format)


def _batch_rounds(sets: list[SelectedRows], epochs: int, queue_limit: int | None) -> int | None:
    if not queue_limit:
        return None
    sizes = [entry.prompt_tokens for rows in sets for entry in rows.entries]
    if max(sizes) > queue_limit:
        raise MrcrError(
            f"A row of {max(sizes):,} tokens is above --batch-tokens. Leave such rows out with --max-row-tokens."
        )
    return math.ceil(epochs * sum(sizes) * (1 + TOKENIZER_SPREAD) / queue_limit)


def _sweep_plan(
    sets: list[SelectedRows], forecasts: list[Forecast], figure: Figure, command: str, batch_rounds: int | None
) -> SweepPlan:
    entries = [entry for rows in sets for entry in rows.entries]
    models = [_model_plan(forecast, entries) for forecast in forecasts]
    known_costs = [plan.least_cost for plan in models if plan.least_cost is not None]
    precisions = [(weights_of(rows, figure), Counter(entry.bin for entry in rows.entries)) for rows in sets]
    return SweepPlan(
        dataset=sets[0].store.provenance.dataset,
        revision=sets[0].store.provenance.revision,
        bins=[plan for rows in sets for plan in _bin_plans(rows)],
        models=models,
        command=command,
        total_cost=sum(known_costs) if known_costs and len(known_costs) == len(models) else None,
        figure=figure.name,
        half_width=max(half_width(*each) for each in precisions),
        detectable_difference=max(detectable_difference(*each) for each in precisions),
        shares_chats=any(entry.transcript for entry in entries),
        batch_rounds=batch_rounds,
    )


def _bin_plans(rows: SelectedRows) -> list[BinPlan]:
    plans = []
    for bin in sorted({entry.bin for entry in rows.entries}):
        entries = [entry for entry in rows.entries if entry.bin == bin]
        tokens = sum(entry.prompt_tokens for entry in entries), sum(entry.answer_tokens for entry in entries)
        plans.append(BinPlan(rows.needles, bin.label, len(entries), *tokens))
    return plans


def _model_plan(forecast: Forecast, entries: list[Entry]) -> ModelPlan:
    fit = borderline = too_long = None
    if window := forecast.window:
        fit = sum(entry.length * (1 + TOKENIZER_SPREAD) <= window for entry in entries)
        too_long = sum(entry.length * (1 - TOKENIZER_SPREAD) > window for entry in entries)
        borderline = len(entries) - fit - too_long
    tokens = forecast.tokens(entries)
    return ModelPlan(
        model=forecast.model,
        window=window,
        fit=fit,
        borderline=borderline,
        too_long=too_long,
        prompt_tokens=tokens.prompt,
        least_cost=forecast.cost(entries),
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        seconds=forecast.seconds(entries),
        remarks=tuple(_remarks(forecast, entries)),
    )


def _remarks(forecast: Forecast, entries: list[Entry]) -> Iterator[str]:
    if not (pilot := forecast.pilot):
        return
    if not pilot.timing:
        yield f"The pilot has fewer than {FEWEST_TIMED_ROWS} timed rows, which is too few to give a time."
        return
    longest = min(max(entry.length for entry in entries), forecast.window or math.inf)
    if longest > FARTHEST_EXTRAPOLATION * max(result.length for result in pilot.answered):
        yield "The time is a rough guess, since the pilot's rows were far shorter. Add a longer one to it."
