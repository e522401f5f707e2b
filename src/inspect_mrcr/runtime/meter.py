"""Counts what each attempt used, and holds back the attempts that a budget doesn't cover."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio
from inspect_ai.util import suspend_working_limit

from inspect_mrcr.inspect_adapter.attempts import Attempt, AttemptError, Received
from inspect_mrcr.providers.model_facts import token_ratio
from inspect_mrcr.providers.reported_usage import counts_in, with_counts, with_terms
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.runtime.output_cap import DEFAULT_OUTPUT_CAP
from inspect_mrcr.runtime.received import read_response
from inspect_mrcr.scoring.classify import Reply, classify_response
from inspect_mrcr.scoring.faults import Fault, may_be_billed
from inspect_mrcr.scoring.responses import body_of

BUDGET_SPENT = "The top-up's budget is spent. A larger one goes on from here."


class Meter:
    """A budget. Attempts run side by side only while it would cover the longest replies to them all."""

    def __init__(self, budget: float = math.inf, cost_of: Callable[[Usage], float] = lambda usage: 0) -> None:
        self._budget, self._cost_of = budget, cost_of
        self._counted = 0.0
        self._under_way: list[Usage] = []
        """The most that each may use."""
        self._waiting: list[anyio.Event] = []
        self.has_refused = False

    @property
    def has_budget(self) -> bool:
        return self._budget < math.inf

    def count(self, usage: Usage) -> None:
        self._counted += self._cost_of(usage)

    @asynccontextmanager
    async def room_for(self, least: Usage, most: Usage) -> AsyncIterator[None]:
        while self._under_way and not self.has_refused and not self._covers([*self._under_way, most]):
            await self._wait_for_an_end()
        if self.has_refused or not self._may_start(least):
            self.has_refused = True
            raise AttemptError(BUDGET_SPENT)
        self._under_way.append(most)
        try:
            yield
        finally:
            self._under_way.remove(most)
            while self._waiting:
                self._waiting.pop(0).set()

    def _covers(self, attempts: list[Usage]) -> bool:
        return not self.has_budget or self._counted + sum(map(self._cost_of, attempts)) <= self._budget

    def _may_start(self, least: Usage) -> bool:
        return self._covers([least])

    async def _wait_for_an_end(self) -> None:
        ended = anyio.Event()
        self._waiting.append(ended)
        with suspend_working_limit():
            await ended.wait()


class TimeMeter(Meter):
    """A budget of seconds from the first attempt. It judges how long attempts will take by their tokens."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds, cost_of=lambda usage: usage.sent)
        self._started: float | None = None

    def _covers(self, attempts: list[Usage]) -> bool:
        if not self._counted:
            return False
        tokens = self._counted + sum(usage.sent for usage in attempts)
        return self._elapsed() * tokens / self._counted <= self._budget

    def _may_start(self, least: Usage) -> bool:
        return self._elapsed() < self._budget

    def _elapsed(self) -> float:
        self._started = self._started or time.monotonic()
        return time.monotonic() - self._started


@dataclass
class RowMeter:
    """Sends one row's attempts, and records what each of them used."""

    meter: Meter = field(default_factory=Meter)
    template: Usage = Usage("")  # noqa: RUF009 - it is frozen
    """What all its requests have in common, such as the model."""
    tokens_per_character: float = 0
    attempts: list[Usage] = field(default_factory=list)

    def for_helper(self, model: str) -> "RowMeter":
        """For another model that the row's solver calls. It adds to the same list of attempts."""
        return replace(self, template=Usage(model))

    async def send(self, attempt: Attempt) -> Received:
        """Every request leaves through here."""
        request = replace(self.template, sent=round(attempt.characters * self.tokens_per_character))
        least = replace(request, fresh=request.sent)
        most_prompt = round(request.sent * token_ratio(request.model)[1])
        most = replace(request, cache_write=most_prompt, output=attempt.config.max_tokens or DEFAULT_OUTPUT_CAP)
        async with self.meter.room_for(least, most):
            try:
                received = await attempt.send()
            except anyio.get_cancelled_exc_class():
                if not request.is_batched:  # after a timeout, the next attempt waits for the same request
                    self._count(replace(request, is_answer=False))
                raise
            self._count(_used(request, received))
        return received

    def _count(self, usage: Usage) -> None:
        self.attempts.append(usage)
        self.meter.count(usage)


def _used(request: Usage, received: Received) -> Usage:
    if isinstance(received.output, Exception):
        error, reported = received.output, received.arrived.usage
        usage = with_terms(with_counts(request, counts_in(reported)), {"usage": reported})
    else:
        error = None
        usage = with_terms(with_counts(request, received.output.usage), body_of(received.call))
    response = read_response(received)
    ending = classify_response(response)
    is_billable = may_be_billed(ending, error) if isinstance(ending, Fault) else isinstance(response, Reply)
    if not (usage.is_counted or is_billable):
        return Usage.turned_away(request.model)
    return replace(usage, is_answer=not isinstance(ending, Fault))
