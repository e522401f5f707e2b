"""What a run has learnt from its requests: the longest that fitted, and whether the server is down."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from inspect_ai.util import suspend_working_limit

from inspect_mrcr.runtime.faults import Fault

# One or two rows may fail for reasons of their own.
ROWS_THAT_PROVE_IT = 3
NO_ANSWER = "the server has answered nothing for as long as a row's retries last"
RETRYING = (
    "The run is retrying. If the server stays down for as long as a row's retries last, the run stops and keeps its "
    "answers, and `mrcr resume LOGS` finishes it."
)


class Outage:
    """The requests that have failed since the server last answered one."""

    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self._proof: set[str | None] = set()
        self.lasting_fault: Fault | None = None
        """What a request used up its retries on, with no answer to any other meanwhile."""
        self.stop_reason: str | None = None

    def note_answer(self) -> None:
        self._faults.clear()
        self._proof.clear()
        self.lasting_fault = None

    def note_faults(self, request: str | None, faults: list[Fault], is_last_try: bool, may_be_too_long: bool) -> None:
        """`faults` are all that this request has met, the latest last. A row's epochs share one `request`."""
        self._faults.append(faults[-1])
        if not faults[-1].kind.may_be_outage:
            return
        if not may_be_too_long:
            self._proof.add(request)
        has_seen_no_answer = any(fault is faults[0] for fault in self._faults)
        if is_last_try and has_seen_no_answer:
            self.lasting_fault = faults[-1]
        if self.lasting_fault and len(self._proof) >= ROWS_THAT_PROVE_IT:
            self.stop_reason = f"Stopped, because {NO_ANSWER}. {self.lasting_fault.message}"


@dataclass
class RequestHistory:
    """What a run has learnt from its requests."""

    warn: Callable[[str], None]
    longest_answered: int = 0
    """The characters in the longest request that it has answered."""
    outage: Outage = field(default_factory=Outage)
    lock: anyio.Lock | None = None
    """Once requests have collided in a shared window they take turns, or their retries would collide too."""

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if lock := self.lock:
            with suspend_working_limit():
                await lock.acquire()
        try:
            yield
        finally:
            if lock:
                lock.release()
