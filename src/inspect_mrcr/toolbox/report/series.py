"""A series, in sentences and as a grid."""

from collections.abc import Iterator

from inspect_mrcr.toolbox.analysis.ranks import Contrast
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.trends import Trend
from inspect_mrcr.toolbox.report.grids import length_cells, length_header, length_notes
from inspect_mrcr.toolbox.report.layout import Grid
from inspect_mrcr.toolbox.report.wording import (
    aggregate_words,
    contrast_cells,
    interval,
    metric_title,
    model_notes,
    unpaired_notes,
)


def trend_words(table: Table, trend: Trend) -> str:
    name, change, count = trend.series.name, trend.change, trend.runs_at_each_end
    if not change.is_known:
        return f"The {len(trend.lines)} runs of {name} have too few results to show a trend."
    course = "has fallen" if change.is_worse else "has risen" if change.is_better else "shows no sure trend"
    ends = "its first run to its last" if count == 1 else f"its first {count} runs to its last {count}"
    headline = aggregate_words(table, trend.lines[-1].headline)
    if table.headline.kind == "bin":
        headline = f"the score on {headline}"
    return f"{name} {course}: from {ends}, {headline} moved by {_change(change)}."


def peak_words(trend: Trend) -> str:
    peak = trend.peak
    return f"It has fallen back since {peak.name}, which scores {peak.headline.estimate.mean:.3f}." if peak else ""


def latest_run_words(trend: Trend) -> str:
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


def series_grid(table: Table, trend: Trend, most_runs: int | None) -> Grid:
    lines = trend.evenly_spaced(most_runs)
    if trend.baseline not in trend.lines:
        lines = [trend.baseline, *lines]
    contrasts = {line: trend.against_baseline[line] for line in lines if line is not trend.baseline}
    cells = []
    for line in lines:
        compared = contrast_cells(contrasts[line]) if line in contrasts else ["", "", "baseline"]
        is_night = not trend.series.is_by_step and line in trend.lines
        cells.append([line.run.date_name if is_night else line.name, *length_cells(table, line), *compared])
    header = ["Run", *length_header(table), "Change", "95% interval", "Verdict"]
    title = f"{metric_title(table)} of {trend.series.name} by the length of the chat, in tokens up to:"
    notes = [*_notes(trend, lines, most_runs), *length_notes(table, lines), *unpaired_notes(contrasts)]
    return Grid(title, header, cells, notes)


def _notes(trend: Trend, lines: list[Line], most_runs: int | None) -> Iterator[str]:
    if most_runs and most_runs < len(trend.lines):
        yield f"These are {most_runs} of the {len(trend.lines)} runs."
    yield f"The change is from {trend.baseline.name}, on the rows that both scored."
    yield from model_notes(lines)
