"""The charts as files, and as one page that works offline. Importing this needs the `report` extra."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import vl_convert

from inspect_mrcr._util.files import replacing, write_text, writing_errors
from inspect_mrcr.analysis.published import Published
from inspect_mrcr.analysis.table import Table
from inspect_mrcr.report.charts import CHARTS, score_by_length
from inspect_mrcr.report.drawing import LINE_COLOURS
from inspect_mrcr.report.sections import Room, full_section, short_section
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEMO_DATASET

# The first sheet has room for this many curves, if there are too many to draw all, and lines and sentences.
CURVES, FIRST_SHEET = 5, Room(models=12, failures=3)
_VEGA_LITE = ".".join(alt.SCHEMA_VERSION.split(".")[:2])


def write_page(tables: list[Table], published: Sequence[Published], notes: list[str], path: Path) -> None:
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    parts = [_part(table, published) for table in tables]
    vega = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", _VEGA_LITE).replace("</script", "<\\/script")
    template = jinja2.Environment(autoescape=True).from_string(source)
    write_text(path, template.render(parts=parts, notes=notes, vega=vega))


def _part(table: Table, published: Sequence[Published]) -> dict[str, Any]:
    specs = _specs(table)
    if specs and len(table.lines) > len(LINE_COLOURS):
        best = score_by_length(replace(table, lines=table.lines[:CURVES]), f", for the first {CURVES} models")
        specs = {"best-by-length": best.to_dict()} | specs
    whole = full_section(table, published)
    sheet = short_section(table, FIRST_SHEET)
    return {
        "sheet": sheet,
        "more_grids": [grid for grid in whole.main_grids if grid not in sheet.main_grids] + whole.details,
        "more_remarks": [remark for remark in whole.remarks if remark not in sheet.remarks],
        "record": whole.record,
        "has_costs": any(line.bill.dollars() > 0 for line in table.lines),
        "lines": {line.run.name: line.name for line in table.lines},
        "specs": specs,
    }


def write_figures(tables: list[Table], folder: Path) -> None:
    for number, table in enumerate(tables, 1):
        dataset, protocol, needles, revision, _ = table.measurement
        name = f"{dataset} set" if dataset in (CUSTOM_DATASET, DEMO_DATASET) else dataset
        words = f"{number} {name} revision {revision} {needles} needles protocol {protocol}"
        stem = "-".join(re.findall(r"[a-z0-9]+", words.lower()))
        for name, spec in _specs(table).items():
            write_text(folder / f"{stem}-{name}.svg", vl_convert.vegalite_to_svg(spec, vl_version=_VEGA_LITE))
            png = vl_convert.vegalite_to_png(spec, vl_version=_VEGA_LITE, scale=2)
            for suffix, content in (("png", png), ("pdf", vl_convert.vegalite_to_pdf(spec, vl_version=_VEGA_LITE))):
                image = folder / f"{stem}-{name}.{suffix}"
                with writing_errors(image), replacing(image) as scratch:
                    scratch.write_bytes(content)


def _specs(table: Table) -> dict[str, dict[str, Any]]:
    if not any(line.whole.rows_scored for line in table.lines):
        return {}
    charts = {name: draw(table) for name, draw in CHARTS.items()}
    return {name: chart.to_dict() for name, chart in charts.items() if chart is not None}
