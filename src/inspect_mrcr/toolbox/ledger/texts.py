"""A row's question, reply and right answer, and whether that reply earns the scores that it was given."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from inspect_ai.log import EvalSampleSummary, read_eval_log_sample

from inspect_mrcr._util.console import notify, progress
from inspect_mrcr._util.log_archive import BULKY_FIELDS
from inspect_mrcr.log_schema import scores_by_metric
from inspect_mrcr.rules.conversation import Conversation, question_text
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.diagnosis import assess
from inspect_mrcr.scoring.evidence import Answer
from inspect_mrcr.scoring.responses import conversation_in
from inspect_mrcr.toolbox.ledger.records import Result, Status, Texts
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.samples import gold_of

if TYPE_CHECKING:
    from inspect_ai.log import EvalSample
    from inspect_ai.model import ModelOutput
# A spreadsheet may keep only nine digits of a score.
SAME_SCORE = 1e-6


def load_texts(wanted: Sequence[tuple[Run, Result]]) -> None:
    """Gives these results their texts. Those of a saved table have theirs already, if it has any."""
    in_logs = [(run, result) for run, result in wanted if run.logs and result.log and not result.texts]
    if not in_logs:
        return
    unearned = []
    with progress("Reading replies", len(in_logs)) as advance:
        for run, result in in_logs:
            result.texts, is_earned = _read_texts(run, result)
            if not is_earned:
                unearned.append(result)
            advance(1)
    if unearned:
        notify(
            f"Scores that were edited, or that their replies no longer earn: {len(unearned):,}, starting with "
            f"{unearned[0].row} in {unearned[0].log}. A table with those replies would be refused, so regrade the log "
            "with `inspect score` before you publish one."
        )


def _read_texts(run: Run, result: Result) -> tuple[Texts, bool]:
    sample = read_eval_log_sample(result.log, result.row, result.epoch, exclude_fields=BULKY_FIELDS)
    answer = sample.target if isinstance(sample.target, str) else sample.target[0]
    texts = Texts(_question(sample), sample.metadata["random_string_to_prepend"], answer)
    if result.status is not Status.SCORED:
        return texts, True
    score = (sample.scores or {})[result.score_name]
    texts = texts._replace(explanation=score.explanation)
    start = (score.answer or "").removesuffix("…")
    for reply in _possible_replies(sample, result):
        if reply.startswith(start) and not disagreement(run, result, texts._replace(reply=reply)):
            return texts._replace(reply=reply), True
    return texts._replace(reply=sample.output.completion), False


def _question(sample: "EvalSample") -> str:
    """In a task of the user's own, a sample's input is the whole conversation."""
    if isinstance(sample.input, str):
        return sample.input
    return question_text(conversation_in(sample.input), sample.input[-1].text)


def _possible_replies(sample: "EvalSample", result: Result) -> Iterator[str]:
    """A score keeps only the start of the text that was graded. That text is nearly always the sample's completion."""
    yield from _readings(sample.output)
    # What an agent submitted, and a reply that crossed a limit, are only in the events, which are slow to read.
    whole = read_eval_log_sample(result.log, result.row, result.epoch, resolve_attachments=True)
    for event in reversed(whole.events):
        if event.event == "tool" and isinstance(event.result, str):
            yield event.result
        elif event.event == "model":
            yield from _readings(event.output)


def _readings(output: "ModelOutput") -> Iterator[str]:
    """The texts that the scorer may have made of an output, which can have commentary and several parts."""
    yield output.completion
    parts = [] if output.empty else [part.text for part in output.message.content_list if part.type == "text"]
    for start in range(len(parts) + 1):
        yield "".join(parts[start:])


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
    ratio, found, _ = assess(Answer(Ending.FINISHED, texts.reply or ""), texts.answer, texts.prefix, chat, grade)
    if not conversation:
        found.outcome, found.returned_needle = result.diagnosis or found.outcome, result.returned_needle
    asked = chat.question.needle if chat.question else result.asked_needle
    earned = scores_by_metric(ratio, found, asked)
    for metric, score in result.scores.items():
        if not math.isclose(score, earned[metric], abs_tol=SAME_SCORE):
            return f"its {metric} score is {score:.6g}, but its reply earns {earned[metric]:.6g}"
    return None
