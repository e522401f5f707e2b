"""A model's server, as far as it says what it is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from inspect_ai.model import ModelOutput

from inspect_mrcr.inspect_adapter.attempts import Attempt, Received, Send
from inspect_mrcr.log_schema import MAYBE_CUT_KEY
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.runtime.received import output_of

# On these, further requests would only queue, share one window or pad each other.
ONE_AT_A_TIME = (ServerKind.OLLAMA, ServerKind.LLAMA_CPP, ServerKind.TRANSFORMERS)
_LARGER_WINDOW = {
    None: "If you can raise its window",
    ServerKind.OLLAMA: "If the model was trained for more, restart Ollama with a larger OLLAMA_CONTEXT_LENGTH",
    ServerKind.LLAMA_CPP: "If the model was trained for more, restart llama-server with a larger -c and -np 1",
    ServerKind.VLLM: "If the model allows more, restart vLLM with a larger --max-model-len",
    ServerKind.SGLANG: "If the model allows more, restart SGLang with a larger --context-length",
    ServerKind.LM_STUDIO: "If the model allows more, load it in LM Studio with a larger context length",
    ServerKind.LITELLM: "If the model allows more, give the server behind LiteLLM a larger window",
}


@dataclass
class Server:
    """A server that refuses a prompt which is too long. The subclasses are for those that would answer it."""

    kind: ServerKind | None = None
    window: int | None = None
    loaded: str | None = None
    """The model that it last said it has loaded."""
    read_loaded: Callable[[], Awaitable[str | None]] | None = None
    is_self_hosted: bool = False
    """Its provider shows that it is the user's own, even if it doesn't say what it is."""

    @property
    def is_users_own(self) -> bool:
        return bool(self.kind or self.is_self_hosted)

    async def ask_what_is_loaded(self) -> None:
        """It may be restarted with other weights between two requests, with no fault to show it."""
        if self.loaded and self.read_loaded:
            self.loaded = await self.read_loaded() or self.loaded

    async def send(self, attempt: Attempt, answer_tokens: int, send: Send) -> Received:
        response = await send(attempt)
        output = output_of(response)
        if output and self.window and counted_prompt_tokens(output.usage) > self.window:
            self.window = None  # it has just read more than it said it could
        return response

    @property
    def overflow_cure(self) -> str:
        return f"{_LARGER_WINDOW[self.kind]}, then run `mrcr resume LOGS --overflow`."

    def _within_window(self, response: Received, answer_tokens: int) -> Received:
        """Makes an overflow of a reply that ran past the window, or marks it, since the prompt's start was lost."""
        output = output_of(response)
        if not (output and output.usage and self.window) or output.usage.total_tokens < self.window:
            return response
        prompt_tokens = counted_prompt_tokens(output.usage)
        if prompt_tokens > self.window:
            return response
        if prompt_tokens + answer_tokens > self.window:
            return overflow(output.model, self._no_room(prompt_tokens))
        if output.usage.total_tokens == self.window:
            return response
        # The right answer had room, so to leave the row out would hide a reply that rambled.
        return marked_as_maybe_cut(response)

    def _no_room(self, prompt_tokens: int) -> str:
        return f"The prompt of {prompt_tokens:,} tokens and its answer exceed the context length of {self.window:,}."


def overflow(model: str, evidence: str) -> Received:
    """An overflow, in the form that Inspect's providers give one."""
    return Received(ModelOutput.from_content(model, evidence, "model_length"))


def marked_as_maybe_cut(response: Received) -> Received:
    if output := output_of(response):
        output.metadata = {**(output.metadata or {}), MAYBE_CUT_KEY: True}
    return response
