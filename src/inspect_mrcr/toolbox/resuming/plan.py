"""Which rows of a run should be sent, and whether it is safe to send them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from inspect_ai import Task, task_with

from inspect_mrcr._util.console import printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import stamp_of
from inspect_mrcr._util.redaction import clean_address, clean_settings, clean_text, has_hidden_part, is_secret
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.data.selection import out_of_range
from inspect_mrcr.guard.live_run import Steering
from inspect_mrcr.guard.watch import RunWatch
from inspect_mrcr.log_schema import RECORD_KEY
from inspect_mrcr.options.selection import selection_for
from inspect_mrcr.options.task_options import parse_run_options
from inspect_mrcr.rules.bins import Key, bin_of_id
from inspect_mrcr.tasks import task_of_rows
from inspect_mrcr.toolbox.ledger.records import Status, TopUp
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.serving import known_answerers, whole_address
from inspect_mrcr.toolbox.resuming.changes import SENDING, Changes
from inspect_mrcr.toolbox.resuming.locks import refuse_if_not_locked
from inspect_mrcr.toolbox.resuming.model import ModelSpec, model_of
from inspect_mrcr.toolbox.resuming.parts import Part
from inspect_mrcr.toolbox.resuming.source import load_source
from inspect_mrcr.toolbox.resuming.task import as_logged, limits_of, users_task
from inspect_mrcr.trust.demands import code_files, new_demands, solvers_of
from inspect_mrcr.trust.own_runs import trust


@dataclass(eq=False)
class Retry:
    """All that it takes to have Inspect retry one of a run's files."""

    part: Part
    changes: Changes
    missing: set[Key]
    asked: set[Key]
    """All of the part's rows, but for those that a top-up has yet to choose."""
    source: SelectedRows | None
    """None if the task is the user's own."""
    model: ModelSpec
    steering: Steering
    facts: list[str]
    """What it would load, and where it would send."""
    stamps: dict[str, str | None]
    """Of the logs that it will replace, since the user may edit one while it runs."""
    task: Task | None = None
    """Only a dry run may have none."""
    top_up: TopUp | None = None

    @property
    def kept(self) -> set[Key]:
        return self.part.keys - self.missing

    @property
    def task_args(self) -> dict[str, Any]:
        return self.part.task_args | self.changes.task_args_among("data", *SENDING)

    @property
    def watch(self) -> RunWatch | None:
        """A `Task` that the user wrote has none."""
        return self.task.early_stopping if self.task and isinstance(self.task.early_stopping, RunWatch) else None


def done_in(run: Run, overflow: bool = False) -> set[Key]:
    """The rows and epochs that needn't be sent."""
    done = {key for key in run.asked if run.results[key].is_done}
    maybe_cut = {key for key in done if run.results[key].prompt_cut}
    return done - run.keys_with(Status.OVERFLOW) - maybe_cut if overflow else done


def plan_retry(part: Part, changes: Changes) -> Retry:
    run, missing = part.run, part.keys - done_in(part.run, changes.overflow)
    stamps = {log.location: stamp_of(log.location) for log in [part.base, *part.other_logs]}
    model = model_of(part.last_header, whole_address(part.own), changes)
    obstacles = [*_untrusted(part, model, changes), *model.missing_secrets()]
    if not changes.is_dry_run:
        if obstacles:
            raise MrcrError("\n".join(map(printable, obstacles)))
        refuse_if_not_locked(part.home)

    source = load_source(run, changes, part.bins) if run.is_of_our_task else None
    steering = Steering(
        missing,
        logs=list(dict.fromkeys(log.location for log in [part.base, *run.all_logs])),
        force=changes.force,
        shard=part.base.task_id if part.base.merged_into else None,
        expects=known_answerers(run) if missing and not changes.force else [],
    )
    address = clean_address(model.address or "")
    if has_hidden_part(address) and not (changes.model_base_url or part.first_header.eval.model_base_url):
        steering.address = address
    facts = _facts(part, model, changes) + obstacles
    retry = Retry(part, changes, missing, part.keys & run.asked, source, model, steering, facts, stamps)
    if not obstacles:
        retry.task = _our_task(retry, source) if source else users_task(part)
        retry.task = as_logged(retry.task, part, changes)
    if retry.watch:
        retry.watch.steering, retry.watch.outlives_sigterm = steering, True
    return retry


def _our_task(retry: Retry, source: SelectedRows) -> Task:
    part, record = retry.part, retry.part.base.record
    sending = {name: value for name, value in retry.task_args.items() if name in ("slim_log", *SENDING)}
    options = parse_run_options(label=record.label, merge_user_turns=record.merge_user_turns, **sending)
    task = task_of_rows(source, options, retry_of=part.base.task_id)
    outside = [entry for each in part.selections for entry in out_of_range(source.in_source, each)]
    too_long = part.run.rows_with(Status.TOO_LONG)
    # The data's names stay the run's, since a moved copy may have been recognised by its hash alone.
    changed = record.model_dump(include={"dataset", "revision", "commit"}) | {
        "selection": part.selections[-1].as_json(),
        "too_long": sorted(row for row in too_long if selection_for(bin_of_id(row), part.selections)),
        "out_of_range": {entry.id: entry.length for entry in outside},
    }
    metadata = {RECORD_KEY: (task.metadata or {})[RECORD_KEY] | changed}
    return task_with(task, name=f"inspect_mrcr/{source.options.protocol.task}", metadata=metadata)


def _untrusted(part: Part, model: ModelSpec, changes: Changes) -> Iterator[str]:
    """The lines that say what the log wants and how to allow it. There are none if it may be run."""
    typed = {f"-M {name}" for name in changes.model_args} | ({"--model-base-url"} if changes.model_base_url else set())
    new = new_demands(part.first_header, part.likely_folders, part.last_header.eval, model.address, typed)
    if changes.trust and not changes.is_dry_run:
        trust(key for demand in new for key in demand.keys)
    if new and not changes.trust:
        yield f"The log of {part.run.name} asks for something that you have not run before. It would:"
        yield from dict.fromkeys(f"  {demand.words}" for demand in new)
        yield "If it is your log, or you trust whoever wrote it, add --trust."


def _facts(part: Part, model: ModelSpec, changes: Changes) -> list[str]:
    logged = part.last_header.eval.model_args
    harmless = {name: value for name, value in model.args.items() if not is_secret(name, logged.get(name))}
    shown = "".join(f" -M {name}={value}" for name, value in clean_settings(harmless).items())
    address = clean_address(model.address) if model.address else "its usual address"
    facts = [f"Model: {clean_text(model.name)} at {address}{shown}"]
    if dropped := logged.keys() - model.args.keys():
        facts.append(f"Not taken from the log, as it may hold a key: {', '.join(sorted(dropped))}. Give it with -M.")
    facts += [f"Code: {path}" for path in code_files(part.first_header.eval, part.likely_folders)]
    for name, arguments in solvers_of(part.first_header):
        facts.append(f"Solver: {name} with {clean_settings(arguments) or 'no arguments'}")
    if limits := limits_of(part, changes):
        facts.append(f"Limits, which --lift-limits drops: {', '.join(f'{n}={v}' for n, v in limits.items())}")
    return facts
