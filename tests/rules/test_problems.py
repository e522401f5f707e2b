"""Which problem of the set-up a scored reply shows."""

import pytest

from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.problems import (
    CUT_REPLIES,
    EMPTY_REPLIES,
    LOOPS,
    OWN_OPENINGS,
    REFUSALS,
    STRAY_OPENINGS,
    UNKNOWN_OPENINGS,
    ScoredReply,
    problems_of,
)


@pytest.mark.parametrize(
    ("outcome", "returned", "has_stray_opening", "problems"),
    [
        (Outcome.MISSING_PREFIX, 1, True, [STRAY_OPENINGS]),
        (Outcome.MISSING_PREFIX, 1, False, [OWN_OPENINGS]),
        (Outcome.MISSING_PREFIX, 1, None, [UNKNOWN_OPENINGS]),
        (Outcome.MISSING_PREFIX, 2, True, []),  # it would have been wrong anyway
        (Outcome.LOOP, 1, None, [LOOPS]),
        (Outcome.OUTPUT_CUT, 1, None, [CUT_REPLIES]),
        (Outcome.EMPTY_REPLY, None, None, [EMPTY_REPLIES]),
        (Outcome.REFUSED, None, None, [REFUSALS]),
        (Outcome.WRONG_NEEDLE, 2, None, []),
    ],
)
def test_a_reply_that_scored_0(outcome, returned, has_stray_opening, problems):
    assert problems_of(ScoredReply(outcome, 0, 1, returned, has_stray_opening)) == problems


def test_an_opening_that_deepminds_grade_forgives_is_no_problem():
    assert problems_of(ScoredReply(Outcome.MISSING_PREFIX, 1, 1, 1, True)) == []
