"""The table for a paper: one for each set, with its needle counts as groups of rows."""

from collections import defaultdict
from collections.abc import Iterator

from inspect_mrcr._util.console import printable
from inspect_mrcr.analysis.figures import edge_title
from inspect_mrcr.analysis.table import FigureValue, Line, Table
from inspect_mrcr.report.methods import methods
from inspect_mrcr.report.wording import metric_title, not_mrcr_remarks
from inspect_mrcr.rules.bins import Bin

LONGEST_NAME, MOST_BINS_WITH_DECIMALS = 20, 5
_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "…": r"\dots{}"}
_TEMPLATE = r"""%% This needs the packages booktabs and graphicx.
\begin{table}[t]
\centering
\caption{%s}\smallskip
\small\setlength{\tabcolsep}{3pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{@{}l%s@{}}
\toprule
%s
\bottomrule
\end{tabular}}
\end{table}
"""


def latex_tables(tables: list[Table]) -> str:
    by_set: dict[object, list[Table]] = defaultdict(list)
    for table in tables:
        by_set[table.measurement._replace(needles=0), table.metric].append(table)
    return "\n".join(map(_table, by_set.values()))


def _table(tables: list[Table]) -> str:
    bins = sorted({bin for table in tables for line in table.lines for bin in line.scores.by_bin})
    labels = _labels([line for table in tables for line in table.lines])
    summaries = {"area": "AUC", "mean": "Mean", "bin": "All"}
    rows = [_row(["Model", *(edge_title(bin.top) for bin in bins), summaries[tables[0].headline.kind]])]
    for table in tables:
        rows.append(r"\midrule")
        if len(tables) > 1:
            rows.append(
                _row([rf"\multicolumn{{{len(bins) + 2}}}{{@{{}}l}}{{\emph{{{table.measurement.needles} needles}}}}"])
            )
        rows += _score_rows(table, bins, labels)
    caption = " ".join(_caption(tables, labels, has_partial=any("dagger" in row for row in rows)))
    full_names = [f"% {printable(label)} is {printable(name)}.\n" for name, label in labels.items() if label != name]
    return "".join(full_names) + _TEMPLATE % (caption, "r" * (len(bins) + 1), "\n".join(rows))


def _labels(lines: list[Line]) -> dict[str, str]:
    """By each line's name: its label, or as much of its name as fits, or failing those a number."""
    labels = {line.name: line.run.settings.label or _start_of(line.name) for line in lines}
    wanted = list(labels.values())
    unfit = [name for name, label in labels.items() if not 0 < len(label) <= LONGEST_NAME or wanted.count(label) > 1]
    for number, name in enumerate(unfit, 1):
        labels[name] = name if len(name) <= LONGEST_NAME else f"Model {number}"
    return labels


def _start_of(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME + 1].rpartition("-")[0]


def _score_rows(table: Table, bins: list[Bin], labels: dict[str, str]) -> Iterator[str]:
    columns = [
        [line.values.get(name) for line in table.lines] for name in (*(bin.label for bin in bins), table.headline.name)
    ]
    # With many bins, a decimal would make the table too wide for a column.
    decimals = [int(len(bins) <= MOST_BINS_WITH_DECIMALS)] * len(bins) + [1]
    for place, line in enumerate(table.lines):
        cells = [_cell(column[place], column, places) for column, places in zip(columns, decimals, strict=True)]
        yield _row([_escape(labels[line.name]), *cells])


def _cell(value: FigureValue | None, column: list[FigureValue | None], places: int) -> str:
    if not value or value.is_blank:
        return "--"
    text = _percent(value, places)
    rivals = [other for other in column if other and other.can_be_ranked]
    if (
        len(column) > 1
        and value in rivals
        and text == _percent(max(rivals, key=lambda other: other.estimate.mean), places)
    ):
        text = rf"\textbf{{{text}}}"
    return text + (r"\rlap{$^\dagger$}" if value.partial else "")


def _percent(value: FigureValue, places: int) -> str:
    return f"{100 * value.estimate.mean:.{places}f}"


def _caption(tables: list[Table], labels: dict[str, str], has_partial: bool) -> Iterator[str]:
    headlines = " or ".join(dict.fromkeys(table.headline.title for table in tables))
    yield _escape(
        f"{metric_title(tables[0])} (%) by context length, with the best in bold. The last column is the {headlines}."
    )
    if has_partial:
        yield r"$^\dagger$Some rows are missing."
    yield _escape(methods(tables))
    yield from (_escape(f"{label} is {name}.") for name, label in labels.items() if label not in name)
    yield from dict.fromkeys(_escape(remark) for table in tables for remark in not_mrcr_remarks(table))


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape(text: str) -> str:
    return "".join(_ESCAPES.get(char, char) for char in printable(text))
