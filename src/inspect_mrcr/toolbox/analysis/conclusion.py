"""Which run to choose."""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from inspect_mrcr.toolbox.analysis.aggregates import area_over
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.values import AggregateValue, Contrast
from inspect_mrcr.toolbox.ledger.records import Status

# Cost decides only between scores that are this close, since a tie may also mean that there are too few rows.
CLOSE = 0.05


class Costs(NamedTuple):
    """What the runs that have a price cost, in a form that can be compared."""

    dollars: dict[Line, float]
    are_for_100_rows: bool
    """They are if the runs had different rows, so that their whole costs would mislead."""


class BestUpTo(NamedTuple):
    """A model that overflowed has no rank, but may be the one to choose for shorter chats."""

    line: Line
    tokens: int
    own: AggregateValue
    rival: AggregateValue
    is_better: bool


@dataclass(frozen=True)
class Conclusion:
    leaders: list[Line]
    """The runs of rank 1."""
    beaten: list[Line]
    """If one run leads, the others that it is shown to be better than."""
    not_beaten: list[Line]
    """The others that it is not shown to be better than, though another run is."""
    more_rows_may_help: bool
    by_cost: list[Line]
    """If cost can decide between the leaders, the cheapest and the next."""
    best_within_window: list[BestUpTo]
    unfinished_rivals: list[Line]


def costs_of(table: Table) -> Costs:
    priced = [line for line in table.rivals if line.bill.dollars() > 0]
    billed = {frozenset(result.key for result in line.whole.results if result.usage) for line in priced}
    if len(billed) <= 1:
        return Costs({line: line.bill.dollars() for line in priced}, are_for_100_rows=False)
    dollars = {line: _dollars_for_100_rows(line) for line in priced}
    return Costs({line: cost for line, cost in dollars.items() if cost > 0}, are_for_100_rows=True)


def _dollars_for_100_rows(line: Line) -> float:
    billed = sum(bool(result.usage) for result in line.headline.results)
    return 100 * line.dollars(line.headline) / billed if billed else math.nan


def conclusion_of(table: Table, costs: Costs) -> Conclusion:
    ranked = [line for line in table.rivals if line.rank]
    leaders = [line for line in ranked if line.rank and line.rank.shared == 1]
    others = ranked[1:] if len(leaders) == 1 else []
    beaten = [line for line in others if Contrast.of(leaders[0].headline, line.headline).is_better]
    close = [line for line in leaders if leaders[0].headline.estimate.mean - line.headline.estimate.mean <= CLOSE]
    return Conclusion(
        leaders=leaders,
        beaten=beaten,
        not_beaten=[line for line in others if line not in beaten],
        more_rows_may_help=len(close) < len(leaders),
        by_cost=_by_cost(close, costs),
        best_within_window=list(filter(None, (_best_up_to(line, table) for line in table.rivals))),
        unfinished_rivals=_unfinished_rivals(table) if ranked else [],
    )


def _by_cost(tied: list[Line], costs: Costs) -> list[Line]:
    if len(tied) < 2 or any(math.isnan(line.bill.dollars()) for line in tied):
        return []
    cheapest, second = sorted(tied, key=lambda line: costs.dollars.get(line, 0))[:2]
    cents = [round(costs.dollars.get(line, 0), 2) for line in (cheapest, second)]
    return [cheapest, second] if cents[0] < cents[1] else []


def _best_up_to(line: Line, table: Table) -> BestUpTo | None:
    overflowed = not line.rank and line.headline.outcomes[Status.OVERFLOW]
    reach = list(takewhile(line.scores.has_all_of, line.scores.by_bin))
    if not (overflowed and reach):
        return None
    own = AggregateValue(area_over(reach), line.scores)
    others = [AggregateValue(own.aggregate, other.scores) for other in table.rivals if other is not line]
    rivals = [rival for rival in others if not rival.is_blank]
    if not (rivals and own.can_be_ranked):
        return None
    best = max(rivals, key=lambda rival: rival.estimate.mean)
    if own.estimate.mean < best.estimate.mean:
        return None
    return BestUpTo(line, reach[-1].top, own, best, all(Contrast.of(own, rival).is_better for rival in rivals))


def _unfinished_rivals(table: Table) -> list[Line]:
    to_beat = table.rivals[0].headline.estimate.low
    unfinished = [line for line in table.rivals if not line.rank and line.run.lacking]
    return [line for line in unfinished if line.headline.estimate.mean >= to_beat]
