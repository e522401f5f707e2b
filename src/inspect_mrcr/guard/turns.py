"""When a row may start. It waits before Inspect starts its clock, and before its conversation is read."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import RunVar
from inspect_ai.model import Model
from inspect_ai.util import suspend_working_limit

from inspect_mrcr.providers.addresses import server_name

TICK_SECONDS, IDLE_TICKS = 0.005, 2
# A loop that is never idle, as on an overloaded machine, must not hold a row back for ever.
MOST_TICKS = 40
# Rows that share no chat take their turn together, as if on one chat that is cached already.
LONE_ROWS = "lone rows"

Shared = TypeVar("Shared")
_shared: RunVar[dict[str, Any]] = RunVar("mrcr_shared")  # one for each event loop


def shared_by_runs(name: str, make: Callable[[], Shared]) -> Shared:
    """The tasks of one command run side by side, and they all get the same object for a name."""
    if (by_name := _shared.get(None)) is None:
        _shared.set(by_name := {})
    if name not in by_name:
        by_name[name] = make()
    shared: Shared = by_name[name]
    return shared


@asynccontextmanager
async def one_at_a_time(model: Model) -> AsyncIterator[None]:
    """For the requests of all the runs at one server."""
    lock = shared_by_runs(f"requests to {server_name(model)}", anyio.Lock)
    with suspend_working_limit():
        await lock.acquire()
    try:
        yield
    finally:
        lock.release()


async def wait_for_server(model: Model, row_end: ExitStack) -> None:
    """The same for whole rows, so that the wait is on no row's clock."""
    slot = shared_by_runs(f"rows at {server_name(model)}", lambda: anyio.Semaphore(1))
    await slot.acquire()
    row_end.callback(slot.release)


class TokenLimiter:
    """Lets rows in, in the order that they came, while their tokens are within a limit. A longer one goes alone."""

    def __init__(self) -> None:
        self._tokens, self._turn, self._freed = 0, anyio.Lock(), anyio.Event()

    async def enter(self, tokens: int, limit: float, row_end: ExitStack) -> None:
        async with self._turn:
            while self._tokens and self._tokens + tokens > limit:
                self._freed = anyio.Event()
                await self._freed.wait()
            self._tokens += tokens
        row_end.callback(self._leave, tokens)

    def _leave(self, tokens: int) -> None:
        self._tokens -= tokens
        self._freed.set()


class ChatQueue:
    """Lets one row of each chat go first, and the others once the server has that chat in its cache."""

    def __init__(self, most_open: int) -> None:
        self.cached = {LONE_ROWS}
        self._leaders: dict[str, anyio.Semaphore] = defaultdict(lambda: anyio.Semaphore(1))
        self._rows: Counter[str] = Counter()
        """Those of each chat that are waiting or running."""
        self._open: set[str] = set()
        self._room = anyio.Semaphore(most_open)

    async def wait(self, chat: str, row_end: ExitStack) -> None:
        self._rows[chat] += 1
        row_end.callback(self._leave, chat)
        await self._leaders[chat].acquire()
        leading = row_end.enter_context(ExitStack())
        leading.callback(self._leaders[chat].release)  # so if this row fails, the next one leads
        if chat not in self._open:
            await self._room.acquire()
            self._open.add(chat)
        if chat in self.cached:
            leading.close()

    def _leave(self, chat: str) -> None:
        self._rows[chat] -= 1
        if chat in self._open and not self._rows[chat]:
            self._open.remove(chat)
            self._room.release()


async def wait_for_idle_moment() -> None:
    """Inspect spends seconds of CPU on each long conversation, so long rows start one at a time.

    Started together, they would all be in memory before the first was sent. Their requests still overlap fully.
    """
    async with shared_by_runs("starts of long rows", anyio.Lock):
        idle = 0
        for _ in range(MOST_TICKS):
            before = time.monotonic()
            await anyio.sleep(TICK_SECONDS)
            idle = idle + 1 if time.monotonic() - before < 4 * TICK_SECONDS else 0
            if idle == IDLE_TICKS:
                break
