"""How a run's server counts prompts, learnt from its replies, so that the scorer can tell a small cut."""

from inspect_ai.model import ModelOutput

from inspect_mrcr.log_schema import USUAL_COUNT_KEY
from inspect_mrcr.rules.prompt_cuts import PromptSize, prompt_was_cut, usual_count
from inspect_mrcr.runtime.providers.reported_usage import counted_prompt_tokens

# In a shorter request, such as a solver's aside, too much of the count is the chat template's.
LEAST_TOKENS = 1000


class PromptCounts:
    def __init__(self) -> None:
        self._uncut: list[PromptSize] = []

    def note(self, output: ModelOutput, characters: int, tokens: float, has_tools: bool = False) -> None:
        """Writes on the reply what the server would usually count for a request of this size, and learns from it."""
        size = PromptSize(characters, tokens, counted_prompt_tokens(output.usage))
        if usual := usual_count(size, self._uncut):
            output.metadata = {**(output.metadata or {}), USUAL_COUNT_KEY: usual}
        # The definitions of tools are counted too, and are not in the size.
        is_typical = size.tokens >= LEAST_TOKENS and not has_tools
        if is_typical and prompt_was_cut(size, usual, None) is False:
            self._uncut.append(size)
