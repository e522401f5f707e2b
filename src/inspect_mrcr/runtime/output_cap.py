"""The cap on the output of a request that has none from the user or the protocol.

Some requests need one all the same: a loop on the user's own server would run to the end of the window, and some
hosts stop after a few hundred tokens. Such a cap must not cost an answer. So one that is refused is lowered, which is
free, and one that cuts a reply is raised. It is no setting of the run, so runs with and without it compare as one.
"""

import re
import zlib
from dataclasses import replace

from inspect_ai.model import GenerateConfig, ModelOutput

from inspect_mrcr.inspect_adapter.attempts import Attempt, Received, Send
from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, fact_in
from inspect_mrcr.providers.reported_usage import counted_output_tokens
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.runtime.received import output_of, read_response
from inspect_mrcr.runtime.request_history import RequestHistory
from inspect_mrcr.runtime.servers.server import Server
from inspect_mrcr.scoring import faults
from inspect_mrcr.scoring.classify import Rejection, classify_response, quote
from inspect_mrcr.scoring.responses import reasoning_text, reply_text

# Room for long reasoning, and at 25 tokens a second it still ends within a client's half hour.
DEFAULT_OUTPUT_CAP = 40_960
# What Inspect fills in, whatever the model, for hosts whose own default is smaller still.
INSPECTS_CAP = 2048
LARGEST_CAP = 2**20
MOST_CHARACTERS_PER_TOKEN = 6
# Prose compresses to about a third of its size, and a loop to less than this, even if it counts as it goes.
LOOP_SHARE = 0.1
_BLAMES_THE_CAP = (faults.OUTPUT_CAP_REFUSED, faults.SETTING_REFUSED)
_MAY_BE_THE_CAP = (*_BLAMES_THE_CAP, faults.ABOVE_RATE_LIMIT, faults.OTHER)
_NUMBER = re.compile(r"(?<![\w.-])\d{4,7}(?![\w-])")


class CapSearch:
    """Finds the cap for one call. A retry goes on from the reply that was cut, which has been paid for."""

    def __init__(self, history: RequestHistory, send: Send) -> None:
        self._history = history
        self._send = send
        self._cut: Received | None = None

    async def send(self, server: Server, attempt: Attempt) -> Received:
        if attempt.config.max_tokens:
            return await self._send(attempt)
        received = self._cut or await self._first_try(server, attempt)
        while cap := _cap_that_cut(received, server.window):
            self._cut = received
            again = await self._try_above(cap, server, attempt)
            if again is None or _is_no_better(again, received):
                break
            received = again
        return received

    async def _first_try(self, server: Server, attempt: Attempt) -> Received:
        received = None
        if server.is_users_own:
            if not _window_ends_sooner(server, attempt):
                received = await self._highest_accepted(attempt, DEFAULT_OUTPUT_CAP, least=DEFAULT_OUTPUT_CAP)
        elif attempt.default_cap == INSPECTS_CAP:
            # A row that is likely to overflow is not uploaded once for every step down.
            may_fit = attempt.characters < self._history.shortest_overflow
            most = DEFAULT_OUTPUT_CAP if may_fit else INSPECTS_CAP
            received = await self._highest_accepted(attempt, most, least=INSPECTS_CAP)
        return received or await self._with_cap(attempt, _last_resort(server, attempt))

    async def _try_above(self, cap: int, server: Server, attempt: Attempt) -> Received | None:
        if cap >= (self._history.output_limit or LARGEST_CAP):
            return None
        if not server.is_users_own and (received := await self._highest_accepted(attempt, LARGEST_CAP, least=cap + 1)):
            return received
        last_resort = _last_resort(server, attempt)
        # Another row may have learnt the limit meanwhile.
        if cap == self._history.output_limit or (last_resort and last_resort <= cap):
            return None
        return await self._with_cap(attempt, last_resort)

    async def _highest_accepted(self, attempt: Attempt, most: int, least: int) -> Received | None:
        """Many servers refuse a cap above the model's limit, or one that doesn't fit in the window with the prompt."""
        cap = min(most, self._history.output_limit or most)
        limit = None
        while cap >= least:
            received = await self._with_cap(attempt, cap)
            if not (refusal := _refusal(received)):
                self._history.output_limit = limit or self._history.output_limit
                return received
            limit = _limit_named(refusal, below=cap)
            cap = limit or cap // 2
        return None

    async def _with_cap(self, attempt: Attempt, cap: int | None) -> Received:
        received = await self._send(replace(attempt, config=attempt.config.merge(GenerateConfig(max_tokens=cap))))
        if cap and (output := output_of(received)):
            output.metadata = {**(output.metadata or {}), DEFAULT_CAP_KEY: cap}
        return received


def _last_resort(server: Server, attempt: Attempt) -> int | None:
    """No cap, unless the provider must have one, as Anthropic and transformers must."""
    is_for_any_model = attempt.default_cap == INSPECTS_CAP and server.kind is not ServerKind.TRANSFORMERS
    return None if is_for_any_model else attempt.default_cap


def _window_ends_sooner(server: Server, attempt: Attempt) -> bool:
    if not server.window or server.kind is ServerKind.OLLAMA:  # Ollama writes on past the end of its window
        return False
    return server.window - attempt.characters // MOST_CHARACTERS_PER_TOKEN <= DEFAULT_OUTPUT_CAP


def _refusal(received: Received) -> Rejection | None:
    """The error, if the cap may be its cause."""
    response = read_response(received)
    if not isinstance(response, Rejection):
        return None
    verdict = classify_response(response)
    if isinstance(verdict, faults.Fault):
        return response if verdict.kind in _MAY_BE_THE_CAP else None
    return response if verdict is Ending.OVERFLOW else None


def _limit_named(refusal: Rejection, below: int) -> int | None:
    verdict = classify_response(refusal)
    if not (isinstance(verdict, faults.Fault) and verdict.kind in _BLAMES_THE_CAP):
        return None
    numbers = map(int, _NUMBER.findall(quote(refusal).replace(",", "")))
    return max((number for number in numbers if number < below), default=None)


def _cap_that_cut(received: Received, window: int | None) -> int | None:
    """Our cap, if it is what ended the reply, and more room might give the answer."""
    if not (output := _output_if_cut(received)):
        return None
    cap = fact_in(output.metadata, DEFAULT_CAP_KEY, int)
    if not cap or _length(output) < 0.9 * cap:  # servers count a little differently from how they cap
        return None
    if window and output.usage and output.usage.total_tokens >= window:
        return None
    text = (reply_text(output) or reasoning_text(output)).encode(errors="replace")
    is_loop = len(zlib.compress(text)) < LOOP_SHARE * len(text)
    return None if is_loop else cap


def _is_no_better(again: Received, cut: Received) -> bool:
    """Whether the second try got no further. With no cap, a host may go back to its own small one."""
    if _refusal(again):
        return True
    new, old = _output_if_cut(again), output_of(cut)
    return bool(new and old and _length(new) <= _length(old))


def _output_if_cut(received: Received) -> ModelOutput | None:
    is_cut = classify_response(read_response(received)) is Ending.CUT
    return output_of(received) if is_cut else None


def _length(output: ModelOutput) -> int:
    """In tokens. With no count, it is the most that the text may hold."""
    return counted_output_tokens(output.usage) if output.usage else len(reply_text(output) + reasoning_text(output))
