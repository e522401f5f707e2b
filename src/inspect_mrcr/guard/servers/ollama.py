"""Ollama drops a long chat's oldest messages, and answers as if nothing had happened.

Its token count doesn't show that. Its own chat endpoint can be told not to truncate, and then says if a prompt fits.
"""

from dataclasses import replace
from typing import Any

from inspect_ai.model import ModelOutput

from inspect_mrcr.guard.requests import Received, Request
from inspect_mrcr.guard.servers.address import Address, as_window, listed
from inspect_mrcr.guard.servers.server import Send, Server
from inspect_mrcr.log_schema import MAYBE_CUT_KEY
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.answerers import as_name
from inspect_mrcr.rules.bins import short_count
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.endings import note_on, quote
from inspect_mrcr.scoring.faults import UNCONFIRMED_FIT, Fault
from inspect_mrcr.scoring.responses import Rejection

LOADING_SECONDS, READING_SECONDS = 600, 7200
CHARACTERS_PER_TOKEN = 4
# A chat template adds no more than this to a message.
FRAMING_TOKENS = 32


class Ollama(Server):
    def __init__(self, address: Address, name: str, running: dict[str, Any], trained_window: int | None) -> None:
        window = as_window(running.get("context_length"))
        super().__init__(ServerKind.OLLAMA, window, as_name(running.get("digest")), self._read_digest)
        self._address, self._name, self._trained_window = address, name, trained_window

    def lets_a_reply_pass(self, tokens: int) -> bool:
        return True  # it writes on past the end of its window

    async def send(self, request: Request, answer_tokens: int, send: Send) -> Received:
        # A refusal costs nothing, but a prompt that fits is read in full. So only a likely overflow is tried first.
        is_tried_first = bool(self.window and request.characters > CHARACTERS_PER_TOKEN * self.window)
        if is_tried_first and (refusal := await self._refusal_without_truncation(request)):
            return refusal
        received = await super().send(request, answer_tokens, send)
        if not received.is_answer:
            return received
        usage = received.output.usage
        counted = counted_prompt_tokens(usage)
        needs_trying = not is_tried_first and self._may_have_dropped_messages(request, counted)
        if needs_trying and (refusal := await self._refusal_without_truncation(request)):
            return refusal

        if usage and self.window:
            if usage.total_tokens >= self.window and counted + answer_tokens > self.window:
                return self.no_room(counted)
            # Where the right answer had room, to leave the row out would hide a reply that rambled past the window.
            note_on(received.output, MAYBE_CUT_KEY, usage.total_tokens > self.window)
        return received

    def _may_have_dropped_messages(self, request: Request, counted: int) -> bool:
        """It drops no more than it must, so a cut prompt ends within one message of the window."""
        longest = max(len(message.text.encode(errors="replace")) for message in request.messages)
        return not counted or not self.window or counted + longest + FRAMING_TOKENS > self.window

    async def _refusal_without_truncation(self, request: Request) -> Received | None:
        """None only if Ollama has read the whole prompt."""
        messages = [{"role": message.role, "content": message.text} for message in request.messages]
        trial = {"model": self._name, "messages": messages, "stream": False, "truncate": False}
        answer = await self._address.post("/api/chat", trial | {"options": {"num_predict": 1}}, READING_SECONDS)
        if "done" in answer:
            return None
        rejection = Rejection(None, answer or "nothing")
        refusal = Received.of(rejection, ModelOutput(model=self._name))
        ending = Ending.OVERFLOW if refusal.ending is Ending.OVERFLOW else Fault(UNCONFIRMED_FIT, quote(rejection))
        return replace(refusal, ending=ending, is_rejection=False)  # no other form of the request would help

    async def _read_digest(self) -> str | None:
        return as_name((await _running(self._address, self._name)).get("digest"))

    @property
    def overflow_cure(self) -> str:
        if not (self.window and self._trained_window):
            return super().overflow_cure
        if self.window < self._trained_window:
            return (
                f"Restart Ollama with a larger OLLAMA_CONTEXT_LENGTH (this model takes up to {self._trained_window}), "
                "then run `mrcr resume LOGS --overflow`."
            )
        return (
            f"This model was trained for {self.window:,} tokens, and Ollama serves no more. Choose another model, or "
            f"run only the rows that fit, with -T bins=0-{short_count(self.window)}."
        )


async def load_ollama(address: Address, name: str) -> Ollama:
    """It tells the window only of a model that is loaded, and a chat with no messages loads one."""
    await address.post("/api/chat", {"model": name, "messages": []}, LOADING_SECONDS)
    running = await _running(address, name)
    facts = (await address.post("/api/show", {"model": name})).get("model_info")
    trained = facts.get(f"{facts.get('general.architecture')}.context_length") if isinstance(facts, dict) else None
    return Ollama(address, name, running, as_window(trained))


async def _running(address: Address, name: str) -> dict[str, Any]:
    names = (name.lower(), f"{name.lower()}:latest")
    models = listed(await address.get("/api/ps"), "models")
    return next((model for model in models if str(model.get("name")).lower() in names), {})
