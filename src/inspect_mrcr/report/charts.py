"""One function a chart, each taking a tidy table. Every datum names its `line`, so the page can hide it.

A function returns None if the table has nothing for it to show.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import altair as alt

from inspect_mrcr._util.console import printable
from inspect_mrcr.analysis.figures import edge_title
from inspect_mrcr.analysis.statistics import RowMean, estimate_mean, spread_of
from inspect_mrcr.analysis.table import FigureValue, Line, Table
from inspect_mrcr.report import drawing
from inspect_mrcr.report.drawing import (
    BY_RANK,
    SCORE_SCALE,
    Chart,
    Datum,
    curves,
    datum,
    inline,
    panels,
    titled,
    tooltip,
)
from inspect_mrcr.report.wording import PARTIAL, metric_title
from inspect_mrcr.rules.protocols import CHANCE, CUSTOM_DATASET, DEMO_DATASET

OUTCOME_COLOURS = {
    "right_needle": drawing.BLUE,
    "wrong_needle": drawing.ORANGE,
    "distractor": drawing.RED,
    "other": drawing.PINK,
    "missing_prefix": drawing.SKY,
    "loop": drawing.PURPLE,
    "output_cut": drawing.YELLOW,
    "refused": drawing.GREEN,
    "empty_reply": drawing.BROWN,
    "unknown": "#777777",
    "context_overflow": "#CCCCCC",
    "error": "#000000",
}
DEPTH_STEPS = 5
_BARS = "Bars are 95% intervals."


def score_by_length(table: Table, scope: str = "") -> Chart:
    data, measured = _bin_scores(table), table.measurement
    # The known chance rates are of the ratio on published text. A needle's identity has one on any set.
    chance = None
    if table.metric in ("exact", "right-needle"):
        chance = 1 / measured.needles
    elif measured.dataset not in (CUSTOM_DATASET, DEMO_DATASET):
        chance = CHANCE.get(measured.needles)
    remarks = [_BARS]
    if any(point["partial"] for point in data):
        remarks.append("Hollow points lack some rows.")
    if chance:
        remarks.append(f"The dashed line is a needle picked at random ({chance:.2f}).")
    chart = curves(table, data, _length_axis(data), _score_axis(table), ["bin", "rows"], chance)
    return titled(chart, table, f"{metric_title(table)} by length{scope}", " ".join(remarks))


def paired_differences(table: Table) -> Chart:
    if table.baseline is None:
        return None
    data = [
        _bin_datum(table, line, value) | _ends(value.difference) | {"rows": value.rows_paired}
        for line, value in _bins(table)
        if value.rows_paired and line.run is not table.baseline
    ]
    if not data:
        return None
    chart = curves(table, data, _length_axis(data), alt.Y("score:Q", title="Difference"), ["bin", "rows"], 0)
    remark = f"On the rows that both scored. {_BARS} One that crosses the dashed line shows no difference."
    return titled(chart, table, f"Difference from {printable(table.baseline.short_name)}", remark)


def score_against_cost(table: Table) -> Chart:
    data = []
    for line in table.lines:
        value, dollars = table.headline_of(line), line.dollars_for_100_rows(table.headline)
        if dollars > 0 and not value.is_blank:
            data.append(_scored(table, line, value) | {"dollars": dollars})
    if len(data) < 2:
        return None
    if len(table.lines) > len(drawing.LINE_COLOURS):  # there may be colours enough for those that have a price
        table = replace(table, lines=[line for line in table.lines if any(p["line"] == line.run.name for p in data)])
    x = _dollar_axis([point["dollars"] for point in data])
    base = alt.Chart(inline(data)).encode(x=x, y=_score_axis(table, table.headline.title))
    colour, shape = drawing.line_marks(table, data)
    base = base.encode(color=colour)
    bars = base.mark_rule(opacity=0.5).encode(y=alt.Y("low:Q", title=table.headline.title), y2="high:Q")
    chart = bars + base.mark_point(filled=True, size=80, opacity=1).encode(shape=shape, tooltip=tooltip([]))
    # Names would overlap where models are close, so they go beside the points only when the colours run out.
    if len(table.lines) > len(drawing.LINE_COLOURS):
        chart += base.mark_text(align="left", dx=8, fontSize=10, lineBreak="\n").encode(text="name:N")
    chart = chart.properties(width=drawing.WIDTH, height=drawing.HEIGHT)
    return titled(chart, table, "Score against cost", f"Up and to the left is better. {_BARS}")


def score_by_checkpoint(table: Table) -> Chart:
    """Where labels differ only in a number, such as `step-500` and `step-1000`."""
    series: dict[tuple[str, str], list[Datum]] = defaultdict(list)
    for line in table.lines:
        match = re.fullmatch(r"(.*?)(\d+(?:\.\d+)?)(k?)(\D*)", line.run.settings.label or "", re.IGNORECASE)
        if match and not (value := line.values[table.headline.name]).is_blank:
            step = float(match[2]) * (1000 if match[3] else 1)
            name = f"{match[1]}N{match[4]}"
            series[name, str(line.run.settings.generation)].append(
                _scored(table, line, value) | {"step": step, "series": name}
            )
    data = [
        point for points in series.values() if len({p["step"] for p in points}) == len(points) > 1 for point in points
    ]
    if not data:
        return None
    base = alt.Chart(inline(data)).encode(
        x=alt.X("step:Q", title="The number in the label", scale=alt.Scale(zero=False, padding=20)),
        y=_score_axis(table, table.headline.title),
        color=alt.Color("series:N", title=None, scale=alt.Scale(range=drawing.LINE_COLOURS)),
    )
    bars = base.mark_rule(opacity=0.6).encode(y=alt.Y("low:Q", title=table.headline.title), y2="high:Q")
    chart = bars + base.mark_line() + base.mark_point(filled=True, size=70, opacity=1).encode(tooltip=tooltip([]))
    return titled(chart.properties(width=drawing.WIDTH, height=drawing.HEIGHT), table, "Score by checkpoint", _BARS)


def score_by_depth(table: Table) -> Chart:
    data: list[Datum] = []
    for line in table.lines:
        steps: dict[int, list[RowMean]] = defaultdict(list)
        for bin, values in line.scores.values.items():
            for row, value in values.items():
                if (depth := line.scores.by_bin[bin].scored[row][0].depth) is not None:
                    steps[min(int(depth * DEPTH_STEPS), DEPTH_STEPS - 1)].append(value)
        for step, rows in steps.items():
            place = {"depth": (step + 0.5) / DEPTH_STEPS, "rows": len(rows), "partial": False}
            data.append(datum(table, line) | _ends(estimate_mean([(1, spread_of(rows))])) | place)
    title = "Share of the text before the needle"
    x = alt.X("depth:Q", title=title, scale=SCORE_SCALE, axis=alt.Axis(format="%", tickCount=5))
    chart = curves(table, data, x, _score_axis(table), ["rows"], None)
    return titled(chart, table, f"{metric_title(table)} by needle depth", f"Rows of all lengths, in fifths. {_BARS}")


def heat_map(table: Table) -> Chart:
    data = [
        point
        | {
            "name": point["name"].replace("\n", " "),
            "text": f"{point['score']:.2f}{PARTIAL if point['partial'] else ''}",
        }
        for point in _bin_scores(table)
    ]
    cells = alt.Chart(inline(data)).encode(
        x=alt.X(
            "bin:O", title="Length in tokens", sort=alt.EncodingSortField("top", op="min"), axis=alt.Axis(labelAngle=0)
        ),
        y=alt.Y("name:N", title=None, sort=BY_RANK, axis=alt.Axis(labelLimit=0)),
        tooltip=tooltip(["bin", "rows"]),
    )
    colour = alt.Color("score:Q", title=None, scale=alt.Scale(scheme="cividis", domain=[0, 1]), legend=None)
    ink = alt.when(alt.datum.score > 0.55).then(alt.value("black")).otherwise(alt.value("white"))
    chart = cells.mark_rect(stroke="white").encode(color=colour) + cells.mark_text().encode(text="text:N", color=ink)
    remark = f"{PARTIAL} marks a bin that lost some rows." if any(point["partial"] for point in data) else ""
    title = f"{metric_title(table)} by model and length"
    return titled(chart.properties(width=alt.Step(68), height=alt.Step(24)), table, title, remark)


def outcomes_by_bin(table: Table) -> Chart:
    data: list[Datum] = [
        _bin_datum(table, line, value) | {"outcome": outcome.replace("_", " "), "layer": layer, "replies": count}
        for line, value in _bins(table)
        for layer, outcome in enumerate(OUTCOME_COLOURS)
        if (count := value.outcomes[outcome])
    ]
    layers = sorted({point["layer"] for point in data})
    names, colours = zip(*(list(OUTCOME_COLOURS.items())[layer] for layer in layers), strict=True)
    edges = list(map(edge_title, sorted({point["top"] for point in data})))
    bars = (
        alt.Chart(inline(data))
        .mark_bar(stroke="white", strokeWidth=0.5)
        .encode(
            x=alt.X(
                "edge:O",
                title="Length, up to",
                scale=alt.Scale(domain=edges),
                axis=alt.Axis(labelAngle=0, labelFontSize=9),
            ),
            y=alt.Y("replies:Q", title="Share of replies", stack="normalize"),
            color=alt.Color(
                "outcome:N", title=None, scale=alt.Scale(domain=[n.replace("_", " ") for n in names], range=colours)
            ),
            order="layer:Q",
            tooltip=["line:N", "bin:N", "outcome:N", "replies:Q"],
        )
    )
    return titled(panels(bars), table, "Outcomes by length", "")


def asked_and_returned(table: Table) -> Chart:
    data: list[Datum] = []
    for line in table.lines:
        pairs = Counter((row.asked, row.returned or 0) for row in line.whole.results if row.scores and row.asked)
        asks = Counter(asked for asked, _ in pairs.elements())
        data += [
            datum(table, line) | {"asked": asked, "returned": returned, "replies": count, "share": count / asks[asked]}
            for (asked, returned), count in pairs.items()
        ]
    most = max([table.measurement.needles, *(max(point["asked"], point["returned"]) for point in data)])
    places = list(range(1, most + 1))
    returned_axis = alt.Axis(labelAngle=0, labelOverlap=True, labelExpr="datum.value ? datum.value : 'none'")
    shades = alt.Scale(range=["#F4F8FB", "#08306B"], domain=[0, 1], interpolate="rgb")
    cells = (
        alt.Chart(inline(data))
        .mark_rect()
        .encode(
            x=alt.X("returned:O", title="Needle returned", scale=alt.Scale(domain=[*places, 0]), axis=returned_axis),
            y=alt.Y(
                "asked:O", title="Needle asked for", scale=alt.Scale(domain=places), axis=alt.Axis(labelOverlap=True)
            ),
            color=alt.Color("share:Q", title=None, scale=shades, legend=alt.Legend(format="%")),
            tooltip=["line:N", "asked:Q", "returned:Q", "replies:Q", alt.Tooltip("share:Q", format=".0%")],
        )
    )
    remark = "Each row of a panel adds up to 100%. The diagonal is right."
    return titled(panels(cells, height=170), table, "Which needle was asked for, and which was returned", remark)


# The first is the main chart.
CHARTS: dict[str, Callable[[Table], Chart]] = {
    "score-by-length": score_by_length,
    "differences": paired_differences,
    "score-against-cost": score_against_cost,
    "checkpoints": score_by_checkpoint,
    "heat-map": heat_map,
    "outcomes": outcomes_by_bin,
    "asked-and-returned": asked_and_returned,
    "score-by-depth": score_by_depth,
}


def _bins(table: Table) -> list[tuple[Line, FigureValue]]:
    return [(line, line.values[figure.name]) for line in table.lines for figure in table.bin_figures]


def _ends(estimate: tuple[float, float, float, bool]) -> Datum:
    return dict(zip(("score", "low", "high"), estimate, strict=False))


def _scored(table: Table, line: Line, value: FigureValue) -> Datum:
    return datum(table, line) | _ends(value.estimate) | {"rows": value.rows_scored, "partial": value.partial}


def _bin_datum(table: Table, line: Line, value: FigureValue) -> Datum:
    [bin] = value.figure.bins or ()
    return datum(table, line) | {
        "bin": bin.label,
        "top": bin.top,
        "edge": edge_title(bin.top),
        "partial": value.partial,
    }


def _bin_scores(table: Table) -> list[Datum]:
    return [_bin_datum(table, *pair) | _scored(table, *pair) for pair in _bins(table) if not pair[1].is_blank]


def _score_axis(table: Table, title: str | None = None) -> alt.Y:
    return alt.Y("score:Q", title=title or metric_title(table), scale=SCORE_SCALE)


def _length_axis(data: list[Datum]) -> alt.X:
    tops = sorted({point["top"] for point in data})
    labels = "datum.value < 1048576 ? datum.value / 1024 + 'k' : datum.value / 1048576 + 'M'"
    return alt.X(
        "top:Q",
        title="Length in tokens, up to",
        scale=alt.Scale(type="log", base=2, domain=[tops[0] / 1.4, tops[-1] * 1.4], nice=False),
        axis=alt.Axis(values=tops, labelExpr=labels, labelOverlap=True),
    )


def _dollar_axis(costs: list[float]) -> alt.X:
    """It runs between round amounts, and is logarithmic, since prices differ a hundredfold."""
    powers = range(math.floor(math.log10(min(costs))) - 1, math.ceil(math.log10(max(costs))) + 2)
    amounts = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
    low = max(amount for amount in amounts if amount < min(costs) / 1.1)
    high = min(amount for amount in amounts if amount > max(costs) * 1.3)
    ticks = [amount for amount in amounts if low <= amount <= high]
    labels = "format(datum.value, datum.value >= 1 ? '$,.0f' : datum.value >= 0.01 ? '$.2f' : '$.1r')"
    axis = alt.Axis(values=ticks, labelExpr=labels, labelOverlap=True)
    return alt.X(
        "dollars:Q", title="Cost of 100 rows", scale=alt.Scale(type="log", domain=[low, high], nice=False), axis=axis
    )
