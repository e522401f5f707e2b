"""`mrcr plan`: the size and least cost of a sweep, before any model is called."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from inspect_ai.model import ModelCost

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.calls.model_facts import advertised_window
from inspect_mrcr.calls.prices import Prices, price_of, read_prices
from inspect_mrcr.commands.plan.bill import Biller
from inspect_mrcr.commands.plan.command import sweep_command
from inspect_mrcr.options import DataOptions, Typed, parse_list, parse_options, parse_size, parse_whole
from inspect_mrcr.report.allocation import Allocation, PerBin, detectable_difference, half_width
from inspect_mrcr.report.quoted_figures import Figure, parse_figure, range_label
from inspect_mrcr.rules.bins import TOKENIZER_SPREAD, Bin
from inspect_mrcr.sources import task_for
from inspect_mrcr.store.entries import Entry
from inspect_mrcr.store.loading import SelectedRows, load_rows
from inspect_mrcr.store.selection import select


@dataclass(frozen=True)
class BinPlan:
    needles: int
    bin: str
    rows: int
    prompt_tokens: int
    answer_tokens: int


@dataclass(frozen=True)
class ModelPlan:
    """None stands for unknown."""

    model: str
    window: int | None
    fit: int | None
    borderline: int | None
    too_long: int | None
    prompt_tokens: int
    """Over all epochs, of the rows that are within the window by the bins' count."""
    least_cost: float | None
    """In dollars."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """These two are parts of `prompt_tokens`."""


@dataclass(frozen=True)
class SweepPlan:
    dataset: str
    revision: str
    bins: list[BinPlan]
    models: list[ModelPlan]
    command: str
    total_cost: float | None
    """Of all the models, if each has a price."""
    figure: str
    half_width: float
    """Of that figure's 95% interval, at most, for one needle count and independent rows."""
    detectable_difference: float
    """Between two models that disagree on a quarter of the rows, found four times in five."""
    shares_chats: bool
    batch_rounds: int | None
    """About how many batches must follow one another for each model, within `batch_tokens`."""


def plan_sweep(
    models: Sequence[str] = (),
    *,
    task: str | None = None,
    needles: Typed = None,
    epochs: Typed = 1,
    windows: Mapping[str, Typed] | None = None,
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
    log_dir: str = "logs/sweep",
    figure: str | None = None,
    budget: float | None = None,
    budget_tokens: Typed = None,
    precision: float | None = None,
    batch: bool = False,
    batch_tokens: Typed = None,
    **selection: Unpack[DataOptions],
) -> SweepPlan:
    """Size up a sweep. The selection's options are the task's, and `needles` may list several counts.

    Args:
        models: Inspect model names.
        epochs: How many times each row is run.
        windows: By model, in tokens. They override Inspect's model information.
        prices: By model: dollars for a million input tokens, for a million output tokens, and optionally
            for cache reads and writes.
        model_cost_config: The file that Inspect's flag of this name reads. `prices` override it.
        log_dir: Where the printed command logs to.
        figure: The one whose precision counts. By default the area over the bins.
        budget: Choose the rows that make it most precise for these dollars, for all the models together.
        budget_tokens: The same, for these prompt tokens that each model must compute.
        precision: Choose the cheapest rows that bring its interval within this, either way.
        batch: Price and run it through the providers' batch APIs.
        batch_tokens: The account's limit on enqueued tokens. It implies `batch`.
    """
    names = parse_list(models)
    windows, prices = windows or {}, prices or {}
    if strays := [name for name in (*windows, *prices) if name and name not in names]:
        raise MrcrError(f"{strays[0]} has a window or a price, but is not a --model. Add it, or mend its name.")
    sizes = {name: parse_size("window", size) for name, size in windows.items()}
    costs = read_prices(prices, model_cost_config)
    repeats = parse_whole("epochs", epochs, least=1)

    task = task or task_for(selection.get("data"))
    counts: Sequence[str | None] = [None] if needles is None else parse_list(needles) or [""]
    checked = [parse_options(task, needles=count, **selection) for count in counts]
    queue_limit, token_budget = parse_size("batch_tokens", batch_tokens), parse_size("budget_tokens", budget_tokens)
    is_batched = batch or queue_limit is not None
    billers = {
        name: Biller(
            sizes.get(name) or sizes.get("") or advertised_window(name), price_of(costs, name), repeats, is_batched
        )
        for name in names
    }
    goals = [budget, token_budget, precision]
    if sum(way is not None for way in (*goals, checked[0].selection.per_bin)) > 1:
        raise MrcrError("--budget, --budget-tokens, --precision and --per-bin each choose the rows. Give one of them.")

    sets = [load_rows(options) for options in checked]
    chosen = _figure_within_windows(figure, sets[0], billers)
    typed: dict[str, Any] = {**selection, "batch_tokens": queue_limit}
    if any(goal is not None for goal in goals):
        price = _pricer(
            billers, costs, repeats, is_batched, in_dollars=budget is not None, in_tokens=bool(token_budget)
        )
        per_bin = _choose_rows(sets, chosen, price, budget or token_budget or 0, precision)
        sets = [_narrowed(rows, per_bin) for rows in sets]
        typed |= {"bins": [bin.label for bin in per_bin], "per_bin": list(per_bin.values())}

    entries = [entry for rows in sets for entry in rows.entries]
    if queue_limit and (longest := max(entry.prompt_tokens for entry in entries)) > queue_limit:
        raise MrcrError(
            f"A row of {longest:,} tokens is above --batch-tokens. Leave such rows out with --max-row-tokens."
        )
    model_plans = [_model_plan(name, biller, entries) for name, biller in billers.items()]
    known_costs = [plan.least_cost for plan in model_plans if plan.least_cost is not None]
    precisions = [(_weights(rows, chosen), Counter(entry.bin for entry in rows.entries)) for rows in sets]
    enqueued = repeats * sum(entry.prompt_tokens for entry in entries) * (1 + TOKENIZER_SPREAD)
    return SweepPlan(
        dataset=sets[0].store.provenance.dataset,
        revision=sets[0].store.provenance.revision,
        bins=[plan for rows in sets for plan in _bin_plans(rows)],
        models=model_plans,
        command=sweep_command(typed, sets, names, repeats, is_batched, log_dir),
        total_cost=sum(known_costs) if known_costs and len(known_costs) == len(names) else None,
        figure=chosen.name,
        half_width=max(half_width(*each) for each in precisions),
        detectable_difference=max(detectable_difference(*each) for each in precisions),
        shares_chats=any(entry.transcript for entry in entries),
        batch_rounds=int(-(-enqueued // queue_limit)) if queue_limit else None,
    )


def _figure_within_windows(name: str | None, rows: SelectedRows, billers: dict[str, Biller]) -> Figure:
    """Precision is promised only for bins whose rows fit every model. By default the figure is their area."""
    window = min((biller.window for biller in billers.values() if biller.window), default=math.inf)
    selected = {entry.bin for entry in rows.entries}
    beyond = {entry.bin for entry in rows.entries if entry.length > window}
    figure = parse_figure(name, selected - beyond or selected)
    if name and (needed := sorted(beyond.intersection(figure.bins or selected))):
        raise MrcrError(
            f"{figure.name} needs {range_label(needed)}, whose rows don't all fit a window of {window:,} tokens. "
            "Give another --figure, or fewer --bins."
        )
    return figure


def _weights(rows: SelectedRows, figure: Figure) -> dict[Bin, float]:
    selected = {entry.bin for entry in rows.entries}
    if not (weights := figure.weights(Counter(entry.bin for entry in rows.in_source if entry.bin in selected))):
        raise MrcrError(
            f"{figure.name} needs a bin in which no row is selected. Widen --bins, or give another --figure."
        )
    return weights


def _pricer(
    billers: dict[str, Biller],
    costs: Mapping[str, ModelCost],
    epochs: int,
    is_batched: bool,
    *,
    in_dollars: bool,
    in_tokens: bool,
) -> Callable[[list[Entry]], float]:
    """What some rows cost: in dollars where every model has a price, or else in prompt tokens that are not cached."""
    priced = list(billers.values()) or [Biller(None, costs.get(""), epochs, is_batched)]
    if not in_tokens and all(biller.price for biller in priced):
        return lambda entries: sum(biller.cost(entries) or 0 for biller in priced)
    if in_dollars:
        raise MrcrError(
            "--budget needs a price for every model. Give --price or --model-cost-config, or --budget-tokens."
        )

    def computed_tokens(entries: list[Entry]) -> float:
        tokens = Biller(None, None, epochs, is_batched).tokens(entries)
        return tokens.prompt - tokens.cache_read

    return computed_tokens


def _choose_rows(
    sets: list[SelectedRows],
    figure: Figure,
    price: Callable[[list[Entry]], float],
    budget: float,
    precision: float | None,
) -> PerBin:
    if not (budget > 0 if precision is None else 0 < precision < 1):
        raise MrcrError("Give a budget above 0, or a precision between 0 and 1, such as 0.03.")
    weights = _weights(sets[0], figure)
    by_bin = {bin: [entry for rows in sets for entry in rows.entries if entry.bin == bin] for bin in weights}
    available = {bin: max(rows.source_counts.get(bin.label, 0) for rows in sets) for bin in weights}
    order = Allocation(weights, {bin: price(entries) / len(entries) for bin, entries in by_bin.items()}, available)

    def cost(per_bin: PerBin) -> float:
        return price([entry for rows in sets for entry in _narrowed(rows, per_bin).entries])

    def width(per_bin: PerBin) -> float:
        # A length filter may leave fewer rows than were drawn.
        kept = [Counter(entry.bin for entry in _narrowed(rows, per_bin).entries) for rows in sets]
        return max(half_width(weights, rows) if weights.keys() <= rows.keys() else 1 for rows in kept)

    if precision is None:
        if per_bin := order.largest_where(lambda rows: cost(rows) <= budget):
            return per_bin
        raise MrcrError(
            f"The smallest plan needs a budget of {cost(order.smallest):,.2f}. Raise it, or give fewer --bins."
        )
    if per_bin := order.smallest_where(lambda rows: width(rows) <= precision):
        return per_bin
    raise MrcrError(
        f"All the rows give {figure.name} a precision of only {width(order.largest):.3f}. Ask for that, choose a "
        "figure over more bins, or make a larger set with `mrcr generate`."
    )


def _narrowed(rows: SelectedRows, per_bin: PerBin) -> SelectedRows:
    entries, too_long = select(rows.in_source, replace(rows.options.selection, bins=tuple(per_bin), per_bin=per_bin))
    return replace(rows, entries=entries, too_long=too_long)


def _bin_plans(rows: SelectedRows) -> list[BinPlan]:
    plans = []
    for bin in sorted({entry.bin for entry in rows.entries}):
        entries = [entry for entry in rows.entries if entry.bin == bin]
        tokens = sum(entry.prompt_tokens for entry in entries), sum(entry.answer_tokens for entry in entries)
        plans.append(BinPlan(rows.needles, bin.label, len(entries), *tokens))
    return plans


def _model_plan(model: str, biller: Biller, entries: list[Entry]) -> ModelPlan:
    fit = borderline = too_long = None
    if window := biller.window:
        fit = sum(entry.length * (1 + TOKENIZER_SPREAD) <= window for entry in entries)
        too_long = sum(entry.length * (1 - TOKENIZER_SPREAD) > window for entry in entries)
        borderline = len(entries) - fit - too_long
    tokens, cost = biller.tokens(entries), biller.cost(entries)
    return ModelPlan(
        model, window, fit, borderline, too_long, tokens.prompt, cost, tokens.cache_read, tokens.cache_write
    )
