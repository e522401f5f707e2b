"""Which of a row's results counts, if it has several. That goes by what the logs hold, never by their file times."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.rules.prompt_cuts import SHARE_OF_OUR_COUNT, Cut, PromptCounts, PromptSize
from inspect_mrcr.toolbox.ledger.records import Log, Result, Status


def counted_results(logs: Sequence[Log]) -> dict[Key, Result]:
    """A result for each epoch of each row that one run's logs selected. The logs are given oldest first."""
    candidates: dict[Key, list[Result]] = defaultdict(list)
    replaced = {(result.key, result.request) for log in logs for result in log.replaced}
    for log in logs:
        for result in log.results:
            if (result.key, result.request) not in replaced:
                candidates[result.key].append(result)
    counted = {key: the_one_that_counts(results) for key, results in candidates.items()}

    for log in logs:
        for key in (log.to_send | log.unanswered | log.run_asked) - counted.keys():
            counted[key] = Result(*key, Status.NOT_RUN)
    selected = {row for row, _ in counted}
    # A resume lists the rows that are too long for its whole run.
    last_resume = max((place for place, log in enumerate(logs) if log.is_resume), default=0)
    for log in logs[last_resume:]:
        for row in set(log.record.too_long) - selected:
            counted[row, 1] = Result(row, 1, Status.TOO_LONG)
    return counted


def the_one_that_counts(results: Sequence[Result]) -> Result:
    """The latest request's result, unless only an earlier one has a score.

    Several logs may have copies of one request, as after a regrade. `_Authority` chooses between those.
    """
    best_copies = {result.request: result for result in sorted(results, key=_authority)}
    requests = sorted(best_copies.values(), key=lambda result: result.started)
    if any(result.status is Status.OVERFLOW for result in requests):  # that confirms a suspected cut
        requests = [result for result in requests if not result.prompt_cut or result is requests[-1]]
    return ([result for result in requests if _is_final(result)] or requests)[-1]


class _Authority(NamedTuple):
    """Of two copies of one request, the first of these in which they differ decides."""

    is_users_decision: bool
    is_graded: bool
    edited: str
    tie_break: tuple[list[float], str]
    """From the content alone, so that the order of the files never decides."""


def _authority(copy: Result) -> _Authority:
    return _Authority(
        is_users_decision=copy.status in (Status.EXCLUDED, Status.INVALIDATED),
        is_graded=copy.status is not Status.UNGRADED,
        edited=copy.edited,
        tie_break=(list(copy.scores.values()), copy.outcome),
    )


def _is_final(result: Result) -> bool:
    return result.status in (Status.SCORED, Status.EXCLUDED)


def with_marks_reviewed(results: dict[Key, Result]) -> dict[Key, Result]:
    """Judges each doubtful cut again by all the run's token counts. It changes marks, and never a score.

    While the run was going, a row could be judged only by those that had come before it.
    """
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
    """None if the row made several requests, since its summary has only their sum."""
    answers = result.usage
    if sum(usage.requests for usage in answers) != 1:
        return None
    tokens = result.prompt_tokens
    return PromptSize(tokens, tokens, answers[0].prompt, chat=result.transcript or result.row)
