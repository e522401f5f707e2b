"""What a sample's last request shows: whether the server read the whole prompt, and why a reply is empty or cut."""

import json

from inspect_ai.solver import TaskState

from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, MAYBE_CUT_KEY, WINDOW_KEY, ScoreMetadata, fact_in
from inspect_mrcr.providers.reported_usage import with_counts
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.outcomes import Ending, Outcome
from inspect_mrcr.rules.prompt_cuts import was_cut
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.scoring.evidence import Answer


def sign_of_a_cut(state: TaskState, answer: Answer, conversation: Conversation) -> str | None:
    """The evidence that the server dropped part of the prompt. It is empty if it didn't, and None with no count."""
    output = answer.request.output if answer.request else state.output
    row_tokens = fact_in(state.metadata, "prompt_tokens", int)
    is_of_a_request = answer.request or "imported_usage" in state.metadata
    if not (is_of_a_request and output.usage and row_tokens and conversation.turns):
        return None
    if MAYBE_CUT_KEY in (output.metadata or {}):  # the server itself has been asked
        return ""
    share_sent = min(1, len(answer.sent) / conversation.length) if answer.request else 1
    sent = round(row_tokens * share_sent)
    counted = with_counts(Usage(output.model, sent), output.usage).prompt
    is_cut = was_cut(
        counted,
        sent if share_sent > 0.9 else sent / 2,  # a solver's own text may take far fewer tokens than the row's
        examples=row_tokens * conversation.turns[0].offset / conversation.length,
        may_be_cached=state.epoch > 1 or bool(state.metadata.get("transcript")),
        window=fact_in(output.metadata, WINDOW_KEY, int),
    )
    return f"The server counted {counted:,} prompt tokens of about {sent:,} sent." if is_cut else ""


def check_request(answer: Answer, prefix: str, conversation: Conversation, found: ScoreMetadata) -> list[str]:
    """Fills in the rest of `found`, and returns the lines to add to the explanation."""
    if found.outcome is Outcome.OUTPUT_CUT and _is_only_reasoning(answer):
        found.cut_in_reasoning = True
    if found.outcome is Outcome.EMPTY_REPLY:
        found.answer_in_reasoning = prefix in answer.reasoning
    if answer.had_tools:
        found.used_tools = True

    lines = ["The answer is in the model's reasoning."] if found.answer_in_reasoning else []
    if not answer.request:
        return lines
    noted = answer.request.output.metadata or {}
    found.needle_visible = _is_visible(conversation, answer.sent)
    if found.needle_visible is False:
        lines.append("That needle was not in the last request.")
    if answer.ending is Ending.CUT and (cap := noted.get(DEFAULT_CAP_KEY)):
        lines.append(f"No --max-tokens was given, and the request was capped at {cap:,} tokens.")
    if noted.get(MAYBE_CUT_KEY):
        found.prompt_cut = True
        lines.append("The reply ran past the end of the window, so the server dropped the start of the prompt.")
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
