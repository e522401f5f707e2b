"""A candidate against a baseline, at one look."""

import math

import pytest
from support.scripted_runs import BINS, OVERFLOW, make_run

from inspect_mrcr import MrcrError
from inspect_mrcr.toolbox.analysis.comparison import compare_rows
from inspect_mrcr.toolbox.analysis.gate import Gate

BASE = [1] * 90 + [0] * 30


def compared(baseline, candidate, margin=0.03, bin_margin=0.15, figure=None):
    return compare_rows(make_run(baseline), make_run(candidate), Gate(margin, bin_margin), figure, "official")


@pytest.mark.parametrize(
    ("candidate", "verdict", "field", "value"),
    [
        (BASE, "pass", "recovery", 100),
        ([0] * 30 + BASE[30:], "fail", "flipped", 0.25),
        ([0] * 3 + BASE[3:-3] + [1] * 3, "undecided", "wins", 3),
        ([OVERFLOW] * 30 + BASE[30:], "fail", "rows_counted_zero", 30),
        ([None, *BASE[1:]], "undecided", "rows_lacking", 1),
        ([1] + [None] * 119, "undecided", "rows_lacking", 119),
    ],
)
def test_verdicts(candidate, verdict, field, value):
    found = compared({"4k-8k": BASE}, {"4k-8k": candidate})
    assert found.verdict == verdict
    assert getattr(found, field) == pytest.approx(value)


def test_the_rows_that_it_asks_for_would_decide_it():
    candidate = [0] * 3 + BASE[3:-3] + [1] * 3
    times = math.ceil(compared({"4k-8k": BASE}, {"4k-8k": candidate}).rows_needed / 120)
    assert times > 1
    assert compared({"4k-8k": BASE * times}, {"4k-8k": candidate * times}).verdict == "pass"


def test_a_collapse_in_one_light_bin_fails():
    baseline = {bin: [1] * 30 for bin in BINS[:5]}
    candidate = baseline | {"4k-8k": [0] * 30}
    found = compared(baseline, candidate, margin=0.25)
    assert found.verdict == "fail"
    assert found.collapsed_bins == ["4k-8k"]
    assert compared(baseline, candidate, margin=0.25, bin_margin=1).verdict == "pass"


def test_a_bin_that_cannot_tell_holds_nothing_up():
    found = compared({"4k-8k": [1, 1], "8k-16k": BASE}, {"4k-8k": [1, 0], "8k-16k": BASE}, figure="8k-16k")
    assert found.verdict == "pass"


def test_a_candidate_may_be_surely_worse_and_undecided():
    found = compared({"4k-8k": BASE}, {"4k-8k": [0] * 8 + BASE[8:]}, margin=0.05)
    assert found.verdict == "undecided"
    assert found.high < 0


@pytest.mark.parametrize(
    ("baseline", "candidate", "cause"),
    [
        (
            make_run({"4k-8k": [1]}, facts={"gold": "a"}),
            make_run({"4k-8k": [1]}, facts={"gold": "b"}),
            "different data",
        ),
        (make_run({"4k-8k": [1]}), make_run({"4k-8k": [1]}, first_row=5), "ran none of the rows"),
    ],
)
def test_sides_with_no_row_in_common_get_no_verdict(baseline, candidate, cause):
    with pytest.raises(MrcrError, match=cause):
        compare_rows(baseline, candidate, Gate(0.03, 0.15), None, "official")
