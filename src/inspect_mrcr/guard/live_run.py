"""A run that is under way: when each row starts, what is written on its sample, and when the run must stop."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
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
from inspect_mrcr.guard.servers import ONE_AT_A_TIME
from inspect_mrcr.guard.solver import record_row, record_usage
from inspect_mrcr.guard.turns import LONE_ROWS, ChatQueue, wait_for_idle_moment, wait_for_server
from inspect_mrcr.guard.wrapper import Guard, Row
from inspect_mrcr.log_schema import RECORD_KEY, RETRY_KEY, RunRecord
from inspect_mrcr.metrics import rows_lost_so_far
from inspect_mrcr.options.task_options import RunOptions
from inspect_mrcr.providers.addresses import address_from_environment
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.scoring.faults import CANCELLED, Fault, Reach
from inspect_mrcr.scoring.responses import CLEARLY_LONGER

if TYPE_CHECKING:
    from inspect_mrcr.batches.sending import Batches

# Rows are taken from each bin in turn, so if the first eight fail alike, length is not the cause.
FIRST_ROWS = 8
# One or two rows may fail for reasons of their own.
ROWS_THAT_PROVE_AN_OUTAGE = 3
# The other rows of a resume wait this long for its first, so that another model is paid for only one.
FIRST_ROW_SECONDS = 60
# Where Inspect's adaptive concurrency starts.
USUAL_CONNECTIONS = 20
LONG_ROW_TOKENS = 16_384
NO_ANSWER = "the server has answered nothing for as long as a row's retries last"
GO_ON = "Fix the cause, and `mrcr resume LOGS` runs only the rows that have no result."
REPLACED = (
    "The task's `{}` was replaced, so nothing was sent. Leave it in place, or write a Task of your own with "
    "mrcr_samples()."
)


@dataclass
class Steering:
    """What `mrcr resume` or a top-up tells a run that it has started."""

    missing: set[Key]
    logs: list[str]
    """All of the run's, with the records of its batches beside them. The one that is retried comes first."""
    force: bool
    shard: str | None
    expects: list[Answerer]
    """Who answered the run so far. It is empty under `--force`, when any model's replies count."""
    address: str | None = None
    """The server's, without its token, if that came from the environment and so must stay out of the log."""
    outage: Fault | None = None
    """The fault of a server that is known to be down."""
    on_warning: Callable[[str], None] = lambda message: None
    """It is given each warning, since a command may hide Inspect's display."""
    on_row_end: Callable[[TaskState], None] = lambda state: None
    run: "LiveRun | None" = None
    """It is set as the run starts, unless the user wrote the `Task`."""
    guard: Guard | None = None


class LiveRun:
    def __init__(
        self,
        spec: EvalSpec,
        guard: Guard,
        options: RunOptions,
        entries: dict[str, Entry],
        steering: Steering | None,
        max_connections: int | None,
    ) -> None:
        self.guard, self.options, self.entries, self.steering = guard, options, entries, steering
        self.end = ExitStack()
        self.batches: Batches | None = None
        self.faults: dict[str, Fault] = {}
        self.answerers: set[Answerer] = set()
        self.lost: set[str] = set()
        """The rows that have ended with no score."""
        self.has_run_a_row = False
        self._record = RunRecord(**(spec.metadata or {})[RECORD_KEY])
        # A run of only some of its task's rows may be one of Inspect's shards.
        is_limited = spec.config.limit or spec.config.sample_id
        self._shard = steering.shard if steering else spec.task_id if is_limited else None
        self._row_ends: dict[Key, ExitStack] = {}
        self._first_row_ended: anyio.Event | None = None
        self._hopeless: str | None = None

        self._goes_singly = guard.lookup.server.kind in ONE_AT_A_TIME and not max_connections
        self.connections = max_connections or (1 if self._goes_singly else USUAL_CONNECTIONS)
        self._keeps_epochs_together = False

    def keep_epochs_together(self) -> None:
        rows_ahead = min(self.options.chats_ahead, self.connections - 1)
        self._keeps_epochs_together = start_epochs_together(rows_ahead, self.end)

    def take_on(self, to_send: list[Key], selected: Collection[str]) -> None:
        """Says which rows come next, in their order, and which the whole run then has. A top-up does at each step."""
        self.to_send = set(to_send)
        self.shares = shares_by_bin(self._record, selected, self._shard)
        rows = list(dict.fromkeys(row for row, _ in to_send))
        self._first_rows = rows[:FIRST_ROWS]
        self._questions = self._sendings = Counter(self.entries[row].chat for row in rows)
        if self._keeps_epochs_together:
            self._sendings = Counter(self.entries[row].chat for row, _ in to_send)
        self._has_one_chat_open = self.options.chats_ahead == 0 and len(self._questions) < len(rows)
        self._chats = ChatQueue(most_open=1 if self._has_one_chat_open else self.connections)

    @property
    def stop_reason(self) -> str | None:
        if self.guard.meter.has_refused:
            return BUDGET_SPENT
        silence = self.guard.silence
        if silence.fault and silence.rows_lost >= ROWS_THAT_PROVE_AN_OUTAGE:
            return f"Stopped, because {NO_ANSWER}. {silence.fault.message}\n{GO_ON}"
        return self.guard.change_of_model or self._hopeless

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
        self.has_run_a_row = True
        current_row.set(row)
        rows_lost_so_far.set(self.lost)
        return True

    async def _wait_for_turn(self, row: Row, entry: Entry, key: Key, row_end: ExitStack) -> None:
        # A batch's requests run in any order, so each might pay to write a cache that none of them reads.
        if self.batches:
            await self.batches.wait_for_turn(row, entry, key, row_end)
        else:
            expected = self.guard.expected
            has_known_weights = self.guard.lookup.server.loaded and any(each.loaded_model for each in expected)
            if expected and not has_known_weights:  # so only a reply can show a change of model
                await self._let_first_row_go_alone(row_end)
            await self._wait_for_chat(row, entry, row_end)
        if self._goes_singly:
            await wait_for_server(self.guard.model, row_end)
        if entry.prompt_tokens > LONG_ROW_TOKENS:
            await wait_for_idle_moment()

    async def _wait_for_chat(self, row: Row, entry: Entry, row_end: ExitStack) -> None:
        if self._sendings[entry.chat] > 1:
            await self._chats.wait(entry.chat, row_end)
            row.reuse = Reuse(entry, has_other_questions=self._questions[entry.chat] > 1)
        elif self._has_one_chat_open:  # a lone row would push that chat out of a small cache
            await self._chats.wait(LONE_ROWS, row_end)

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
            if self.batches:
                state.metadata["batch_requests"] = self.batches.collected.pop(key, [])
            if row.fault:
                self._note_failure(entry.id, row, row.fault)
            else:
                self._chats.cached.add(entry.chat)

    def _note_failure(self, id: str, row: Row, fault: Fault) -> None:
        self.faults[id] = fault
        self.lost.add(id)
        go_on = "" if fault.needs_new_run else GO_ON
        if fault.kind is not CANCELLED:
            self.guard.warn(f"Rows are failing. {go_on or fault.kind.cure}")
        silence = self.guard.silence
        unanswered = [call.request for call in row.failing.values() if call.silence is silence]
        if fault.kind.reach is Reach.SERVER and unanswered:
            silence.fault = fault
            if unanswered[0].characters <= CLEARLY_LONGER * self.guard.longest_answered:  # so length is not the cause
                silence.rows_lost += 1

        first_kinds = [self.faults[first].kind for first in self._first_rows if first in self.faults]
        all_fail_alike = first_kinds.count(fault.kind) == FIRST_ROWS and not self.guard.longest_answered
        if fault.kind.reach in (Reach.RUN, Reach.SETTINGS) or all_fail_alike:
            self._hopeless = f"Stopped, because every row would fail. {fault.message}\n{go_on}".strip()


# One task object may serve several models at once. A sample inherits the context of its own run.
current_run: ContextVar[LiveRun | None] = ContextVar("mrcr_run", default=None)


def start_row(state: TaskState, messages: list[ChatMessage]) -> None:
    """Writes on the sample what the scorer and the metrics need."""
    run, row = current_run.get(), current_row.get()
    if not (run and row):
        raise MrcrError(REPLACED.format("early_stopping"))
    row.note_conversation(messages)
    state.metadata |= run.shares[run.entries[str(state.sample_id)].bin]
    if address := address_from_environment(run.guard.model) or (run.steering and run.steering.address):
        state.metadata["address"] = clean_address(address)
    state.metadata[RETRY_KEY] = True


async def finish_row(state: TaskState) -> None:
    """The task's `cleanup`, which Inspect calls however a row ends."""
    state.metadata.pop(RETRY_KEY, None)
    run, row = current_run.get(), current_row.get()
    if not (run and row):
        return
    run.finish(row, state)
    if run.steering:
        run.steering.on_row_end(state)
    if run.options.slim_log and not state.output.empty:  # the model's event in the log still has the whole prompt
        state.messages = [ChatMessageUser(content=state.input_text), state.output.message]
