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
from inspect_mrcr.report.sections import title_of, word_table
from inspect_mrcr.report.tidy import TidyTable

_VEGA_LITE = ".".join(alt.SCHEMA_VERSION.split(".")[:2])


def write_page(tables: list[TidyTable], notes: list[str], path: Path) -> None:
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = (
        jinja2.Environment(autoescape=True)
        .from_string(source)
        .render(
            parts=[
                {
                    "section": word_table(table),
                    "lines": [row.line for row in table.line_rows],
                    "specs": _specs(table),
                }
                for table in tables
            ],
            notes=notes,
            vega=vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;", _VEGA_LITE).replace(
                "</script", "<\\/script"
            ),
        )
    )
    write_text(path, page)


def write_figures(tables: list[TidyTable], folder: Path) -> None:
    for number, table in enumerate(tables, 1):
        stem = f"{number}-" + "-".join(re.findall(r"[a-z0-9]+", title_of(table).lower()))
        for name, spec in _specs(table).items():
            write_text(folder / f"{stem}-{name}.svg", vl_convert.vegalite_to_svg(spec, vl_version=_VEGA_LITE))
            image = folder / f"{stem}-{name}.png"
            with writing_errors(image), replacing(image) as scratch:
                scratch.write_bytes(vl_convert.vegalite_to_png(spec, vl_version=_VEGA_LITE, scale=2))


def _specs(table: TidyTable) -> dict[str, dict[str, Any]]:
    if not any(row.rows_scored for row in table.line_rows):
        return {}
    with alt.data_transformers.disable_max_rows():
        return {name: draw(table).to_dict() for name, draw in CHARTS.items()}
