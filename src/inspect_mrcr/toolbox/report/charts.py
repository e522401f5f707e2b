"""All the charts of a report, and their files. Importing this needs the `report` extra."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import altair as alt
import vl_convert

from inspect_mrcr._util.files import replacing, write_text, writing_errors
from inspect_mrcr.toolbox.analysis.study import Findings, Study
from inspect_mrcr.toolbox.ledger.records import Measurement
from inspect_mrcr.toolbox.report import cell_charts, score_charts
from inspect_mrcr.toolbox.report.drawing import LINE_COLOURS, Marks, marks_of
from inspect_mrcr.toolbox.report.wording import SET_NAMES, not_mrcr_remarks, set_name

VEGA_LITE = ".".join(alt.SCHEMA_VERSION.split(".")[:2])

Spec = dict[str, Any]


def chart_specs(findings: Findings, marks: Marks) -> dict[str, Spec]:
    """The charts, by the end of each one's file name. Users' papers depend on those names."""
    if not any(line.whole.rows_scored for line in findings.table.lines):
        return {}
    over_time = score_charts.score_over_time(findings)
    # The other charts have a curve or a panel for each run, so they get only some of a long series.
    drawn = findings.lines_to_show(most_rivals=None, most_of_a_series=len(LINE_COLOURS) - 1)
    findings = replace(findings, table=replace(findings.table, lines=drawn))
    charts = {
        "over-time": over_time,
        "score-by-length": score_charts.score_by_length(findings, marks),
        "differences": score_charts.paired_differences(findings, marks),
        "score-against-cost": score_charts.score_against_cost(findings, marks),
        "outcomes": cell_charts.outcomes_by_length(findings),
        "asked-and-returned": cell_charts.asked_and_returned(findings),
        "score-by-depth": score_charts.score_by_depth(findings, marks),
    }
    return {name: chart.to_dict() for name, chart in charts.items() if chart is not None}


def write_figures(study: Study, folder: Path) -> list[str]:
    """Returns a sentence on each overview."""
    marks = marks_of(study)
    for number, findings in enumerate(study.findings, 1):
        for name, spec in chart_specs(findings, marks).items():
            _write(spec, folder, f"{_stem(number, findings.table.measurement)}-{name}")
    notices = []
    for number, of_one_set in enumerate(study.sets, 1):
        stem = "overview" if number == 1 else f"overview-{number}"
        if (chart := score_charts.overview(of_one_set, marks)) is not None:
            _write(chart.to_dict(), folder, stem)
            notices.append(_overview_words(of_one_set, folder / f"{stem}.pdf"))
    return notices


def _stem(number: int, measured: Measurement) -> str:
    name = f"{measured.dataset} set" if measured.dataset in SET_NAMES else measured.dataset
    words = f"{number} {name} revision {measured.revision} {measured.needles} needles protocol {measured.protocol}"
    return "-".join(re.findall(r"[a-z0-9]+", words.lower()))


def _write(spec: Spec, folder: Path, stem: str) -> None:
    write_text(folder / f"{stem}.svg", vl_convert.vegalite_to_svg(spec, vl_version=VEGA_LITE))
    images = {
        folder / f"{stem}.png": vl_convert.vegalite_to_png(spec, vl_version=VEGA_LITE, scale=2),
        folder / f"{stem}.pdf": vl_convert.vegalite_to_pdf(spec, vl_version=VEGA_LITE),
    }
    for path, content in images.items():
        with writing_errors(path), replacing(path) as scratch:
            scratch.write_bytes(content)


def _overview_words(of_one_set: list[Findings], path: Path) -> str:
    tables = [findings.table for findings in of_one_set]
    facts = score_charts.curve_remarks(of_one_set)
    facts += dict.fromkeys(remark for table in tables for remark in not_mrcr_remarks(table))
    name = set_name(tables[0])
    return f"The overview of {name} is {path}. It has no title, so its caption should say: {' '.join(facts)}"
