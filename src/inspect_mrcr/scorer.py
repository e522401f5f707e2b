"""A reply as a score: the official ratio, with the reason for it.

It reads the sample and nothing else, so it works in any task, and any log can be regraded.
"""

import anyio.lowlevel
import anyio.to_thread
from inspect_ai.log import transcript
from inspect_ai.scorer import Score, Scorer, Target, scorer
from inspect_ai.solver import TaskState

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.earlier_releases import upgrade_state
from inspect_mrcr.log_schema import QUESTION_ONLY_KEY, RETRY_KEY, ScoreMetadata, fact_in
from inspect_mrcr.metrics import score_metrics
from inspect_mrcr.rules.grades import GRADES, Grade
from inspect_mrcr.rules.outcomes import Ending, Outcome
from inspect_mrcr.scoring.diagnosis import assess
from inspect_mrcr.scoring.errors import QUOTED_LENGTH
from inspect_mrcr.scoring.evidence import NoAnswer, find_answer, row_conversation, sign_of_a_cut

# Enough to recognise a reply by. The sample's output has all of it.
ANSWER_LENGTH = 200
_NEVER_LOADED = (
    "Only the question was sent, since this row's conversation was never loaded: use mrcr_samples() as the dataset "
    "of your own Task, or change ours with task_with(mrcr(), solver=...) and leave its setup in place."
)


class NoAnswerError(RuntimeError):
    pass


@scorer(metrics=score_metrics())
def mrcr_scorer() -> Scorer:
    """The official ratio of the model's own answer, with the reason for it in the score's metadata.

    A sample needs the right answer as its target, and `random_string_to_prepend` in its metadata.
    """

    async def score(state: TaskState, target: Target) -> Score:
        return await score_sample(state, target)

    return score


async def score_sample(state: TaskState, target: Target) -> Score:
    upgrade_state(state, transcript().events)
    gold, prefix, grade = _what_to_grade_by(state, target)
    answer = find_answer(state, gold, prefix)
    if isinstance(answer, NoAnswer):
        if state.metadata.get(RETRY_KEY) and answer.needs_an_error:
            raise NoAnswerError(answer.explanation)
        return Score.unscored(reason=answer.reason, explanation=answer.explanation)
    if answer.ending is Ending.OVERFLOW:
        return _overflow(answer.text[:QUOTED_LENGTH])
    conversation = row_conversation(state)
    if state.metadata.get(QUESTION_ONLY_KEY) and not conversation.turns:
        raise MrcrError(_NEVER_LOADED)
    cut = sign_of_a_cut(state, answer, conversation)
    if cut and answer.request:  # whatever made an imported reply may have shortened its prompt on purpose
        return _overflow(f"The server seems to have answered after dropping a part of it. {cut}")

    # In a thread, because difflib takes half a minute over a model's 2 MB loop. A time limit doesn't cut that short.
    deadline = anyio.current_effective_deadline()
    ratio, found, explanation = await anyio.to_thread.run_sync(assess, answer, gold, prefix, conversation, grade)
    if anyio.current_time() < deadline:
        # Inspect logs a sample that Ctrl-C stops inside its scorer, and loses one that is stopped just after.
        await anyio.lowlevel.checkpoint_if_cancelled()
    found.prompt_cut = found.prompt_cut or (None if cut is None else bool(cut))
    if cut:
        explanation.append(cut)
    return Score(
        value=ratio,
        answer=answer.text if len(answer.text) <= ANSWER_LENGTH else f"{answer.text[:ANSWER_LENGTH]}…",
        explanation="\n".join(explanation),
        metadata=found.logged(),
    )


def _overflow(evidence: str) -> Score:
    return Score.unscored(
        reason=Outcome.CONTEXT_OVERFLOW.value,
        explanation=f"The prompt does not fit the model. {evidence}",
        metadata=ScoreMetadata.of(Outcome.CONTEXT_OVERFLOW).logged(),
    )


def _what_to_grade_by(state: TaskState, target: Target) -> tuple[str, str, Grade]:
    prefix = fact_in(state.metadata, "random_string_to_prepend", str)
    grade = str(state.metadata.get("grade", "openai"))
    if not prefix:
        need = "the prefix that its question asks for, as text, in metadata['random_string_to_prepend']"
    elif len(target) != 1 or not target.text:
        need = "one right answer, with its prefix, as its target"
    elif grade not in GRADES:
        need = f"{' or '.join(GRADES)} in metadata['grade'], or no such key"
    else:
        return target.text, prefix, GRADES[grade]
    raise MrcrError(f"Sample {state.sample_id} can't be graded: it needs {need}.")
