"""Which problem of the set-up a scored reply shows."""

import pytest

from inspect_mrcr.rules.outcomes import (
    CUT_REPLIES,
    EMPTY_REPLIES,
    LOOPS,
    OWN_OPENINGS,
    REFUSALS,
    STRAY_OPENINGS,
    UNKNOWN_OPENINGS,
    Outcome,
    problem_of,
)


@pytest.mark.parametrize(
    ("outcome", "is_right", "stray_opening", "problem"),
    [
        (Outcome.MISSING_PREFIX, 1, True, STRAY_OPENINGS),
        (Outcome.MISSING_PREFIX, 1, False, OWN_OPENINGS),
        (Outcome.MISSING_PREFIX, 1, None, UNKNOWN_OPENINGS),
        (Outcome.MISSING_PREFIX, 0, True, None),  # it would have been wrong anyway
        (Outcome.LOOP, 1, None, LOOPS),
        (Outcome.OUTPUT_CUT, 1, None, CUT_REPLIES),
        (Outcome.EMPTY_REPLY, 0, None, EMPTY_REPLIES),
        (Outcome.REFUSED, 0, None, REFUSALS),
        (Outcome.WRONG_NEEDLE, 0, None, None),
    ],
)
def test_a_reply_that_scored_0(outcome, is_right, stray_opening, problem):
    assert problem_of(outcome, {"official": 0, "right-needle": is_right}, stray_opening) is problem


def test_an_opening_that_deepminds_grade_forgives_is_no_problem():
    assert problem_of(Outcome.MISSING_PREFIX, {"official": 1, "right-needle": 1}, True) is None
