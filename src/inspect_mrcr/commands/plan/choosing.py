"""Chooses the rows that make one figure as precise as a budget allows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.analysis.allocation import Allocation, PerBin, half_width
from inspect_mrcr.analysis.figures import Figure, parse_figure, range_label
from inspect_mrcr.data.entries import Entry
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.data.selection import select
from inspect_mrcr.rules.bins import Bin


@dataclass(frozen=True)
class Currency:
    """A budget is in dollars, tokens or time."""

    price: Callable[[list[Entry]], float]
    show: Callable[[float], str]


def figure_within(window: float, name: str | None, rows: SelectedRows) -> Figure:
    """Precision is promised only for bins whose rows all fit. By default the figure is their area."""
    selected = {entry.bin for entry in rows.entries}
    beyond = {entry.bin for entry in rows.entries if entry.length > window}
    figure = parse_figure(name, selected - beyond or selected)
    if name and (needed := sorted(beyond.intersection(figure.bins or selected))):
        raise MrcrError(
            f"{figure.name} needs {range_label(needed)}, whose rows don't all fit a window of {window:,.0f} tokens. "
            "Give another --figure, or fewer --bins."
        )
    in_part = {entry.bin for entry in (*rows.too_long, *rows.out_of_range)}
    return figure.on_shared_rows() if in_part.intersection(figure.bins or selected) else figure


def weights_of(rows: SelectedRows, figure: Figure) -> dict[Bin, float]:
    selected = {entry.bin for entry in rows.entries}
    if not (weights := figure.weights(Counter(entry.bin for entry in rows.in_source if entry.bin in selected))):
        raise MrcrError(
            f"{figure.name} needs a bin in which no row is selected. Widen --bins, or give another --figure."
        )
    return weights


def rows_within(budget: float, currency: Currency, sets: list[SelectedRows], figure: Figure) -> PerBin:
    if not budget > 0:
        raise MrcrError("Give a budget above 0.")
    order = _order(currency, sets, figure)

    def cost(per_bin: PerBin) -> float:
        return currency.price([entry for rows in sets for entry in narrowed(rows, per_bin).entries])

    if per_bin := order.largest_where(lambda rows: cost(rows) <= budget):
        return per_bin
    smallest = currency.show(cost(order.smallest))
    raise MrcrError(f"The smallest plan needs a budget of {smallest}. Raise it, or give fewer --bins.")


def rows_reaching(precision: float, currency: Currency, sets: list[SelectedRows], figure: Figure) -> PerBin:
    if not 0 < precision < 1:
        raise MrcrError("Give a precision between 0 and 1, such as 0.03.")
    order, weights = _order(currency, sets, figure), weights_of(sets[0], figure)

    def width(per_bin: PerBin) -> float:
        # A length filter may leave fewer rows than were drawn.
        kept = [Counter(entry.bin for entry in narrowed(rows, per_bin).entries) for rows in sets]
        return max(half_width(weights, rows) if weights.keys() <= rows.keys() else 1 for rows in kept)

    if per_bin := order.smallest_where(lambda rows: width(rows) <= precision):
        return per_bin
    raise MrcrError(
        f"All the rows give {figure.name} a precision of only {width(order.largest):.3f}. Ask for that, choose a "
        "figure over more bins, or make a larger set with `mrcr generate`."
    )


def _order(currency: Currency, sets: list[SelectedRows], figure: Figure) -> Allocation:
    weights = weights_of(sets[0], figure)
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
