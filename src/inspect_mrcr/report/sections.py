"""A tidy table worded for people: the headings, grids and footnotes that text, Markdown and the page share."""

import math
from dataclasses import dataclass

from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.aggregates import OUTCOMES
from inspect_mrcr.report.tidy import FigureRow, TidyTable
from inspect_mrcr.rules.bins import short_count
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEMO_DATASET, PROTOCOLS

_FIGURE_NAMES = {
    "mean_to_128k": "Mean to 128k",
    "auc_to_128k": "AUC to 128k",
    "auc_to_1m": "AUC to 1M",
    "mean_all": "Mean of all scored rows",
}
_SET_UP_LOSSES = {"refused": "refused", "empty_reply": "empty"}
_SET_NAMES = {CUSTOM_DATASET: "Custom set", DEMO_DATASET: "Demo set"}


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    cells: list[list[str]]


@dataclass(frozen=True)
class Section:
    title: str
    facts: list[str]
    grids: list[Grid]
    footnotes: list[str]


def title_of(table: TidyTable) -> str:
    row = table.rows[0]
    name = _SET_NAMES.get(row.dataset, row.dataset)
    return f"{name} (revision {row.revision}), {row.needles} needles, protocol {row.protocol}"


def reference_remark(table: TidyTable) -> list[str]:
    has_reference = any(row.model.startswith("mrcr/") for row in table.line_rows)
    return ["The mrcr/ lines are reference programs, not language models."] if has_reference else []


def word_table(table: TidyTable) -> Section:
    row = table.rows[0]
    selections = dict.fromkeys(line.selection for line in table.line_rows)
    facts = [
        f"{METRICS[row.metric].title} with 95% intervals. Task version {row.task_version}, "
        f"data {row.sha256[:12]}. Selection: {' | '.join(selections)}."
    ]
    if row.dataset in _SET_NAMES:
        facts.append("This is not the official data, so these are not MRCR scores.")
    if row.dataset == CUSTOM_DATASET:
        facts.append(
            "Where needles are near-identical a wrong one still gets a high ratio: "
            "read the right_needle share (--metric right-needle) and exact match."
        )
    facts += reference_remark(table)
    for line in table.line_rows:
        if losses := [
            f"{line.columns()[name]} {words}" for name, words in _SET_UP_LOSSES.items() if line.columns()[name]
        ]:
            facts.append(f"{line.line} lost points to replies that were not attempts: {', '.join(losses)}.")
    return Section(title_of(table), facts, [_summary(table), _details(table), _outcomes(table)], _footnotes(table))


def _number(value: float, sign: str = "") -> str:
    return "" if math.isnan(value) else f"{value:{sign}.3f}"


def _interval(low: float, high: float, sign: str = "") -> str:
    return "" if math.isnan(low) else f"[{_number(low, sign)}, {_number(high, sign)}]"


def _marked(row: FigureRow) -> str:
    return _number(row.score) and _number(row.score) + ("*" if row.partial else "") + ("~" if row.sampled else "")


def _effective_context(row: FigureRow) -> str:
    if row.effective_context is None:
        return "not reached"
    size = short_count(row.effective_context) + "*" * row.effective_context_partial
    return f"at least {size}" if row.effective_context_at_least else size


def _summary(table: TidyTable) -> Grid:
    figures = {(row.line, row.figure): row for row in table.rows}
    cells = [
        [
            str(line.rank or ""),
            line.line + " (unfinished)" * line.unfinished,
            *(_marked(figures[line.line, figure]) for figure in _FIGURE_NAMES),
            line.range,
            _effective_context(line),
            f"{line.advertised_window:,}" if line.advertised_window else "",
        ]
        for line in table.line_rows
    ]
    ranked_by = table.rows[0].ranked_by
    title = f"Summary, ranked by: {_FIGURE_NAMES.get(ranked_by, ranked_by)}" if ranked_by else "Summary"
    return Grid(title, ["Rank", "Line", *_FIGURE_NAMES.values(), "Its range", "Effective context", "Window"], cells)


def _details(table: TidyTable) -> Grid:
    baseline = table.rows[0].baseline
    has_strict = PROTOCOLS[table.source.logs[0].record.protocol].grade == "deepmind"
    header = ["Line", "Figure", "Score", "95% interval", "Exact", *["Strict"] * has_strict]
    header += ["Scored", "Selected", "In source", "Marks"]
    header += ["Difference", "Its interval", "Paired"] * bool(baseline)
    cells: list[list[str]] = []
    shown = ""
    for row in table.rows:
        is_aggregate = row.figure in _FIGURE_NAMES
        if math.isnan(row.score) and (is_aggregate or not row.partial) and row.figure != "mean_all":
            continue
        line: list[str] = [
            row.line if row.line != shown else "",
            _FIGURE_NAMES.get(row.figure) or row.figure,
        ]
        line += [_number(row.score), _interval(row.low, row.high), _number(row.exact_match)]
        line += [_number(row.strict)] * has_strict
        line += [str(getattr(row, name)) for name in ("rows_scored", "rows_selected", "rows_source")]
        line.append(", ".join(mark for mark in ("partial", "sampled") if getattr(row, mark)))
        if baseline:
            line += [
                _number(row.difference, "+"),
                _interval(row.difference_low, row.difference_high, "+"),
            ]
            line.append(str(row.rows_paired))
        cells.append(line)
        shown = row.line
    return Grid("By length" + (f", with the paired difference from {baseline}" if baseline else ""), header, cells)


def _outcomes(table: TidyTable) -> Grid:
    lines = table.line_rows
    columns = [name for name in (*OUTCOMES, "prompt_cut") if any(line.columns()[name] for line in lines)]
    columns += ["input_tokens", "output_tokens"]
    cells = [[line.line, *(f"{line.columns()[name]:,}" for name in columns)] for line in lines]
    return Grid("Outcomes and tokens used", ["Line", *columns], cells)


def _footnotes(table: TidyTable) -> list[str]:
    meanings = {
        "partial": "* partial: rows were lost to a length filter, overflow, errors or a cut prompt.",
        "sampled": "~ sampled: only some of the source's rows were selected.",
        "unfinished": "`mrcr resume LOGS` completes an unfinished line, and with --overflow runs overflowed rows too.",
    }
    notes = [meaning for mark, meaning in meanings.items() if any(getattr(row, mark) for row in table.rows)]
    if any(row.rank is None for row in table.line_rows):
        notes.append("Lines that did not complete the ranking figure have no rank, and come last.")
    threshold = table.rows[0].threshold
    return [
        *notes,
        f"A figure with a missing bin is blank. Effective context is at a threshold of {threshold}.",
    ]
