"""`mrcr grade` on a per-row table with replies: do its scores hold on the reader's own copy of the data?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from inspect_mrcr._util.console import printable, progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import column_names
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.data.selection import draw
from inspect_mrcr.rules.conversation import read_conversation
from inspect_mrcr.scoring.responses import CLEARLY_LONGER
from inspect_mrcr.toolbox.finding_sets import find_set
from inspect_mrcr.toolbox.ledger.places import tables_and_logs
from inspect_mrcr.toolbox.ledger.records import LACKING, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.table_reader import cut_off_lines, read_unchecked
from inspect_mrcr.toolbox.ledger.texts import disagreement
from inspect_mrcr.toolbox.report.columns import selection_text

MOST_NAMED = 10


@dataclass(frozen=True)
class TableCheck:
    """What was found for one run and needle count of the table."""

    line: str
    dataset: str
    needles: int
    selection: str
    scores: int
    """How many replies were graded again."""
    disagreements: list[str]
    """A sentence for each row or bin that differs from the reader's own."""
    omissions: list[str]
    """A sentence for each way in which its rows are not those of its selection."""
    overflows: int
    """Replies that have no score to check, since the row was too long for the model."""

    @property
    def holds(self) -> bool:
        return not (self.disagreements or self.omissions)


def are_to_be_checked(files: Sequence[str], name: str | None) -> bool:
    """Whether they are tables from `mrcr report --rows`. With a name, one without our replies is imported."""
    tables, others = tables_and_logs(files)
    ours = {"line", "rows_source", "explanation"} if name else {"line", "rows_source"}
    return not others and all(ours <= set(column_names(path, ours)) for path in tables)


def check_table(table: str | Path, *, data: str | Path | None = None, log_dir: str = "logs") -> list[TableCheck]:
    """Grade the replies of a per-row table again, on your own copy of the data.

    Args:
        table: What `mrcr report --rows --replies` printed.
        data: The set, if it is not a published one or a Parquet file beside the table.
        log_dir: Where the set of `mrcr compare` is made, if the table is of that.
    """
    path = Path(table).expanduser()
    runs = read_unchecked(path)
    if not any(run.has_replies for run in runs):
        raise MrcrError(f"{path} has no replies to check. Ask for a table from `mrcr report LOGS --rows --replies`.")
    cut_off = cut_off_lines(runs)
    checks = []
    for run in runs:
        bins = {*run.in_source, *(bin for selection in run.selections for bin in selection.bins or ())}
        _, rows = find_set(run, "table's model", bins, str(data) if data else None, log_dir)
        checks.append(
            TableCheck(
                line=run.name,
                dataset=run.settings.measurement.dataset,
                needles=rows.needles,
                selection=selection_text(run),
                scores=len(run.keys_with(Status.SCORED)),
                disagreements=[*_other_data(run, rows), *_other_scores(run, rows)],
                omissions=[*filter(None, [cut_off.get(run)]), *_other_rows(run, rows), *_rows_with_no_score(run, rows)],
                overflows=len(run.keys_with(Status.OVERFLOW)),
            )
        )
    return checks


def _other_data(run: Run, rows: SelectedRows) -> Iterator[str]:
    """Compares the sizes of the bins, since those are their weights in a mean."""
    for bin, size in run.in_source.items():
        if size != (own := rows.source_counts.get(bin.label, 0)):
            yield f"{bin.label}: the table says that the set has {size:,} rows there, and your copy has {own:,}."


def _other_scores(run: Run, rows: SelectedRows) -> Iterator[str]:
    entries = {entry.id: entry for entry in rows.in_source}
    scored = [result for result in run.results.values() if result.status is Status.SCORED]
    with progress("Grading replies", len(scored)) as advance:
        for result in scored:
            entry, texts = entries.get(result.row), result.texts
            if not (entry and texts):
                problem: str | None = "your copy of the set has no such row"
            elif (texts.prefix, texts.answer) != (entry.prefix, entry.answer):
                problem = "its prefix or answer is not that of your copy"
            elif texts.question not in ("", entry.question):
                problem = "its question is not that of your copy"
            else:
                problem = disagreement(run, result, texts, read_conversation(rows.store.messages(entry)))
            if problem:
                yield f"{result.row}{f', epoch {result.epoch}' if run.epochs > 1 else ''}: {problem}."
            advance(1)


def _other_rows(run: Run, rows: SelectedRows) -> Iterator[str]:
    if run.top_up:
        yield "`mrcr compare --top-up` chose its rows, so no seed gives them."
        return
    if not run.selections:
        yield "It doesn't say how its rows were chosen."
        return
    selected = set()
    for selection in run.selections:
        drawn, _ = draw(rows.in_source, selection)
        selected |= {entry.id for entry in drawn if run.selection_of(entry.bin) == selection}
    if missing := selected - run.asked_rows:
        yield f"It leaves out {len(missing):,} of the {len(selected):,} rows of its selection: {_some(missing)}."
    if others := run.asked_rows - selected:
        yield f"Its seed and selection don't give {len(others):,} of its rows: {_some(others)}."
    replies, epochs = Counter(row for row, _ in run.asked), run.epochs
    if short := {row for row, count in replies.items() if count < epochs}:
        yield f"It leaves out some of the {epochs} epochs of {_some(short)}."


def _rows_with_no_score(run: Run, rows: SelectedRows) -> Iterator[str]:
    lengths = {entry.id: entry.length for entry in rows.in_source}
    longest = max((lengths.get(row, 0) for row in run.rows_with(Status.SCORED)), default=0)
    if fitting := {row for row in run.rows_with(Status.OVERFLOW) if lengths.get(row, 0) * CLEARLY_LONGER < longest}:
        yield f"Rows that it calls too long are much shorter than one that it scored: {_some(fitting)}."
    for status in (*LACKING, Status.EXCLUDED):
        if unscored := run.rows_with(status):
            yield f"Rows with the outcome {status.value} have no score: {_some(unscored)}."


def _some(rows: set[str]) -> str:
    more = f" and {len(rows) - MOST_NAMED:,} more" if len(rows) > MOST_NAMED else ""
    return ", ".join(sorted(rows)[:MOST_NAMED]) + more


def checks_text(checks: list[TableCheck]) -> str:
    lines = []
    for check in checks:
        lines.append(f"{check.line} on {check.dataset}, {check.needles} needles, {check.selection}")
        facts = check.disagreements or [f"All {check.scores:,} scores agree with their replies."]
        if check.overflows:
            facts = [*facts, f"Rows that were too long for the model have no score to check: {check.overflows:,}."]
        lines += [*(f"- {fact}" for fact in (*facts, *check.omissions)), ""]
    if any(check.disagreements for check in checks):
        lines.append("The table doesn't agree with its replies and your copy of the data.")
    elif any(check.omissions for check in checks):
        lines.append("Every score agrees, but the rows are not just those that the run selected.")
    else:
        lines.append("Every score agrees, and no row is left out.")
    return "\n".join(map(printable, lines))
