"""Chooses the rows that make one figure as precise as a budget allows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from inspect_mrcr._util.console import duration
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.data.selection import select
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, parse_aggregate, range_label
from inspect_mrcr.toolbox.analysis.allocation import Allocation, PerBin, half_width
from inspect_mrcr.toolbox.planning.pilot import PilotedForecast
from inspect_mrcr.toolbox.planning.timing import FEWEST_TIMED_ROWS


@dataclass(frozen=True)
class Currency:
    """The unit of a budget, which is dollars, tokens or time: what some rows cost in it, and how to write that."""

    price: Callable[[list[Entry]], float]
    show: Callable[[float], str]


def aggregate_within(window: float, name: str | None, rows: SelectedRows) -> Aggregate:
    """Precision is promised only for bins whose rows all fit. By default the figure is their area."""
    selected = {entry.bin for entry in rows.entries}
    beyond = {entry.bin for entry in rows.entries if entry.length > window}
    aggregate = parse_aggregate(name, selected - beyond or selected)
    if name and (needed := sorted(beyond.intersection(aggregate.bins or selected))):
        raise MrcrError(
            f"{aggregate.name} needs {range_label(needed)}, whose rows don't all fit a window of {window:,.0f} tokens. "
            "Give another --figure, or fewer --bins."
        )
    in_part = {entry.bin for entry in (*rows.too_long, *rows.out_of_range)}
    return aggregate.on_shared_rows() if in_part.intersection(aggregate.bins or selected) else aggregate


def weights_of(rows: SelectedRows, aggregate: Aggregate) -> dict[Bin, float]:
    selected = {entry.bin for entry in rows.entries}
    if not (weights := aggregate.weights(Counter(entry.bin for entry in rows.in_source if entry.bin in selected))):
        raise MrcrError(
            f"{aggregate.name} needs a bin in which no row is selected. Give more --bins, or give another --figure."
        )
    return weights


def choose_rows(
    budgets: Mapping[str, float | None],
    precision: float | None,
    forecasts: Sequence[PilotedForecast],
    sets: list[SelectedRows],
    aggregate: Aggregate,
) -> PerBin | None:
    """`budgets` are by unit. None if neither a budget nor a precision was given."""
    for unit, budget in budgets.items():
        if budget is not None:
            return _rows_within(budget, _currency(unit, forecasts), sets, aggregate)
    if precision is not None:
        return _rows_reaching(precision, _currency(None, forecasts), sets, aggregate)
    return None


def _currency(unit: str | None, forecasts: Sequence[PilotedForecast]) -> Currency:
    """With no unit, it is dollars if every model has a price, and otherwise the tokens that must be computed."""
    if unit == "time":
        if not all(forecast.pilot and forecast.pilot.timing and not forecast.is_batched for forecast in forecasts):
            raise MrcrError(
                f"--budget-time needs at least {FEWEST_TIMED_ROWS} answered rows of every model, and no --batch. "
                "Run a few, and give their logs with --from."
            )
        return Currency(lambda entries: sum(forecast.seconds(entries) or 0 for forecast in forecasts), duration)
    if unit != "tokens" and all(forecast.price for forecast in forecasts):
        return Currency(
            lambda entries: sum(cost.most for each in forecasts if (cost := each.cost(entries))), "${:,.2f}".format
        )
    if unit == "dollars":
        raise MrcrError(
            "--budget needs a price for every model. Give --price or --model-cost-config, or --budget-tokens."
        )

    def computed_tokens(entries: list[Entry]) -> float:
        return max(tokens.prompt - tokens.cache_read for tokens in (each.tokens(entries) for each in forecasts))

    return Currency(computed_tokens, "{:,.0f} tokens".format)


def _rows_within(budget: float, currency: Currency, sets: list[SelectedRows], aggregate: Aggregate) -> PerBin:
    if not budget > 0:
        raise MrcrError("Give a budget above 0.")
    order = _order(currency, sets, aggregate)

    def cost(per_bin: PerBin) -> float:
        return currency.price([entry for rows in sets for entry in narrowed(rows, per_bin).entries])

    if per_bin := order.largest_where(lambda rows: cost(rows) <= budget):
        return per_bin
    smallest = currency.show(cost(order.smallest))
    raise MrcrError(f"The smallest plan needs a budget of {smallest}. Raise it, or give fewer --bins.")


def _rows_reaching(precision: float, currency: Currency, sets: list[SelectedRows], aggregate: Aggregate) -> PerBin:
    if not 0 < precision < 1:
        raise MrcrError("Give a precision between 0 and 1, such as 0.03.")
    order, weights = _order(currency, sets, aggregate), weights_of(sets[0], aggregate)

    def width(per_bin: PerBin) -> float:
        # A length filter may leave fewer rows than were drawn.
        kept = [Counter(entry.bin for entry in narrowed(rows, per_bin).entries) for rows in sets]
        return max(half_width(weights, rows) if weights.keys() <= rows.keys() else 1 for rows in kept)

    if per_bin := order.smallest_where(lambda rows: width(rows) <= precision):
        return per_bin
    raise MrcrError(
        f"All the rows give {aggregate.name} a precision of only {width(order.largest):.3f}. Ask for that, choose a "
        "figure over more bins, or make a larger set with `mrcr generate`."
    )


def _order(currency: Currency, sets: list[SelectedRows], aggregate: Aggregate) -> Allocation:
    weights = weights_of(sets[0], aggregate)
    by_bin = {bin: [entry for rows in sets for entry in rows.entries if entry.bin == bin] for bin in weights}
    row_costs = {bin: currency.price(entries) / len(entries) for bin, entries in by_bin.items()}
    available = {
        bin: max(sum(entry.bin == bin for entry in rows.entries + rows.too_long) for rows in sets) for bin in weights
    }
    return Allocation.row_by_row(weights, row_costs, available)


def narrowed(rows: SelectedRows, per_bin: PerBin) -> SelectedRows:
    selection = replace(rows.options.selection, bins=tuple(per_bin), per_bin=per_bin)
    entries, too_long = select(rows.in_source, selection)
    return replace(rows, options=replace(rows.options, selection=selection), entries=entries, too_long=too_long)
