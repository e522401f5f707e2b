"""Which rows of a run should be sent, and whether it is safe to send them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from inspect_ai import Task

from inspect_mrcr._util.console import printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import clean_address, clean_settings, clean_text, is_secret
from inspect_mrcr.batches.record import uncollected_batches
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.selection import out_of_range
from inspect_mrcr.guard.live_run import Steering
from inspect_mrcr.guard.watch import RunWatch
from inspect_mrcr.log_schema import FORMAT, RECORD_KEY, RESUME_KEY, ResumeRecord, by_row
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.ledger.records import Status, TopUp
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.serving import known_answerers, whole_address
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.locks import refuse_if_not_locked
from inspect_mrcr.toolbox.resuming.model import ModelSpec, model_of
from inspect_mrcr.toolbox.resuming.parts import Part
from inspect_mrcr.toolbox.resuming.source import RunSource, likely_folders_of
from inspect_mrcr.toolbox.resuming.task import limits_of, task_of
from inspect_mrcr.toolbox.resuming.widening import Wanted
from inspect_mrcr.trust.demands import code_files, demands_of_code, demands_of_models, solvers_of
from inspect_mrcr.trust.own_runs import is_trusted, trust


@dataclass(eq=False)
class Retry:
    """All that it takes to have Inspect retry one of a run's files."""

    part: Part
    missing: set[Key]
    source: RunSource | None
    changes: Changes
    model: ModelSpec
    steering: Steering
    task: Task | None
    """Only a dry run may have none."""
    facts: list[str]
    """What it would load, and where it would send."""

    @property
    def watch(self) -> RunWatch | None:
        """A `Task` that the user wrote has none."""
        return self.task.early_stopping if self.task and isinstance(self.task.early_stopping, RunWatch) else None

    @cached_property
    def entries(self) -> dict[str, Entry]:
        if self.source:
            return {entry.id: entry for entry in self.source.rows.entries}
        return self.watch.entries if self.watch else {}

    @cached_property
    def in_batches(self) -> set[Key]:
        """Those of its rows that have been sent already, and whose results are at the provider."""
        batches = uncollected_batches(self.steering.log_folders, self.part.run.task_ids) if self.missing else []
        return {(request.row, request.epoch) for batch in batches for request in batch.requests.values()} & self.missing


def done_in(run: Run, overflow: bool = False) -> set[Key]:
    """The rows and epochs that needn't be sent. Grading a reply costs nothing."""
    done = (run.asked - run.lacking) | run.keys_with(Status.UNGRADED)
    maybe_cut = {key for key, result in run.results.items() if result.prompt_cut}
    return done - run.keys_with(Status.OVERFLOW) - maybe_cut if overflow else done


def plan_retry(part: Part, wanted: Wanted, changes: Changes, top_up: TopUp | None = None) -> Retry:
    run, missing = part.run, part.keys - done_in(part.run, changes.overflow)
    model = model_of(part.last_header, whole_address(part.own), changes)
    obstacles = [*_untrusted(part, model, changes), *model.missing_secrets()]
    if obstacles and not changes.is_dry_run:
        raise MrcrError("\n".join(map(printable, obstacles)))

    if not changes.is_dry_run:
        refuse_if_not_locked(part.home)
    folders = list(dict.fromkeys([part.home, *run.folders]))
    steering = Steering(folders, changes.force, shard=part.base.task_id if part.base.merged_into else None)
    task = None if obstacles else task_of(part, wanted.source, changes)
    retry = Retry(
        part, missing, wanted.source, changes, model, steering, task, _facts(part, model, changes) + obstacles
    )
    if retry.watch:
        retry.watch.steering, retry.watch.outlives_sigterm = steering, True
    if task:
        task.metadata = (task.metadata or {}) | {RESUME_KEY: _resume_record(retry, wanted, top_up).logged()}
        if wanted.source:
            task.metadata[RECORD_KEY] |= _run_record(run, wanted, wanted.source)
    return retry


def _resume_record(retry: Retry, wanted: Wanted, top_up: TopUp | None) -> ResumeRecord:
    run, asked = retry.part.run, retry.part.keys & wanted.keys
    record = ResumeRecord(
        format=FORMAT,
        continues=sorted(run.task_ids),
        epochs=by_row(retry.missing & asked),
        asked=by_row(asked),
        expects=known_answerers(run) if retry.missing and not retry.changes.force else [],
        selections=[selection.as_json() for selection in wanted.selections],
    )
    if run.keys_with(Status.SCORED, Status.UNGRADED):
        record.joins_turns = "merge_user_turns" in run.settings.generation
    if top_up:
        record.top_up_pool, record.top_up_against = top_up.pool, top_up.against
    return record


def _run_record(run: Run, wanted: Wanted, source: RunSource) -> dict[str, object]:
    outside = [entry for each in wanted.selections for entry in out_of_range(source.rows.in_source, each)]
    # The data's names stay the run's, since a moved copy may have been recognised by its hash alone.
    return run.logs[-1].record.model_dump(include={"dataset", "revision", "commit"}) | {
        "selection": wanted.selections[-1].as_json(),
        "too_long": sorted(wanted.too_long - {row for row, _ in wanted.keys}),
        "out_of_range": {entry.id: entry.length for entry in outside},
    }


def _untrusted(part: Part, model: ModelSpec, changes: Changes) -> Iterator[str]:
    """The lines that say what the log wants and how to allow it. There are none if it may be run."""
    typed = {f"-M {name}" for name in changes.model_args} | ({"--model-base-url"} if changes.model_base_url else set())
    demands = [
        *demands_of_models(part.last_header.eval, model.address),
        *demands_of_code(part.first_header, likely_folders_of(part)),
    ]
    demands = [demand for demand in demands if demand.given_by not in typed and not demand.is_in_environment]
    new = [demand for demand in demands if not any(map(is_trusted, demand.keys))]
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
    facts += [f"Code: {path}" for path in code_files(part.first_header.eval, likely_folders_of(part))]
    for name, arguments in solvers_of(part.first_header):
        facts.append(f"Solver: {name} with {clean_settings(arguments) or 'no arguments'}")
    if limits := limits_of(part, changes):
        facts.append(f"Limits, which --lift-limits drops: {', '.join(f'{n}={v}' for n, v in limits.items())}")
    return facts
