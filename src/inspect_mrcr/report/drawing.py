"""What the charts share: colours, curves, panels and titles."""

import textwrap
from typing import Any

import altair as alt

from inspect_mrcr._util.console import printable
from inspect_mrcr.analysis.table import Line, Table
from inspect_mrcr.report.wording import not_mrcr_remarks, title_of

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more. Shapes repeat the distinction.
BLUE, ORANGE, GREEN, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"
RED, YELLOW, BROWN, PURPLE = "#D55E00", "#F0E442", "#8C6D31", "#5E3C99"
LINE_COLOURS = [BLUE, RED, GREEN, PINK, ORANGE, SKY, "#000000", BROWN, PURPLE, "#999999"]
LINE_SHAPES = [
    "circle",
    "square",
    "triangle-up",
    "diamond",
    "triangle-down",
    "cross",
    "triangle-left",
    "triangle-right",
]
WIDTH, HEIGHT = 600, 260
PANEL_WIDTH, PANEL_HEIGHT, PANELS_ACROSS = 170, 130, 4
SCORE_SCALE = alt.Scale(domain=[0, 1])
BY_RANK = alt.EncodingSortField("order", op="min")
_WRAPPED = "split(datum.value, '\\n')"

Chart = Any  # Altair has a class for each way of composing
Datum = dict[str, Any]


def datum(table: Table, line: Line) -> Datum:
    """A line's name is wrapped and never cut: lines often differ only at the end."""
    return {"line": line.run.name, "name": textwrap.fill(printable(line.name), 34), "order": table.lines.index(line)}


def inline(data: list[Datum]) -> Any:
    return {"values": data}


def tooltip(fields: list[str]) -> list[alt.Tooltip]:
    scores = [alt.Tooltip(f"{name}:Q", format=".3f") for name in ("score", "low", "high")]
    return [alt.Tooltip("line:N"), *scores, *(alt.Tooltip(f"{name}:N") for name in fields)]


def line_marks(table: Table, data: list[Datum]) -> tuple[Any, Any]:
    """A colour and a shape for each line, the same in every chart, if there are enough."""
    names = [datum(table, line)["name"] for line in table.lines]
    if len(names) > len(LINE_COLOURS):
        return alt.value(BLUE), alt.value("circle")
    drawn = [name for name in names if any(point["name"] == name for point in data)]
    legend = alt.Legend(title=None, labelExpr=_WRAPPED, labelLimit=0, symbolOpacity=1, values=drawn)
    return (
        alt.Color("name:N", scale=alt.Scale(domain=names, range=LINE_COLOURS), legend=legend),
        alt.Shape("name:N", scale=alt.Scale(domain=names, range=LINE_SHAPES), legend=legend),
    )


def curves(table: Table, data: list[Datum], x: alt.X, y: alt.Y, fields: list[str], level: float | None) -> Chart:
    """Up to ten lines share one plot. More would be a tangle, so each then gets a panel. `level` is a dashed line."""
    together = len(table.lines) <= len(LINE_COLOURS)
    colour, shape = line_marks(table, data)
    base = alt.Chart().encode(x=x, y=y, color=colour)
    # Side by side, so that one line's bars don't hide another's.
    aside = alt.ExprRef(f"(datum.order - {(len(table.lines) - 1) / 2}) * {4 if together else 0}")
    size = 60 if together else 35
    points = base.encode(shape=shape, tooltip=tooltip(fields))
    low = alt.Y("low:Q", title=y["title"])
    layers = [
        base.mark_rule(opacity=0.5, strokeWidth=1.5, xOffset=aside).encode(y=low, y2="high:Q"),
        base.mark_line(strokeWidth=2 if together else 1.5, xOffset=aside),
        points.mark_point(filled=True, opacity=1, size=size, xOffset=aside).transform_filter("!datum.partial"),
        points.mark_point(fill="white", opacity=1, size=size, xOffset=aside).transform_filter("datum.partial"),
    ]
    if level is not None:
        rule = alt.Chart().transform_aggregate(points="count()").mark_rule(strokeDash=[5, 4], color="#555555")
        layers.append(rule.encode(y=alt.datum(level)))
    chart = alt.layer(*layers, data=inline(data))
    return chart.properties(width=WIDTH, height=HEIGHT) if together else panels(chart)


def panels(chart: Chart, height: int = PANEL_HEIGHT) -> Chart:
    header = alt.Header(labelExpr=_WRAPPED, labelFontSize=11, labelFontWeight="bold", labelLimit=0, labelPadding=4)
    panel = alt.Facet("name:N", title=None, sort=BY_RANK, header=header)
    faceted = chart.properties(width=PANEL_WIDTH, height=height).facet(panel, columns=PANELS_ACROSS)
    # A shared axis would be drawn under the last row's empty places too.
    return faceted.resolve_scale(x="independent", y="independent")


def titled(chart: Chart, table: Table, title: str, remark: str) -> Chart:
    """A chart travels alone into papers and slides, so it says what data it shows."""
    subtitle = [text for text in (title_of(table), remark, " ".join(not_mrcr_remarks(table))) if text]
    return (
        chart.properties(title=alt.Title(title, subtitle=subtitle, anchor="start", offset=12, fontSize=15))
        .configure(font="Helvetica, Arial, sans-serif", background="white")
        .configure_axis(gridColor="#EBEBEB", labelFontSize=11, titleFontSize=11, titleFontWeight="normal")
        .configure_legend(labelFontSize=11)
        .configure_title(subtitleColor="#555555")
    )
