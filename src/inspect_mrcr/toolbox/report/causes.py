"""Where each run's points went, as a sentence and as a grid."""

from collections.abc import Iterator

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.toolbox.analysis.causes import LostPoints, Way, WrongNeedles
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.table import Line
from inspect_mrcr.toolbox.report.layout import Grid
from inspect_mrcr.toolbox.report.wording import joined, names_of, number

_WAYS: dict[Way, str] = {
    Outcome.RIGHT_NEEDLE: "copying the right needle wrongly",
    Outcome.DISTRACTOR: "returning a writing that is no needle",
    Outcome.OTHER: "writing something that is not in the chat",
    Outcome.MISSING_PREFIX: "not starting with the prefix",
    Outcome.LOOP: "running into a loop",
    Outcome.OUTPUT_CUT: "being cut off",
    Outcome.EMPTY_REPLY: "giving an empty reply",
    Outcome.REFUSED: "refusing",
    Outcome.CONTEXT_OVERFLOW: "overflowing its window",
    Outcome.UNKNOWN: "missing rows whose needles can't be found",
    WrongNeedles.THE_OTHER: "returning the other needle",
    WrongNeedles.AFTER: "returning the needle just after the right one",
    WrongNeedles.BEFORE: "returning the needle just before the right one",
    WrongNeedles.NEIGHBOURS: "returning a needle next to the right one",
    Outcome.WRONG_NEEDLE: "returning another of the needles",
}


def cause_remarks(findings: Findings, lines: list[Line]) -> Iterator[str]:
    """Models that lose the most in the same way share a sentence."""
    lost = findings.lost_points
    losers = [line for line in lines if lost[line].points]
    for first, *others in grouped(losers, lambda line: lost[line].causes[0].way):
        if not others:
            yield _cause_words(first, lost[first])
            continue
        way = _way(lost[first].causes[0].way, findings.table.metric)
        yield f"{names_of([first, *others])} lose the most by {way}."


def _cause_words(line: Line, lost: LostPoints) -> str:
    causes, metric = [cause for cause in lost.causes if cause.points], line.scores.metric
    scope = "" if lost.value is line.headline else f" of its mean over {lost.value.range}"
    start = f"{line.name} loses {lost.points:.3f}{scope}"
    if len(causes) == 1:
        return f"{start} by {_way(causes[0].way, metric)}, as in {causes[0].example}."
    parts = [f"{cause.points:.3f} by {_way(cause.way, metric)}" for cause in causes]
    parts[0] += f" (as in {causes[0].example})"
    return f"{start}: {joined(parts)}."


def causes_grid(findings: Findings) -> Grid:
    cells = []
    for line, lost in findings.lost_points.items():
        for place, cause in enumerate(lost.causes):
            name = "" if place else line.name
            way = _way(cause.way, findings.table.metric)
            cells.append([name, way, number(cause.points), f"{cause.replies:,}", cause.example])
    note = (
        f"A model's points add up to 1 less its {findings.table.headline.title}, or its mean if it has none. "
        "`--rows` gives each row's log."
    )
    return Grid("Points lost", ["Model", "By", "Points", "Replies", "Example"], cells, [note], keys=2)


def _way(way: Way, metric: str) -> str:
    if way is Outcome.MISSING_PREFIX and metric == "right-needle":
        return "returning neither a needle nor the prefix"
    return _WAYS[way]
