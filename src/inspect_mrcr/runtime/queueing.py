"""When a row may start: after its chat's prefix is cached, and if it is long, when Inspect is idle."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import RunVar

Release = Callable[[], None]
LONG_ROW_TOKENS = 16_384
TICK_SECONDS, IDLE_TICKS = 0.005, 2
# A loop that is never idle, as on an overloaded machine, must not hold a row back for ever.
MOST_TICKS = 40

Shared = TypeVar("Shared")
_shared: RunVar[dict[str, Any]] = RunVar("mrcr_shared")  # one for each event loop


def shared_by_runs(name: str, make: Callable[[], Shared]) -> Shared:
    """The tasks of one command run side by side, and they all get the same object for a name."""
    if (by_name := _shared.get(None)) is None:
        _shared.set(by_name := {})
    shared: Shared = by_name.setdefault(name, make())
    return shared


class TokenLimiter:
    """Lets rows in, in the order that they came, while their tokens are within a limit. A longer one goes alone."""

    def __init__(self) -> None:
        self._tokens, self._turn, self._freed = 0, anyio.Lock(), anyio.Event()

    async def enter(self, tokens: int, limit: float, releases: list[Release]) -> None:
        async with self._turn:
            while self._tokens and self._tokens + tokens > limit:
                self._freed = anyio.Event()
                await self._freed.wait()
            self._tokens += tokens
        releases.append(lambda: self._leave(tokens))

    def _leave(self, tokens: int) -> None:
        self._tokens -= tokens
        self._freed.set()


@dataclass
class _Chat:
    is_cached: bool = False
    has_leader: bool = False
    is_open: bool = False
    rows: int = 0
    """Those that are waiting or running."""
    changed: anyio.Event = field(default_factory=anyio.Event)

    def wake(self) -> None:
        self.changed.set()
        self.changed = anyio.Event()


class ChatQueue:
    """Lets one row of each chat go first, and the others once the server has that chat in its cache."""

    def __init__(self, most_open: int) -> None:
        self._chats: dict[str, _Chat] = {}
        self._room = anyio.Semaphore(most_open)

    async def enter(self, name: str, releases: list[Release]) -> bool:
        """Waits for the row's turn, and returns whether its chat is cached. The caller must call `releases`."""
        chat = self._chats.setdefault(name, _Chat())
        chat.rows += 1
        releases.append(lambda: self._leave(chat))
        while chat.has_leader and not chat.is_cached:
            await chat.changed.wait()
        if chat.is_cached:
            return True
        chat.has_leader = True
        releases.append(lambda: self._step_down(chat))
        if not chat.is_open:
            await self._room.acquire()
            chat.is_open = True
        return False

    def note_cached(self, name: str) -> None:
        self._chats[name].is_cached = True
        self._chats[name].wake()

    def _step_down(self, chat: _Chat) -> None:
        """If the leader failed, the next row takes over."""
        chat.has_leader = False
        chat.wake()

    def _leave(self, chat: _Chat) -> None:
        chat.rows -= 1
        if chat.is_open and not chat.rows:
            chat.is_open = False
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
