"""A tidy table worded for people: the sentences, grids and footnotes that the terminal, Markdown and the page share."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from inspect_mrcr.ledger.records import Status
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.columns import selection_text
from inspect_mrcr.report.findings import finding, listed, set_up_losses
from inspect_mrcr.report.published import Published
from inspect_mrcr.report.quoted_figures import MEAN_ALL, Figure, edge_title
from inspect_mrcr.report.statistics import Estimate
from inspect_mrcr.report.table import FigureValue, Line, Table
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEMO_DATASET, PROTOCOLS

_SET_NAMES = {CUSTOM_DATASET: "Custom set", DEMO_DATASET: "Demo set"}
PARTIAL = "†"
OUTCOMES = [*Outcome, Status.FAILED]
_QUOTED_FIGURES = ("mean_to_128k", "auc_to_128k", "auc_to_256k", "auc_to_1m")


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str] = field(default_factory=list)
    keys: int = 1
    """How many of the first columns say what a row is."""
    is_detail: bool = False

    def without_empty_columns(self) -> "Grid":
        kept = [place for place in range(len(self.header)) if any(row[place] for row in self.cells)]
        cells = [[row[place] for place in kept] for row in self.cells]
        keys = sum(place < self.keys for place in kept)
        return Grid(self.title, [self.header[place] for place in kept], cells, self.notes, keys, self.is_detail)


@dataclass(frozen=True)
class Section:
    title: str
    finding: str
    caveats: list[str]
    grids: list[Grid]
    record: list[str]
    """Hashes and flags."""


def title_of(table: Table) -> str:
    measured = table.measurement
    name = _SET_NAMES.get(measured.dataset, f"{measured.dataset} (revision {measured.revision})")
    protocol = f", protocol {measured.protocol}" if measured.protocol.startswith("helm") else ""
    return f"{name}, {measured.needles} needles{protocol}"


def not_mrcr_remarks(table: Table) -> Iterator[str]:
    if table.measurement.dataset in _SET_NAMES:
        yield "This is not the official data, so these are not MRCR scores."
    if any(line.run.settings.model.startswith("mrcr/") for line in table.lines):
        yield "The mrcr/ models are reference programs, not language models."


def word_table(table: Table, published: Sequence[Published]) -> Section:
    grids = [_summary(table), _by_bin(table), _aggregates(table), _differences(table), _costs(table)]
    grids += [_published(table, published), _outcomes(table), _details(table)]
    shown = [grid for grid in map(Grid.without_empty_columns, grids) if len(grid.header) > grid.keys]
    return Section(title_of(table), finding(table), list(_caveats(table)), shown, list(_record(table)))


def number(value: float, sign: str = "") -> str:
    return "" if math.isnan(value) else f"{value:{sign}.3f}"


def interval(estimate: Estimate, sign: str = "") -> str:
    return "" if math.isnan(estimate.low) else f"{number(estimate.low, sign)} to {number(estimate.high, sign)}"


def _marked(value: FigureValue) -> str:
    return number(value.estimate.mean) + (PARTIAL if value.partial and not value.is_blank else "")


def _count(value: int) -> str:
    return f"{value:,}" if value else ""


def _caveats(table: Table) -> Iterator[str]:
    if remarks := " ".join(not_mrcr_remarks(table)):
        yield remarks
    if table.has_near_identical_needles:
        advice = "the headline is" if table.metric == "right-needle" else "read (with --metric right-needle)"
        yield f"The needles are near-identical, so a wrong one gets a high ratio: {advice} the right-needle share."
    if losses := " ".join(set_up_losses(table)):
        yield f"The set-up cost points or rows. {losses}"
    if table.options.overflow_is_zero:
        yield "A row that was too long for the window counts as 0."
    if with_tools := [line.name for line in table.lines if line.used_tools]:
        yield f"{listed(with_tools)} had tools, which makes this a much easier task than recall from the chat itself."
    if imported := [line.name for line in table.lines if line.run.settings.is_imported]:
        yield f"The replies of {listed(imported)} were made elsewhere, so their prompts and settings are unverified."
    if unfinished := [line.name for line in table.lines if line.run.lacking and line.name not in imported]:
        yield f"Unfinished: {listed(unfinished)}. `mrcr resume LOGS` runs what is missing."


def _record(table: Table) -> Iterator[str]:
    measured = table.measurement
    yield f"Data {table.sha256[:12]}, protocol {measured.protocol}, task version {measured.task_version}."
    yield f"Selection: {' | '.join(dict.fromkeys(selection_text(line.run) for line in table.lines))}."
    if names := [line.run.name for line in table.lines if line.run.name != line.name]:
        yield f"Full names: {'; '.join(names)}."


def _effective_context(line: Line) -> str:
    context = line.effective_context
    if context.tokens is None:
        return "unknown" if context.is_lower_bound else "not reached"
    size = edge_title(context.tokens) + (PARTIAL if context.is_partial else "")
    return f"{size} or more" if context.is_lower_bound else size


def _summary(table: Table) -> Grid:
    ranks = [line.shared_rank for line in table.lines]
    cells = []
    for line in table.lines:
        value = line.values[table.headline.name]
        rank = str(line.shared_rank) if line.rank and len(ranks) > 1 else ""
        if rank and ranks.count(line.shared_rank) > 1:
            rank += "="
        cells.append([rank, line.name, _marked(value), interval(value.estimate), _effective_context(line)])
    header = ["Rank", "Model", table.headline.title, "95% interval", "Effective context"]
    return Grid(f"Summary: {METRICS[table.metric].title.lower()}", header, cells, list(_summary_notes(table)), keys=2)


def _summary_notes(table: Table) -> Iterator[str]:
    values = [value for line in table.lines for value in line.values.values() if not value.is_blank]
    if any(line.rank != line.shared_rank for line in table.lines):
        yield "= marks models that can't be told apart from the first of them."
    if any(value.partial for value in values):
        yield f"{PARTIAL} Some rows were out of range, too long, failed or cut."
    if any(line.whole.outcomes["context_overflow"] for line in table.lines) and not table.options.overflow_is_zero:
        yield "Rows too long for the window are in no mean. On a larger one, `mrcr resume LOGS --overflow` runs them."
    if len(table.lines) > 1 and not all(line.rank for line in table.lines):
        yield "A model that did not complete the figure has no rank."
    if any(value.sampled for value in values):
        yield "Only a sample of the rows was run. Each bin counts for all the rows that it stands for."
    if any(value.estimate.is_over_questions for value in values):
        yield (
            "Some bins have too few conversations to show how much conversations differ, so their intervals cover "
            "only the choice of questions."
        )
    yield f"Effective context is the longest length at which the mean reaches {table.options.threshold}."


def _figure_grid(table: Table, title: str, figures: list[Figure], heading: Callable[[Figure], str]) -> Grid:
    cells = [[line.name, *(_marked(line.values[figure.name]) for figure in figures)] for line in table.lines]
    return Grid(title, ["Model", *map(heading, figures)], cells)


def _by_bin(table: Table) -> Grid:
    bins = table.bin_figures
    return _figure_grid(table, "By length, up to", bins, lambda figure: figure.name.partition("-")[2].replace("m", "M"))


def _quoted(table: Table) -> list[Figure]:
    """The means and areas that labs quote, and the area as far as each line went."""
    areas = [figure for figure in table.figures if figure.kind == "area"]
    reached = ([area for area in areas if not line.values[area.name].is_blank] for line in table.lines)
    longest = {each[-1] for each in reached if each}
    return [figure for figure in table.figures if figure.name in _QUOTED_FIGURES or figure in longest]


def _aggregates(table: Table) -> Grid:
    return _figure_grid(table, "Means and areas under the curve (AUC)", _quoted(table), lambda figure: figure.title)


def _differences(table: Table) -> Grid:
    cells = []
    for line in table.lines:
        value = line.values[table.headline.name]
        if table.baseline and line.run is not table.baseline and value.rows_paired:
            change = value.difference
            verdict = "better" if change.low > 0 else "worse" if change.high < 0 else "can't tell"
            cells.append([line.name, number(change.mean, "+"), interval(change, "+"), verdict])
    name = table.baseline.short_name if table.baseline else ""
    header = ["Model", "Difference", "95% interval", "Verdict"]
    return Grid(f"{table.headline.title} against {name}, on the rows that both scored", header, cells)


def _costs(table: Table) -> Grid:
    cells = []
    for line in table.lines:
        whole, dollars = line.whole, line.bill.dollars()
        cost = f"${dollars:,.2f}" if dollars > 0 else ""
        tokens = [whole.tokens(kind) for kind in ("prompt", "cache_read", "output", "reasoning")]
        counts = [f"{count:,}" if any(tokens) else "" for count in tokens]
        seconds = "" if math.isnan(whole.seconds_per_row) else f"{whole.seconds_per_row:,.1f} s"
        cells.append([line.name, cost, *counts, seconds, _count(line.window or 0)])
    header = ["Model", "Cost", "Input", "Cached", "Output", "Reasoning", "Time a row", "Window"]
    return Grid("Cost, tokens and time", header, cells, list(_cost_notes(table)))


def _cost_notes(table: Table) -> Iterator[str]:
    for line in table.lines:
        if price := line.bill.price:
            yield f"{line.name} is priced at {price} ({price.source}). {price.doubt or ''}".strip()
        if line.bill.dollars() > 0 and (uncounted := list(line.bill.uncounted())):
            yield f"The cost of {line.name} leaves out {listed(uncounted)}."


def _published(table: Table, published: Sequence[Published]) -> Grid:
    has_score = {name for line in table.lines for name, value in line.values.items() if not value.is_blank}
    matching = [row for row in published if row.is_of(table.measurement) and row.figure in has_score]
    if table.metric != "official" or not matching:
        return Grid("", [], [], keys=0)
    figures = [figure for figure in table.figures if any(row.figure == figure.name for row in matching)]
    theirs: dict[tuple[str, str], dict[str, float]] = {}
    for row in matching:
        name = f"{row.model} ({row.settings})" if row.settings else row.model
        theirs.setdefault((name, row.publisher), {})[row.figure] = row.score
    cells = [[line.name, "this run", *(_marked(line.values[f.name]) for f in figures)] for line in table.lines]
    cells += [[*key, *(number(scores.get(f.name, math.nan)) for f in figures)] for key, scores in theirs.items()]
    sources = dict.fromkeys(f"{row.publisher}, {row.source}" if row.source else row.publisher for row in matching)
    notes = [
        "These are their publishers' own figures, with their own settings. They were not run here, and are not ranked."
    ]
    if any(row.is_built_in for row in matching):
        notes.append(
            "The built-in ones were transcribed by a model from copies of the sources, so check before quoting."
        )
    header = ["Model", "Figure by", *(figure.title for figure in figures)]
    return Grid("Beside published figures", header, cells, [*notes, f"Sources: {'; '.join(sources)}."], keys=2)


def _outcomes(table: Table) -> Grid:
    header = [
        "Model",
        *(outcome.replace("_", " ").capitalize() for outcome in OUTCOMES),
        "Prompt cut",
        "Needle visible",
    ]
    visible = {line: line.scores.needle_visible(MEAN_ALL) for line in table.lines}
    hides_needles = any(share < 1 for share in visible.values())
    cells = [
        [
            line.name,
            *(_count(line.whole.outcomes[outcome]) for outcome in OUTCOMES),
            _count(line.whole.prompt_cut),
            number(visible[line]) if hides_needles else "",
        ]
        for line in table.lines
    ]
    return Grid("Outcomes", header, cells, is_detail=not hides_needles)


def _details(table: Table) -> Grid:
    has_strict = GRADES[PROTOCOLS[table.lines[0].run.logs[0].record.protocol].grade].has_strict_reading
    header = ["Model", "Figure", "Score", "95% interval", "Rows", "Exact", "Strict", "Difference", "Its interval"]
    cells = []
    for line in table.lines:
        for value in line.values.values():
            if value.is_blank and not (value.figure.kind == "bin" and value.partial):
                continue
            is_compared = line.run is not table.baseline
            row = [line.name, value.figure.title, _marked(value), interval(value.estimate)]
            row += [f"{value.rows_scored}/{value.rows_selected}", number(line.scores.side_mean("exact", value.figure))]
            row += [number(line.scores.side_mean("strict", value.figure)) if has_strict else ""]
            row += [number(value.difference.mean, "+"), interval(value.difference, "+")] if is_compared else ["", ""]
            cells.append(row)
    return Grid("Every figure", header, cells, ["Rows are those scored, of those selected."], keys=2, is_detail=True)
