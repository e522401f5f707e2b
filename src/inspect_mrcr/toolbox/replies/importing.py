"""`mrcr grade`: replies that were made anywhere, as an ordinary log."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Unpack

from inspect_ai import Task, eval
from inspect_ai.log import EvalLog
from inspect_ai.model import get_model
from inspect_ai.solver import Generate, Solver, TaskState, solver

import inspect_mrcr.tasks as tasks
from inspect_mrcr._util.console import notify, printable, progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.loading import SelectedRows, rows_for
from inspect_mrcr.guard.installing import current_row
from inspect_mrcr.guard.requests import RequestError
from inspect_mrcr.log_schema import FORMAT, IMPORTED_PROVIDER, RESUME_KEY, ResumeRecord, by_row
from inspect_mrcr.options.task_options import DataOptions
from inspect_mrcr.options.values import Typed
from inspect_mrcr.rules.answerers import answerer_in
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.toolbox.replies.columns import Columns
from inspect_mrcr.toolbox.replies.endings import Imported, result_of_each_row
from inspect_mrcr.toolbox.replies.matching import match_replies, refuse_wrong_places
from inspect_mrcr.toolbox.replies.reply_files import FoundReply, read_replies


def grade_replies(
    replies: str | Path | Sequence[str | Path],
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
    """Grade replies that were made elsewhere, write them as an ordinary log, and return that log's header.

    The arguments are those that `mrcr grade --help` explains.
    """
    if not (name and name.strip()):
        raise MrcrError("Give --name the name of what made the replies.")
    columns = Columns(reply_column, id_column, index_column, hash_column, gold_column)
    paths = [replies] if isinstance(replies, str | Path) else replies
    found = [reply for path in paths for reply in read_replies(Path(path).expanduser(), columns)]
    rows = rows_for(task, needles=needles, **selection)
    matched = _within_selection(match_replies(found, rows.in_source, skip_unmatched), rows)
    lengths = {entry.id: entry.length for entry in rows.entries}
    with ThreadPoolExecutor() as thread:  # a notebook's own thread already has an event loop
        results = thread.submit(asyncio.run, result_of_each_row(matched, lengths)).result()
    if not results:
        raise MrcrError("There is no reply to any selected row. Check --reply-column and the selection.")
    refuse_wrong_places(results, rows.in_source)

    # Rows with no reply stay among those that were wanted, so that the report marks their bins as partial.
    not_in_file = lengths.keys() - {row for row, _ in matched}
    unanswered = (matched.keys() - results.keys()) | {(row, 1) for row in not_in_file}
    _say_what_is_missing(results, unanswered)

    given = {option: value for option, value in selection.items() if value is not None}
    graded = getattr(tasks, rows.options.protocol.task)(rows.needles, **given, slim_log=True)
    record = ResumeRecord(format=FORMAT, continues=[], epochs=by_row(results), unanswered=by_row(unanswered))
    graded.metadata[RESUME_KEY] = record.logged()
    return _write_log(graded, name, results, log_dir)


def _within_selection(matched: dict[Key, list[FoundReply]], rows: SelectedRows) -> dict[Key, list[FoundReply]]:
    selected = {entry.id for entry in rows.entries}
    if outside := sorted({row for row, _ in matched} - selected):
        notify(f"Left out, as not in the selection: {len(outside):,} rows, starting with {outside[0]}.")
    return {(row, epoch): replies for (row, epoch), replies in matched.items() if row in selected}


def _write_log(graded: Task, name: str, results: dict[Key, Imported], log_dir: str) -> EvalLog:
    # Inspect would split a model's name at its commas, and its other displays would take brackets for markup.
    with progress("Grading replies", len(results)) as advance:
        [log] = eval(
            graded,
            model=get_model(f"{IMPORTED_PROVIDER}/{printable(name.strip())}"),
            solver=imported_replies(_Results(results, advance)),
            sample_id=list(by_row(results)),
            epochs=max(epoch for _, epoch in results),
            fail_on_error=False,
            display="log",
            log_dir=log_dir,
            log_realtime=False,
            log_header_only=True,
        )
    if log.status != "success":
        raise MrcrError(f"Grading did not finish: see {log.location} in `inspect view`.")
    if log.results and any("prompt_cut" in score.metrics for score in log.results.scores):
        notify("By the file's counts of input tokens, some prompts were probably cut. `mrcr report` marks those rows.")
    return log


def _say_what_is_missing(results: dict[Key, Imported], unanswered: set[Key]) -> None:
    if failed := [(each.reply.where, each.result) for each in results.values() if isinstance(each.result, Fault)]:
        where, fault = failed[0]
        notify(f"Requests that failed have no score: {len(failed):,}. The first is {where}: {fault.said}")
    if unanswered:
        notify(
            f"Selected rows with no reply mark the run as partial: {len(unanswered):,}, starting with "
            f"{min(unanswered)[0]}. If the file is a sample, give the --bins, --per-bin and --seed of its export."
        )


class _Results:
    """Not a dict, which Inspect would log whole as the solver's argument."""

    def __init__(self, by_key: dict[Key, Imported], advance: Callable[[int], None]) -> None:
        self.by_key, self.advance = by_key, advance


@solver
def imported_replies(outputs: _Results) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        imported = outputs.by_key[str(state.sample_id), state.epoch]
        outputs.advance(1)
        if isinstance(imported.result, Fault):
            raise RequestError(f"{imported.result.kind.name}. The file says: {imported.result.said}")
        state.output = imported.result
        if isinstance(imported.reply.response, dict) and (row := current_row.get()):
            row.answerer = answerer_in(imported.reply.response)
        if state.output.usage:
            state.metadata["imported_usage"] = state.output.usage.model_dump(exclude_none=True)
        if imported.reply.seconds is not None:
            state.metadata["imported_seconds"] = imported.reply.seconds
        return state

    return solve
