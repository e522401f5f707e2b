"""A line's runs over time, in sentences and as a grid."""

from inspect_mrcr.toolbox.analysis.history import History
from inspect_mrcr.toolbox.analysis.ranks import Contrast
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.report.layout import Grid
from inspect_mrcr.toolbox.report.wording import (
    aggregate_words,
    column_title,
    contrast_cells,
    interval,
    partial_notes,
    score_or_reason,
    unpaired_notes,
)

LONGEST_BAR = 25
_BAR_STEPS = (0.005, 0.01, 0.02, 0.05)


def trend_words(table: Table, history: History) -> str:
    trend, count = history.trend, history.runs_at_each_end
    if not trend.is_known:
        return f"The {len(history.runs)} runs of {history.name} have too few results to show a trend."
    course = "has fallen" if trend.is_worse else "has risen" if trend.is_better else "shows no sure trend"
    ends = "its first run to its last" if count == 1 else f"its first {count} runs to its last {count}"
    headline = aggregate_words(table, history.runs[-1].headline)
    if table.headline.kind == "bin":
        headline = f"the score on {headline}"
    return f"{history.name} {course}: from {ends}, {headline} moved by {_change(trend)}."


def latest_run_words(history: History) -> str:
    latest, baseline = history.runs[-1], history.baseline
    contrast = history.against_baseline.get(latest)
    if not (contrast and contrast.is_known):
        return ""
    if contrast.is_worse or contrast.is_better:
        standing = f"is {'worse' if contrast.is_worse else 'better'} than"
    else:
        standing = "can't be told from"
    return f"The latest run {standing} {baseline.name}, at {_change(contrast)}."


def _change(contrast: Contrast) -> str:
    return f"{contrast.difference.mean:+.3f} (95% interval {interval(contrast.difference, '+')})"


def history_grid(table: Table, history: History, most_runs: int | None) -> Grid:
    runs = _evenly_spaced(history.runs, most_runs)
    contrasts = {line: history.against_baseline[line] for line in runs if line is not history.baseline}
    changes = {line: difference.mean for line, difference in history.differences.items()}
    largest = max(map(abs, changes.values()), default=0)
    step = next(step for step in _BAR_STEPS if largest <= step * LONGEST_BAR)
    cells = []
    for line in runs:
        compared = contrast_cells(contrasts[line]) if line in contrasts else ["", "", "baseline"]
        bar = _bar(changes.get(line, 0), step)
        cells.append([line.run.date_name, score_or_reason(line.headline), *compared, bar])
    header = ["Run", column_title(table.headline), "Difference", "95% interval", "Verdict", f"In steps of {step}"]
    notes = [*partial_notes(line.headline for line in runs), *unpaired_notes(contrasts)]
    if len(runs) < len(history.runs):
        notes.insert(0, f"These are {len(runs)} of the {len(history.runs)} runs.")
    title = f"{history.name} over time against {history.baseline.name}, on the rows that both scored:"
    return Grid(title, header, cells, notes)


def _bar(change: float, step: float) -> str:
    return ("-" if change < 0 else "+") * round(abs(change) / step)


def _evenly_spaced(runs: list[Line], most: int | None) -> list[Line]:
    """With the first and the last."""
    if most is None or len(runs) <= most:
        return runs
    return [runs[round(place * (len(runs) - 1) / (most - 1))] for place in range(most)]
