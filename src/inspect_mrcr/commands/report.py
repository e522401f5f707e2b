"""`mrcr report`, as functions."""

from pathlib import Path

import pandas as pd

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options import parse_choice
from inspect_mrcr.report.lines import sort_into_tables
from inspect_mrcr.report.logs import Logs, read_logs
from inspect_mrcr.report.text import FORMATS
from inspect_mrcr.report.tidy import TidyTable, as_frame, tidy_tables


def report_table(
    logs: Logs, *, metric: str = "official", threshold: float = 0.85, baseline: str | None = None
) -> pd.DataFrame:
    """A row for each line and figure, as `mrcr report --format csv` prints them.

    Args:
        logs: Files, folders or bucket URLs.
        metric: What `score` holds: `official`, `lenient`, `exact`, `right-needle` or `strict`.
        threshold: The mean that a bin must reach to count as effective context.
        baseline: The line from which paired differences are taken.
    """
    return as_frame(_read(logs, metric, threshold, baseline)[0])


def write_report(
    logs: Logs,
    *,
    format: str = "table",
    html: str | Path | None = None,
    figures: str | Path | None = None,
    metric: str = "official",
    threshold: float = 0.85,
    baseline: str | None = None,
) -> str:
    """Return the report as text, and write its page and charts. The other arguments are `report_table`'s.

    Args:
        format: `table`, `md`, `csv` or `json`.
        html: Where to write the page.
        figures: A folder for the charts, as SVG and PNG.
    """
    render = FORMATS[parse_choice("format", format, FORMATS)]
    if html or figures:
        try:
            from inspect_mrcr.report import page
        except ModuleNotFoundError as error:
            raise MrcrError('Charts need the report extra: run `pip install ".[report]"` in the checkout.') from error
    if html and Path(html).suffix.lower() not in (".html", ".htm"):  # `--html logs/*` would overwrite a log
        raise MrcrError(f"{html} is not the name of a page. Give --html one that ends in .html.")
    tables, notes = _read(logs, metric, threshold, baseline)
    if html:
        page.write_page(tables, notes, Path(html).expanduser())
    if figures:
        page.write_figures(tables, Path(figures).expanduser())
    return render(tables)


def _read(logs: Logs, metric: str, threshold: float, baseline: str | None) -> tuple[list[TidyTable], list[str]]:
    metric = parse_choice("metric", metric.replace("_", "-"), METRICS)
    if not 0 < threshold <= 1:
        raise MrcrError(f"threshold={threshold} is not valid. Give a score above 0 and up to 1, such as 0.85.")
    notes: list[str] = []
    tables = sort_into_tables(read_logs(logs, notes), notes)
    notes += [remark for table in tables for line in table.lines for remark in line.remarks()]
    for note in notes:
        notify(printable(note))
    return tidy_tables(tables, metric, threshold, baseline), notes
