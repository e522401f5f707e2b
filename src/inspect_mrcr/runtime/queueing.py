"""When a row may start: after its chat's prefix is cached, and while a batch has room for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from anyio.lowlevel import RunVar

from inspect_mrcr.runtime.providers.model_facts import token_ratio

Release = Callable[[], None]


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
    """A cache serves a prefix only once a request has written it, so one row of a chat leads and the rest follow."""

    def __init__(self, most_open: int) -> None:
        self._chats: dict[str, _Chat] = {}
        self._room = anyio.Semaphore(most_open)

    async def enter(self, name: str, releases: list[Release]) -> bool:
        """Waits for the row's turn, and says whether it follows. What it adds to `releases` must be called."""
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


class _Enqueued:
    def __init__(self) -> None:
        self.tokens, self.turn, self.freed = 0, anyio.Lock(), anyio.Event()


# By model, since the limit is the account's and several tasks may run at once.
_enqueued: RunVar[dict[str, _Enqueued]] = RunVar("mrcr_enqueued")


async def wait_for_batch_room(model: str, tokens: int, limit: int, releases: list[Release]) -> None:
    """Keep the tokens that wait at the provider within its limit. A row above the limit goes alone."""
    if (by_model := _enqueued.get(None)) is None:
        _enqueued.set(by_model := {})
    queue = by_model.setdefault(model, _Enqueued())
    async with queue.turn:
        while queue.tokens and (queue.tokens + tokens) * token_ratio(model)[1] > limit:
            queue.freed = anyio.Event()
            await queue.freed.wait()
        queue.tokens += tokens

    def release() -> None:
        queue.tokens -= tokens
        queue.freed.set()

    releases.append(release)
