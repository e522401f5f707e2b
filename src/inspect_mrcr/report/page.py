"""The charts as files, and as one page that works offline. Importing this needs the `report` extra."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import vl_convert

from inspect_mrcr._util.files import replacing, write_text, writing_errors
from inspect_mrcr.report.charts import CHARTS
from inspect_mrcr.report.sections import Section
from inspect_mrcr.report.table import Table
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEMO_DATASET

_VEGA_LITE = ".".join(alt.SCHEMA_VERSION.split(".")[:2])


def write_page(tables: list[Table], sections: list[Section], notes: list[str], path: Path) -> None:
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    parts = [
        {
            "section": section,
            "lines": {each.run.name: each.name for each in table.lines},
            "specs": _specs(table),
        }
        for table, section in zip(tables, sections, strict=True)
    ]
    vega = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", _VEGA_LITE).replace("</script", "<\\/script")
    template = jinja2.Environment(autoescape=True).from_string(source)
    write_text(path, template.render(parts=parts, notes=notes, vega=vega))


def write_figures(tables: list[Table], folder: Path) -> None:
    for number, table in enumerate(tables, 1):
        dataset, protocol, needles, revision, _ = table.measurement
        name = f"{dataset} set" if dataset in (CUSTOM_DATASET, DEMO_DATASET) else dataset
        words = f"{number} {name} revision {revision} {needles} needles protocol {protocol}"
        stem = "-".join(re.findall(r"[a-z0-9]+", words.lower()))
        for name, spec in _specs(table).items():
            write_text(folder / f"{stem}-{name}.svg", vl_convert.vegalite_to_svg(spec, vl_version=_VEGA_LITE))
            image = folder / f"{stem}-{name}.png"
            with writing_errors(image), replacing(image) as scratch:
                scratch.write_bytes(vl_convert.vegalite_to_png(spec, vl_version=_VEGA_LITE, scale=2))


def _specs(table: Table) -> dict[str, dict[str, Any]]:
    if not any(line.whole.rows_scored for line in table.lines):
        return {}
    charts = {name: draw(table) for name, draw in CHARTS.items()}
    return {name: chart.to_dict() for name, chart in charts.items() if chart is not None}
