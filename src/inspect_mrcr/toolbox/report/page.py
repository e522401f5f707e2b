"""The report as one page that works offline. Importing this needs the `report` extra."""

from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import vl_convert

from inspect_mrcr._util.console import printable
from inspect_mrcr._util.files import write_text
from inspect_mrcr.toolbox.analysis.study import Findings, Study
from inspect_mrcr.toolbox.report.charts import VEGA_LITE, chart_specs
from inspect_mrcr.toolbox.report.drawing import LINE_COLOURS, Marks, marks_of
from inspect_mrcr.toolbox.report.score_charts import score_by_length
from inspect_mrcr.toolbox.report.sections import MOST_SHOWN, full_section, short_section
from inspect_mrcr.toolbox.report.worst_rows import worst_rows

# The first sheet has room for this many curves, if there are too many to draw all.
CURVES = 5


def write_page(study: Study, notes: list[str], path: Path) -> None:
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    marks = marks_of(study)
    parts = [_part(findings, marks) for findings in study.findings]
    vega = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", VEGA_LITE).replace("</script", "<\\/script")
    environment = jinja2.Environment(autoescape=True)
    environment.filters["printable"] = printable
    page = environment.from_string(source)
    write_text(path, page.render(parts=parts, marks=marks, notes=notes, today=datetime.now(UTC).date(), vega=vega))


def _part(findings: Findings, marks: Marks) -> dict[str, Any]:
    table = findings.table
    specs = chart_specs(findings, marks)
    main_chart = "score-by-length"
    if len(table.lines) > len(LINE_COLOURS) and table.rivals:
        best = score_by_length(findings, marks, table.rivals[:CURVES])
        if best is not None:
            main_chart = "best-by-length"
            specs[main_chart] = best.to_dict()
    first_charts = [main_chart, "over-time"] if table.rivals else ["over-time"]
    whole, sheet = full_section(findings), short_section(findings, MOST_SHOWN, findings.losses)
    return {
        "sheet": sheet,
        "first_charts": [name for name in first_charts if name in specs],
        "more_charts": [name for name in specs if name not in first_charts],
        "more_grids": [grid for grid in whole.main_grids if grid not in sheet.main_grids] + whole.details,
        "more_remarks": [remark for remark in whole.remarks if remark not in sheet.remarks],
        "worst_rows": worst_rows(findings.current_lines) if table.options.replies else {},
        "record": whole.record,
        "has_costs": bool(findings.costs.dollars),
        "lines": [line.name for line in table.lines],
        "specs": specs,
    }
