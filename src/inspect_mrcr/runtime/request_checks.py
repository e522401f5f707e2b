"""What a sample's last request and its reply show beside the grade. Nothing here changes the official ratio."""

import json

from inspect_ai.model import ModelOutput
from inspect_ai.solver import TaskState

from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, MAYBE_CUT_KEY, USUAL_COUNT_KEY, ScoreMetadata, fact_in
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.grades import after_last_prefix
from inspect_mrcr.rules.outcomes import Ending, Outcome
from inspect_mrcr.rules.prompt_cuts import PromptSize, prompt_was_cut, tokens_of_part, usual_count
from inspect_mrcr.runtime.evidence import Answer
from inspect_mrcr.runtime.providers.reported_usage import counted_prompt_tokens

# In a shorter request, such as a solver's aside, too much of the count is the chat template's.
LEAST_TOKENS = 1000


class PromptCounts:
    """How a run's server counts prompts, learnt from its replies, so that the scorer can tell a small cut."""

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


def check_request(
    state: TaskState, answer: Answer, prefix: str, conversation: Conversation, found: ScoreMetadata
) -> list[str]:
    """Fills in the rest of `found`, and returns the lines to add to the explanation."""
    if found.outcome is Outcome.OUTPUT_CUT and _is_only_reasoning(answer):
        found.cut_in_reasoning = True
    if found.outcome is Outcome.EMPTY_REPLY:
        found.answer_in_reasoning = prefix in answer.reasoning
    if answer.had_tools:
        found.used_tools = True

    lines = ["The answer is in the model's reasoning."] if found.answer_in_reasoning else []
    copy = after_last_prefix(answer.text, prefix).strip()
    copied = [needle for needle in conversation.needles if copy and needle.text.strip() == copy]
    if answer.request:
        output = answer.request.output
        sent = "".join(message.text for message in answer.request.input)
        found.needle_visible = _is_visible(conversation, sent)
        if found.needle_visible is False:
            lines.append("That needle was not in the last request.")
        copied_from = sent.rindex(copy) / len(sent) if copied and copy in sent else None
        lines += _check_for_cut(state, output, len(sent), conversation, copied_from, found)
        cap = fact_in(output.metadata, DEFAULT_CAP_KEY, int)
        if cap and answer.ending is Ending.CUT:
            lines.append(f"With no --max-tokens, the output of your own server is capped at {cap:,} tokens.")
    elif "imported_usage" in state.metadata:  # it is taken to have been sent the whole row
        copied_from = copied[-1].offset / conversation.length if copied else None
        lines += _check_for_cut(state, state.output, conversation.length, conversation, copied_from, found)
    return lines


def _check_for_cut(
    state: TaskState,
    output: ModelOutput,
    characters: int,
    conversation: Conversation,
    copied_from: float | None,
    found: ScoreMetadata,
) -> list[str]:
    if row_tokens := fact_in(state.metadata, "prompt_tokens", int):
        tokens = tokens_of_part(characters, conversation.length, row_tokens)
        size = PromptSize(characters, tokens, counted_prompt_tokens(output.usage))
        found.prompt_cut = prompt_was_cut(size, _usual_count(state, output), copied_from)
        if found.prompt_cut:
            return [f"The server counted {size.counted:,} prompt tokens of about {size.tokens:,.0f} sent."]
    if (output.metadata or {}).get(MAYBE_CUT_KEY):
        found.prompt_cut = True
        return ["The request reached the end of the window, so the server may have dropped part of it."]
    return []


def _usual_count(state: TaskState, output: ModelOutput) -> float | None:
    """Up to release 0.3, it was kept in the sample's store."""
    usual: float | None = (output.metadata or {}).get(USUAL_COUNT_KEY) or state.store.get(USUAL_COUNT_KEY)
    return usual


def _is_only_reasoning(answer: Answer) -> bool:
    if answer.text.strip():  # Inspect removes reasoning that was finished, so a tag that is left was never closed
        return answer.text.lstrip().startswith("<think>")
    # With no text at all, the reasoning was hidden. Spaces alone are a reply that rambled.
    return bool(answer.reasoning) or not answer.text


def _is_visible(conversation: Conversation, sent: str) -> bool | None:
    if conversation.wanted is None:
        return None
    needle = conversation.wanted.text.strip()
    # A tool may have returned it as JSON.
    return needle in sent or any(json.dumps(needle, ensure_ascii=escape)[1:-1] in sent for escape in (True, False))
