"""What rules out a pass, however many rows are bought."""

import pytest
from support.scripted_runs import OVERFLOW, make_run

from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.analysis.comparison import compare_rows
from inspect_mrcr.toolbox.analysis.gate import Gate

RIGHT = [1] * 200


def compared(baseline, candidate, margin=0.05):
    return compare_rows(baseline, candidate, Gate(margin, 0.15), None, "official")


@pytest.mark.parametrize(
    ("right_rows", "needles", "margin", "obstacle"),
    [
        (0, 8, 0.05, "baseline_guesses"),
        (34, 8, 0.05, "baseline_guesses"),
        (104, 2, 0.05, "baseline_guesses"),
        (60, 8, 0.3, "baseline_too_low"),
        (60, 8, 0.05, None),
        (34, 32, 0.05, None),
    ],
)
def test_a_baseline_must_have_something_to_lose(right_rows, needles, margin, obstacle):
    run = make_run({"4k-8k": [1] * right_rows + [0] * (200 - right_rows)}, needles=needles)
    found = compared(run, run, margin)
    assert found.obstacle == obstacle
    assert found.verdict == ("undecided" if obstacle else "pass")


def test_a_low_baseline_has_the_benefit_of_the_doubt_while_there_are_few_rows():
    run = make_run({"4k-8k": [1, 0, 0, 0, 0, 0]})
    assert compared(run, run).obstacle is None


def test_one_row_that_only_the_baseline_could_take_rules_out_a_pass():
    found = compared(make_run({"4k-8k": RIGHT}), make_run({"4k-8k": [*RIGHT[1:], OVERFLOW]}))
    assert found.low > -0.05
    assert found.obstacle == "smaller_window"
    assert found.verdict == "undecided"


def served_with(window, ratio):
    """None of its rows is above 96k."""
    run = make_run({"64k-128k": RIGHT}, facts={"window": window})
    for result in run.results.values():
        result.prompt_tokens = min(result.prompt_tokens, 96 * 1024)
        result.attempts = [Usage("lab/model", fresh=round(ratio * result.prompt_tokens))]
    return run


@pytest.mark.parametrize(
    ("old", "new", "ratio", "verdict"),
    [
        (131_072, 115_000, 1, "undecided"),
        (262_144, 131_072, 1.1, "undecided"),
        (262_144, 131_072, 0.95, "pass"),
        (115_000, 115_000, 1, "pass"),
        (115_000, 131_072, 1, "pass"),
        (None, 115_000, 1, "pass"),
    ],
)
def test_a_window_that_has_shrunk_into_the_lengths_compared_rules_out_a_pass(old, new, ratio, verdict):
    assert compared(served_with(old, ratio), served_with(new, ratio)).verdict == verdict


def test_a_solver_may_fit_the_rows_in_a_smaller_window():
    candidate = served_with(32_768, 0.3)
    candidate.settings.generation["solver"] = "cut_middle"
    assert compared(served_with(131_072, 1), candidate).verdict == "pass"
