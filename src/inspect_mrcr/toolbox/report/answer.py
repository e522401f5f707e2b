"""A table's answer, in sentences."""

from collections.abc import Iterator

from inspect_mrcr.toolbox.analysis.aggregates import edge_title
from inspect_mrcr.toolbox.analysis.answer import BestUpTo
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.report.series import latest_run_words, peak_words, trend_words
from inspect_mrcr.toolbox.report.wording import aggregate_words, interval, listed, money, names_of, subject


def answer(findings: Findings) -> str:
    trends = [f"{trend_words(findings.table, trend)} {peak_words(trend)}".strip() for trend in findings.trends]
    if not findings.table.rivals:
        return " ".join([*trends, latest_run_words(findings.trends[0])]).strip()
    sentences = [*_leader(findings), *map(_best_up_to, findings.answer.best_within_window)]
    if rivals := [line.name for line in findings.answer.unfinished_rivals]:
        sentences.append(f"That may change once {subject(rivals, 'is', 'are')} finished.")
    return " ".join([*sentences, *trends])


def _leader(findings: Findings) -> Iterator[str]:
    table, found = findings.table, findings.answer
    with_scores = [line for line in table.rivals if not line.headline.is_blank]
    if not with_scores:
        yield f"No model has a score for {table.headline.title}, so none is ranked."
        return
    first = with_scores[0]
    headline = aggregate_words(table, first.headline)
    score = f"{first.headline.estimate.mean:.3f} (95% interval {interval(first.headline.estimate)})"
    if not found.leaders and len(table.rivals) > 1:
        yield f"No model has a result for every row of {headline}, so none is ranked."
    elif not found.leaders:
        yield f"{first.name} scores {score} on {headline}, over the rows that have a result."
    elif len(table.rivals) == 1:
        yield f"{first.name} scores {score} on {headline}."
    elif len(found.leaders) > 1:
        yield from _tie(findings, headline)
    elif not found.beaten:
        yield f"{first.name} is the only model with a result for every row of {headline}, and scores {score}."
    else:
        yield f"{first.name} is the best: it scores {score} on {headline}, clearly ahead of {found.beaten[0].name}."
        if found.not_beaten:
            yield f"These rows can't tell it from {names_of(found.not_beaten)}, which another model beats."


def _tie(findings: Findings, headline: str) -> Iterator[str]:
    found, costs = findings.answer, findings.costs
    scores = [f"{line.name} ({line.headline.estimate.mean:.3f})" for line in found.leaders]
    yield f"{listed(scores)} tie for the lead on {headline}: these rows can't tell them apart."
    if found.more_rows_may_help:
        yield "More rows might, and `mrcr resume LOGS -T per_bin=N` adds them."
    if found.by_cost:
        cheapest, second = found.by_cost
        bought = "100 rows" if costs.are_for_100_rows else "its run"
        yield (
            f"On cost, choose {cheapest.name}: {bought} cost {money(costs.dollars.get(cheapest, 0)) or 'nothing'}, "
            f"against {money(costs.dollars[second])} for {second.name}."
        )


def _best_up_to(best: BestUpTo) -> str:
    standing = "is the best" if best.is_better else "ties for the lead"
    return (
        f"{best.line.name} can't take all the longer rows, but {standing} up to {edge_title(best.tokens)}, "
        f"with {best.own.estimate.mean:.3f} against {best.rival.estimate.mean:.3f}."
    )
