"""A model's server, as far as it says what it is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from inspect_ai.model import ModelOutput

from inspect_mrcr.guard.requests import Received, Request
from inspect_mrcr.log_schema import WINDOW_KEY
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.endings import note_on, output_to_log
from inspect_mrcr.scoring.responses import Rejection

Send = Callable[[Request], Awaitable[Received]]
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

    @property
    def takes_one_at_a_time(self) -> bool:
        return self.kind in ONE_AT_A_TIME

    @property
    def overflow_cure(self) -> str:
        return f"{_LARGER_WINDOW[self.kind]}, then run `mrcr resume LOGS --overflow`."

    def lets_a_reply_pass(self, tokens: int) -> bool:
        return not self.window or self.window > tokens

    async def send(self, request: Request, answer_tokens: int, send: Send) -> Received:
        if self.loaded and self.read_loaded:  # it may have been restarted with other weights, with no fault to show it
            self.loaded = await self.read_loaded() or self.loaded
        received = await send(request)
        if self.window and counted_prompt_tokens(received.output.usage) > self.window:
            self.window = None  # it has just read more than it said it could
        if self.window and self.kind is not ServerKind.LITELLM:  # which knows only what its configuration claims
            note_on(received.output, WINDOW_KEY, self.window)
        return received

    def no_room(self, prompt_tokens: int) -> Received:
        """An overflow, in the form that Inspect's providers give one."""
        words = f"The prompt of {prompt_tokens:,} tokens and its answer exceed the context length of {self.window:,}."
        output = output_to_log(ModelOutput(model=str(self.kind)), Rejection(None, words), Ending.OVERFLOW)
        return Received(Ending.OVERFLOW, output)
