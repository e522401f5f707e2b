"""`mrcr grade`: replies that were made anywhere, as an ordinary log."""

from pathlib import Path
from typing import Unpack

from inspect_ai import eval
from inspect_ai.log import EvalLog
from inspect_ai.model import ModelOutput
from inspect_ai.solver import Generate, Solver, TaskState, solver

import inspect_mrcr.tasks as tasks
from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.commands.grade.matching import match_replies
from inspect_mrcr.commands.grade.replies import Columns, read_replies
from inspect_mrcr.ledger.records import Key
from inspect_mrcr.log_schema import FORMAT, IMPORTED_PROVIDER, RESUME_KEY, ResumeRecord, by_row
from inspect_mrcr.options import DataOptions, Typed, parse_options
from inspect_mrcr.sources import task_for
from inspect_mrcr.store.loading import load_rows


def grade_replies(
    replies: str | Path,
    *,
    name: str,
    needles: Typed = None,
    task: str | None = None,
    log_dir: str = "logs",
    reply_column: str | None = None,
    id_column: str | None = None,
    index_column: str | None = None,
    hash_column: str | None = None,
    gold_column: str | None = None,
    skip_unmatched: bool = False,
    **selection: Unpack[DataOptions],
) -> EvalLog:
    """Grade and diagnose replies, and write a log for the viewer, the report and `compare_runs`.

    Args:
        replies: A table with `id` and `reply`, or an Inspect log of another MRCR task.
        name: What made them. The log's model is `imported/NAME`.
        needles: As for the task, like the selection's options.
        task: `mrcr` or `deepmind_mrcr_v2`.
        log_dir: Where to write the log.
        reply_column: The column of the reply.
        id_column: That of the row's id, as `export_rows` gives it. Any of the next three can name the row instead.
        index_column: That of its place in the source, from 0.
        hash_column: That of its prefix.
        gold_column: That of its right answer, which is also checked against ours.
        skip_unmatched: Leave out replies that match no row, or several, in place of stopping.

    Returns:
        The log's header.
    """
    if not name.strip():
        raise MrcrError("Give --name the name of what made the replies.")
    columns = Columns(reply_column, id_column, index_column, hash_column, gold_column)
    found = list(read_replies(Path(replies).expanduser(), columns))
    options = parse_options(task or task_for(selection.get("data")), needles=needles, **selection)
    rows = load_rows(options)
    matched = match_replies(found, rows.in_source, skip_unmatched)

    selected = {entry.id for entry in rows.entries}
    if outside := sorted({row for row, _ in matched} - selected):
        notify(f"Left out, as not in the selection: {len(outside):,} rows, starting with {outside[0]}.")
    outputs = {key: output for key, reply in matched.items() if key[0] in selected and (output := reply.output)}
    if blank := [key for key in matched if key[0] in selected and key not in outputs]:
        notify(f"Left out, as they have no whole reply: {len(blank):,} rows, starting with {blank[0][0]}.")
    if absent := sorted(selected - {row for row, _ in matched}):
        notify(
            f"The file lacks {len(absent):,} of the {len(selected):,} selected rows, so the run is marked as partial. "
            "If it is a sample, give the --bins, --per-bin and --seed that it was exported with."
        )
    if not outputs:
        raise MrcrError(f"{replies} has no reply to any selected row. Check --reply-column and the selection.")

    given = {option: value for option, value in selection.items() if value is not None}
    graded = getattr(tasks, options.protocol.task)(rows.needles, **given, slim_log=True)
    # Rows with no reply stay among those that were wanted, so that the report marks their bins as partial.
    unanswered = by_row([*blank, *((row, 1) for row in absent)])
    record = ResumeRecord(format=FORMAT, continues=[], epochs=by_row(outputs), unanswered=unanswered)
    graded.metadata[RESUME_KEY] = record.logged()
    [log] = eval(
        graded,
        model=f"{IMPORTED_PROVIDER}/{name.strip()}",
        solver=imported_replies(_Outputs(outputs)),
        sample_id=list(record.epochs),
        epochs=max(epoch for _, epoch in outputs),
        log_dir=log_dir,
        log_realtime=False,
        log_header_only=True,
    )
    if log.status != "success":
        raise MrcrError(f"Grading did not finish: see {log.location} in `inspect view`.")
    return log


class _Outputs:
    """Not a dict, which Inspect would log whole as the solver's argument."""

    def __init__(self, by_key: dict[Key, ModelOutput]) -> None:
        self.by_key = by_key


@solver
def imported_replies(outputs: _Outputs) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output = outputs.by_key[str(state.sample_id), state.epoch]
        return state

    return solve
