"""What a sample's last request shows: whether the server read the whole prompt, and why a reply is empty or cut."""

import json

from inspect_ai.model import ModelOutput
from inspect_ai.solver import TaskState

from inspect_mrcr.log_schema import CUT_KEY, DEFAULT_CAP_KEY, MAYBE_CUT_KEY, USUAL_COUNT_KEY, ScoreMetadata, fact_in
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.grades import after_last_prefix
from inspect_mrcr.rules.outcomes import Ending, Outcome
from inspect_mrcr.rules.prompt_cuts import Cut, PromptCounts, PromptSize, in_view_of_copy
from inspect_mrcr.scoring.evidence import Answer


def check_request(answer: Answer, prefix: str, conversation: Conversation, found: ScoreMetadata) -> list[str]:
    """Fills in the rest of `found`, and returns the lines to add to the explanation."""
    if found.outcome is Outcome.OUTPUT_CUT and _is_only_reasoning(answer):
        found.cut_in_reasoning = True
    if found.outcome is Outcome.EMPTY_REPLY:
        found.answer_in_reasoning = prefix in answer.reasoning
    if answer.had_tools:
        found.used_tools = True

    lines = ["The answer is in the model's reasoning."] if found.answer_in_reasoning else []
    if answer.request:
        found.needle_visible = _is_visible(conversation, answer.sent)
        if found.needle_visible is False:
            lines.append("That needle was not in the last request.")
        cap = fact_in(answer.request.output.metadata, DEFAULT_CAP_KEY, int)
        if cap and answer.ending is Ending.CUT:
            lines.append(f"No --max-tokens was given, and the request was capped at {cap:,} tokens.")
    return lines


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


def note_count(output: ModelOutput, prompt: PromptSize, counts: PromptCounts, window: int | None = None) -> None:
    """Judges a prompt's token count by the run's others, and writes that on the reply for the scorer to read."""
    if not prompt.counted:
        return
    usual = counts.usual_count(prompt)
    output.metadata = {**(output.metadata or {}), CUT_KEY: counts.judge(prompt, usual, window).value}
    if usual:
        output.metadata[USUAL_COUNT_KEY] = usual


def check_for_cut(state: TaskState, answer: Answer, prefix: str, conversation: Conversation) -> tuple[Cut | None, str]:
    """Whether the server dropped part of the prompt, or None if nothing shows that, and a sentence of evidence."""
    if answer.request:
        output, characters = answer.request.output, len(answer.sent)
    elif "imported_usage" in state.metadata:  # it is taken to have been sent the whole row
        output, characters = state.output, conversation.length
    else:
        return None, ""

    cut, evidence = None, ""
    row_tokens = fact_in(state.metadata, "prompt_tokens", int)
    if row_tokens and (counted := counted_prompt_tokens(output.usage)):
        prompt = PromptSize.of_request(characters, conversation.length, row_tokens, counted)
        usual = (output.metadata or {}).get(USUAL_COUNT_KEY)
        noted = fact_in(output.metadata, CUT_KEY, str)
        cut = Cut(noted) if noted else PromptCounts().judge(prompt, usual)
        if cut is not Cut.NONE and (copied_from := _copied_from(answer, prefix, conversation)) is not None:
            cut = in_view_of_copy(cut, copied_from, kept=counted / (usual or prompt.tokens))
        evidence = f"The server counted {counted:,} prompt tokens of about {prompt.tokens:,.0f} sent."
    if cut is Cut.CLEAR and not answer.request:  # whatever made an imported reply may have shortened it on purpose
        cut = Cut.DOUBTFUL
    if cut in (None, Cut.NONE) and (output.metadata or {}).get(MAYBE_CUT_KEY):
        return Cut.DOUBTFUL, "The request reached the end of the window, so the server may have dropped part of it."
    return cut, evidence


def _copied_from(answer: Answer, prefix: str, conversation: Conversation) -> float | None:
    """The share of the prompt that comes before a needle of which the reply is an exact copy."""
    copy = after_last_prefix(answer.text, prefix).strip()
    copied = [needle for needle in conversation.needles if copy and needle.text.strip() == copy]
    if not copied:
        return None
    if not answer.request:
        return copied[-1].offset / conversation.length
    return answer.sent.rindex(copy) / len(answer.sent) if copy in answer.sent else None
