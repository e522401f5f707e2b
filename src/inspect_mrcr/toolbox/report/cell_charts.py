"""The charts that are made of cells and bars, where colour stands for a share or an outcome, and not for a line."""

from collections import Counter

import altair as alt

from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.report import drawing
from inspect_mrcr.toolbox.report.drawing import Chart, Datum, datum, inline, panels, titled
from inspect_mrcr.toolbox.report.score_charts import by_length, length_axis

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


def outcomes_by_length(findings: Findings) -> Chart:
    table = findings.table
    data: list[Datum] = [
        point | {"outcome": outcome.replace("_", " "), "layer": layer, "replies": count}
        for point, value in by_length(table.lines, table)
        for layer, outcome in enumerate(OUTCOME_COLOURS)
        if (count := value.outcomes[outcome])
    ]
    layers = sorted({point["layer"] for point in data})
    names, colours = zip(*(list(OUTCOME_COLOURS.items())[layer] for layer in layers), strict=True)
    bars = (
        alt.Chart(inline(data))
        .mark_bar(stroke="white", strokeWidth=0.5)
        .encode(
            x=length_axis(data, font_size=9),
            y=alt.Y("replies:Q", title="Share of replies", stack="normalize"),
            color=alt.Color(
                "outcome:N", title=None, scale=alt.Scale(domain=[n.replace("_", " ") for n in names], range=colours)
            ),
            order="layer:Q",
            tooltip=["line:N", "bin:N", "outcome:N", "replies:Q"],
        )
    )
    return titled(panels(bars), table, "Outcomes by length", "")


def asked_and_returned(findings: Findings) -> Chart:
    table = findings.table
    data: list[Datum] = []
    for line in table.lines:
        pairs = Counter(
            (row.asked_needle, row.returned_needle or 0)
            for row in line.whole.results
            if row.scores and row.asked_needle
        )
        asks = Counter(asked for asked, _ in pairs.elements())
        data += [
            datum(table.lines, line)
            | {"asked": asked, "returned": returned, "replies": count, "share": count / asks[asked]}
            for (asked, returned), count in pairs.items()
        ]
    if not data:
        return None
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
