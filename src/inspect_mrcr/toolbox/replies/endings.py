"""How the request behind each imported reply ended, by the rules of a live run."""

from dataclasses import dataclass

from inspect_ai.model import ModelCall, ModelOutput

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.rules.prompt_cuts import PromptCounts, PromptSize
from inspect_mrcr.runtime.received import output_with_ending
from inspect_mrcr.runtime.retries import CLEARLY_LONGER
from inspect_mrcr.scoring.classify import Rejection, Reply, classify_response
from inspect_mrcr.scoring.faults import NO_REPLY, Fault
from inspect_mrcr.scoring.request_checks import note_count
from inspect_mrcr.scoring.responses import read_output
from inspect_mrcr.toolbox.replies.reply_files import FoundReply
from inspect_mrcr.toolbox.replies.responses import Saved, converter_of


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
        if not each.is_answer and longest > CLEARLY_LONGER * lengths[key[0]]:
            results[key] = await _imported(each.reply, longer_was_answered=True)
    return results


def note_counts(results: dict[Key, Imported], entries: list[Entry]) -> None:
    """As in a live run, the other rows show how the server counts, so that the scorer can tell a cut."""
    by_id = {entry.id: entry for entry in entries}
    counts, counted = PromptCounts(), []
    for (row, _), each in results.items():
        if isinstance(output := each.result, ModelOutput):
            tokens = by_id[row].prompt_tokens
            prompt = PromptSize(tokens, tokens, counted_prompt_tokens(output.usage), by_id[row].chat)
            counts.add(prompt)
            counted.append((output, prompt))
    for output, prompt in counted:
        note_count(output, prompt, counts)


def _shows_that_it_fitted(imported: Imported) -> bool:
    return imported.is_answer and getattr(imported.result, "stop_reason", None) != "content_filter"


async def _imported(reply: FoundReply, longer_was_answered: bool = False) -> Imported:
    if isinstance(reply.response, ModelOutput | Fault):
        return Imported(reply, reply.response)
    result = await classified(reply.response or {}, reply.where, longer_was_answered)
    if isinstance(result, ModelOutput) and not reply.has_usage:
        result.usage = None
    return Imported(reply, result)


async def classified(saved: Saved, where: str, longer_was_answered: bool = False) -> ModelOutput | Fault:
    output: ModelOutput | Exception = RuntimeError()
    response: Reply | Rejection
    if isinstance(saved, Rejection):
        response = saved
    elif convert := converter_of(saved):
        try:
            output = await convert(saved)
        except (ValueError, TypeError, AttributeError, KeyError, AssertionError) as error:
            raise MrcrError(
                f"{where} is not a complete response ({type(error).__name__}). Name its text with --reply-column."
            ) from error
        response = read_output(output, ModelCall(request={}, response=saved))
    else:  # it is empty, since `read_replies` refuses any other
        return Fault(NO_REPLY, "nothing")
    ending = classify_response(response, longer_was_answered)
    return ending if isinstance(ending, Fault) else output_with_ending("imported", output, response, ending)
