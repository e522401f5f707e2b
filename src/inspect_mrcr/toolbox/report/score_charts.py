"""The charts of scores. Every datum names its `line`, so the page can hide it.

A function returns None if it has nothing to show.
"""

import math
from collections.abc import Iterator, Sequence

import altair as alt

from inspect_mrcr.toolbox.analysis.aggregates import edge_title
from inspect_mrcr.toolbox.analysis.run_scores import needle_and_depth
from inspect_mrcr.toolbox.analysis.series import step_of
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.trends import Trend
from inspect_mrcr.toolbox.analysis.values import AggregateValue
from inspect_mrcr.toolbox.report import drawing
from inspect_mrcr.toolbox.report.drawing import (
    BARS,
    SCORE_SCALE,
    Chart,
    Datum,
    Marks,
    curves,
    datum,
    ends,
    inline,
    titled,
)
from inspect_mrcr.toolbox.report.wording import metric_title

OVERVIEW_WIDTH, OVERVIEW_HEIGHT, OVERVIEW_PANELS_ACROSS = 210, 160, 3
MOST_RUNS_WITH_BARS = 30


def score_by_length(findings: Findings, marks: Marks, lines: Sequence[Line] = ()) -> Chart:
    """By default, of all the lines."""
    table = findings.table
    if not (data := _scores_by_length(lines or table.lines, table)):
        return None
    level = f" ({findings.chance:.2f})" if findings.chance else ""
    remarks = curve_remarks([findings], lines, level)
    chart = curves(marks, data, length_axis(data), _score_axis(table), ["bin", "rows"], findings.chance)
    scope = f", for {len(lines)} of the {len(table.lines)} runs" if lines else ""
    return titled(chart, table, f"{metric_title(table)} by length{scope}", " ".join(remarks))


def curve_remarks(drawn: list[Findings], lines: Sequence[Line] = (), chance_level: str = "") -> list[str]:
    """What the marks mean in curves by length. By default, all the lines are drawn."""
    points = [point for each in drawn for point in _scores_by_length(lines or each.table.lines, each.table)]
    remarks = [BARS]
    if any(point["partial"] for point in points):
        remarks.append("Hollow points lack some rows.")
    if any(each.chance for each in drawn):
        remarks.append(f"The dashed line is a needle picked at random{chance_level}.")
    return remarks


def overview(of_one_set: list[Findings], marks: Marks) -> Chart:
    """A panel for each needle count. It has no title, since a paper gives it a caption."""
    tables = [findings.table for findings in of_one_set]
    names = list(dict.fromkeys(line.name for table in tables for line in table.lines))
    data_of = {
        findings: [point | {"order": names.index(point["line"])} for point in data]
        for findings in of_one_set
        if (data := _scores_by_length(findings.table.lines, findings.table))
    }
    if not data_of:
        return None
    every_point = [point for data in data_of.values() for point in data]
    line_marks, x = drawing.line_marks(marks, every_point), length_axis(every_point)
    panels = []
    for place, (findings, data) in enumerate(data_of.items()):
        y_title = None if place % OVERVIEW_PANELS_ACROSS else metric_title(findings.table)
        y = alt.Y("score:Q", title=y_title, scale=SCORE_SCALE)
        layers = drawing.curve_layers(line_marks, every_point, x, y, [], apart=drawing.pixels_apart(len(names)))
        if findings.chance:
            layers.append(drawing.dashed_line(findings.chance))
        heading = alt.Title(f"{findings.table.measurement.needles} needles", fontSize=12)
        panel = alt.layer(*layers, data=inline(data), title=heading)
        panels.append(panel.properties(width=OVERVIEW_WIDTH, height=OVERVIEW_HEIGHT))
    chart = drawing.styled(alt.concat(*panels, columns=OVERVIEW_PANELS_ACROSS, spacing=12))
    legend_columns = min(len(panels), OVERVIEW_PANELS_ACROSS) + 1
    return chart.configure_legend(orient="bottom", columns=legend_columns, labelFontSize=11, columnPadding=16, offset=8)


def paired_differences(findings: Findings, marks: Marks) -> Chart:
    table = findings.table
    others = [line for line in table.lines if line is not table.baseline]
    data = [
        point | ends(value.difference) | {"rows": value.rows_paired}
        for point, value in by_length(others, table)
        if not math.isnan(value.difference.mean)
    ]
    if not (table.baseline and data):
        return None
    chart = curves(marks, data, length_axis(data), alt.Y("score:Q", title="Difference"), ["bin", "rows"], 0)
    remark = f"Paired by row, unless most rows differ. {BARS} One that crosses the dashed line shows no difference."
    return titled(chart, table, f"Difference from {table.baseline.name}", remark)


def score_over_time(findings: Findings) -> Chart:
    """A plot for each series, with a curve for each length."""
    table = findings.table
    lengths = [aggregate.title for aggregate in table.length_aggregates]
    shades = alt.Scale(domain=lengths, scheme=alt.SchemeParams("viridis", extent=[0.85, 0]))
    legend = alt.Legend(title="Length", symbolOpacity=1)
    colour = alt.Color("bin:N", scale=shades, legend=legend)
    shape = alt.Shape("bin:N", scale=alt.Scale(domain=lengths), legend=legend)
    is_crowded = any(len(trend.lines) > MOST_RUNS_WITH_BARS for trend in findings.trends)
    plots = []
    for trend in findings.trends:
        data = [
            point | {"order": lengths.index(point["bin"]), "step": step_of(line.run), "date": line.run.date_name}
            for line in trend.lines
            for point in _scores_by_length([line], table)
        ]
        if not data:
            continue
        x, y = _series_axis(trend), _score_axis(table)
        if is_crowded:
            layers = [alt.Chart().mark_line(strokeWidth=1).encode(x=x, y=y, color=colour)]
        else:
            layers = drawing.curve_layers((colour, shape), data, x, y, ["bin", "rows"], apart=2)
        plots.append(alt.layer(*layers, data=inline(data), width=drawing.WIDTH, height=drawing.HEIGHT))
    if not plots:
        return None
    return titled(alt.vconcat(*plots), table, f"{metric_title(table)} from run to run", "" if is_crowded else BARS)


def _series_axis(trend: Trend) -> alt.X:
    if trend.series.is_by_step:
        steps = alt.Scale(domain=[step_of(trend.lines[0].run), step_of(trend.lines[-1].run)], padding=20, nice=False)
        return alt.X("step:Q", title=f"Training step ({trend.series.name})", scale=steps, axis=alt.Axis(tickCount=8))
    dates = alt.Scale(domain=[line.run.date_name for line in trend.lines])
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelSeparation=12, ticks=False, labelPadding=6)
    return alt.X("date:O", title=f"Runs of {trend.series.name}", scale=dates, axis=axis)


def score_against_cost(findings: Findings, marks: Marks) -> Chart:
    table, costs = findings.table, findings.costs
    data = [
        _scored(table.lines, line, line.headline) | {"dollars": dollars}
        for line, dollars in costs.dollars.items()
        if not line.headline.is_blank
    ]
    if len(data) < 2:
        return None
    title = "Cost of 100 rows" if costs.are_for_100_rows else "Cost of the run"
    colour, shape = drawing.line_marks(marks, data)
    x = _dollar_axis([point["dollars"] for point in data], title)
    base = alt.Chart(inline(data)).encode(x=x, y=_score_axis(table, table.headline.title), color=colour)
    bars = base.mark_rule(opacity=0.5).encode(y=alt.Y("low:Q", title=table.headline.title), y2="high:Q")
    points = base.mark_point(filled=True, size=80, opacity=1).encode(shape=shape, tooltip=drawing.tooltip([]))
    chart = (bars + points).properties(width=drawing.WIDTH, height=drawing.HEIGHT)
    return titled(chart, table, "Score against cost", f"Up and to the left is better. {BARS}")


def score_by_depth(findings: Findings, marks: Marks) -> Chart:
    """Late needles lie deep, so with all needles together, trouble with counting would look like trouble with depth."""
    table = findings.table
    data = [
        datum(table.lines, line) | ends(estimate) | {"asked": asked, "depth": depth, "rows": rows, "partial": False}
        for line in table.lines
        for (asked, depth), (rows, estimate) in line.scores.split_by(needle_and_depth).items()
    ]
    if not data:
        return None
    x = alt.X("depth:Q", title="Text before the needle", scale=SCORE_SCALE, axis=alt.Axis(format="%", tickCount=5))
    apart = drawing.pixels_apart(len(table.lines))
    layers = drawing.curve_layers(drawing.line_marks(marks, data), data, x, _score_axis(table), ["rows"], apart)
    needle = alt.Facet("asked:O", title=None, header=drawing.panel_header("'Asked for needle ' + datum.value"))
    chart = drawing.panels(alt.layer(*layers, data=inline(data)), needle)
    remark = f"Rows of all lengths, in fifths. Late needles lie deep, so compare depths only within a panel. {BARS}"
    return titled(chart, table, f"{metric_title(table)} by needle depth", remark)


def by_length(lines: Sequence[Line], table: Table) -> Iterator[tuple[Datum, AggregateValue]]:
    for line in lines:
        for aggregate in table.length_aggregates:
            top, value = aggregate.span.high if aggregate.span else 0, line.values[aggregate]
            place = {"bin": aggregate.title, "top": top, "edge": edge_title(top), "partial": value.partial}
            yield datum(lines, line) | place, value


def _scores_by_length(lines: Sequence[Line], table: Table) -> list[Datum]:
    return [
        point | ends(value.estimate) | {"rows": value.rows_scored}
        for point, value in by_length(lines, table)
        if not value.is_blank
    ]


def _scored(lines: Sequence[Line], line: Line, value: AggregateValue) -> Datum:
    return datum(lines, line) | ends(value.estimate) | {"rows": value.rows_scored, "partial": value.partial}


def _score_axis(table: Table, title: str | None = None) -> alt.Y:
    return alt.Y("score:Q", title=title or metric_title(table), scale=SCORE_SCALE)


def length_axis(data: list[Datum], font_size: int = 11) -> alt.X:
    """Its steps are even, so that ranges within a bin have as much room as the bins."""
    edges = list(map(edge_title, sorted({point["top"] for point in data})))
    axis = alt.Axis(labelAngle=0, labelOverlap=True, labelFontSize=font_size)
    return alt.X("edge:O", title="Length in tokens, up to", scale=alt.Scale(domain=edges), axis=axis)


def _dollar_axis(costs: list[float], title: str) -> alt.X:
    """It runs between round amounts, and is logarithmic, since prices differ a hundredfold."""
    powers = range(math.floor(math.log10(min(costs))) - 1, math.ceil(math.log10(max(costs))) + 2)
    amounts = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
    low = max(amount for amount in amounts if amount < min(costs) / 1.1)
    high = min(amount for amount in amounts if amount > max(costs) * 1.3)
    ticks = [amount for amount in amounts if low <= amount <= high]
    labels = "format(datum.value, datum.value >= 1 ? '$,.0f' : datum.value >= 0.01 ? '$.2f' : '$.1r')"
    axis = alt.Axis(values=ticks, labelExpr=labels, labelOverlap=True)
    return alt.X("dollars:Q", title=title, scale=alt.Scale(type="log", domain=[low, high], nice=False), axis=axis)
