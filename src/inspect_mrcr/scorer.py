"""The official ratio with its diagnosis. Both need only what the log holds, so any log can be regraded."""

import json
from typing import Any

import anyio.to_thread
from inspect_ai.scorer import Score, Scorer, Target, scorer
from inspect_ai.solver import TaskState

from inspect_mrcr.log_schema import NOT_OWN, SCORER, SELECTED_KEY, SampleMetadata, ScoreMetadata
from inspect_mrcr.metrics import OUTCOME_METRICS, SCORE_METRICS
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.outcomes import Ending, Outcome, assess
from inspect_mrcr.rules.prompt_cuts import PromptSize, prompt_was_cut, usual_count
from inspect_mrcr.runtime.evidence import Answer, NoAnswer, find_answer, row_conversation
from inspect_mrcr.runtime.judge import QUOTED_LENGTH
from inspect_mrcr.runtime.providers.model_facts import counted_prompt_tokens
from inspect_mrcr.runtime.providers.servers.server import MAYBE_CUT_KEY
from inspect_mrcr.runtime.watch import current_run

USUAL_COUNT_KEY = "mrcr:usual_count"


class NoAnswerError(RuntimeError):
    pass


@scorer(metrics=SCORE_METRICS)
def mrcr_scorer() -> Scorer:
    """The official ratio of the model's own answer, with the reason for it in the score's metadata."""

    async def score(state: TaskState, target: Target) -> Score:
        return await _score(state, target.text)

    return score


@scorer(metrics=OUTCOME_METRICS)
def mrcr_outcome() -> Scorer:
    """The viewer's columns, and the count of unscored rows, which Inspect hides from `mrcr_scorer`'s metrics."""

    async def score(state: TaskState, target: Target) -> Score | None:
        official = (state.scores or {}).get(SCORER) or await _score(state, target.text)
        found, sample = official.metadata or {}, SampleMetadata(**state.metadata)
        if not found and official.reason != NOT_OWN:
            return None
        return Score(
            value={"bin": sample.bin, "length": sample.prompt_tokens, "outcome": found.get("outcome", NOT_OWN)},
            metadata={"selected": state.store.get(SELECTED_KEY), "prompt_cut": found.get("prompt_cut")},
        )

    return score


async def _score(state: TaskState, gold: str) -> Score:
    sample = SampleMetadata(**state.metadata)
    answer = find_answer(state, gold, sample.random_string_to_prepend)
    if isinstance(answer, NoAnswer):
        # In a run, only an error gets the row run again. In a regrade it would stop all the others.
        if current_run() and not answer.is_logged_as_error and answer.reason != NOT_OWN:
            raise NoAnswerError(answer.explanation)
        return Score.unscored(reason=answer.reason, explanation=answer.explanation)
    if answer.ending is Ending.OVERFLOW:
        return _overflow(answer.text[:QUOTED_LENGTH])
    return await _grade(state, sample, answer, gold)


def _overflow(evidence: str) -> Score:
    blanks: dict[str, Any] = dict.fromkeys(
        ("exact_match", "lenient", "returned_needle", "prompt_cut", "needle_visible")
    )
    return Score.unscored(
        reason=Outcome.CONTEXT_OVERFLOW.value,
        explanation=f"The prompt does not fit the model. {evidence}",
        metadata=ScoreMetadata(outcome=Outcome.CONTEXT_OVERFLOW, **blanks).logged(),
    )


async def _grade(state: TaskState, sample: SampleMetadata, answer: Answer, gold: str) -> Score:
    prefix = sample.random_string_to_prepend
    conversation, grade = row_conversation(state), GRADES[sample.grade]
    # In a thread, because difflib takes half a minute over a model's 2 MB loop.
    result = await anyio.to_thread.run_sync(assess, answer.text, answer.ending, gold, prefix, conversation, grade)
    lines = [result.explanation]
    found = ScoreMetadata(
        exact_match=result.exact_match,
        lenient=result.lenient,
        outcome=result.outcome,
        returned_needle=result.returned_needle,
        prompt_cut=None,
        needle_visible=None,
    )
    if answer.request:
        sent = "".join(message.text for message in answer.request.input)
        found.needle_visible = _is_visible(conversation, sent)
        if found.needle_visible is False:
            lines.append("That needle was not in the last request.")
        tokens = sample.prompt_tokens * len(sent) / max(1, conversation.length)
        size = PromptSize(len(sent), tokens, counted_prompt_tokens(answer.request.output.usage))
        found.prompt_cut = _was_cut(state, answer, size, _copied_from(answer.text, prefix, conversation, sent))
        if found.prompt_cut:
            lines.append(f"The server counted {size.counted:,} prompt tokens of about {size.tokens:,.0f} sent.")
        elif (answer.request.output.metadata or {}).get(MAYBE_CUT_KEY):
            found.prompt_cut = True
            lines.append("The request reached the end of the window, so the server may have dropped part of it.")
    if answer.ending is Ending.CUT and _is_only_reasoning(answer):
        found.cut_in_reasoning = True
    if result.strict is not None:
        found.strict = result.strict
    if result.outcome is Outcome.EMPTY_REPLY:
        found.answer_in_reasoning = prefix in answer.reasoning
    if answer.had_tools:
        found.used_tools = True
    return Score(value=result.ratio, explanation="\n".join(lines), metadata=found.logged())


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
    copy = reply.rpartition(prefix)[2].strip()
    if copy and any(needle.text.strip() == copy for needle in conversation.needles) and copy in sent:
        return sent.rindex(copy) / len(sent)
    return None


def _was_cut(state: TaskState, answer: Answer, size: PromptSize, copied_from: float | None) -> bool | None:
    run = current_run()
    # Kept in the sample, since a regrade sees one row at a time.
    if run and (usual := usual_count(size, run.uncut_prompts)):
        state.store.set(USUAL_COUNT_KEY, usual)
    usual = state.store.get(USUAL_COUNT_KEY)
    # The definitions of tools are counted too, and are not in the size.
    if run and size.characters and not answer.had_tools and prompt_was_cut(size, usual, None) is False:
        run.uncut_prompts.append(size)
    return prompt_was_cut(size, usual, copied_from)
