"""`mrcr plan`: the size, cost and time of a sweep, before any model is called."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import has_hidden_part
from inspect_mrcr.data.loading import load_rows
from inspect_mrcr.data.sources.labs import task_for
from inspect_mrcr.options.task_options import DataOptions, parse_options
from inspect_mrcr.options.values import (
    MAX_EPOCHS,
    Typed,
    parse_list,
    parse_seconds,
    parse_size,
    parse_tokens,
    parse_whole,
)
from inspect_mrcr.providers.addresses import address_variable
from inspect_mrcr.providers.price_book import Prices, read_prices
from inspect_mrcr.providers.table import takes_service_tier
from inspect_mrcr.rules.protocols import DEEPMIND_TASK
from inspect_mrcr.toolbox.ledger.names import by_whole_name, whole_name
from inspect_mrcr.toolbox.ledger.places import Logs
from inspect_mrcr.toolbox.ledger.reading import Ledger, read_ledger
from inspect_mrcr.toolbox.planning.choosing import aggregate_within, choose_rows, narrowed
from inspect_mrcr.toolbox.planning.command import report_command, sweep_command
from inspect_mrcr.toolbox.planning.pilot import PilotedForecast, flip_rate, pilots_by_model
from inspect_mrcr.toolbox.planning.results import SweepPlan, batch_rounds, sweep_plan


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
    reasoning_allowance: Typed = None,
    batch: bool = False,
    batch_tokens: Typed = None,
    **selection: Unpack[DataOptions],
) -> SweepPlan:
    """Work out the size, cost and time of a sweep, without calling any model.

    The arguments are the flags that `mrcr plan --help` explains, and `pilot` is `--from`. `windows` and `prices` are by
    model, as in `prices={"openai/gpt-5.4": (2.5, 15)}`, and the empty name stands for every model.
    """
    repeats = parse_whole("epochs", epochs, 1, MAX_EPOCHS)
    queue_limit = parse_size("batch_tokens", batch_tokens)
    wants_batches = batch or queue_limit is not None
    task = task or task_for(selection.get("data"))
    counts: Sequence[str | None] = [None] if needles is None else parse_list(needles) or [""]
    checked = [parse_options(task, needles=count, **selection) for count in counts]
    budgets = {
        "dollars": budget,
        "tokens": parse_size("budget_tokens", budget_tokens),
        "time": parse_seconds("budget_time", budget_time),
    }
    ways_to_choose = [*budgets.values(), precision, checked[0].selection.per_bin]
    if sum(way is not None for way in ways_to_choose) > 1:
        raise MrcrError("A budget, --precision and --per-bin each choose the rows. Give one of them.")

    ledger = read_ledger(pilot) if pilot else Ledger([], [])
    notify(*ledger.notes)
    pilots = pilots_by_model(ledger.runs)
    names = list(dict.fromkeys(whole_name(name, pilots, ledger.runs) for name in parse_list(models) or pilots))
    windows = by_whole_name(windows or {}, names, ledger.runs)
    prices = by_whole_name(prices or {}, names, ledger.runs)
    price_book = read_prices(prices, model_cost_config)
    if strays := [name for name in (*windows, *prices) if name and name not in names]:
        raise MrcrError(f"{strays[0]} has a window or a price, but is not a --model. Add it, or fix its name.")
    allowance = None if reasoning_allowance is None else parse_tokens("reasoning_allowance", reasoning_allowance)

    def forecast_for(model: str) -> PilotedForecast:
        own = pilots.get(model)
        address = model_base_url or (own.runs[-1].settings.address if own else None)
        tier = own.service_tier if own and takes_service_tier(model) else None
        price = price_book.price_of(model, address or address_variable(model), service_tier=tier)
        price = price or (own.billed_price if own else None)
        window = parse_size("window", windows.get(model) or windows.get("")) or (own.window if own else None)
        is_deepminds = task == DEEPMIND_TASK
        return PilotedForecast(model, address, price, is_deepminds, window, repeats, wants_batches, allowance, own)

    forecasts = list(map(forecast_for, names))
    # With no model, the command names a placeholder.
    to_run = forecasts or [forecast_for("MODEL")]
    sets = [load_rows(options) for options in checked]
    smallest_window = min((forecast.window for forecast in forecasts if forecast.window), default=math.inf)
    aggregate = aggregate_within(smallest_window, figure, sets[0])
    typed: dict[str, Any] = {**selection, "batch_tokens": queue_limit}
    if per_bin := choose_rows(budgets, precision, to_run, sets, aggregate):
        sets = [narrowed(rows, per_bin) for rows in sets]
        typed |= {"bins": sets[0].options.selection.typed_bins(), "per_bin": list(per_bin.values())}

    rounds = batch_rounds(sets, to_run, queue_limit) if queue_limit else None
    notify(*dict.fromkeys(remark for rows in sets for remark in rows.range_remarks()))
    command = sweep_command(typed, sets, to_run, log_dir)
    if has_hidden_part(command):
        notify(
            "The pilot has a tag such as hidden-1a2b3c in place of a token or a folder. Put that back in the command."
        )
    return sweep_plan(
        sets,
        forecasts,
        aggregate,
        command=command,
        report_command=report_command(log_dir, prices, model_cost_config),
        flips=flip_rate(ledger.groups),
        rounds=rounds,
    )
