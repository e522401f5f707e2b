"""GPT-5.6 and later write every prompt to their cache, and bill a quarter more for it, unless one option is sent.

OpenAI, Azure and OpenRouter all take that option, but a gateway or a deployment may not. A refusal is free.
"""

from dataclasses import replace

from inspect_mrcr.inspect_adapter.attempts import Attempt, Received, Send
from inspect_mrcr.providers.caching import writes_unasked
from inspect_mrcr.runtime.received import output_of, read_response
from inspect_mrcr.scoring import faults
from inspect_mrcr.scoring.classify import Rejection, classify_response

OPTION = "prompt_cache_options"


class ExplicitMode:
    """Sends that option, until the host turns out to refuse it."""

    def __init__(self) -> None:
        self._is_taken: bool | None = None
        self._is_behind_alias = False

    async def send(self, send: Send, attempt: Attempt) -> Received:
        if not self._is_wanted(attempt):
            return await self._send_without(send, attempt)
        body = {OPTION: {"mode": "explicit"}, **(attempt.config.extra_body or {})}
        received = await send(replace(attempt, config=attempt.config.model_copy(update={"extra_body": body})))
        if (output := output_of(received)) and output.usage:
            self._is_taken = True
        if not self._may_refuse_it(received):
            return received
        again = await send(attempt)
        if not self._may_refuse_it(again):
            self._is_taken = False
        return again

    def will_stop_writes(self) -> bool:
        """Whether the run has just learnt that its model needs the option, and has yet to try it."""
        return self._is_behind_alias and self._is_taken is None

    def _is_wanted(self, attempt: Attempt) -> bool:
        """An agent's conversation grows by the turn, so its cache is read."""
        if self._is_taken is False or attempt.tools or attempt.config.cache_prompt is not False:
            return False
        return self._is_behind_alias or writes_unasked(f"/{attempt.model}")

    async def _send_without(self, send: Send, attempt: Attempt) -> Received:
        """Only its reply shows which model a deployment or a gateway's alias stands for."""
        received = await send(attempt)
        output = output_of(received)
        if output and output.usage and output.usage.input_tokens_cache_write:
            self._is_behind_alias |= writes_unasked(f"/{output.model}")
        return received

    def _may_refuse_it(self, received: Received) -> bool:
        response = read_response(received)
        if not isinstance(response, Rejection):
            return False
        if OPTION in str(response.body):
            return True
        verdict = classify_response(response)
        is_unexplained = isinstance(verdict, faults.Fault) and verdict.kind in (faults.SETTING_REFUSED, faults.OTHER)
        return is_unexplained and response.status in (400, 422) and not self._is_taken
