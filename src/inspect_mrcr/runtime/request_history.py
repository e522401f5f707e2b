"""What a run has learnt from its requests: what fits, and whether the server is down."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from inspect_ai.util import suspend_working_limit

from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.runtime.cache_writes import ExplicitMode
from inspect_mrcr.runtime.queueing import shared_by_runs
from inspect_mrcr.scoring.faults import Fault

# A server counts as down once so many rows have failed. One or two may fail for reasons of their own.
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
        """The fault on which a request used up its retries, while no other request was answered."""
        self.stop_reason: str | None = None

    def note_answer(self) -> None:
        self._faults.clear()
        self._proof.clear()
        self.lasting_fault = None

    def note_fault(self, request: str | None, fault: Fault, may_be_too_long: bool) -> None:
        """A row's epochs share one `request`."""
        self._faults.append(fault)
        if fault.kind.may_be_outage and not may_be_too_long:
            self._proof.add(request)
        self._stop_if_proven()

    def note_given_up(self, faults: list[Fault]) -> None:
        """A request has run out of retries. `faults` are those of all its attempts."""
        if not (faults and faults[-1].kind.may_be_outage):
            return
        has_seen_no_answer = any(fault is faults[0] for fault in self._faults)
        if has_seen_no_answer:
            self.lasting_fault = faults[-1]
        self._stop_if_proven()

    def _stop_if_proven(self) -> None:
        if self.lasting_fault and len(self._proof) >= ROWS_THAT_PROVE_IT:
            self.stop_reason = f"Stopped, because {NO_ANSWER}. {self.lasting_fault.message}"


@dataclass
class RequestHistory:
    warn: Callable[[str], None]
    longest_answered: int = 0
    """The characters in the longest request that it has answered."""
    shortest_overflow: float = math.inf
    """The characters in the shortest request that was too long."""
    output_limit: int | None = None
    """The largest `max_tokens` that the model takes, once a refusal has named it."""
    explicit_mode: ExplicitMode = field(default_factory=ExplicitMode)
    outage: Outage = field(default_factory=Outage)
    lock: anyio.Lock | None = None
    """Once requests have collided in a shared window they take turns, or their retries would collide too."""

    def note_answer(self, characters: int, ending: Ending) -> None:
        self.outage.note_answer()
        if ending is Ending.OVERFLOW:
            self.shortest_overflow = min(self.shortest_overflow, characters)
        elif ending is not Ending.REFUSED:
            self.longest_answered = max(self.longest_answered, characters)

    def take_turns(self, server: str) -> None:
        self.lock = shared_by_runs(f"requests to {server}", anyio.Lock)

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
