"""Notes who answers each row, and stops a resume that another model is answering."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import anyio
from inspect_ai.model import ModelOutput

from inspect_mrcr.inspect_adapter.attempts import Received
from inspect_mrcr.log_schema import OTHER_MODEL_KEY
from inspect_mrcr.providers.table import is_deployment
from inspect_mrcr.rules.answerers import Answerer, are_several, as_name, is_another_model
from inspect_mrcr.scoring.responses import body_of

# The other rows of a resume wait this long for its first reply, so that another model is paid for only one.
FIRST_REPLY_SECONDS = 60
SEVERAL_ANSWERERS = (
    "Several models or hosts are answering, so this score mixes them. `mrcr report LOGS` gives the score of each. "
    "Behind a gateway, pin one model and one provider."
)


def answerer_in(body: dict[str, Any]) -> Answerer:
    """The model that a raw response names. If it names none, Inspect's output would claim the one asked for."""
    return Answerer(as_name(body.get("model") or body.get("modelVersion")), as_name(body.get("provider")))


def answerer_of(received: Received, model: str) -> Answerer:
    """On its Responses API, Azure's body names only the deployment, and a header names the model."""
    answerer = answerer_in(body_of(received.call))
    name = as_name(received.arrived.headers.get("x-ms-served-model")) or answerer.answered_by
    return replace(answerer, answered_by=None if is_deployment(name, model) else name)


class AnswererWatch:
    def __init__(self, expected: list[Answerer], loaded: str | None, warn: Callable[[str], None]) -> None:
        """`expected` are those who answered the earlier logs of this run."""
        self._expected = expected
        self._warn = warn
        self._by_row: dict[tuple[str, int], Answerer] = {}
        self._scored: set[Answerer] = set()
        self._has_started = False
        self._may_go = anyio.Event()
        self.change: str | None = None
        """Why the run must stop, once another model has shown itself."""
        self._check(Answerer(loaded_model=loaded))
        is_settled = loaded and any(each.loaded_model for each in expected)
        if is_settled or not expected:
            self._may_go.set()

    async def wait_for_first_reply(self) -> None:
        if self._has_started:
            with anyio.move_on_after(FIRST_REPLY_SECONDS):
                await self._may_go.wait()
            self._may_go.set()
        self._has_started = True

    def note_reply(self, row: str, epoch: int, answerer: Answerer, output: ModelOutput) -> None:
        self._by_row[row, epoch] = answerer
        if change := self._check(answerer):
            output.metadata = {**(output.metadata or {}), OTHER_MODEL_KEY: change}
        self._may_go.set()

    def release(self, row: str, epoch: int) -> Answerer:
        """Ends the row, and returns who gave its last reply."""
        self._may_go.set()
        return self._by_row.get((row, epoch), Answerer())

    def note_score(self, row: str, epoch: int, logged: Answerer | None) -> None:
        """Only a row that `inspect eval-retry` took from an earlier log has its answerer logged already."""
        self._scored.add(self._by_row.get((row, epoch)) or logged or Answerer())
        if are_several(self._scored):
            self._warn(SEVERAL_ANSWERERS)

    def _check(self, answerer: Answerer) -> str | None:
        if not is_another_model(answerer, self._expected):
            return None
        before = " and ".join(map(str, self._expected))
        self.change = f"The model has changed: this run was answered by {before}, and now it is {answerer}."
        return self.change
