"""The task that runs what a run lacks."""

from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

from inspect_ai import Task, eval, task_with
from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.scorer import Scorer
from inspect_ai.util import DisplayType

import inspect_mrcr.tasks as tasks
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.selection import draw, out_of_range
from inspect_mrcr.log_schema import (
    FORMAT,
    OUTCOME_SCORER,
    RECORD_KEY,
    RESUME_KEY,
    SCORER,
    ResumeRecord,
    by_row,
)
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.runtime.batch_record import uncollected_batches
from inspect_mrcr.runtime.faults import Fault
from inspect_mrcr.runtime.liveness import mark_as_dead
from inspect_mrcr.runtime.meter import Meter
from inspect_mrcr.runtime.watch import RunWatch
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.places import find_logs
from inspect_mrcr.toolbox.ledger.records import Key, Log, Status, TopUp
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.samples import score_names
from inspect_mrcr.toolbox.ledger.serving import known_answerers
from inspect_mrcr.toolbox.resuming.arguments import SENDING, Changes, model_arguments, solver_arguments
from inspect_mrcr.toolbox.resuming.own_files import folders_of, home_of
from inspect_mrcr.toolbox.resuming.run_source import RunSource, load_source
from inspect_mrcr.toolbox.resuming.widening import WIDENING, bins_asked_for, rows_held, widened_selections


class Sent(NamedTuple):
    logs: list[Log]
    was_interrupted: bool = False
    outage: Fault | None = None
    """The fault of a server that was down when the run ended."""
    refusal: str | None = None
    """What to tell the user, if it met another model or a lost batch. Only `--force` goes on from there."""


@dataclass(frozen=True)
class Rerun:
    run: Run
    missing: set[Key] = field(default_factory=set)
    entries: dict[Key, Entry] = field(default_factory=dict)
    task: Task | None = None
    eval_arguments: dict[str, Any] = field(default_factory=dict)
    facts: list[str] = field(default_factory=list)
    """What it would load, and where it would send."""

    @property
    def is_batched(self) -> bool:
        return bool(self.eval_arguments.get("batch"))

    @cached_property
    def in_batches(self) -> set[Key]:
        """Those of its rows that have been sent already, and whose results are at the provider."""
        batches = uncollected_batches(folders_of(self.run), self.run.task_ids) if self.entries else []
        sent = {(request.row, request.epoch) for batch in batches for request in batch.requests.values()}
        return sent & self.entries.keys()

    def send(
        self, outage: Fault | None = None, show_warning: Callable[[str], None] | None = None, meter: Meter | None = None
    ) -> Sent:
        """After an `outage`, rows try only once until one is answered. `show_warning` replaces Inspect's display."""
        if not self.task:
            return Sent([], outage=outage)
        watch = cast(RunWatch, self.task.early_stopping)
        watch.outage = outage
        watch.meter = meter
        if show_warning:
            watch.on_warning = show_warning
        display: DisplayType | None = "none" if show_warning else None
        folder = self.eval_arguments["log_dir"]
        before = set(find_logs(folder, recursive=False))
        try:
            headers = eval(self.task, **self.eval_arguments, display=display, log_header_only=True)
        except CancelledError:  # as after SIGTERM
            headers = []
        except Exception as error:  # a missing key or package, a solver that can't be loaded, or a full disk
            raise MrcrError(f"Inspect could not run it: {getattr(error, 'message', error)}") from error
        # After Ctrl-C, Inspect returns no log although it has written one.
        written, _ = read_logs(sorted(set(find_logs(folder, recursive=False)) - before))
        own = [log for log in written if self.run.logs[0].task_id in log.continues]
        if unfinished := next((log for log in own if log.is_open), None):
            mark_as_dead(unfinished.eval_id)
            raise MrcrError(f"Inspect could not finish its log in {folder}. Free some space, and run this again.")
        was_interrupted = not headers or headers[0].status == "cancelled"
        refusal = self._stopped_by(watch.model_change) if watch.model_change else watch.lost_batch
        return Sent(own, was_interrupted, watch.outage, refusal)

    def _stopped_by(self, model_change: str) -> str:
        return (
            f"Stopped {self.run.name}. {model_change} None of the new model's replies count. Serve the earlier model "
            "again, or start a new run. If they are the same model, or you want the two in one score, add --force."
        )


def rebuild(run: Run, again: set[Key], changes: Changes) -> Rerun:
    """`again` are the rows that have a result and are to be sent all the same."""
    widening = {name: value for name, value in changes.task_args.items() if name in WIDENING}
    done = _done(run) - again
    wanted = run.asked | _every_epoch(run.asked_rows, changes.epochs or 0)
    must_draw = widening or run.has_unknown_rows
    if not (must_draw or wanted - done):
        return Rerun(run)

    new_bins = bins_asked_for(changes.task_args)
    if run.has_unknown_rows and new_bins is not None:
        new_bins |= run.selected_bins
    source = load_source(run, changes, new_bins)
    selections, too_long = run.selections, run.rows_with(Status.TOO_LONG)
    if must_draw:
        too_long = set()
        selections = widened_selections(run, widening, sorted({entry.bin for entry in source.rows.entries}))
        for selection in selections:
            fitting, left_out = draw(source.rows.in_source, selection, rows_held(run, selection))
            wanted |= _every_epoch({entry.id for entry in fitting}, max(changes.epochs or 1, run.epochs))
            too_long |= {entry.id for entry in left_out}
    return rerun_of(run, wanted - done, source, changes, selections, too_long)


def missing_of(run: Run, rows: set[str]) -> set[Key]:
    """The epochs of these rows that would have to be bought."""
    return _every_epoch(rows, run.epochs) - _done(run)


def _done(run: Run) -> set[Key]:
    return (run.asked - run.lacking) | run.keys_with(Status.UNGRADED)  # grading costs nothing


def rerun_of(
    run: Run,
    missing: set[Key],
    source: RunSource,
    changes: Changes,
    selections: list[Selection],
    too_long: set[str],
    top_up: TopUp | None = None,
) -> Rerun:
    if not missing:
        return Rerun(run)
    record, header = run.logs[-1].record, source.header
    build_task = getattr(tasks, source.rows.options.protocol.task)
    task = build_task(**source.options, **_shaping_options(run, header.eval, changes))
    task_with(task, scorer=_scorers_as_named(task, header))
    resume = ResumeRecord(
        format=FORMAT,
        continues=sorted(run.task_ids),
        epochs=by_row(missing),
        asked=by_row(run.asked | missing),
        expects=[] if changes.force else known_answerers(run),
        selections=[selection.as_json() for selection in selections],
    )
    if top_up:
        resume.top_up_pool, resume.top_up_against = top_up.pool, top_up.against
    # The data's names stay the run's, since a moved copy may have been recognised by its hash alone.
    task.metadata[RECORD_KEY] |= record.model_dump(include={"dataset", "revision", "commit"})
    task.metadata[RECORD_KEY] |= {"selection": resume.selections[-1], "too_long": sorted(too_long - set(resume.asked))}
    for selection in selections:
        for entry in out_of_range(source.rows.in_source, selection):
            task.metadata[RECORD_KEY].setdefault("out_of_range", {})[entry.id] = entry.length
    task.metadata[RESUME_KEY] = resume.logged()
    watch = cast(RunWatch, task.early_stopping)
    watch.buys_lost_batches, watch.other_log_folders = changes.force, folders_of(run)

    facts = [f"Data: {source.options['data'] or record.dataset}"]
    arguments = model_arguments(header, source.address, changes, facts)
    if not source.untrusted:
        arguments |= solver_arguments(header, source.folders, changes, facts)
    arguments |= _run_arguments(run, header.eval, missing)
    entries = {entry.id: entry for entry in source.rows.entries}
    return Rerun(run, missing, {key: entries[key[0]] for key in missing}, task, arguments, facts + source.untrusted)


def _scorers_as_named(task: Task, header: EvalLog) -> dict[str, Scorer]:
    """The new rows get their scores under the names that the run's others have."""
    ours = zip((SCORER, OUTCOME_SCORER), task.scorer or [], strict=True)
    return {next(iter(score_names(header, name)), name): scorer for name, scorer in ours}


def _shaping_options(run: Run, spec: EvalSpec, changes: Changes) -> dict[str, Any]:
    """The task's options that don't choose rows."""
    options = {"label": run.logged_settings.label, "slim_log": spec.task_args.get("slim_log", False)}
    options |= {name: value for name, value in (spec.task_args | changes.task_args).items() if name in SENDING}
    if run.logs[-1].record.merge_user_turns:
        options["merge_user_turns"] = True
    return options


def _run_arguments(run: Run, spec: EvalSpec, missing: set[Key]) -> dict[str, Any]:
    rows, epochs = list(by_row(missing)), max(epoch for _, epoch in missing)
    return {
        "sample_id": rows,
        "epochs": epochs,
        "log_dir": home_of(run),
        "log_model_api": spec.config.log_model_api,
        "tags": spec.tags,
    }


def _every_epoch(rows: set[str], epochs: int) -> set[Key]:
    return {(row, epoch) for row in rows for epoch in range(1, epochs + 1)}
