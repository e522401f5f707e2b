"""Where a line's points went, and what a fault of the set-up took."""

import random

import pytest
from support.scripted_runs import BINS, OVERFLOW, findings, make_run

from inspect_mrcr.rules.outcomes import CUT_REPLIES, UNKNOWN_OPENINGS, Outcome
from inspect_mrcr.toolbox.analysis.causes import Cause, WrongNeedles
from inspect_mrcr.toolbox.analysis.losses import PROMPT_CUT
from inspect_mrcr.toolbox.analysis.run_scores import needle_and_depth
from inspect_mrcr.toolbox.ledger.records import Status


def lost_by(run, **options):
    [lost] = findings(run, **options).lost_points.values()
    return lost


def test_each_cause_has_its_points_and_its_worst_row():
    lost = lost_by(make_run({"4k-8k": [1, 0.96, 0.92, 0.2], "8k-16k": [1, OVERFLOW]}), overflow_is_zero=True)
    assert lost.causes == [
        Cause(Outcome.CONTEXT_OVERFLOW, 0.25, 1, "8needle_8k-16k_001"),
        Cause(Outcome.WRONG_NEEDLE, 0.1, 1, "8needle_4k-8k_003"),
        Cause(Outcome.RIGHT_NEEDLE, 0.015, 2, "8needle_4k-8k_002"),
    ]


@pytest.mark.parametrize("seed", range(6))
def test_the_causes_add_up_to_what_the_headline_lacks_as_it_is_printed(seed):
    rng = random.Random(seed)

    def any_score():
        return rng.choice([1, OVERFLOW, rng.random(), rng.uniform(0.9, 1)])

    run = make_run({bin: [[any_score(), any_score()] for _ in range(rng.randint(2, 9))] for bin in BINS[:4]})
    metric, rank_by = rng.choice(["official", "exact"]), rng.choice([None, "mean_all", "8k-16k"])
    lost = lost_by(run, overflow_is_zero=True, metric=metric, rank_by=rank_by)
    assert round(lost.value.estimate.mean, 3) + lost.points == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("offsets", "needles", "replies"),
    [
        ([1, 1, 1, 1], 8, {WrongNeedles.AFTER: 4}),
        ([-1, -1, -1, -2], 8, {WrongNeedles.BEFORE: 3, Outcome.WRONG_NEEDLE: 1}),
        ([1, -1, 1, -1, 2], 8, {WrongNeedles.NEIGHBOURS: 4, Outcome.WRONG_NEEDLE: 1}),
        ([1, 1, 3, 3], 8, {Outcome.WRONG_NEEDLE: 4}),
        ([1, 1], 8, {Outcome.WRONG_NEEDLE: 2}),  # too few to be a pattern
        ([1, 1, 1, 1], 2, {WrongNeedles.THE_OTHER: 4}),
    ],
)
def test_a_pattern_counts_only_the_wrong_needles_that_fit_it(offsets, needles, replies):
    run = make_run({"4k-8k": [0] * len(offsets)}, needles=needles)
    for result, offset in zip(run.results.values(), offsets, strict=True):
        result.asked_needle, result.returned_needle = 4, 4 + offset
    assert {cause.way: cause.replies for cause in lost_by(run).causes} == replies


def test_trouble_with_late_needles_is_no_decline_with_depth():
    run = make_run({"4k-8k": [float(row % 8 < 4) for row in range(80)]})
    for place, result in enumerate(run.results.values()):
        result.depth = (result.asked_needle + place // 8 / 4) / 11
    parts = findings(run).table.lines[0].scores.split_by(needle_and_depth)
    assert len(parts) > 8
    assert {(asked, estimate.mean) for (asked, _), (_, estimate) in parts.items()} == {(n, n < 5) for n in range(1, 9)}


@pytest.mark.parametrize(
    ("rows", "facts", "kinds"),
    [
        ([1, 0], {}, []),
        ([1, OVERFLOW], {}, [Status.OVERFLOW]),
        ([1, None], {}, [Status.FAILED]),
        ([1], {"prompt_cut": True}, [PROMPT_CUT]),
        ([0], {"diagnosis": Outcome.OUTPUT_CUT}, [CUT_REPLIES]),
        ([0], {"diagnosis": Outcome.MISSING_PREFIX, "scores": {"official": 0, "right-needle": 1}}, [UNKNOWN_OPENINGS]),
    ],
)
def test_the_kinds_of_loss(rows, facts, kinds):
    assert list(findings(make_run({"4k-8k": rows}, facts=facts)).losses) == kinds
