"""A run that is under way: when each row starts, what is written on its sample, and when the run must stop."""

from collections import Counter
from contextlib import ExitStack
from contextvars import ContextVar
from typing import TYPE_CHECKING

import anyio
from inspect_ai.log import EvalSpec
from inspect_ai.model import ChatMessage, ChatMessageUser
from inspect_ai.solver import TaskState

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import clean_address
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.run_record import shares_by_bin
from inspect_mrcr.guard.budget import BUDGET_SPENT
from inspect_mrcr.guard.caching import Reuse
from inspect_mrcr.guard.installing import current_row
from inspect_mrcr.guard.optional import start_epochs_together
from inspect_mrcr.guard.records import record_row, record_usage
from inspect_mrcr.guard.retries import NO_ANSWER
from inspect_mrcr.guard.turns import ChatQueue, wait_for_idle_moment, wait_for_server
from inspect_mrcr.guard.warnings import SetUpWarnings
from inspect_mrcr.guard.wrapper import Guard, Row
from inspect_mrcr.log_schema import RECORD_KEY, RETRY_KEY, ResumeRecord, RunRecord
from inspect_mrcr.metrics import rows_lost_so_far
from inspect_mrcr.options.task_options import RunOptions
from inspect_mrcr.providers.model_facts import address_from_environment
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.scoring.faults import Fault

if TYPE_CHECKING:
    from inspect_mrcr.batches.sending import Batches

# Rows are taken from each bin in turn, so if the first eight fail alike, length is not the cause.
FIRST_ROWS = 8
# The other rows of a resume wait this long for its first, so that another model is paid for only one.
FIRST_ROW_SECONDS = 60
# Where Inspect's adaptive concurrency starts.
USUAL_CONNECTIONS = 20
LONG_ROW_TOKENS = 16_384
GO_ON = "Fix the cause, and `mrcr resume LOGS` runs only the rows that have no result."
REPLACED = (
    "The task's `{}` was replaced, so nothing was sent. Leave it in place, or write a Task of your own with "
    "mrcr_samples()."
)


class LiveRun:
    def __init__(
        self, spec: EvalSpec, guard: Guard, options: RunOptions, requests: list[Entry], resume: ResumeRecord | None
    ) -> None:
        """`requests` has an entry for each epoch of each row."""
        self.guard, self.options, self.resume = guard, options, resume
        self.entries = {entry.id: entry for entry in requests}
        self.end = ExitStack()
        self.warnings = SetUpWarnings(guard)
        self.batches: Batches | None = None
        self.faults: dict[str, Fault] = {}
        self.lost: set[str] = set()
        """The rows that have ended with no score."""
        self._row_ends: dict[Key, ExitStack] = {}
        self._first_row_ended: anyio.Event | None = None
        self._fatal_fault: Fault | None = None

        # An import also selects the rows to which its file had no reply.
        selected = {*self.entries, *(resume.unanswered if resume else ())}
        self.shares = shares_by_bin(RunRecord(**(spec.metadata or {})[RECORD_KEY]), selected)

        chosen = spec.model_generate_config.max_connections
        self._goes_singly = guard.lookup.server.takes_one_at_a_time and not chosen
        connections = chosen or (1 if self._goes_singly else USUAL_CONNECTIONS)
        self._questions = self._sendings = Counter(entry.chat for entry in self.entries.values())
        has_one_chat_open = options.chats_ahead == 0 and len(self._questions) < len(self.entries)
        self._chats = ChatQueue(most_open=1 if has_one_chat_open else connections)
        has_epochs = len(requests) > len(self.entries)
        if has_epochs and start_epochs_together(min(options.chats_ahead, connections - 1), self.end):
            self._sendings = Counter(entry.chat for entry in requests)

    @property
    def stop_reason(self) -> str | None:
        if self.guard.meter.has_refused:
            return BUDGET_SPENT
        if self.guard.answerers.change:
            return self.guard.answerers.change
        if fault := self._fatal_fault:
            go_on = "" if fault.kind.needs_new_run else f"\n{GO_ON}"
            return f"Stopped, because every row would fail. {fault.message}{go_on}"
        if self.guard.outage.is_proven and (fault := self.guard.outage.lasting_fault):
            return f"Stopped, because {NO_ANSWER}. {fault.message}\n{GO_ON}"
        return None

    async def admit(self, key: Key) -> bool:
        """Waits for the row's turn, and makes it the current one. False if the run has stopped meanwhile."""
        entry = self.entries[key[0]]
        row = Row(self.guard, entry.prompt_tokens, entry.answer_tokens)
        with ExitStack() as row_end:
            if not self.stop_reason:
                await self._wait_for_turn(row, entry, key, row_end)
            if self.stop_reason:
                return False
            self._row_ends[key] = row_end.pop_all()
        current_row.set(row)
        rows_lost_so_far.set(self.lost)
        return True

    async def _wait_for_turn(self, row: Row, entry: Entry, key: Key, row_end: ExitStack) -> None:
        if self.batches:
            await self.batches.wait_for_result(row, entry, key, row_end)
        elif self.guard.answerers.needs_a_reply(self.guard.lookup.server.loaded):
            await self._let_first_row_go_alone(row_end)
        # A batch's requests run in any order, so each might pay to write a cache that none of them reads.
        if self._sendings[entry.chat] > 1 and not self.batches:
            await self._chats.wait(entry.chat, row_end)
            row.reuse = Reuse(entry, has_other_questions=self._questions[entry.chat] > 1)
        if self._goes_singly:
            await wait_for_server(self.guard.model, row_end)
        if entry.prompt_tokens > LONG_ROW_TOKENS:
            await wait_for_idle_moment()

    async def _let_first_row_go_alone(self, row_end: ExitStack) -> None:
        if self._first_row_ended is None:
            self._first_row_ended = anyio.Event()
            row_end.callback(self._first_row_ended.set)
            return
        with anyio.move_on_after(FIRST_ROW_SECONDS):
            await self._first_row_ended.wait()
        self._first_row_ended.set()

    def finish(self, row: Row, state: TaskState) -> None:
        entry, key = self.entries[str(state.sample_id)], (str(state.sample_id), state.epoch)
        with self._row_ends.pop(key):
            record_row(row, state)
            record_usage(row, state)
            for call in row.failing.values():
                self.guard.outage.note_given_up(call.faults)
            if self.batches:
                state.metadata["batch_requests"] = self.batches.collected.pop(key, [])
            if row.fault:
                self._note_failure(entry.id, row.fault)
            else:
                self._chats.cached.add(entry.chat)

    def _note_failure(self, row: str, fault: Fault) -> None:
        self.faults[row] = fault
        self.lost.add(row)
        if not fault.is_cancellation:
            self.guard.warn(f"Rows are failing. {fault.kind.cure if fault.kind.needs_new_run else GO_ON}")
        first_faults = [self.faults.get(first) for first in list(self.entries)[:FIRST_ROWS]]
        alike = sum(bool(each and each.kind is fault.kind) for each in first_faults)
        all_fail_alike = alike == FIRST_ROWS and not (self.guard.longest_answered or fault.kind.depends_on_length)
        if fault.kind.hits_every_row or all_fail_alike:
            self._fatal_fault = fault


# One task object may serve several models at once. A sample inherits the context of its own run.
current_run: ContextVar[LiveRun | None] = ContextVar("mrcr_run", default=None)


def start_row(state: TaskState, messages: list[ChatMessage]) -> None:
    """Writes on the sample what the scorer and the metrics need."""
    run, row = current_run.get(), current_row.get()
    if not (run and row):
        raise MrcrError(REPLACED.format("early_stopping"))
    row.note_conversation(messages)
    state.metadata |= run.shares[run.entries[str(state.sample_id)].bin]
    if address := address_from_environment(run.guard.model):
        state.metadata["address"] = clean_address(address)
    state.metadata[RETRY_KEY] = True


async def finish_row(state: TaskState) -> None:
    """The task's `cleanup`, which Inspect calls however a row ends."""
    state.metadata.pop(RETRY_KEY, None)
    run, row = current_run.get(), current_row.get()
    if not (run and row):
        return
    run.finish(row, state)
    if run.options.slim_log and not state.output.empty:  # the model's event in the log still has the whole prompt
        state.messages = [ChatMessageUser(content=state.input_text), state.output.message]
