"""The official ratio with its diagnosis. Both need only what the log holds, so any log can be regraded."""

from typing import Any

from inspect_ai.event import ModelEvent
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage
from inspect_ai.scorer import Score, Scorer, Target, scorer
from inspect_ai.solver import TaskState

from inspect_mrcr.data.model_facts import counted_prompt_tokens
from inspect_mrcr.data.record import SCORER
from inspect_mrcr.evaluation.faults import QUOTED_LENGTH
from inspect_mrcr.evaluation.guard import is_overflow
from inspect_mrcr.evaluation.metrics import OUTCOME_METRICS, SCORE_METRICS
from inspect_mrcr.evaluation.watch import SELECTED_KEY
from inspect_mrcr.rules.conversation import Conversation, Message, read_conversation
from inspect_mrcr.rules.grades import GRADES, exact_match
from inspect_mrcr.rules.outcomes import Outcome, diagnose, prompt_was_cut, show_whitespace

_STOPS = {
    "content_filter": Outcome.REFUSED,
    "max_tokens": Outcome.OUTPUT_CUT,
    "model_length": Outcome.OUTPUT_CUT,
}
_REMARKS = {Outcome.REFUSED: "The model refused.", Outcome.OUTPUT_CUT: "The reply was cut off."}


@scorer(metrics=SCORE_METRICS)
def mrcr_scorer() -> Scorer:
    """The official ratio, with `exact_match`, `lenient`, `outcome`, `returned_needle` and `prompt_cut`."""

    async def score(state: TaskState, target: Target) -> Score:
        return _score(state, target.text)

    return score


@scorer(metrics=OUTCOME_METRICS)
def mrcr_outcome() -> Scorer:
    """The viewer's columns, and the count of unscored rows, which Inspect hides from `mrcr_scorer`'s metrics."""

    async def score(state: TaskState, target: Target) -> Score | None:
        official = (state.scores or {}).get(SCORER) or _score(state, target.text)
        found, sample = official.metadata or {}, state.metadata
        if "outcome" not in found:
            return None
        return Score(
            value={"bin": sample["bin"], "length": sample["prompt_tokens"], "outcome": found["outcome"]},
            metadata={"selected": state.store.get(SELECTED_KEY), "prompt_cut": found["prompt_cut"]},
        )

    return score


def _score(state: TaskState, answer: str) -> Score:
    output, prefix = state.output, state.metadata["random_string_to_prepend"]
    if output.empty and not output.completion:
        return Score.unscored(reason="no_response", explanation="An error or a limit came before any reply.")
    if is_overflow(output):
        nothing = dict.fromkeys(("exact_match", "lenient", "returned_needle", "prompt_cut"))
        return Score.unscored(
            reason=Outcome.CONTEXT_OVERFLOW.value,
            explanation=f"The prompt does not fit the model. {output.completion[:QUOTED_LENGTH]}",
            metadata={**nothing, "outcome": Outcome.CONTEXT_OVERFLOW.value},
        )

    grade, reply = GRADES[state.metadata["grade"]], output.completion
    ratio = grade.official(reply, answer, prefix)
    opens_with_hash = grade.opens_with_hash(reply, prefix)
    diagnosis = diagnose(reply, answer, prefix, _conversation(state))
    outcome, lines = diagnosis.outcome, [diagnosis.explanation]
    if not opens_with_hash:
        outcome = Outcome.MISSING_PREFIX
        lines.append(f"The reply starts with {show_whitespace(reply)}, not with the hash.")
    if not output.empty and output.stop_reason in _STOPS:
        outcome = _STOPS[output.stop_reason]
        lines.append(_REMARKS[outcome])

    sent, reported = state.metadata["prompt_tokens"], counted_prompt_tokens(output.usage)
    if prompt_cut := prompt_was_cut(sent, reported):
        lines.append(f"The server counted {reported:,} prompt tokens of about {sent:,} sent.")
    hash_only_at_start = reply.rfind(prefix) == 0  # then the two ratios are one and the same
    found: dict[str, Any] = {
        "exact_match": exact_match(reply, answer),
        "lenient": ratio if hash_only_at_start else max(ratio, grade.ungated(reply, answer, prefix)),
        "outcome": outcome.value,
        "returned_needle": diagnosis.returned_needle,
        "prompt_cut": prompt_cut,
    }
    if grade.has_strict_reading:
        found["strict"] = ratio if opens_with_hash else 0.0
    return Score(value=ratio, explanation="\n".join(lines), metadata=found)


def _conversation(state: TaskState) -> Conversation:
    conversation = conversation_in(state.messages)
    if conversation.wanted:
        return conversation
    # A slim log keeps the prompt only in the model's event.
    prompts = (event.input for event in transcript().events if isinstance(event, ModelEvent))
    return conversation_in(next(prompts, []))


def conversation_in(messages: list[ChatMessage]) -> Conversation:
    return read_conversation([Message(message.role, message.text) for message in messages])
