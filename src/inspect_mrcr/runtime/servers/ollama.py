"""Ollama drops a long chat's oldest messages, and answers as if nothing had happened.

Its token count doesn't show that. Its own chat endpoint can be told not to truncate, and then says if a prompt fits.
"""

from typing import Any

from inspect_mrcr.inspect_adapter.attempts import Attempt, Received, Send
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.answerers import as_name
from inspect_mrcr.rules.bins import short_count
from inspect_mrcr.runtime.received import output_of
from inspect_mrcr.runtime.servers.address import Address, as_window, listed
from inspect_mrcr.runtime.servers.server import Server, marked_as_maybe_cut, overflow

LOADING_SECONDS, READING_SECONDS = 600, 7200
CHARACTERS_PER_TOKEN = 4
# A chat template adds no more than this to a message.
FRAMING_TOKENS = 32
_TOO_LONG = "exceeds the context length"


class Ollama(Server):
    def __init__(self, address: Address, name: str, running: dict[str, Any], trained_window: int | None) -> None:
        window = as_window(running.get("context_length"))
        super().__init__(ServerKind.OLLAMA, window, as_name(running.get("digest")), self._read_digest)
        self._address, self._name, self._trained_window = address, name, trained_window

    async def _read_digest(self) -> str | None:
        return as_name((await _running(self._address, self._name)).get("digest"))

    async def send(self, attempt: Attempt, answer_tokens: int, send: Send) -> Received:
        # A refusal costs nothing, but a prompt that fits is read in full. So only a likely overflow is tried first.
        response = None
        if not self.window or attempt.characters <= CHARACTERS_PER_TOKEN * self.window:
            response = await super().send(attempt, answer_tokens, send)
            if not self._may_have_dropped_messages(attempt, response):
                return self._within_window(response, answer_tokens)

        trial = await self._try_untruncated(attempt)
        if _TOO_LONG in str(trial.get("error")):
            return overflow(attempt.model, f"Ollama would cut it: {trial['error']}")
        response = response or await super().send(attempt, answer_tokens, send)
        response = self._within_window(response, answer_tokens)
        if "done" not in trial and self._may_have_dropped_messages(attempt, response):
            return marked_as_maybe_cut(response)
        return response

    def _may_have_dropped_messages(self, attempt: Attempt, response: Received) -> bool:
        """It drops no more than it must, so a cut prompt ends within one message of the window."""
        output = output_of(response)
        if not output:
            return False
        counted = counted_prompt_tokens(output.usage)
        longest = max(len(message.text.encode(errors="replace")) for message in attempt.messages)
        return not counted or not self.window or counted + longest + FRAMING_TOKENS > self.window

    async def _try_untruncated(self, attempt: Attempt) -> dict[str, object]:
        messages = [{"role": message.role, "content": message.text} for message in attempt.messages]
        request = {"model": self._name, "messages": messages, "stream": False, "truncate": False}
        return await self._address.post("/api/chat", request | {"options": {"num_predict": 1}}, READING_SECONDS)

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
