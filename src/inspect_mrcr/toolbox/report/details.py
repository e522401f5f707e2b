"""The grids that `--all` adds, and that the page folds away."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from inspect_mrcr.rules.conversation import ordinal
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, OPENAI_KINDS
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, edge_title
from inspect_mrcr.toolbox.analysis.reference_scores import Published
from inspect_mrcr.toolbox.analysis.run_scores import Fact
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.report.causes import causes_grid
from inspect_mrcr.toolbox.report.layout import Grid
from inspect_mrcr.toolbox.report.wording import (
    PARTIAL,
    interval,
    marked,
    metric_title,
    money,
    number,
    partial_notes,
    score_or_reason,
)
from inspect_mrcr.toolbox.synthesis.vocabulary import FORMATS

OUTCOMES = [*Outcome, Status.FAILED]
MOST_KINDS = 20
_QUOTED = ("mean_to_128k", "auc_to_128k", "auc_to_256k", "auc_to_1m")


def detail_grids(findings: Findings) -> list[Grid]:
    table = findings.table
    reasons = [causes_grid(findings), _by_needle(table), _by_kind(table)]
    return [*reasons, _aggregates(table), _costs(table), _outcomes(table), _every_aggregate(table)]


def _by_needle(table: Table) -> Grid:
    asked = sorted(
        {result.asked_needle for line in table.lines for result in line.whole.results if result.asked_needle}
    )
    return _split(
        table, "the needle that was asked for", lambda result: result.asked_needle, {n: ordinal(n) for n in asked}
    )


def _by_kind(table: Table) -> Grid:
    counts = Counter(result.kind for line in table.lines for result in line.whole.results if result.kind)
    is_public = table.measurement.dataset != CUSTOM_DATASET or counts.keys() <= {*OPENAI_KINDS, *FORMATS}
    kinds = sorted(kind for kind, _ in counts.most_common(MOST_KINDS)) if is_public or table.options.replies else []
    what = "the kind of writing" if len(counts) <= MOST_KINDS else f"the {MOST_KINDS} commonest kinds of writing"
    return _split(table, what, lambda result: result.kind, {kind: kind for kind in kinds})


def _split(table: Table, what: str, fact: Callable[[Result], Fact | None], titles: dict[Fact, str]) -> Grid:
    cells = []
    for line in table.lines:
        parts = line.scores.split_by(fact)
        texts = {key: f"{estimate.mean:.2f} ({rows:,})" for key, (rows, estimate) in parts.items()}
        cells.append([line.name, *(texts.get(key, "") for key in titles)])
    title = f"{metric_title(table)} by {what}, over all lengths, with the number of rows"
    return Grid(title, ["Model", *titles.values()], cells)


def _count(value: int) -> str:
    return f"{value:,}" if value else ""


def _effective_context(line: Line) -> str:
    context = line.effective_context
    if context.tokens is None:
        return "unknown" if context.is_lower_bound else f"below {edge_title(min(line.scores.by_bin).top)}"
    size = edge_title(context.tokens) + (PARTIAL if context.is_partial else "")
    return f"at least {size}" if context.is_lower_bound else size


def _quoted(table: Table) -> list[Aggregate]:
    """The means and areas that labs quote, and the area as far as each run went."""
    areas = [aggregate for aggregate in table.aggregates if aggregate.kind == "area"]
    reached = ([area for area in areas if not line.values[area].is_blank] for line in table.lines)
    longest = {each[-1] for each in reached if each}
    return [aggregate for aggregate in table.aggregates if aggregate.name in _QUOTED or aggregate in longest]


def _aggregates(table: Table) -> Grid:
    aggregates = _quoted(table)
    cells = [
        [line.name, *(marked(line.values[aggregate]) for aggregate in aggregates), _effective_context(line)]
        for line in table.lines
    ]
    note = f"Effective context is the longest length up to which a model scores {table.options.threshold} or more."
    header = ["Model", *(aggregate.title for aggregate in aggregates), "Effective context"]
    marks = partial_notes(
        line.values[aggregate] for line in table.lines for aggregate in (*aggregates, *table.bin_aggregates)
    )
    return Grid("The figures that labs quote", header, cells, [note, *marks])


def _costs(table: Table) -> Grid:
    cells = []
    for line in table.lines:
        whole, dollars = line.whole, line.bill.dollars()
        cost = money(dollars)
        tokens = [whole.tokens(kind) for kind in ("prompt", "cache_read", "output", "reasoning")]
        counts = [f"{count:,}" if any(tokens) else "" for count in tokens]
        seconds = "" if math.isnan(whole.seconds_per_row) else f"{whole.seconds_per_row:,.1f} s"
        cells.append([line.name, cost, *counts, seconds, _count(line.window or 0)])
    header = ["Model", "Cost", "Input", "Cached", "Output", "Reasoning", "Time a row", "Window"]
    return Grid("Cost, tokens and time", header, cells, list(_cost_notes(table)))


def _cost_notes(table: Table) -> Iterator[str]:
    for line in table.lines:
        if line.bill.is_gateways:
            yield f"{line.name} costs what its gateway reported, for the requests that came with a cost."
        for price in line.bill.prices.values():
            yield f"{line.name} is priced at {price} ({price.source})."


def published_grid(table: Table, matching: Sequence[Published]) -> Grid:
    if not matching:
        return Grid("", [], [], keys=0)
    aggregates = [aggregate for aggregate in table.aggregates if any(row.figure == aggregate.name for row in matching)]
    theirs: dict[tuple[str, str], dict[str, float]] = {}
    for row in matching:
        name = f"{row.model} ({row.settings})" if row.settings else row.model
        theirs.setdefault((name, row.publisher), {})[row.figure] = row.score
    cells = [[line.name, "this run", *(marked(line.values[each]) for each in aggregates)] for line in table.lines]
    for key, scores in theirs.items():
        cells.append([*key, *(number(scores.get(each.name, math.nan)) for each in aggregates)])
    sources = dict.fromkeys(f"{row.publisher}, {row.source}" if row.source else row.publisher for row in matching)
    notes = [
        "These are their publishers' own figures, with their own settings. They were not run here, and are not ranked."
    ]
    if any(row.is_built_in for row in matching):
        notes.append(
            "The built-in ones were transcribed by a model from copies of the sources, so check before quoting."
        )
    notes += partial_notes(line.values[aggregate] for line in table.lines for aggregate in aggregates)
    header = ["Model", "Figure by", *(aggregate.title for aggregate in aggregates)]
    return Grid("Beside published figures", header, cells, [*notes, f"Sources: {'; '.join(sources)}."], keys=2)


def _outcomes(table: Table) -> Grid:
    header = [
        "Model",
        *(outcome.replace("_", " ").capitalize() for outcome in OUTCOMES),
        "Prompt cut",
        "Needle visible",
    ]
    cells = [
        [
            line.name,
            *(_count(line.whole.outcomes[outcome]) for outcome in OUTCOMES),
            _count(line.whole.prompt_cut),
            number(line.needle_visible) if table.hides_needles else "",
        ]
        for line in table.lines
    ]
    return Grid("Outcomes", header, cells)


def _every_aggregate(table: Table) -> Grid:
    has_strict = GRADES[table.measurement.lab_protocol.grade].has_strict_reading
    header = ["Model", "Figure", "Score", "95% interval", "Rows", "Exact", "Strict", "Difference", "Its interval"]
    cells: list[list[str]] = []
    shown = None
    for line in table.lines:
        for value in line.values.values():
            if value.is_blank and not (value.aggregate.span and value.partial):
                continue
            is_compared = line is not table.baseline
            name = "" if shown is line else line.name
            shown = line
            row = [name, value.aggregate.title, score_or_reason(value), interval(value.estimate)]
            row += [f"{value.rows_scored}/{value.rows_selected}"]
            row += [number(value.scores.side_mean("exact", value.aggregate))]
            row += [number(value.scores.side_mean("strict", value.aggregate)) if has_strict else ""]
            row += [number(value.difference.mean, "+"), interval(value.difference, "+")] if is_compared else ["", ""]
            cells.append(row)
    marks = partial_notes(value for line in table.lines for value in line.values.values())
    return Grid("Every figure", header, cells, ["Rows are those scored, of those selected.", *marks], keys=2)
