"""The table for a paper: one for each set, with its needle counts as groups of rows."""

from collections.abc import Iterator

from inspect_mrcr._util.console import printable
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, edge_title
from inspect_mrcr.toolbox.analysis.study import Study
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.values import AggregateValue
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.report.methods import methods
from inspect_mrcr.toolbox.report.wording import column_title, metric_title, model_notes, not_mrcr_remarks

MOST_COLUMNS_WITH_DECIMALS = 5
# About this many characters fit one column of a two-column paper. A wider table takes both.
COLUMN_WIDTH = 62
_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "…": r"\dots{}"}
_TEMPLATE = r"""%% This needs the packages booktabs and graphicx.
\begin{%(environment)s}[t]
\centering
\caption{%(caption)s}
\label{%(label)s}\smallskip
\small\setlength{\tabcolsep}{3pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{@{}l%(columns)s@{}}
\toprule
%(rows)s
\bottomrule
\end{tabular}}
\end{%(environment)s}
"""


def latex_tables(study: Study) -> str:
    texts = []
    for number, findings in enumerate(study.sets, 1):
        label = "tab:mrcr" if number == 1 else f"tab:mrcr-{number}"
        texts.append(_table([each.table for each in findings], label))
    return "\n".join(texts)


def _table(tables: list[Table], label: str) -> str:
    lengths = sorted({aggregate.span for table in tables for aggregate in table.length_aggregates if aggregate.span})
    # With many columns, a decimal would make the table too wide.
    places = int(len(lengths) <= MOST_COLUMNS_WITH_DECIMALS)
    names = list(dict.fromkeys(line.name for table in tables for line in table.lines))
    headline_titles = dict.fromkeys(column_title(table.headline) for table in tables)
    header = ["Model", *(edge_title(span.high) for span in lengths), "/".join(headline_titles), "95% CI"]
    rows = [_row(list(map(_escape, header)))]
    for table in tables:
        rows.append(r"\midrule")
        if len(tables) > 1:
            rows.append(_row([rf"\multicolumn{{{len(header)}}}{{@{{}}l}}{{\emph{{{_group_title(table, tables)}}}}}"]))
        aggregates = {aggregate.span: aggregate for aggregate in table.length_aggregates}
        for line in sorted(table.lines, key=lambda line: names.index(line.name)):
            scores = [_cell(table, line, aggregates.get(span), places) for span in lengths]
            rows.append(_row([_escape(line.name), *scores, _cell(table, line, table.headline, 1), _interval(line)]))
    width = max(map(len, names)) + len(lengths) * (4 + 2 * places) + len("100.0 [00.0, 100.0]")
    return _TEMPLATE % {
        "environment": "table" if width <= COLUMN_WIDTH else "table*",
        "caption": " ".join(_caption(tables)),
        "label": label,
        "columns": "r" * (len(header) - 1),
        "rows": "\n".join(rows),
    }


def _group_title(table: Table, tables: list[Table]) -> str:
    headline = f", {table.headline.title}" if any(other.headline != table.headline for other in tables) else ""
    return _escape(f"{table.measurement.needles} needles{headline}")


def _cell(table: Table, line: Line, aggregate: Aggregate | None, places: int) -> str:
    if aggregate is None:
        return "--"
    value = line.values[aggregate]
    if value.is_blank:
        return r"$\times$" if value.why_blank is Status.TOO_LONG else "--"
    text = _percent(value.estimate.mean, places)
    rivals = [other.values[aggregate].estimate.mean for other in table.lines if other.values[aggregate].can_be_ranked]
    if len(table.lines) > 1 and value.can_be_ranked and text == _percent(max(rivals), places):
        text = rf"\textbf{{{text}}}"
    return text + (r"\rlap{$^\dagger$}" if value.partial else "")


def _interval(line: Line) -> str:
    if line.headline.is_blank:
        return "--"
    return f"[{_percent(line.headline.estimate.low, 1)}, {_percent(line.headline.estimate.high, 1)}]"


def _percent(share: float, places: int) -> str:
    return f"{100 * share:.{places}f}"


def _caption(tables: list[Table]) -> Iterator[str]:
    headlines = " or ".join(dict.fromkeys(table.headline.title for table in tables))
    yield _escape(
        f"{metric_title(tables[0])} (%) by context length, up to so many tokens, with the highest in bold. "
        f"The last columns are the {headlines} and its 95% confidence interval."
    )
    values = [value for table in tables for value in _values_shown(table)]
    if any(value.is_marked for value in values):
        yield r"$^\dagger$Some rows are missing."
    if any(value.why_blank is Status.TOO_LONG for value in values):
        yield r"$\times$ marks lengths that did not fit."
    yield from map(_escape, model_notes([line for table in tables for line in table.lines]))
    yield _escape(methods(tables))
    yield from dict.fromkeys(_escape(remark) for table in tables for remark in not_mrcr_remarks(table))


def _values_shown(table: Table) -> list[AggregateValue]:
    return [line.values[aggregate] for line in table.lines for aggregate in (*table.length_aggregates, table.headline)]


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape(text: str) -> str:
    return "".join(_ESCAPES.get(char, char) for char in printable(text))
