"""What the charts share: each run's colour and marker, curves, panels and titles."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt

from inspect_mrcr._util.console import printable
from inspect_mrcr.toolbox.analysis.statistics import Estimate
from inspect_mrcr.toolbox.analysis.study import Study
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.report.wording import model_notes, not_mrcr_remarks, title_of

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more. Shapes repeat the distinction.
BLUE, ORANGE, GREEN, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"
RED, YELLOW, BROWN, PURPLE, GREY = "#D55E00", "#F0E442", "#8C6D31", "#5E3C99", "#555555"
LINE_COLOURS = [BLUE, RED, GREEN, PINK, ORANGE, SKY, "#000000", BROWN, PURPLE, "#999999"]
_SHAPES = {
    "circle": "●", "square": "■", "triangle-up": "▲", "diamond": "◆", "triangle-down": "▼", "cross": "✚",
    "triangle-left": "◄", "triangle-right": "►",
}  # fmt: skip
WIDTH, HEIGHT = 600, 260
PANEL_WIDTH, PANEL_HEIGHT, PANELS_ACROSS = 170, 130, 4
SCORE_SCALE = alt.Scale(domain=[0, 1])
BY_RANK = alt.EncodingSortField("order", op="min")
BARS = "Bars are 95% intervals."
_WRAPPED = "split(datum.value, '\\n')"

Chart = Any  # Altair has a class for each way of composing
Datum = dict[str, Any]


class Mark(NamedTuple):
    colour: str
    shape: str
    glyph: str
    """The shape as a character."""


Marks = dict[str, Mark]
"""By a run's name."""


def marks_of(study: Study) -> Marks:
    """Ten colours and eight shapes give 40 lines a mark of their own."""
    shapes = list(_SHAPES.items())
    return {
        name: Mark(LINE_COLOURS[place % len(LINE_COLOURS)], *shapes[place % len(shapes)])
        for place, name in enumerate(study.line_names)
    }


def datum(lines: Sequence[Line], line: Line) -> Datum:
    return {"line": line.name, "name": _wrapped(line.name), "order": lines.index(line)}


def _wrapped(name: str) -> str:
    """A name is never cut, since lines often differ only at the end."""
    return textwrap.fill(name, 34)


def ends(estimate: Estimate) -> Datum:
    return {"score": estimate.mean, "low": estimate.low, "high": estimate.high}


def inline(data: list[Datum]) -> Any:
    return {"values": data}


def tooltip(fields: list[str]) -> list[alt.Tooltip]:
    scores = [alt.Tooltip(f"{name}:Q", format=".3f") for name in ("score", "low", "high")]
    return [alt.Tooltip("line:N"), *scores, *(alt.Tooltip(f"{name}:N") for name in fields)]


def line_marks(marks: Marks, data: list[Datum], has_legend: bool = True) -> tuple[alt.Color, alt.Shape]:
    drawn = list(dict.fromkeys(point["line"] for point in data))
    domain = list(map(_wrapped, drawn))
    legend = alt.Legend(title=None, labelExpr=_WRAPPED, labelLimit=0, symbolOpacity=1, symbolLimit=0)
    colours = alt.Scale(domain=domain, range=[marks[name].colour for name in drawn])
    shapes = alt.Scale(domain=domain, range=[marks[name].shape for name in drawn])
    return (
        alt.Color("name:N", scale=colours, legend=legend if has_legend else None),
        alt.Shape("name:N", scale=shapes, legend=legend if has_legend else None),
    )


def curves(marks: Marks, data: list[Datum], x: alt.X, y: alt.Y, fields: list[str], level: float | None) -> Chart:
    """Up to ten lines share one plot. More would be a tangle, so each then gets a panel. `level` is a dashed line."""
    together = len({point["line"] for point in data}) <= len(LINE_COLOURS)
    layers = curve_layers(line_marks(marks, data, together), data, x, y, fields, 4 if together else 0)
    if level is not None:
        layers.append(dashed_line(level))
    chart = alt.layer(*layers, data=inline(data))
    return chart.properties(width=WIDTH, height=HEIGHT) if together else panels(chart)


def pixels_apart(lines: int) -> float:
    """How far apart the runs' points stand in a small panel."""
    return min(3, 12 / lines)


def curve_layers(
    marks: tuple[alt.Color, alt.Shape], data: list[Datum], x: alt.X, y: alt.Y, fields: list[str], apart: float
) -> list[Chart]:
    """The lines stand so many pixels `apart`, so that one's bars don't hide another's."""
    colour, shape = marks
    base = alt.Chart().encode(x=x, y=y, color=colour)
    middle = max(point["order"] for point in data) / 2
    aside = alt.ExprRef(f"(datum.order - {middle}) * {apart}")
    points = base.encode(shape=shape, tooltip=tooltip(fields))
    return [
        base.mark_rule(opacity=0.5, strokeWidth=1.5, xOffset=aside).encode(
            y=alt.Y("low:Q", title=y["title"]), y2="high:Q"
        ),
        base.mark_line(strokeWidth=1.8, xOffset=aside),
        points.mark_point(filled=True, opacity=1, size=50, xOffset=aside).transform_filter("!datum.partial"),
        points.mark_point(fill="white", opacity=1, size=50, xOffset=aside).transform_filter("datum.partial"),
    ]


def dashed_line(level: float) -> Chart:
    rule = alt.Chart().transform_aggregate(points="count()").mark_rule(strokeDash=[5, 4], color=GREY)
    return rule.encode(y=alt.datum(level))


def panel_header(expression: str) -> alt.Header:
    return alt.Header(labelExpr=expression, labelFontSize=11, labelFontWeight="bold", labelLimit=0, labelPadding=4)


def panels(chart: Chart, panel: alt.Facet | None = None, height: int = PANEL_HEIGHT) -> Chart:
    """By default, one for each run."""
    if panel is None:
        panel = alt.Facet("name:N", title=None, sort=BY_RANK, header=panel_header(_WRAPPED))
    faceted = chart.properties(width=PANEL_WIDTH, height=height).facet(panel, columns=PANELS_ACROSS)
    # A shared axis would be drawn under the last row's empty places too.
    return faceted.resolve_scale(x="independent", y="independent")


def titled(chart: Chart, table: Table, title: str, remark: str) -> Chart:
    """A chart travels alone into papers and slides, so it says what data it shows."""
    data = f"{title_of(table)}. {' '.join(model_notes(table.lines))}".strip()
    texts = [data, remark, " ".join(not_mrcr_remarks(table))]
    subtitle = [line for text in texts for line in textwrap.wrap(printable(text), 130)]
    return styled(chart.properties(title=alt.Title(title, subtitle=subtitle, anchor="start", offset=12, fontSize=15)))


def styled(chart: Chart) -> Chart:
    return (
        chart.configure(font="Helvetica, Arial, sans-serif", background="white")
        .configure_axis(gridColor="#EBEBEB", labelFontSize=11, titleFontSize=11, titleFontWeight="normal")
        .configure_legend(labelFontSize=11)
        .configure_title(subtitleColor=GREY)
    )
