"""The charts that are made of cells and bars, where colour stands for a score or an outcome, and not for a line."""

from collections import Counter

import altair as alt

from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.values import Blank
from inspect_mrcr.toolbox.report import drawing
from inspect_mrcr.toolbox.report.drawing import BY_RANK, Chart, Datum, datum, ends, inline, panels, titled, tooltip
from inspect_mrcr.toolbox.report.score_charts import by_length, length_axis
from inspect_mrcr.toolbox.report.wording import metric_title, partial_notes, score_or_reason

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


def heat_map(findings: Findings) -> Chart:
    table = findings.table
    pairs = [(point, value) for point, value in by_length(table.lines, table) if value.why_blank is not Blank.NOT_ASKED]
    data = []
    for point, value in pairs:
        text = {"name": point["line"], "text": score_or_reason(value, places=2), "rows": value.rows_scored}
        data.append(point | text | ({} if value.is_blank else ends(value.estimate)))
    x = alt.X("bin:O", title="Length in tokens", sort=alt.EncodingSortField("top", op="min"))
    cells = alt.Chart(inline(data)).encode(
        x=x.axis(labelAngle=0),
        y=alt.Y("name:N", title=None, sort=BY_RANK, axis=alt.Axis(labelLimit=0)),
        tooltip=tooltip(["bin", "rows"]),
    )
    colour = alt.Color("score:Q", title=None, scale=alt.Scale(scheme="cividis", domain=[0, 1]), legend=None)
    ink = alt.when(alt.datum.score <= 0.55).then(alt.value("white")).otherwise(alt.value("black"))
    chart = cells.mark_rect(stroke="white").encode(color=colour) + cells.mark_text().encode(text="text:N", color=ink)
    remark = " ".join(partial_notes(value for _, value in pairs))
    title = f"{metric_title(table)} by model and length"
    return titled(chart.properties(width=alt.Step(68), height=alt.Step(24)), table, title, remark)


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
        pairs = Counter((row.asked, row.returned or 0) for row in line.whole.results if row.scores and row.asked)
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
