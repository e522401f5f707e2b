"""A model's server, as far as it says what it is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import StrEnum

from inspect_ai.model import GenerateConfig, ModelOutput

from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, MAYBE_CUT_KEY
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.runtime.classify import Rejection, Reply, classify_response
from inspect_mrcr.runtime.faults import OTHER, OUTPUT_CAP_REFUSED, SETTING_REFUSED, Fault
from inspect_mrcr.runtime.inspect_adapter.attempts import Attempt, Response, output_and_call
from inspect_mrcr.runtime.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.runtime.responses import read_error, read_response

# Room for long reasoning, and at 25 tokens a second it still ends within a client's half hour.
DEFAULT_OUTPUT_CAP = 40_960
MOST_CHARACTERS_PER_TOKEN = 6


class ServerKind(StrEnum):
    OLLAMA = "ollama"
    LLAMA_CPP = "llama.cpp"
    TRANSFORMERS = "transformers"
    VLLM = "vllm"
    SGLANG = "sglang"
    LM_STUDIO = "lm-studio"
    LITELLM = "litellm"  # in front of one of the others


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
    """It refuses a prompt that is too long. A subclass stands for one that would answer it all the same."""

    kind: ServerKind | None = None
    window: int | None = None
    loaded: str | None = None
    """The model that it last said it has loaded."""
    read_loaded: Callable[[], Awaitable[str | None]] | None = None
    is_self_hosted: bool = False
    """Its provider shows that it is the user's own, even if it doesn't say what it is."""

    async def ask_what_is_loaded(self) -> None:
        """It may be restarted with other weights at any time. One that didn't say at the start is not asked again."""
        if self.loaded and self.read_loaded:
            self.loaded = await self.read_loaded() or self.loaded

    async def send(self, attempt: Attempt, answer_tokens: int) -> Response:
        response = await (send_with_cap(attempt) if self._needs_output_cap(attempt) else attempt.send())
        output = output_of(response)
        if output and self.window and counted_prompt_tokens(output.usage) > self.window:
            self.window = None  # it has just read more than it said it could
        return response

    def _needs_output_cap(self, attempt: Attempt) -> bool:
        if attempt.config.max_tokens or not (self.kind or self.is_self_hosted):
            return False
        # Ollama writes on past the end of its window.
        return self.kind is ServerKind.OLLAMA or not window_ends_sooner(attempt, self.window)

    @property
    def overflow_cure(self) -> str:
        return f"{_LARGER_WINDOW[self.kind]}, then run `mrcr resume LOGS --overflow`."

    def _within_window(self, response: Response, answer_tokens: int) -> Response:
        """A reply that ran past the window's end was written without the whole prompt in sight."""
        output = output_of(response)
        if not (output and output.usage and self.window) or output.usage.total_tokens <= self.window:
            return response
        prompt_tokens = counted_prompt_tokens(output.usage)
        if prompt_tokens > self.window:
            return response
        if prompt_tokens + answer_tokens > self.window:
            return overflow(output.model, self._no_room(prompt_tokens))
        # The right answer had room, so to leave the row out would hide a reply that rambled.
        return marked_as_maybe_cut(response)

    def _no_room(self, prompt_tokens: int) -> str:
        return f"The prompt of {prompt_tokens:,} tokens and its answer exceed the context length of {self.window:,}."


def output_of(response: Response) -> ModelOutput | None:
    output, _ = output_and_call(response)
    return output if isinstance(output, ModelOutput) else None


def overflow(model: str, evidence: str) -> ModelOutput:
    """In the form in which Inspect's providers give one."""
    return ModelOutput.from_content(model, evidence, "model_length")


def marked_as_maybe_cut(response: Response) -> Response:
    if output := output_of(response):
        output.metadata = {**(output.metadata or {}), MAYBE_CUT_KEY: True}
    return response


def window_ends_sooner(attempt: Attempt, window: int | None) -> bool:
    return window is not None and window - attempt.characters // MOST_CHARACTERS_PER_TOKEN <= DEFAULT_OUTPUT_CAP


async def send_with_cap(attempt: Attempt) -> Response:
    """Without a cap, a loop would run to the end of the window.

    The cap goes on the request and is no setting of the run, so runs with and without it resume and compare as one.
    Many servers refuse a request if the prompt and the cap don't fit together. Then the window is the cap.
    """
    capped = replace(attempt, config=attempt.config.merge(GenerateConfig(max_tokens=DEFAULT_OUTPUT_CAP)))
    try:
        response = await capped.send()
    except Exception as error:
        if not _may_be_for_the_cap(read_error(error)):
            raise
        return await attempt.send()
    output, call = output_and_call(response)
    if _may_be_for_the_cap(read_response(output, call)):
        return await attempt.send()
    if isinstance(output, ModelOutput):
        output.metadata = {**(output.metadata or {}), DEFAULT_CAP_KEY: DEFAULT_OUTPUT_CAP}
    return response


def _may_be_for_the_cap(response: Reply | Rejection) -> bool:
    verdict = classify_response(response)
    if isinstance(verdict, Fault):
        return verdict.kind in (OUTPUT_CAP_REFUSED, SETTING_REFUSED, OTHER)
    return verdict is Ending.OVERFLOW
