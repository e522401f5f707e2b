"""The one rule for which result counts. It goes by what the logs hold, and never by their names or file times."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from inspect_mrcr.toolbox.ledger.records import Key, Log, Result, Status


def counted_results(logs: Sequence[Log]) -> dict[Key, Result]:
    """A result for each epoch of each row that one run's logs selected. The logs are given oldest first."""
    candidates: dict[Key, list[Result]] = defaultdict(list)
    replaced = {(result.key, result.request) for log in logs for result in log.replaced}
    for log in logs:
        if log.is_resume:  # a resume sends a row of release 0.1 again only if its reply was broken off
            for key in log.to_send & candidates.keys():
                candidates[key] = [result for result in candidates[key] if not result.may_be_broken_off]
        for result in log.results:
            if (result.key, result.request) not in replaced:
                candidates[result.key].append(result)
    counted = {key: the_one_that_counts(results) for key, results in candidates.items() if results}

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
    """Each request is represented by its best copy. The latest request counts, but never in place of a score."""
    best_copies = {result.request: result for result in sorted(results, key=_authority)}
    requests = sorted(best_copies.values(), key=lambda result: result.started)
    if any(result.status is Status.OVERFLOW for result in requests):  # that confirms a suspected cut
        requests = [result for result in requests if not result.prompt_cut or result is requests[-1]]
    return ([result for result in requests if _is_final(result)] or requests)[-1]


class _Authority(NamedTuple):
    """Of two copies of one request, the first of these in which they differ decides."""

    is_users_decision: bool
    is_graded: bool
    is_known_to_be_whole: bool
    edited: str
    tie_break: tuple[list[float], str]
    """From the content alone, so that the order of the files never decides."""


def _authority(copy: Result) -> _Authority:
    return _Authority(
        is_users_decision=copy.status in (Status.EXCLUDED, Status.INVALIDATED),
        is_graded=copy.status is not Status.UNGRADED,
        is_known_to_be_whole=not copy.may_be_broken_off,
        edited=copy.edited,
        tie_break=(list(copy.scores.values()), copy.outcome),
    )


def _is_final(result: Result) -> bool:
    return result.status in (Status.SCORED, Status.EXCLUDED)
