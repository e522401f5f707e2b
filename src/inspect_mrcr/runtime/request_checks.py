"""What a sample's last request and its reply show beside the grade. Nothing here changes the official ratio."""

import json

from inspect_ai.event import ModelEvent
from inspect_ai.solver import TaskState

from inspect_mrcr.log_schema import MAYBE_CUT_KEY, USUAL_COUNT_KEY, ScoreMetadata, fact_in
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.grades import after_last_prefix
from inspect_mrcr.rules.outcomes import Ending, Outcome
from inspect_mrcr.rules.prompt_cuts import PromptSize, prompt_was_cut
from inspect_mrcr.runtime.evidence import Answer
from inspect_mrcr.runtime.providers.model_facts import counted_prompt_tokens


def check_request(
    state: TaskState, answer: Answer, prefix: str, conversation: Conversation, found: ScoreMetadata
) -> list[str]:
    """Fills in the rest of `found`, and returns the lines to add to the explanation."""
    if answer.ending is Ending.CUT and _is_only_reasoning(answer):
        found.cut_in_reasoning = True
    if found.outcome is Outcome.EMPTY_REPLY:
        found.answer_in_reasoning = prefix in answer.reasoning
    if answer.had_tools:
        found.used_tools = True
    if not answer.request:
        return []

    lines = []
    sent = "".join(message.text for message in answer.request.input)
    found.needle_visible = _is_visible(conversation, sent)
    if found.needle_visible is False:
        lines.append("That needle was not in the last request.")
    if row_tokens := fact_in(state.metadata, "prompt_tokens", int):
        counted = counted_prompt_tokens(answer.request.output.usage)
        size = PromptSize.of_part(len(sent), conversation.length, row_tokens, counted)
        copied_from = _copied_from(answer.text, prefix, conversation, sent)
        found.prompt_cut = prompt_was_cut(size, _usual_count(state, answer.request), copied_from)
        if found.prompt_cut:
            lines.append(f"The server counted {size.counted:,} prompt tokens of about {size.tokens:,.0f} sent.")
    if not found.prompt_cut and (answer.request.output.metadata or {}).get(MAYBE_CUT_KEY):
        found.prompt_cut = True
        lines.append("The request reached the end of the window, so the server may have dropped part of it.")
    return lines


def _usual_count(state: TaskState, request: ModelEvent) -> float | None:
    """Up to release 0.3, it was kept in the sample's store."""
    usual: float | None = (request.output.metadata or {}).get(USUAL_COUNT_KEY) or state.store.get(USUAL_COUNT_KEY)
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


def _copied_from(reply: str, prefix: str, conversation: Conversation, sent: str) -> float | None:
    copy = after_last_prefix(reply, prefix).strip()
    if copy and any(needle.text.strip() == copy for needle in conversation.needles) and copy in sent:
        return sent.rindex(copy) / len(sent)
    return None
