"""Which of a row's results counts, if it has several. That goes by what the logs hold, never by their file times."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from inspect_mrcr.rules.bins import Key
from inspect_mrcr.rules.prompt_cuts import counts_at_a_ceiling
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
    """Marks the scored rows whose count of tokens is also that of a prompt of another size. It changes no score."""
    # A row that made several requests is left out, since its summary has only their sum.
    single = {key: result.usage[0] for key, result in results.items() if sum(u.requests for u in result.usage) == 1}
    ceilings = counts_at_a_ceiling((usage.prompt, usage.sent) for usage in single.values())
    suspects = [key for key, usage in single.items() if usage.prompt in ceilings and usage.prompt < usage.sent]
    marked = {key: replace(results[key], prompt_cut=True) for key in suspects if results[key].status is Status.SCORED}
    return results | marked
