"""A table's answer, in sentences: which model to choose."""

import math
from collections.abc import Iterator
from itertools import takewhile

from inspect_mrcr.analysis.figures import Figure, area_over, edge_title
from inspect_mrcr.analysis.table import FigureValue, Line, Table, is_shown_better
from inspect_mrcr.ledger.records import Status
from inspect_mrcr.report.wording import interval, listed, metric_title, money

# Cost decides only between models that are this close, since a tie may also mean that there are too few rows.
CLOSE = 0.05


def answer(table: Table) -> str:
    return " ".join([*_leader(table), *_best_within_window(table), *_unfinished_rivals(table)])


def _figure_words(table: Table, value: FigureValue) -> str:
    figure = value.figure
    words = {"bin": f"rows of {value.range}", "area": f"the {figure.title}", "mean": f"the mean over {value.range}"}
    metric = "" if table.metric == "official" else f" ({metric_title(table).lower()})"
    return words[figure.kind] + metric


def _score_words(value: FigureValue) -> str:
    return f"{value.estimate.mean:.3f} (95% interval {interval(value.estimate)})"


def _leader(table: Table) -> Iterator[str]:
    ranked = [line for line in table.lines if line.rank]
    with_scores = [line for line in table.lines if not table.headline_of(line).is_blank]
    if not with_scores:
        yield f"No model has a score for {table.headline.title}, so none is ranked."
        return
    leader = ranked[0] if ranked else max(with_scores, key=lambda line: table.headline_of(line).estimate.mean)
    value = table.headline_of(leader)
    figure, score = _figure_words(table, value), _score_words(value)
    tied = [line for line in ranked if line.shared_rank == 1]
    if not ranked and len(table.lines) > 1:
        yield f"No model has a result for every row of {figure}, so none is ranked."
    elif not ranked:
        yield f"{leader.name} scores {score} on {figure}, over the rows that have a result."
    elif len(table.lines) == 1:
        yield f"{leader.name} scores {score} on {figure}."
    elif len(ranked) == 1:
        yield f"{leader.name} is the only model with a result for every row of {figure}, and scores {score}."
    elif len(tied) == 1:
        yield f"{leader.name} is the best: it scores {score} on {figure}, clearly ahead of {ranked[1].name}."
    else:
        scores = [f"{line.name} ({table.headline_of(line).estimate.mean:.3f})" for line in tied]
        yield f"{listed(scores)} tie for the lead on {figure}: these rows can't tell them apart."
        close = [line for line in tied if value.estimate.mean - table.headline_of(line).estimate.mean <= CLOSE]
        if len(close) < len(tied):
            yield "More rows might, and `mrcr resume LOGS -T per_bin=N` adds them."
        yield from _cheapest(table, close)


def _cheapest(table: Table, tied: list[Line]) -> Iterator[str]:
    costs = {line: line.dollars_for_100_rows(table.headline) for line in tied}
    if len(tied) < 2 or any(math.isnan(cost) for cost in costs.values()):
        return
    cheapest, second = sorted(tied, key=lambda line: costs[line])[:2]
    if money(costs[cheapest]) != money(costs[second]):
        yield (
            f"On cost, choose {cheapest.name}: 100 rows cost {money(costs[cheapest]) or 'nothing'}, against "
            f"{money(costs[second])} for {second.name}."
        )


def _best_within_window(table: Table) -> Iterator[str]:
    """A model that overflowed has no rank, but may be the one to choose for shorter chats."""
    for line in table.lines:
        overflowed = not line.rank and table.headline_of(line).outcomes[Status.OVERFLOW]
        reach = list(takewhile(line.scores.has_all_of, line.scores.by_bin))
        if not (overflowed and reach and len(table.lines) > 1):
            continue
        figure = area_over(reach)
        own = FigureValue(figure, line.scores, None)
        rival = _best_rival(table, line, figure)
        if rival and own.can_be_ranked and own.estimate.mean >= rival.estimate.mean:
            standing = "is the best" if is_shown_better(own, rival) else "ties for the lead"
            yield (
                f"{line.name} can't take all the longer rows, but {standing} up to {edge_title(reach[-1].top)}, "
                f"with {own.estimate.mean:.3f} against {rival.estimate.mean:.3f}."
            )


def _best_rival(table: Table, line: Line, figure: Figure) -> FigureValue | None:
    rivals = [FigureValue(figure, other.scores, None) for other in table.lines if other is not line]
    return max((rival for rival in rivals if not rival.is_blank), key=lambda rival: rival.estimate.mean, default=None)


def _unfinished_rivals(table: Table) -> Iterator[str]:
    if not table.lines[0].rank:
        return
    to_beat = table.headline_of(table.lines[0]).estimate.low
    unfinished = [line for line in table.lines if not line.rank and line.run.lacking]
    if rivals := [line.name for line in unfinished if table.headline_of(line).estimate.mean >= to_beat]:
        yield f"That may change once {listed(rivals)} {'is' if len(rivals) == 1 else 'are'} finished."
