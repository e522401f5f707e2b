"""Inspect's `EarlyStopping` protocol, which is a task's only view of its whole run."""

import math
from functools import partial
from typing import Any

from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.model import Model, get_model
from inspect_ai.scorer import SampleScore
from inspect_ai.util import EarlyStop

from inspect_mrcr._util.errors import MrcrError, in_locale
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.dataset import chat_messages
from inspect_mrcr.guard import notices
from inspect_mrcr.guard.installing import current_row, installed_on
from inspect_mrcr.guard.live_run import REPLACED, LiveRun, Steering, current_run, finish_row
from inspect_mrcr.guard.optional import header_of
from inspect_mrcr.guard.settings import config_in_force
from inspect_mrcr.guard.stopping import call_when_run_ends, close_logs_on_sigterm
from inspect_mrcr.guard.wrapper import Guard
from inspect_mrcr.log_schema import (
    IMPORTED_PROVIDER,
    NO_MODEL,
    RECORD_KEY,
    SCORER,
    ResumeRecord,
    RunRecord,
    SampleMetadata,
    resume_record_in,
)
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.options.task_options import RunOptions
from inspect_mrcr.options.typed_paths import Guess, likely_folders
from inspect_mrcr.providers.table import JOINED_BY_INSPECT, provider_of
from inspect_mrcr.rules.answerers import Answerer, are_several
from inspect_mrcr.rules.protocols import DEEPMIND_TASK
from inspect_mrcr.trust.demands import remember_as_own
from inspect_mrcr.trust.own_runs import marked_as_running

_NO_MODEL = "No model was given: add one such as --model openai/gpt-5.4, or mrcr/oracle for a trial."
_NO_RECORD = (
    "The task's `metadata` was replaced, so the log would not say what was run. Add to it, as in "
    "task_with(task, metadata=task.metadata | yours)."
)
_DATA_CHANGED = (
    "The data has changed since the log that is being resumed was written, so their rows can't be mixed. "
    "Give the earlier data to `mrcr resume LOGS -T data=`, or start a new run."
    " If this repeats a run with --run-config, delete `metadata` from that file."
)
_OTHER_OPTIONS = (
    "The log would record another run's label or rows, since that run's metadata came with the config. "
    "Delete `metadata` from the file that you gave --run-config, and give a new --log-dir."
)


class RunWatch:
    def __init__(self, task: Task, rows: SelectedRows, options: RunOptions, guess: Guess | None) -> None:
        self._task, self._own_steps = task, (task.setup, task.solver)
        self._rows, self._options, self._guess = rows, options, guess
        self._entries = {entry.id: entry for entry in rows.entries}
        self.steering: Steering | None = None
        self.outlives_sigterm = False

    async def start_task(self, task: EvalSpec, samples: list[Sample], epochs: int) -> str:
        spec, model = task, get_model()
        resume = self._checked_resume_record(spec, samples)
        close_logs_on_sigterm(self.outlives_sigterm)
        guard = await self._guard_for(model, resume)
        config = await config_in_force(model)
        run = LiveRun(spec, guard, self._options, self._entries, self.steering, config.max_connections)
        if self.steering:
            self.steering.run, self.steering.guard = run, guard
        current_run.set(run)
        call_when_run_ends(run.end.close)
        run.end.enter_context(marked_as_running(spec.eval_id))
        run.end.enter_context(installed_on(model))

        rows = [str(sample.id) for sample in samples]
        epochs_of = resume.epochs if resume else dict.fromkeys(rows, range(1, epochs + 1))
        to_send = [(row, epoch) for row in rows for epoch in epochs_of.get(row, ())]
        to_send = [key for key in to_send if not self.steering or key in self.steering.missing]
        if epochs > 1:
            run.keep_epochs_together()
        # An import also selects the rows to which its file had no reply.
        run.take_on(to_send, selected={*rows, *(resume.unanswered if resume else ())})
        if config.batch:
            from inspect_mrcr.batches.sending import open_batches

            prompt_of = partial(chat_messages, self._rows, merge_user_turns=self._options.merge_user_turns)
            run.batches = await open_batches(spec, run, prompt_of)
        # Only its log's header lists the steps of another solver, which a resume must know to be the user's own.
        has_another_solver = spec.solver or (self._task.setup, self._task.solver) != self._own_steps
        header = await header_of(spec) if has_another_solver else None
        remember_as_own(header or EvalLog(eval=spec), model, likely_folders(self._guess))

        requests = [self._entries[row] for row, _ in to_send]
        # `mrcr resume` has its own forecast, and an import sends nothing.
        if not self.steering and (not resume or resume.joined):
            is_deepminds = self._rows.options.protocol.task == DEEPMIND_TASK
            notices.announce(spec, notices.size_and_price(guard, requests, is_deepminds, bool(run.batches)))
        if not has_another_solver:  # which may shorten the rows
            notices.warn_if_most_overflow(guard, [self._entries[row] for row in dict(to_send)])
        return "mrcr"

    def _checked_resume_record(self, spec: EvalSpec, samples: list[Sample]) -> ResumeRecord | None:
        """Stops a run that would not be what its log says."""
        if self._guess:
            self._guess.confirm()
        if spec.model == NO_MODEL:
            raise MrcrError(_NO_MODEL)
        if spec.config.log_samples is False:
            raise MrcrError("With --no-log-samples, no reply would be kept. For a small log, give -T slim_log=true.")
        if RECORD_KEY not in (spec.metadata or {}):
            raise MrcrError(_NO_RECORD)
        if self._task.cleanup is not finish_row:
            raise MrcrError(REPLACED.format("cleanup"))
        answers = {row: entry.answer for row, entry in self._entries.items()}
        if any(answers.get(str(sample.id)) != sample.target for sample in samples):
            raise MrcrError(REPLACED.format("dataset"))

        # `eval-retry`, and a config from `inspect log export-config`, carry the first log's metadata over.
        record, resume = RunRecord(**(spec.metadata or {})[RECORD_KEY]), resume_record_in(spec.metadata, spec.task_id)
        rows, options = self._rows, self._options
        if record.sha256 != rows.store.provenance.sha256:
            raise MrcrError(_DATA_CHANGED)
        own = (rows.needles, rows.options.protocol.name, rows.options.selection, options.label)
        logged = (record.needles, record.protocol, Selection.from_json(record.selection), record.label)
        if not resume and (own != logged or options.merge_user_turns != record.merge_user_turns):
            raise MrcrError(_OTHER_OPTIONS)
        return resume

    async def _guard_for(self, model: Model, resume: ResumeRecord | None) -> Guard:
        guard = Guard(model, self.steering.on_warning) if self.steering else Guard(model)
        guard.silence.fault = self.steering.outage if self.steering else None
        if self._options.merge_user_turns:
            guard.learnt["joins_turns"] = True
        if resume and resume.joins_turns is not None:
            guard.learnt.setdefault("joins_turns", resume.joins_turns)
        guard.expected = self.steering.expects if self.steering else []
        server = await guard.lookup.current()
        guard.check_answerer(Answerer(loaded_model=server.loaded))
        return guard

    async def schedule_sample(self, id: str | int, epoch: int) -> EarlyStop | None:
        run = current_run.get()
        assert run
        if (str(id), epoch) not in run.to_send:
            return EarlyStop(id=id, epoch=epoch, reason="An earlier log has its result.")
        # Skipping the rest, and failing only at the end, lets the requests under way finish and be kept.
        return None if await run.admit((str(id), epoch)) else EarlyStop(id=id, epoch=epoch)

    async def complete_sample(self, id: str | int, epoch: int, scores: dict[str, SampleScore]) -> None:
        """Inspect also calls this for each row that `eval-set` or `eval-retry` takes from an earlier log."""
        # A user may have given the score a name of their own.
        official = next((each for each in scores.values() if each.scorer == SCORER), None)
        if not (run := current_run.get()) or not official:
            return
        sample, provider = SampleMetadata(**official.sample_metadata or {}), provider_of(str(run.guard.model))
        if not self._rows.store.provenance.sha256.startswith(sample.data):
            raise MrcrError(_DATA_CHANGED)
        row = current_row.get()  # None if it is from an earlier log, whose form the new rows must keep
        if math.isnan(official.score.as_float()):
            run.lost.add(str(id))
        elif row:
            run.answerers.add(row.answerer)
        else:
            run.answerers.add(sample.answerer or Answerer())
            was_joined = provider in JOINED_BY_INSPECT if sample.joined_turns is None else sample.joined_turns
            run.guard.learnt.setdefault("joins_turns", was_joined)
        if provider != IMPORTED_PROVIDER:  # the cures are for a live run
            notices.warn_of_score(run.guard, official.score, sample.asked_needle)
            if are_several(run.answerers):
                run.guard.warn(notices.SEVERAL_ANSWERERS)

    async def complete_task(self) -> dict[str, Any]:
        if run := current_run.get():
            run.end.close()
            # After an error Inspect computes no metrics, so a command that steers the run gives the reason itself.
            if run.stop_reason and not (run.steering and run.has_run_a_row):
                raise MrcrError(in_locale(run.stop_reason))
        return {}
