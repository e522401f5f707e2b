"""The one result that a file has for each row."""

from dataclasses import dataclass

from inspect_ai.model import ModelOutput

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.commands.grade.replies import FoundReply
from inspect_mrcr.commands.grade.responses import judged
from inspect_mrcr.ledger.records import Key
from inspect_mrcr.runtime.faults import Fault
from inspect_mrcr.runtime.prompt_counts import PromptCounts
from inspect_mrcr.runtime.referee import CLEARLY_LONGER


@dataclass(frozen=True)
class Imported:
    reply: FoundReply
    result: ModelOutput | Fault

    @property
    def is_answer(self) -> bool:
        return isinstance(self.result, ModelOutput) and self.result.stop_reason != "model_length"


async def judge_replies(matched: dict[Key, list[FoundReply]], lengths: dict[str, int]) -> dict[Key, Imported]:
    """Rows for which the file has nothing are left out."""
    results = {}
    for key, replies in matched.items():
        tries = [await _judge(reply) for reply in replies if reply.response is not None]
        answers = [each for each in tries if each.is_answer]
        if len(answers) > 1:
            raise MrcrError(
                f"{answers[1].reply.where} answers {key[0]}, and so does {answers[0].reply.where}. "
                "Keep one, or add a column epoch."
            )
        if tries:
            results[key] = (answers or tries)[-1]
    # As in a live run, an overflow is not believed of a row that is clearly shorter than one that was answered.
    longest = max((lengths[row] for (row, _), each in results.items() if _shows_that_it_fitted(each)), default=0)
    for key, each in results.items():
        if not each.is_answer and longest > CLEARLY_LONGER * lengths[key[0]]:
            results[key] = await _judge(each.reply, longer_was_answered=True)
    return results


def note_usual_counts(results: dict[Key, Imported], prompt_tokens: dict[str, int]) -> None:
    """As in a live run, the shorter rows show how the server counts, so that the scorer can tell a small cut."""
    counts = PromptCounts()
    for row, epoch in sorted(results, key=lambda key: prompt_tokens[key[0]]):
        if isinstance(output := results[row, epoch].result, ModelOutput):
            counts.note(output, characters=prompt_tokens[row], tokens=prompt_tokens[row])


def _shows_that_it_fitted(imported: Imported) -> bool:
    return imported.is_answer and getattr(imported.result, "stop_reason", None) != "content_filter"


async def _judge(reply: FoundReply, longer_was_answered: bool = False) -> Imported:
    if isinstance(reply.response, ModelOutput | Fault):
        return Imported(reply, reply.response)
    result = await judged(reply.response or {}, reply.where, longer_was_answered)
    if isinstance(result, ModelOutput) and not reply.has_usage:
        result.usage = None
    return Imported(reply, result)
