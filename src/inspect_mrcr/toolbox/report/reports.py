"""`mrcr report`, as functions."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import clean_text
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options.values import Typed, parse_choice, parse_edges, parse_size, refuse_unknown
from inspect_mrcr.providers.price_book import PriceBook, Prices, read_prices
from inspect_mrcr.toolbox.analysis.reference_scores import built_in_figures, read_published
from inspect_mrcr.toolbox.analysis.study import Study, study_of
from inspect_mrcr.toolbox.analysis.table import ReportOptions, Table, build_tables
from inspect_mrcr.toolbox.ledger.names import by_whole_name
from inspect_mrcr.toolbox.ledger.places import Logs, listed_places, tables_and_logs
from inspect_mrcr.toolbox.ledger.reading import Ledger, read_ledger
from inspect_mrcr.toolbox.ledger.table_writer import row_records
from inspect_mrcr.toolbox.report.columns import FOR_PROGRAMS, aggregate_records
from inspect_mrcr.toolbox.report.latex import latex_tables
from inspect_mrcr.toolbox.report.layout import FOR_PEOPLE
from inspect_mrcr.toolbox.report.sections import full_section, short_report

if TYPE_CHECKING:
    import pandas as pd

_WHOLE_OR_BLANK = ("rank", "shared_rank", "effective_context", "advertised_window", "window", "rows_paired")


class MoreOptions(TypedDict, total=False):
    overflow: str
    rank_by: str | None
    lengths: Typed
    windows: Mapping[str, Typed] | None
    prices: Prices | None
    model_cost_config: str | Path | None


def report_table(
    logs: Logs,
    *,
    metric: str = "official",
    threshold: float = 0.85,
    baseline: str | None = None,
    **more: Unpack[MoreOptions],
) -> "pd.DataFrame":
    """A row for each run and figure, as `mrcr report --format csv` prints them.

    The arguments are the flags that `mrcr report --help` explains. `windows` and `prices` are as for `plan_sweep`.
    """
    import pandas as pd

    tables = _tables(*_read(logs, _options(metric, threshold, baseline, more)))
    return pd.DataFrame(aggregate_records(tables)).astype(dict.fromkeys(_WHOLE_OR_BLANK, "Int64"))


def report_rows(
    logs: Logs, *, replies: bool = False, prices: Prices | None = None, model_cost_config: str | Path | None = None
) -> "pd.DataFrame":
    """A row for each epoch of each row of each run, as `mrcr report --rows` prints them.

    With `replies`, it has each row's `kind`, `question`, `prefix`, `answer`, `reply` and `explanation` too.
    """
    import pandas as pd

    ledger, options = _read(logs, ReportOptions(prices=read_prices(prices, model_cost_config)))
    return pd.DataFrame(row_records(ledger.runs, options.prices, replies))


def write_report(
    logs: Logs,
    *,
    format: str = "table",
    html: str | Path | None = None,
    figures: str | Path | None = None,
    metric: str | None = None,
    threshold: float = 0.85,
    baseline: str | None = None,
    show_all: bool = False,
    rows: bool = False,
    replies: bool = False,
    published: str | Path | None = None,
    **more: Unpack[MoreOptions],
) -> str:
    """Return the report as text, and write its page and charts.

    The arguments are the flags that `mrcr report --help` explains, and `show_all` is `--all`. `windows` and `prices`
    are as for `plan_sweep`.
    """
    format = parse_choice("format", format, [*FOR_PEOPLE, "latex", *FOR_PROGRAMS])
    rows = rows or (replies and not (html or show_all))
    if rows and format not in ("table", *FOR_PROGRAMS):
        raise MrcrError("The per-row table is CSV or JSON. Leave out --format, or give one of those.")
    if html or figures:
        try:
            from inspect_mrcr.toolbox.report import charts, page
        except ModuleNotFoundError as error:
            raise MrcrError(
                "Charts need the report extra. Run `pip install altair jinja2 vl-convert-python`."
            ) from error
    if html and Path(html).suffix.lower() not in (".html", ".htm"):  # `--html logs/*` would overwrite a log
        raise MrcrError(f"{html} is not the name of a page. Give --html one that ends in .html.")
    options = _options(metric or ("official" if format in FOR_PROGRAMS else None), threshold, baseline, more)
    figures_of_labs = built_in_figures() + (read_published(Path(published).expanduser()) if published else [])

    ledger, options = _read(logs, replace(options, replies=replies))
    tables = _tables(ledger, options)
    study = study_of(tables, figures_of_labs)
    if html:
        page.write_page(study, [clean_text(note) for note in ledger.notes], Path(html).expanduser())
    if figures:
        notify(*charts.write_figures(study, Path(figures).expanduser()))
    if rows:
        notify(*filter(None, (run.gap for run in ledger.runs)))
        return FOR_PROGRAMS.get(format, FOR_PROGRAMS["csv"])(list(row_records(ledger.runs, options.prices, replies)))
    if format in FOR_PROGRAMS:
        return FOR_PROGRAMS[format](list(aggregate_records(tables)))
    return _for_people(study, format, show_all)


def _for_people(study: Study, format: str, show_all: bool) -> str:
    if format == "latex":
        return latex_tables(study)
    if show_all:
        return FOR_PEOPLE[format](list(map(full_section, study.findings)))
    return short_report(study, format)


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
        edges=parse_edges(more.get("lengths")),
        windows={model: parse_size("window", size) for model, size in (more.get("windows") or {}).items()},
        prices=read_prices(more.get("prices"), more.get("model_cost_config")),
    )


def _read(logs: Logs, options: ReportOptions) -> tuple[Ledger, ReportOptions]:
    """Reads the logs. In the options that it returns, models have their full names."""
    saved_baselines = tables_and_logs(options.baseline or []).tables
    given_tables = tables_and_logs(logs).tables
    ledger = read_ledger([*listed_places(logs), *(path for path in saved_baselines if path not in given_tables)])
    notify(*ledger.notes)
    models = {run.settings.model for run in ledger.runs}
    windows = by_whole_name(options.windows, models, ledger.runs)
    prices = by_whole_name(options.prices.given, models, ledger.runs)
    if strays := sorted(windows.keys() - models - {""}):
        raise MrcrError(
            f"{strays[0]} has a window, but no log is of that model. They are: {', '.join(sorted(models))}."
        )
    if strays := sorted(prices.keys() - models - {""}):
        notify(f"A price was given for {', '.join(strays)}, but no run is of that model.")
    return ledger, replace(options, windows=windows, prices=PriceBook(prices))


def _tables(ledger: Ledger, options: ReportOptions) -> list[Table]:
    tables = build_tables(ledger, options)
    if options.edges and not any(each.kind == "range" for table in tables for each in table.aggregates):
        notify("Those lengths cut no bin that has rows, so the report is by bins.")
    return tables
