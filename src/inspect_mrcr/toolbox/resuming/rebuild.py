"""The task that runs what a run lacks."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from inspect_ai import Task, task_with
from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.scorer import Scorer

import inspect_mrcr.tasks as tasks
from inspect_mrcr.batches.record import uncollected_batches
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.selection import draw, out_of_range
from inspect_mrcr.guard.watch import RunWatch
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
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.ledger.records import Status, TopUp
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.samples import score_names
from inspect_mrcr.toolbox.ledger.serving import known_answerers
from inspect_mrcr.toolbox.resuming.arguments import SENDING, Changes, ModelSpec, model_spec, solver_arguments
from inspect_mrcr.toolbox.resuming.own_files import folders_of
from inspect_mrcr.toolbox.resuming.run_source import RunSource, load_source
from inspect_mrcr.toolbox.resuming.widening import WIDENING, bins_asked_for, rows_held, widened_selections


@dataclass(frozen=True)
class Rerun:
    run: Run
    missing: set[Key] = field(default_factory=set)
    entries: dict[Key, Entry] = field(default_factory=dict)
    task: Task | None = None
    model: ModelSpec | None = None
    eval_arguments: dict[str, Any] = field(default_factory=dict)
    facts: list[str] = field(default_factory=list)
    """What it would load, and where it would send."""

    @property
    def is_batched(self) -> bool:
        return bool(self.model and self.model.config.batch)

    @cached_property
    def in_batches(self) -> set[Key]:
        """Those of its rows that have been sent already, and whose results are at the provider."""
        batches = uncollected_batches(folders_of(self.run), self.run.task_ids) if self.entries else []
        sent = {(request.row, request.epoch) for batch in batches for request in batch.requests.values()}
        return sent & self.entries.keys()

    @property
    def watch(self) -> RunWatch:
        """Through this, a command steers the run and learns how it ended."""
        assert self.task
        return cast(RunWatch, self.task.early_stopping)


def rebuild(run: Run, changes: Changes) -> Rerun:
    widening = {name: value for name, value in changes.task_args.items() if name in WIDENING}
    done = _done(run)
    if changes.overflow:
        done -= run.keys_with(Status.OVERFLOW) | {key for key, result in run.results.items() if result.prompt_cut}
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
    rows = by_row(missing)
    samples = task.dataset.filter(lambda sample: sample.id in rows)  # Inspect is slow to find `sample_id` in many
    task_with(task, dataset=samples, scorer=_scorers_as_named(task, header), tags=header.eval.tags)
    resume = ResumeRecord(
        format=FORMAT,
        continues=sorted(run.task_ids),
        epochs=rows,
        asked=by_row(run.asked | missing),
        expects=[] if changes.force else known_answerers(run),
        selections=[selection.as_json() for selection in selections],
    )
    if run.keys_with(Status.SCORED, Status.UNGRADED):
        resume.joins_turns = "merge_user_turns" in run.settings.generation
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
    watch.outlives_sigterm = True

    facts = [f"Data: {source.options['data'] or record.dataset}"]
    model = model_spec(header, source.address, changes, facts)
    arguments = _run_arguments(header.eval, missing)
    if not source.untrusted:
        arguments |= solver_arguments(header, source.folders, changes, facts)
    entries = {entry.id: entry for entry in source.rows.entries}
    to_send = {key: entries[key[0]] for key in missing}
    return Rerun(run, missing, to_send, task, model, arguments, facts + source.untrusted)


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


def _run_arguments(spec: EvalSpec, missing: set[Key]) -> dict[str, Any]:
    rows, epochs = list(by_row(missing)), max(epoch for _, epoch in missing)
    return {"sample_id": rows, "epochs": epochs, "log_model_api": spec.config.log_model_api}


def _every_epoch(rows: set[str], epochs: int) -> set[Key]:
    return {(row, epoch) for row in rows for epoch in range(1, epochs + 1)}
