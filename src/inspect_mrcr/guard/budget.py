"""Holds back the requests that a top-up's budget doesn't cover."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
from inspect_ai.util import suspend_working_limit

from inspect_mrcr.guard.requests import RequestError
from inspect_mrcr.providers.model_facts import token_ratio
from inspect_mrcr.rules.usage import Usage

BUDGET_SPENT = "The top-up's budget is spent. A larger one goes on from here."


class Meter:
    """A budget. Requests run side by side only while it would cover the longest replies to them all."""

    def __init__(self, budget: float = math.inf, cost_of: Callable[[Usage], float] = lambda usage: 0) -> None:
        self._budget, self._cost_of = budget, cost_of
        self._counted = 0.0
        self._under_way: list[Usage] = []
        """The most that each may use."""
        self._waiting: list[anyio.Event] = []
        self.has_budget = budget < math.inf
        self.has_refused = False

    def count(self, usage: Usage) -> None:
        self._counted += self._cost_of(usage)

    @asynccontextmanager
    async def room_for(self, request: Usage, most_output: int) -> AsyncIterator[None]:
        most = replace(request, cache_write=round(request.sent * token_ratio(request.model)[1]), output=most_output)
        while self._under_way and not self.has_refused and not self._covers([*self._under_way, most]):
            self._waiting.append(ended := anyio.Event())
            with suspend_working_limit():
                await ended.wait()
        if self.has_refused or not self._may_start(replace(request, fresh=request.sent)):
            self.has_refused = True
            raise RequestError(BUDGET_SPENT)
        self._under_way.append(most)
        try:
            yield
        finally:
            self._under_way.remove(most)
            while self._waiting:
                self._waiting.pop(0).set()

    def _covers(self, requests: list[Usage]) -> bool:
        return not self.has_budget or self._counted + sum(map(self._cost_of, requests)) <= self._budget

    def _may_start(self, least: Usage) -> bool:
        return self._covers([least])


class TimeMeter(Meter):
    """A budget of seconds from the first request. It judges how long requests will take by their tokens."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds, cost_of=lambda usage: usage.sent)
        self._started: float | None = None

    def _covers(self, requests: list[Usage]) -> bool:
        if not self._counted:
            return False
        tokens = self._counted + sum(usage.sent for usage in requests)
        return self._elapsed() * tokens / self._counted <= self._budget

    def _may_start(self, least: Usage) -> bool:
        return self._elapsed() < self._budget

    def _elapsed(self) -> float:
        self._started = self._started or time.monotonic()
        return time.monotonic() - self._started
