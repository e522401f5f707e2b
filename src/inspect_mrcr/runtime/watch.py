"""Watches a run as a whole: warns of a set-up that costs points, and stops one that can only fail."""

import logging
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSpec, read_eval_log_async
from inspect_ai.model import Model, get_model
from inspect_ai.scorer import SampleScore, Scorer
from inspect_ai.solver import TaskState
from inspect_ai.util import EarlyStop

from inspect_mrcr._util.errors import MrcrError, in_locale
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.data.run_record import shares_by_bin
from inspect_mrcr.inspect_adapter.running_eval import (
    join_tables,
    list_package,
    log_location,
    start_rows_in_order,
    tag_unscored,
)
from inspect_mrcr.inspect_adapter.sigterm import cancel_on_sigterm
from inspect_mrcr.inspect_adapter.typed_paths import Guess, likely_folders
from inspect_mrcr.inspect_adapter.versions import broken_assumption
from inspect_mrcr.log_schema import (
    IMPORTED_PROVIDER,
    NOT_OWN,
    RECORD_KEY,
    SCORER,
    ResumeRecord,
    RunRecord,
    SampleMetadata,
    ScoreMetadata,
    resume_record_in,
)
from inspect_mrcr.metrics import side_grades
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.options.task_options import RunOptions
from inspect_mrcr.providers.model_facts import advertised_window
from inspect_mrcr.providers.table import provider_of
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.protocols import DEEPMIND_TASK, PROTOCOLS
from inspect_mrcr.runtime.answerers import AnswererWatch
from inspect_mrcr.runtime.batches import NO_BATCHES, open_batches
from inspect_mrcr.runtime.demands import has_default_solver, remember_as_own
from inspect_mrcr.runtime.meter import BUDGET_SPENT, Meter
from inspect_mrcr.runtime.own_runs import mark_as_running
from inspect_mrcr.runtime.progress import Progress, announce, cost_of, run_name, size_words
from inspect_mrcr.runtime.scheduling import PromptOf, Scheduler
from inspect_mrcr.runtime.servers.discovery import ServerLookup
from inspect_mrcr.runtime.set_up_warnings import SetUpWarnings
from inspect_mrcr.scoring.faults import LOST_BATCH, Fault

logger = logging.getLogger(__name__)

# Rows are taken from each bin in turn, so if the first eight fail alike, length is not the cause.
FIRST_ROWS = 8
_GO_ON = "Fix the cause, and `mrcr resume LOGS` runs only the rows that have no result."
_DATA_CHANGED = (
    "The data has changed since the log that is being resumed was written, so their rows can't be mixed. "
    "Give the earlier data to `mrcr resume LOGS -T data=`, or start a new run."
    " If this repeats a run with --run-config, delete `metadata` from that file."
)
_OTHER_OPTIONS = (
    "The log would record another run's label or rows, since that run's metadata came with the config. "
    "Delete `metadata` from the file that you gave --run-config, and give a new --log-dir."
)
REPLIES_ARE_NOT_OWN = (
    "Replies from Inspect's cache or from a fallback model are not this model's own, and are unscored. "
    "`mrcr resume LOGS` asks the model itself."
)


@dataclass
class LiveRun:
    spec: EvalSpec
    model: Model
    rows: list[str]
    shares: dict[Bin, dict[str, Any]]
    """Metadata for the samples of each bin."""
    resume: ResumeRecord | None
    lookup: ServerLookup
    answerers: AnswererWatch
    scheduler: Scheduler
    progress: Progress
    set_up: SetUpWarnings
    end: Callable[[], None]
    on_warning: Callable[[str], None]
    faults: dict[str, Fault] = field(default_factory=dict)
    warnings: set[str] = field(default_factory=set)
    scored_rows: set[str] = field(default_factory=set)
    has_answers: bool = False
    fatal_fault: str | None = None

    @property
    def stop_reason(self) -> str | None:
        if self.scheduler.meter.has_refused:
            return BUDGET_SPENT
        outage = self.scheduler.outage.stop_reason
        return self.answerers.change or self.fatal_fault or (outage and f"{outage}\n{_GO_ON}")


# One task object may serve several models at once. A sample inherits the context of its own run.
_run: ContextVar[LiveRun | None] = ContextVar("mrcr_run", default=None)


def current_run() -> LiveRun | None:
    """There is none when a log is being regraded."""
    return _run.get()


def note_fault(state: TaskState, fault: Fault) -> None:
    if not (run := _run.get()):
        return
    run.faults[str(state.sample_id)] = fault
    go_on = "" if fault.kind.needs_new_run else _GO_ON
    warn_once_a_run(f"Rows are failing. {go_on or fault.kind.cure}")
    all_fail_alike = (
        len(run.rows) >= FIRST_ROWS
        and not (run.has_answers or fault.kind.depends_on_length)
        and all(row in run.faults and run.faults[row].kind is fault.kind for row in run.rows[:FIRST_ROWS])
    )
    if fault.kind.hits_every_row or all_fail_alike:
        run.fatal_fault = f"Stopped, because every row would fail. {fault.message}\n{go_on}".strip()


def warn_once_a_run(message: str) -> None:
    if (run := _run.get()) and message not in run.warnings:
        run.warnings.add(message)
        logger.warning("%s: %s", run.spec.model, message)
        run.on_warning(message)


class RunWatch:
    """Inspect's `EarlyStopping` protocol, which is a task's only view of its whole run.

    A command that starts a run, such as `mrcr resume`, uses the public attributes to steer it and to learn its end.
    """

    def __init__(
        self, rows: SelectedRows, guess: Guess | None, options: RunOptions, scorers: list[Scorer], prompt_of: PromptOf
    ) -> None:
        self._entries = {entry.id: entry for entry in rows.entries}
        self._rows = rows
        self._guess = guess
        self._options = options
        self._scorers = scorers
        self._prompt_of = prompt_of
        self.other_log_folders: list[str] = []
        """Where the run's earlier logs are, and so the records of its batches."""
        self.buys_lost_batches = False
        """Whether rows are sent again if their batch can't be found, as with `--force`."""
        self.lost_batch: str | None = None
        """The error, if rows were left because their batch can't be found."""
        self.model_change: str | None = None
        """The reason, if the run stopped because another model answered."""
        self.outage: Fault | None = None
        """The fault of a server that is down. A command can set this before the run, and read it after."""
        self.meter: Meter | None = None
        """The budget, if there is one."""
        self.on_warning: Callable[[str], None] = lambda message: None
        """It is given each warning, since a command may hide Inspect's display."""

    async def start_task(self, task: EvalSpec, samples: list[Sample], epochs: int) -> str:
        cancel_on_sigterm()
        if self._guess:
            self._guess.confirm()
        record = RunRecord(**(task.metadata or {})[RECORD_KEY])
        resume = resume_record_in(task.metadata, task.task_id)
        # `eval-retry`, and a config from `inspect log export-config`, carry the first log's metadata over.
        if record.sha256 != self._rows.store.provenance.sha256:
            raise MrcrError(_DATA_CHANGED)
        if not (resume or self._is_described_by(record)):
            raise MrcrError(_OTHER_OPTIONS)
        list_package(task)
        tag_unscored(task, 0)
        for scorer in self._scorers:
            join_tables(scorer, side_grades, epochs)

        ids = [str(sample.id) for sample in samples]
        requests = {row: len(resume.epochs[row]) if resume else epochs for row in ids}
        # An import also selects the rows to which its file had no reply.
        selected = list(dict.fromkeys([*ids, *(resume.unanswered if resume else ())]))
        model = get_model()
        header = await read_eval_log_async(location := log_location(task), header_only=True)
        log_folders = [location.rpartition("/")[0], *self.other_log_folders]
        remember_as_own(header, log_folders[0], model, likely_folders(self._guess))
        task_ids = [task.task_id, *(resume.continues if resume else ())]
        batches = await open_batches(task, model, log_folders, task_ids, self.buys_lost_batches, warn_once_a_run)
        is_prompt_known = has_default_solver(header) and not task.config.message_limit
        prompt_of = self._prompt_of if is_prompt_known else None
        lookup = ServerLookup(model)
        server = await lookup.before_request()
        is_imported = provider_of(task.model) == IMPORTED_PROVIDER
        # A solver may shorten the rows, and then their length says nothing of whether they fit.
        window = None if task.solver or is_imported else server.window or advertised_window(task.model)
        entries = [self._entries[row] for row in ids]
        sent = [entry for entry in entries for _ in range(requests[entry.id])]
        name = run_name(task)
        meter = self.meter or Meter()
        run = LiveRun(
            spec=task,
            model=model,
            rows=selected,
            shares=shares_by_bin(record, selected),
            resume=resume,
            lookup=lookup,
            answerers=AnswererWatch(resume.expects if resume else [], server.loaded, warn_once_a_run),
            scheduler=Scheduler(
                task, model, self._entries, requests, self._options, lookup, meter, warn_once_a_run, batches, prompt_of
            ),
            progress=Progress(name, sent, window),
            set_up=SetUpWarnings(lookup),
            end=mark_as_running(task.eval_id),
            on_warning=self.on_warning,
        )
        run.scheduler.outage.lasting_fault = self.outage
        _run.set(run)
        if not resume or resume.joined:  # `mrcr resume` has its own forecast, and an import sends nothing
            is_deepminds = PROTOCOLS[record.protocol].task == DEEPMIND_TASK
            cost = cost_of(sent, model, is_deepminds, server.window, run.scheduler.is_batched)
            announce(name, size_words(sent, cost))
        for warning in run.set_up.at_start(entries, window):
            warn_once_a_run(warning)
        if task.model_generate_config.batch and not batches:
            warn_once_a_run(NO_BATCHES)
        start_rows_in_order(run.scheduler.starting_order)
        return "mrcr"

    def _is_described_by(self, record: RunRecord) -> bool:
        rows, options = self._rows, self._options
        own = (rows.needles, rows.options.protocol.name, rows.options.selection, options.label)
        logged = (record.needles, record.protocol, Selection.from_json(record.selection), record.label)
        return own == logged and options.merge_user_turns == record.merge_user_turns

    async def schedule_sample(self, id: str | int, epoch: int) -> EarlyStop | None:
        """A row waits for its turn here, before Inspect starts its clock and before its conversation is read."""
        if not (run := _run.get()):
            raise broken_assumption("lets a row see the run that it belongs to")
        if run.resume and epoch not in run.resume.epochs[str(id)]:
            return EarlyStop(id=id, epoch=epoch, reason="An earlier log has its result.")
        if not (run.stop_reason or run.scheduler.is_batched):
            await run.answerers.wait_for_first_reply()
        if not run.stop_reason:
            await run.scheduler.wait_for_turn(str(id), epoch)
        if run.stop_reason:
            # Skipping the rest, and failing only at the end, lets the requests under way finish and be kept.
            run.scheduler.release(str(id), epoch)
            return EarlyStop(id=id, epoch=epoch)
        return None

    async def complete_sample(self, id: str | int, epoch: int, scores: dict[str, SampleScore]) -> None:
        # A user may have given the score a name of their own.
        official = next((each for each in scores.values() if each.scorer == SCORER), None)
        if not (run := _run.get()) or not official:
            return
        run.has_answers = True
        sample, score = SampleMetadata(**official.sample_metadata or {}), official.score
        if not self._rows.store.provenance.sha256.startswith(
            sample.data
        ):  # a row that `eval-set` took from an earlier log
            raise MrcrError(_DATA_CHANGED)
        if not math.isnan(score.as_float()):
            run.scored_rows.add(str(id))
            run.progress.note_score(score.as_float())
            run.answerers.note_score(str(id), epoch, sample.answerer)
        if score.reason == NOT_OWN and not run.answerers.change:
            warn_once_a_run(REPLIES_ARE_NOT_OWN)
        elif score.metadata and provider_of(run.spec.model) != IMPORTED_PROVIDER:  # the cures are for a live run
            for warning in run.set_up.after_row(score.as_float(), ScoreMetadata(**score.metadata), sample):
                warn_once_a_run(warning)

    async def complete_task(self) -> dict[str, Any]:
        if run := _run.get():
            run.end()
            self.model_change = run.answerers.change
            self.lost_batch = next((fault.message for fault in run.faults.values() if fault.kind is LOST_BATCH), None)
            self.outage = run.scheduler.outage.lasting_fault
            if run.has_answers:  # with --no-score or another scorer, nothing is known
                tag_unscored(run.spec, len(run.rows) - len(run.scored_rows))
            if run.stop_reason:
                raise MrcrError(in_locale(run.stop_reason))
        return {}
