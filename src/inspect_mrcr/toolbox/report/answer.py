"""A table's answer, in sentences."""

from collections.abc import Iterator

from inspect_mrcr.toolbox.analysis.aggregates import edge_title
from inspect_mrcr.toolbox.analysis.conclusion import BestUpTo
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.table import Table
from inspect_mrcr.toolbox.analysis.trends import Trend
from inspect_mrcr.toolbox.analysis.values import Contrast
from inspect_mrcr.toolbox.report.wording import aggregate_words, interval, listed, money, names_of, subject


def answer(findings: Findings) -> str:
    trends = [f"{_trend_words(findings.table, trend)} {_peak_words(trend)}".strip() for trend in findings.trends]
    if not findings.table.rivals:
        return " ".join([*trends, _latest_run_words(findings.trends[0])]).strip()
    sentences = [*_leader(findings), *map(_best_up_to, findings.conclusion.best_within_window)]
    if rivals := [line.name for line in findings.conclusion.unfinished_rivals]:
        sentences.append(f"That may change once {subject(rivals, 'is', 'are')} finished.")
    return " ".join([*sentences, *trends])


def _leader(findings: Findings) -> Iterator[str]:
    table, found = findings.table, findings.conclusion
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
    found, costs = findings.conclusion, findings.costs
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


def _trend_words(table: Table, trend: Trend) -> str:
    name, change, count = trend.series.name, trend.change, trend.runs_at_each_end
    if not change.is_known:
        return f"The {len(trend.lines)} runs of {name} have too few results to show a trend."
    course = "has fallen" if change.is_worse else "has risen" if change.is_better else "shows no sure trend"
    ends = "its first run to its last" if count == 1 else f"its first {count} runs to its last {count}"
    headline = aggregate_words(table, trend.lines[-1].headline)
    if table.headline.kind == "bin":
        headline = f"the score on {headline}"
    return f"{name} {course}: from {ends}, {headline} moved by {_change(change)}."


def _peak_words(trend: Trend) -> str:
    peak = trend.peak
    return f"It has fallen back since {peak.name}, which scores {peak.headline.estimate.mean:.3f}." if peak else ""


def _latest_run_words(trend: Trend) -> str:
    contrast = trend.against_baseline.get(trend.lines[-1])
    is_the_trend = trend.runs_at_each_end == 1 and trend.baseline is trend.lines[0]
    if is_the_trend or not (contrast and contrast.is_known):
        return ""
    if contrast.is_worse or contrast.is_better:
        standing = f"is {'worse' if contrast.is_worse else 'better'} than"
    else:
        standing = "can't be told from"
    return f"The latest run {standing} {trend.baseline.name}, at {_change(contrast)}."


def _change(contrast: Contrast) -> str:
    return f"{contrast.difference.mean:+.3f} (95% interval {interval(contrast.difference, '+')})"
