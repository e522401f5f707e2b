"""Whether the server read a sample's whole prompt. The run judges each count as it comes, and the scorer decides."""

from inspect_ai.model import ModelOutput
from inspect_ai.solver import TaskState

from inspect_mrcr.log_schema import CUT_KEY, MAYBE_CUT_KEY, USUAL_COUNT_KEY, fact_in
from inspect_mrcr.rules.conversation import Conversation
from inspect_mrcr.rules.grades import after_last_prefix
from inspect_mrcr.rules.prompt_cuts import Cut, PromptCounts, PromptSize, in_view_of_copy
from inspect_mrcr.runtime.evidence import Answer
from inspect_mrcr.runtime.providers.reported_usage import counted_prompt_tokens


def note_count(output: ModelOutput, prompt: PromptSize, counts: PromptCounts, window: int | None = None) -> None:
    """Writes on the reply what the run's other counts say of this one, since a scorer sees only its own sample."""
    if not prompt.counted:
        return
    usual = counts.usual_count(prompt)
    output.metadata = {**(output.metadata or {}), CUT_KEY: counts.judge(prompt, usual, window).value}
    if usual:
        output.metadata[USUAL_COUNT_KEY] = usual


def check_for_cut(state: TaskState, answer: Answer, prefix: str, conversation: Conversation) -> tuple[Cut | None, str]:
    """The verdict, or None if nothing shows it, and the evidence for it in a sentence."""
    if answer.request:
        output, characters = answer.request.output, len(answer.sent)
    elif "imported_usage" in state.metadata:  # it is taken to have been sent the whole row
        output, characters = state.output, conversation.length
    else:
        return None, ""

    cut, evidence = None, ""
    row_tokens = fact_in(state.metadata, "prompt_tokens", int)
    if row_tokens and (counted := counted_prompt_tokens(output.usage)):
        prompt = PromptSize.of_request(characters, conversation.length, row_tokens, counted)
        # Up to release 0.3, the usual count was kept in the sample's store.
        usual = (output.metadata or {}).get(USUAL_COUNT_KEY) or state.store.get(USUAL_COUNT_KEY)
        noted = fact_in(output.metadata, CUT_KEY, str)
        cut = Cut(noted) if noted else PromptCounts().judge(prompt, usual)
        if cut is not Cut.NONE and (copied_from := _copied_from(answer, prefix, conversation)) is not None:
            cut = in_view_of_copy(cut, copied_from, kept=counted / (usual or prompt.tokens))
        evidence = f"The server counted {counted:,} prompt tokens of about {prompt.tokens:,.0f} sent."
    if cut is Cut.CLEAR and not answer.request:  # whatever made an imported reply may have shortened it on purpose
        cut = Cut.DOUBTFUL
    if cut in (None, Cut.NONE) and (output.metadata or {}).get(MAYBE_CUT_KEY):
        return Cut.DOUBTFUL, "The request reached the end of the window, so the server may have dropped part of it."
    return cut, evidence


def _copied_from(answer: Answer, prefix: str, conversation: Conversation) -> float | None:
    """The share of the prompt that comes before a needle of which the reply is an exact copy."""
    copy = after_last_prefix(answer.text, prefix).strip()
    copied = [needle for needle in conversation.needles if copy and needle.text.strip() == copy]
    if not copied:
        return None
    if not answer.request:
        return copied[-1].offset / conversation.length
    return answer.sent.rindex(copy) / len(answer.sent) if copy in answer.sent else None
