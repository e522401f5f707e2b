"""One function a chart, each taking a tidy table. Every datum names its `line`, so the page can hide it."""

import textwrap
from collections.abc import Callable
from typing import Any

import altair as alt
import pandas as pd

from inspect_mrcr._util.console import printable
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.aggregates import OUTCOMES
from inspect_mrcr.report.sections import reference_remark, title_of
from inspect_mrcr.report.statistics import RowMean, wilson
from inspect_mrcr.report.tidy import TidyTable
from inspect_mrcr.rules.bins import Bin, short_count
from inspect_mrcr.rules.protocols import CHANCE, CUSTOM_DATASET, DEMO_DATASET

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes repeat the distinction.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
)
LINE_COLOURS = [BLUE, RED, GREEN, PINK, ORANGE]
LINE_SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down"]
OUTCOME_COLOURS = {
    "right_needle": BLUE,
    "wrong_needle": ORANGE,
    "distractor": RED,
    "other": PINK,
    "missing_prefix": SKY,
    "output_cut": YELLOW,
    "refused": GREEN,
    "empty_reply": "#8C6D31",
    "unknown": "#777777",
    "context_overflow": "#CCCCCC",
    "error": "#000000",
}
PANEL_WIDTH, PANEL_HEIGHT, PANELS_ACROSS = 200, 130, 4
DEPTH_STEPS = 5
_SCORE_SCALE = alt.Scale(domain=[0, 1])
_WRAPPED = "split(datum.value, '\\n')"

Chart = Any  # Altair has a class for each way of composing


def score_by_length(table: TidyTable) -> Chart:
    data = _bins(table).dropna(subset="score")
    first = table.rows[0]
    # The known chance rates are of the ratio on published text. A needle's identity has one on any set.
    chance = None
    if first.metric in ("exact", "right-needle"):
        chance = 1 / first.needles
    elif first.dataset not in (CUSTOM_DATASET, DEMO_DATASET):
        chance = CHANCE.get(first.needles)
    tops = sorted(set(data["top"].tolist()))
    x = alt.X(
        "top:Q",
        title="Length in tokens (top of bin)",
        scale=alt.Scale(type="log", base=2, domain=[tops[0] / 1.3, tops[-1] * 1.3], nice=False),
        axis=alt.Axis(
            values=tops,
            labelExpr="datum.value < 1048576 ? datum.value / 1024 + 'k' : datum.value / 1048576 + 'M'",
            labelOverlap=True,
            labelFontSize=11 if len(table.line_rows) <= len(LINE_COLOURS) else 9,
        ),
    )
    remarks = ["Bars are 95% intervals."]
    remarks += ["Hollow points are partial bins."] * bool(data["partial"].any())
    remarks += [f"The dashed line is a needle picked at random ({chance:.2f})."] if chance else []
    curves = _curves(table, data, x, ["bin", "rows", "partial"], chance)
    return _titled(curves, table, f"{METRICS[first.metric].title} by length", " ".join(remarks))


def score_by_depth(table: TidyTable) -> Chart:
    attempts = table.attempts().dropna(subset=["score", "depth"])
    attempts["step"] = (attempts["depth"].astype(float) * DEPTH_STEPS).astype(int).clip(upper=DEPTH_STEPS - 1)
    rows = attempts.groupby(["line", "step", "row", "cluster"], as_index=False)["score"].mean()
    data = pd.DataFrame(
        [
            (
                line,
                (step + 0.5) / DEPTH_STEPS,
                len(group),
                False,
                *wilson([*map(RowMean, group["score"], group["cluster"])]),
            )
            for (line, step), group in rows.groupby(["line", "step"])
        ],
        columns=["line", "depth", "rows", "partial", "score", "low", "high"],
    )
    x = alt.X(
        "depth:Q",
        title="Share of the text before the needle",
        scale=_SCORE_SCALE,
        axis=alt.Axis(format="%", tickCount=5),
    )
    title = f"{METRICS[table.rows[0].metric].title} by needle depth"
    remark = "Each line's scored rows of all lengths, in fifths. Bars are 95% intervals."
    return _titled(_curves(table, _named(table, data), x, ["rows"], None), table, title, remark)


def heat_map(table: TidyTable) -> Chart:
    data = _bins(table).dropna(subset="score")
    data["name"] = data["line"].map(printable)
    data["text"] = [
        f"{score:.2f}{'*' * partial}" for score, partial in zip(data["score"], data["partial"], strict=True)
    ]
    cells = alt.Chart(data).encode(
        x=alt.X(
            "bin:O",
            title="Length in tokens",
            sort=alt.EncodingSortField("top", op="min"),
            axis=alt.Axis(labelAngle=0),
        ),
        y=alt.Y(
            "name:N",
            title=None,
            sort=_BY_RANK,
            axis=alt.Axis(labelLimit=0),
        ),
        tooltip=_tooltip(["bin", "rows", "partial"]),
    )
    colour = alt.Color("score:Q", title=None, scale=alt.Scale(scheme="cividis", domain=[0, 1]))
    ink = alt.when(alt.datum.score > 0.55).then(alt.value("black")).otherwise(alt.value("white"))
    chart = cells.mark_rect(stroke="white").encode(color=colour) + cells.mark_text().encode(text="text:N", color=ink)
    title = f"{METRICS[table.rows[0].metric].title} by model and bin"
    remark = "An empty cell has no scored rows." + " * marks a partial bin." * bool(data["partial"].any())
    return _titled(chart.properties(width=alt.Step(68), height=alt.Step(24)), table, title, remark)


def outcomes_by_bin(table: TidyTable) -> Chart:
    data = _bins(table, OUTCOMES).melt(["line", "name", "order", "bin", "top"], OUTCOMES, "outcome", "replies")
    data = data[data["replies"] > 0].copy()
    data["layer"] = data["outcome"].map(list(OUTCOME_COLOURS).index)
    data["upper edge"] = [short_count(top).replace("m", "M") for top in data["top"]]
    seen = [outcome for outcome in OUTCOME_COLOURS if outcome in set(data["outcome"])]
    bars = (
        alt.Chart(data)
        .mark_bar(stroke="white", strokeWidth=0.5)
        .encode(
            x=alt.X(
                "upper edge:O",
                title="Top of bin",
                sort=alt.EncodingSortField("top", op="min"),
                axis=alt.Axis(labelAngle=0, labelFontSize=9),
            ),
            y=alt.Y("replies:Q", title="Share of replies", stack="normalize"),
            color=alt.Color(
                "outcome:N",
                title=None,
                scale=alt.Scale(domain=seen, range=[OUTCOME_COLOURS[name] for name in seen]),
            ),
            order="layer:Q",
            tooltip=["line:N", "bin:N", "outcome:N", "replies:Q"],
        )
    )
    return _titled(_panels(bars), table, "Outcomes by length", "")


def asked_and_returned(table: TidyTable) -> Chart:
    attempts = table.attempts().dropna(subset=["score", "asked"])
    attempts["returned"] = attempts["returned"].fillna(0)
    data = attempts.astype({"asked": int, "returned": int}).value_counts(["line", "asked", "returned"])
    data = data.rename("replies").reset_index()
    data["share"] = data["replies"] / data.groupby(["line", "asked"])["replies"].transform("sum")
    places = list(range(1, max([table.rows[0].needles, *data["asked"], *data["returned"]]) + 1))
    cells = (
        alt.Chart(_named(table, data))
        .mark_rect()
        .encode(
            x=alt.X(
                "returned:O",
                title="Needle returned",
                scale=alt.Scale(domain=[*places, 0]),
                axis=alt.Axis(labelAngle=0, labelOverlap=True, labelExpr="datum.value ? datum.value : 'none'"),
            ),
            y=alt.Y(
                "asked:O",
                title="Needle asked for",
                scale=alt.Scale(domain=places),
                axis=alt.Axis(labelOverlap=True),
            ),
            color=alt.Color(
                "share:Q",
                title=None,
                scale=alt.Scale(range=["#F4F8FB", "#08306B"], domain=[0, 1], interpolate="rgb"),
                legend=alt.Legend(format="%"),
            ),
            tooltip=["line:N", "asked:Q", "returned:Q", "replies:Q", alt.Tooltip("share:Q", format=".0%")],
        )
    )
    remark = "Each row of a panel adds up to 100%. The diagonal is right."
    return _titled(_panels(cells, height=170), table, "Which needle was asked for, and which was returned", remark)


CHARTS: dict[str, Callable[[TidyTable], Chart]] = {
    "score-by-length": score_by_length,
    "heat-map": heat_map,
    "outcomes": outcomes_by_bin,
    "asked-and-returned": asked_and_returned,
    "score-by-depth": score_by_depth,
}
_BY_RANK = alt.EncodingSortField("order", op="min")


def _bins(table: TidyTable, extra: list[str] | None = None) -> pd.DataFrame:
    data = pd.DataFrame(row.columns() for row in table.bin_rows).rename(
        columns={"figure": "bin", "rows_scored": "rows"}
    )
    data["top"] = [Bin.named(label).top for label in data["bin"]]
    return _named(table, data[["line", "bin", "top", "score", "low", "high", "rows", "partial", *(extra or [])]])


def _names(table: TidyTable) -> dict[str, str]:
    """In rank order, wrapped and never cut: lines often differ only at the end."""
    return {row.line: textwrap.fill(printable(row.line), 34) for row in table.line_rows}


def _named(table: TidyTable, data: pd.DataFrame) -> pd.DataFrame:
    names = _names(table)
    return data.assign(name=data["line"].map(names), order=data["line"].map(list(names).index))


def _tooltip(fields: list[str]) -> list[alt.Tooltip]:
    scores = [alt.Tooltip(f"{name}:Q", format=".3f") for name in ("score", "low", "high")]
    return [alt.Tooltip("line:N"), *scores, *(alt.Tooltip(f"{name}:N") for name in fields)]


def _curves(table: TidyTable, data: pd.DataFrame, x: alt.X, tooltip: list[str], chance: float | None) -> Chart:
    """A few lines share one plot. More would be a tangle, so each then gets a panel."""
    names = list(_names(table).values())
    together = len(names) <= len(LINE_COLOURS)
    title = METRICS[table.rows[0].metric].title
    base = alt.Chart().encode(x=x, y=alt.Y("score:Q", title=title, scale=_SCORE_SCALE), color=alt.value(BLUE))
    shape: Any = alt.value("circle")
    if together:
        legend = alt.Legend(title=None, labelExpr=_WRAPPED, labelLimit=0, symbolOpacity=1)
        shape = alt.Shape("name:N", scale=alt.Scale(domain=names, range=LINE_SHAPES), legend=legend)
        base = base.encode(
            color=alt.Color("name:N", scale=alt.Scale(domain=names, range=LINE_COLOURS), legend=legend),
        )
    # Side by side, so that one line's bars don't hide another's.
    aside = alt.ExprRef(f"(datum.order - {(len(names) - 1) / 2}) * {5 * together}")
    size = 70 if together else 35
    points = base.encode(shape=shape, tooltip=_tooltip(tooltip))
    layers = [
        base.mark_rule(opacity=0.6, strokeWidth=1.5, xOffset=aside).encode(y=alt.Y("low:Q", title=title), y2="high:Q"),
        base.mark_line(strokeWidth=2 if together else 1.5, xOffset=aside),
        points.mark_point(filled=True, opacity=1, size=size, xOffset=aside).transform_filter("!datum.partial"),
        points.mark_point(fill="white", opacity=1, size=size, xOffset=aside).transform_filter("datum.partial"),
    ]
    if chance:
        rule = alt.Chart().transform_aggregate(points="count()").mark_rule(strokeDash=[5, 4], color="#555555")
        layers.append(rule.encode(y=alt.datum(chance)))
    chart = alt.layer(*layers, data=data)
    return chart.properties(width=560, height=320) if together else _panels(chart)


def _panels(chart: Chart, height: int = PANEL_HEIGHT) -> Chart:
    header = alt.Header(labelExpr=_WRAPPED, labelFontSize=11, labelFontWeight="bold", labelLimit=0, labelPadding=4)
    panel = alt.Facet("name:N", title=None, sort=_BY_RANK, header=header)
    return chart.properties(width=PANEL_WIDTH, height=height).facet(panel, columns=PANELS_ACROSS)


def _titled(chart: Chart, table: TidyTable, title: str, remark: str) -> Chart:
    """A chart travels alone into papers and slides, so it says what data it shows."""
    subtitle = [title_of(table), *([remark] if remark else [])]
    subtitle += reference_remark(table)
    return (
        chart.properties(title=alt.Title(title, subtitle=subtitle, anchor="start", offset=12, fontSize=15))
        .configure(font="Helvetica, Arial, sans-serif", background="white")
        .configure_axis(gridColor="#EBEBEB", labelFontSize=11, titleFontSize=11, titleFontWeight="normal")
        .configure_legend(labelFontSize=11)
        .configure_title(subtitleColor="#555555")
    )
