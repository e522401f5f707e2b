"""How the request behind each imported reply ended, by the rules of a live run."""

from dataclasses import dataclass

from inspect_ai.model import ModelOutput

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.scoring.faults import DOUBTFUL_OVERFLOW, Fault
from inspect_mrcr.scoring.responses import CLEARLY_LONGER
from inspect_mrcr.scoring.saved import Saved, read_saved
from inspect_mrcr.toolbox.replies.reply_files import FoundReply


@dataclass(frozen=True)
class Imported:
    reply: FoundReply
    result: ModelOutput | Fault

    @property
    def is_answer(self) -> bool:
        return isinstance(self.result, ModelOutput) and self.result.stop_reason != "model_length"


async def result_of_each_row(matched: dict[Key, list[FoundReply]], lengths: dict[str, int]) -> dict[Key, Imported]:
    """Rows for which the file has nothing are left out."""
    results = {}
    for key, replies in matched.items():
        tries = [await _imported(reply) for reply in replies if reply.response is not None]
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
        if isinstance(each.result, ModelOutput) and not each.is_answer and longest > CLEARLY_LONGER * lengths[key[0]]:
            results[key] = Imported(each.reply, Fault(DOUBTFUL_OVERFLOW, each.result.completion))
    return results


def _shows_that_it_fitted(imported: Imported) -> bool:
    return imported.is_answer and getattr(imported.result, "stop_reason", None) != "content_filter"


async def _imported(reply: FoundReply) -> Imported:
    if isinstance(reply.response, ModelOutput | Fault):
        return Imported(reply, reply.response)
    result = await classified(reply.response or {}, reply.where)
    if isinstance(result, ModelOutput) and not reply.has_usage:
        result.usage = None
    return Imported(reply, result)


async def classified(saved: Saved, where: str) -> ModelOutput | Fault:
    try:
        received = await read_saved(saved)
    except (ValueError, TypeError, AttributeError, KeyError, AssertionError) as error:
        raise MrcrError(
            f"{where} is not a complete response ({type(error).__name__}). Name its text with --reply-column."
        ) from error
    return received.ending if isinstance(received.ending, Fault) else received.output
