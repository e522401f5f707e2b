"""A top-up's steps within one retry. Its tasks have every row that may be bought, and each waits until it is wanted."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import anyio
from inspect_ai import task_with
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.scorer import SampleScore
from inspect_ai.solver import TaskState
from inspect_ai.util import EarlyStop

from inspect_mrcr.guard.budget import Meter
from inspect_mrcr.guard.stopping import call_when_run_ends
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.comparing.pair import Pair
from inspect_mrcr.toolbox.ledger.records import Result
from inspect_mrcr.toolbox.ledger.samples import read_results
from inspect_mrcr.toolbox.ledger.serving import known_answerers
from inspect_mrcr.toolbox.resuming.plan import Retry

# Inspect tells the other tasks nothing if one can't start, as on a full disk.
SECONDS_TO_START = 600


class Order(NamedTuple):
    """What one side buys in a step."""

    pair: Pair
    side: str
    keys: set[Key]
    meter: Meter


Step = list[Order]


class Steps:
    """Once a step's rows have all ended, one of those that are waiting takes the next step."""

    def __init__(self, first: Step, later: Iterator[Step], check: Callable[["Feed"], None]) -> None:
        """`check` raises an error if a side can't go on."""
        self._later, self._check = later, check
        self.feeds: list[Feed] = []
        self.left_over: Step | None = first
        """A step that has not been taken. Inspect runs a row only once, so one that has failed needs a new retry."""
        self.error: Exception | None = None
        self._is_over = False
        self._waiting: dict[tuple[Feed, Key], anyio.Event] = {}

    @property
    def _have_started(self) -> bool:
        return all(feed.header for feed in self.feeds)

    async def wait_for(self, feed: "Feed", key: Key) -> bool:
        """False if the row is not wanted."""
        while key not in feed.released and not self._is_over:
            if self._have_started and not any(each.under_way for each in self.feeds):
                self._take_step()
                continue
            self._waiting[feed, key] = woken = anyio.Event()
            with anyio.move_on_after(None if self._have_started else SECONDS_TO_START) as waiting:
                await woken.wait()
            if waiting.cancelled_caught and not self._have_started:
                self.end()
        return key in feed.released

    def _take_step(self) -> None:
        try:
            for feed in self.feeds:
                self._check(feed)
            self.left_over = self.left_over or next(self._later, None)
        except Exception as error:  # it is raised again once the logs are safe
            self.error = error
        orders = [(feed, order) for order in self.left_over or [] for feed in self.feeds if feed.serves(order)]
        if self.error or not orders or any(order.keys & feed.released for feed, order in orders):
            return self.end()
        for feed, order in orders:
            feed.release(order)
        self.left_over = None
        for feed, key in [(feed, key) for feed, key in self._waiting if key in feed.under_way]:
            self._waiting.pop((feed, key)).set()

    def end(self) -> None:
        self._is_over = True
        while self._waiting:
            self.wake_one()

    def wake_one(self) -> None:
        if self._waiting:
            self._waiting.popitem()[1].set()


class Feed:
    """The `EarlyStopping` of one of the tasks. It holds its rows back, and then leaves them to the usual one."""

    def __init__(self, steps: Steps, pair: Pair, side: str, retry: Retry) -> None:
        assert retry.task
        assert retry.watch
        self._steps, self.pair, self.side, self.retry, self._watch = steps, pair, side, retry, retry.watch
        self.header: EvalLog | None = None
        self.released: set[Key] = set()
        self.under_way: set[Key] = set()
        self._started: dict[Key, datetime] = {}
        self._results: list[Result] = []
        steps.feeds.append(self)
        retry.steering.on_row_end = self._note_result
        task_with(retry.task, early_stopping=self, max_samples=len(retry.part.keys))

    def serves(self, order: Order) -> bool:
        return (order.pair, order.side) == (self.pair, self.side) and bool(order.keys & self.retry.missing)

    def release(self, order: Order) -> None:
        run = self.retry.steering.run
        assert run
        self.under_way = order.keys & self.retry.missing
        self.released |= self.under_way
        places = {row: place for place, row in enumerate(self._rows)}
        self.retry.asked |= self.under_way
        in_order = sorted(self.under_way, key=lambda key: (places[key[0]], key[1]))
        run.take_on(in_order, {row for row, _ in self.retry.asked})
        run.guard.meter = order.meter
        if not (run.guard.expected or self.retry.changes.force):
            run.guard.expected = known_answerers(self.pair.runs[self.side])
        self._room = anyio.Semaphore(len(self.under_way) if run.batches else run.connections)
        self._turns = {key: anyio.Event() for key in in_order}
        self._call_next_row()

    def _call_next_row(self) -> None:
        """A step's rows wake in any order, but start in the step's, so that a cached chat is finished first."""
        if turn := next(iter(self._turns.values()), None):
            turn.set()

    async def start_task(self, task: EvalSpec, samples: list[Sample], epochs: int) -> str:
        call_when_run_ends(self._note_end)
        name = await self._watch.start_task(task, samples, epochs)
        self._rows, self.header = [str(sample.id) for sample in samples], EvalLog(eval=task)
        self._steps.wake_one()
        return name

    async def schedule_sample(self, id: str | int, epoch: int) -> EarlyStop | None:
        key = str(id), epoch
        if key not in self.retry.missing or not await self._steps.wait_for(self, key):
            return EarlyStop(id=id, epoch=epoch)
        await self._turns[key].wait()
        await self._room.acquire()
        del self._turns[key]
        self._call_next_row()
        if stop := await self._watch.schedule_sample(id, epoch):
            self._end_row(key)
        self._started[key] = datetime.now(UTC)
        return stop

    async def complete_sample(self, id: str | int, epoch: int, scores: dict[str, SampleScore]) -> None:
        await self._watch.complete_sample(id, epoch, scores)

    async def complete_task(self) -> dict[str, Any]:
        return await self._watch.complete_task()

    def _note_result(self, state: TaskState) -> None:
        """Inspect writes its log only now and then, so a look at the rows so far is from their summaries in memory."""
        assert self.header
        key = str(state.sample_id), state.epoch
        state.metadata["top_up"] = True
        seconds = (datetime.now(UTC) - self._started[key]).total_seconds()
        summary = {
            "id": state.sample_id,
            "epoch": state.epoch,
            "uuid": state.uuid,
            "input": state.input_text,
            "target": state.target.text,
            "metadata": state.metadata,
            "scores": {name: score.model_dump() for name, score in (state.scores or {}).items()},
            "error": not state.scores,
            "completed": True,
            "started_at": self._started[key].isoformat(),
            "working_time": seconds,
            "total_time": seconds,
        }
        try:
            self._results += read_results([summary], "", self.header)
        finally:
            self._end_row(key)

    def _end_row(self, key: Key) -> None:
        self._room.release()
        self.under_way.remove(key)
        if not self.under_way:
            run = self.pair.runs[self.side]
            step = replace(run.logs[-1], to_send=set(self.released), results=self._results, top_up=self.retry.top_up)
            self.pair.runs[self.side], self._results = run.with_logs([step]), []
            self._steps.wake_one()

    def _note_end(self) -> None:
        """A task that ends with rows that might still be wanted has met an error, or has been stopped."""
        if self.under_way or self.retry.missing - self.released:
            self._steps.end()
