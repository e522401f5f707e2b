"""Whether a reply earns the scores that a log or a table gives it."""

import math

from inspect_ai.log import EvalSampleSummary

from inspect_mrcr.log_schema import ScoreMetadata, scores_by_metric
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.outcomes import Ending, assess
from inspect_mrcr.toolbox.ledger.records import Result, Texts
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.samples import gold_of

# A spreadsheet may keep only nine digits of a score.
SAME_SCORE = 1e-6


def disagreement(run: Run, result: Result, texts: Texts, conversation: Conversation | None = None) -> str | None:
    """How a scored result differs from what its reply earns. Only the conversation shows which needle that is."""
    if "official" not in result.scores:
        return "it has no official score"
    # The hash is of the answer as a summary has it, which is cut if it is long.
    summary = EvalSampleSummary(id=result.row, epoch=result.epoch, input="", target=texts.answer)
    if result.gold and result.gold != gold_of(summary.target):
        return "its answer is not the one that it was graded by"
    grade = GRADES[run.settings.measurement.lab_protocol.grade]
    chat = conversation or Conversation(None, [], 0)
    assessed = assess(texts.reply or "", "", Ending.FINISHED, texts.answer, texts.prefix, chat, grade)
    found = ScoreMetadata.of(assessed)
    if not conversation:
        found.outcome, found.returned_needle = result.diagnosis or found.outcome, result.returned
    asked = chat.question.needle if chat.question else result.asked
    earned = scores_by_metric(assessed.ratio, found, asked)
    for metric, score in result.scores.items():
        if not math.isclose(score, earned[metric], abs_tol=SAME_SCORE):
            return f"its {metric} score is {score:.6g}, but its reply earns {earned[metric]:.6g}"
    return None
