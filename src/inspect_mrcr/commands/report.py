"""`mrcr report`, as functions."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.calls.prices import Prices, read_prices
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options import Typed, parse_choice, parse_size, refuse_unknown
from inspect_mrcr.report.lines import Table, sort_into_tables
from inspect_mrcr.report.log_files import Logs
from inspect_mrcr.report.logs import read_logs
from inspect_mrcr.report.published import BUILT_IN, read_published
from inspect_mrcr.report.row_table import row_records
from inspect_mrcr.report.sections import word_table
from inspect_mrcr.report.text import FOR_PEOPLE, FOR_PROGRAMS
from inspect_mrcr.report.tidy import ReportOptions, tidy_tables

if TYPE_CHECKING:
    import pandas as pd

_WHOLE_OR_BLANK = ("rank", "shared_rank", "effective_context", "advertised_window", "window", "rows_paired")


class MoreOptions(TypedDict, total=False):
    overflow: str
    """`unscored`, or `zero` to count a row that overflowed as 0."""
    rank_by: str | None
    """A figure's name."""
    windows: Mapping[str, Typed] | None
    prices: Prices | None
    model_cost_config: str | Path | None
    """These three are as for `plan_sweep`."""


def report_table(
    logs: Logs,
    *,
    metric: str = "official",
    threshold: float = 0.85,
    baseline: str | None = None,
    **more: Unpack[MoreOptions],
) -> "pd.DataFrame":
    """A row for each line and figure, as `mrcr report --format csv` prints them.

    Args:
        logs: Files, folders or bucket URLs.
        metric: What `score` holds: `official`, `lenient`, `exact`, `right-needle` or `strict`.
        threshold: The mean that a bin must reach to count as effective context.
        baseline: Any unambiguous part of the name of the line from which paired differences are taken.
        **more: `overflow`, `rank_by`, `windows`, `prices` and `model_cost_config`.
    """
    import pandas as pd

    options = _options(metric, threshold, baseline, more)
    rows = [row for table in tidy_tables(_read(logs, options)[0], options) for row in table.rows()]
    return pd.DataFrame(rows).astype(dict.fromkeys(_WHOLE_OR_BLANK, "Int64"))


def report_rows(
    logs: Logs, *, prices: Prices | None = None, model_cost_config: str | Path | None = None
) -> "pd.DataFrame":
    """A row for each epoch of each row of each line, as `mrcr report --rows` prints them."""
    import pandas as pd

    options = ReportOptions(prices=read_prices(prices, model_cost_config))
    return pd.DataFrame(row_records(_read(logs, options)[0], options.prices))


def write_report(
    logs: Logs,
    *,
    format: str = "table",
    html: str | Path | None = None,
    figures: str | Path | None = None,
    metric: str | None = None,
    threshold: float = 0.85,
    baseline: str | None = None,
    rows: bool = False,
    published: str | Path | None = None,
    **more: Unpack[MoreOptions],
) -> str:
    """Return the report as text, and write its page and charts. The other arguments are `report_table`'s.

    Args:
        format: `table`, `md`, `latex`, `csv` or `json`.
        html: Where to write the page.
        figures: A folder for the charts, as SVG and PNG.
        metric: By default `official`, but people are shown `right-needle` where needles are near-identical.
        rows: Return the per-row table, as CSV or JSON.
        published: A file of published figures, to add to the built-in ones.
    """
    format = parse_choice("format", format, FOR_PEOPLE | FOR_PROGRAMS)
    if rows and format not in ("table", *FOR_PROGRAMS):
        raise MrcrError("--rows prints CSV or JSON. Leave out --format, or give one of those.")
    if html or figures:
        try:
            from inspect_mrcr.report import page
        except ModuleNotFoundError as error:
            raise MrcrError('Charts need the report extra: run `pip install ".[report]"` in the checkout.') from error
    if html and Path(html).suffix.lower() not in (".html", ".htm"):  # `--html logs/*` would overwrite a log
        raise MrcrError(f"{html} is not the name of a page. Give --html one that ends in .html.")
    options = _options(metric or ("official" if format in FOR_PROGRAMS else None), threshold, baseline, more)
    figures_of_labs = BUILT_IN + (read_published(Path(published).expanduser()) if published else [])

    tables, notes = _read(logs, options)
    tidy = tidy_tables(tables, options)
    sections = [word_table(table, figures_of_labs) for table in tidy]
    if html:
        page.write_page(tidy, sections, notes, Path(html).expanduser())
    if figures:
        page.write_figures(tidy, Path(figures).expanduser())
    if rows:
        return FOR_PROGRAMS.get(format, FOR_PROGRAMS["csv"])(list(row_records(tables, options.prices)))
    if format in FOR_PROGRAMS:
        return FOR_PROGRAMS[format]([row for table in tidy for row in table.rows()])
    return FOR_PEOPLE[format](sections)


def _options(metric: str | None, threshold: float, baseline: str | None, more: MoreOptions) -> ReportOptions:
    refuse_unknown(more, list(MoreOptions.__annotations__))
    if not 0 < threshold <= 1:
        raise MrcrError(f"threshold={threshold} is not valid. Give a score above 0 and up to 1, such as 0.85.")
    return ReportOptions(
        metric=metric and parse_choice("metric", metric.replace("_", "-"), METRICS),
        threshold=threshold,
        baseline=baseline,
        overflow_is_zero=parse_choice("overflow", more.get("overflow", "unscored"), ("unscored", "zero")) == "zero",
        rank_by=more.get("rank_by"),
        windows={model: parse_size("window", size) for model, size in (more.get("windows") or {}).items()},
        prices=read_prices(more.get("prices"), more.get("model_cost_config")),
    )


def _read(logs: Logs, options: ReportOptions) -> tuple[list[Table], list[str]]:
    notes: list[str] = []
    tables = sort_into_tables(read_logs(logs, notes), notes)
    lines = [line for table in tables for line in table.lines]
    notes += [remark for line in lines for remark in line.remarks()]
    models = {"", *(line.logs[0].model for line in lines)}
    if strays := [model for model in options.windows if model not in models]:
        raise MrcrError(
            f"{strays[0]} has a window, but no log is of that model. They are: {', '.join(sorted(models - {''}))}."
        )
    if options.prices and "" not in options.prices and (unpriced := models - {"", *options.prices}):
        notes.append(f"No price was given for {', '.join(sorted(unpriced))}.")
    for note in notes:
        notify(printable(note))
    return tables, notes
