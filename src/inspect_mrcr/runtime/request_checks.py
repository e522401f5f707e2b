"""What a sample's last request and its reply show beside the grade. Nothing here changes the official ratio."""

import json

from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, ScoreMetadata, fact_in
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.outcomes import Ending, Outcome
from inspect_mrcr.runtime.evidence import Answer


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
