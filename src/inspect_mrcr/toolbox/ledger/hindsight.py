"""What a whole run shows of its prompts' counts. Each was judged as it came, by those that had come before it."""

from dataclasses import replace

from inspect_mrcr.rules.prompt_cuts import SHARE_OF_OUR_COUNT, Cut, PromptCounts, PromptSize
from inspect_mrcr.runtime.providers.table import ServerKind
from inspect_mrcr.toolbox.ledger.records import Key, Result, Status


def with_marks_reviewed(results: dict[Key, Result]) -> dict[Key, Result]:
    """Only the mark of a doubtful cut changes, and never a score."""
    prompts = {key: prompt for key, result in results.items() if (prompt := _prompt_of(result))}
    counts = PromptCounts()
    for prompt in prompts.values():
        counts.add(prompt)
    # An overflow with a count was answered all the same. Ollama is asked about each row, which leaves no doubt.
    overflows = [results[key] for key in prompts if results[key].status is Status.OVERFLOW]
    server_cuts = any(result.server != ServerKind.OLLAMA for result in overflows)

    reviewed = dict(results)
    for key, prompt in prompts.items():
        result = results[key]
        # A low count with no mark has been explained already, by an exact copy or by the solver.
        is_low = prompt.counted < SHARE_OF_OUR_COUNT * prompt.tokens
        may_be_cleared = is_low and result.prompt_cut
        may_be_marked = server_cuts and not is_low and not result.prompt_cut
        if result.status is Status.SCORED and (may_be_cleared or may_be_marked):
            cut = counts.judge(prompt, counts.usual_count(prompt))
            reviewed[key] = replace(result, prompt_cut=cut is not Cut.NONE)
    return reviewed


def _prompt_of(result: Result) -> PromptSize | None:
    """Of several requests, the summaries have only the sum."""
    answers = result.usage
    if sum(usage.requests for usage in answers) != 1:
        return None
    tokens = result.prompt_tokens
    return PromptSize(tokens, tokens, answers[0].prompt, chat=result.transcript or result.row)
