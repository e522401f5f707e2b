"""Which line to choose, and ranks that agree with every verdict."""

import itertools
import random

import pytest
from support.scripted_runs import BINS, OVERFLOW, findings, make_run, names

from inspect_mrcr.toolbox.analysis.values import Contrast

DEAR_AND_CHEAP = {"lab/dear": (900, 0), "lab/cheap": (100, 0)}


def ranks(found):
    return {line.name: line.rank and line.rank.shared for line in found.table.lines}


def test_a_model_that_overflows_does_not_lead_and_is_the_best_up_to_its_window():
    found = findings(
        make_run({bin: [1] * 20 for bin in BINS[:2]} | {bin: [OVERFLOW] * 20 for bin in BINS[2:4]}, "lab/short"),
        make_run({bin: [1, 0] * 10 for bin in BINS[:4]}, "lab/long"),
        make_run({bin: [0] * 20 for bin in BINS[:4]}, "lab/weak"),
    )
    assert ranks(found) == {"long": 1, "weak": 2, "short": None}
    assert names(found.conclusion.leaders) == ["long"]
    [best] = found.conclusion.best_within_window
    assert best.line.name == "short"
    assert best.tokens == 16_384
    assert best.is_better


@pytest.mark.parametrize(("rows", "rivals"), [([1, 1, None], ["stopped"]), ([0, 0, None], [])])
def test_an_unfinished_run_is_a_rival_if_it_may_yet_lead(rows, rivals):
    found = findings(make_run({"4k-8k": rows}, "lab/stopped"), make_run({"4k-8k": [1, 0, 0]}, "lab/done"))
    assert names(found.conclusion.unfinished_rivals) == rivals


@pytest.mark.parametrize(("cheaps_rows", "by_cost"), [([1] * 19 + [0.5], ["cheap", "dear"]), ([1] * 17 + [0] * 3, [])])
def test_cost_decides_only_a_close_tie(cheaps_rows, by_cost):
    runs = make_run({"4k-8k": [1] * 20}, "lab/dear"), make_run({"4k-8k": cheaps_rows}, "lab/cheap")
    answer = findings(*runs, prices=DEAR_AND_CHEAP).conclusion
    assert names(answer.leaders) == ["dear", "cheap"]
    assert names(answer.by_cost) == by_cost
    assert answer.more_rows_may_help == (not by_cost)


@pytest.mark.parametrize(("cheaps_rows", "dollars"), [(20, [0.2, 1.8]), (40, [1, 9])])
def test_models_that_ran_different_rows_are_costed_by_100_rows(cheaps_rows, dollars):
    runs = make_run({"4k-8k": [1] * 20}, "lab/dear"), make_run({"4k-8k": [1] * cheaps_rows}, "lab/cheap")
    costs = findings(*runs, prices=DEAR_AND_CHEAP).costs
    assert costs.are_for_100_rows == (cheaps_rows != 20)
    assert sorted(costs.dollars.values()) == pytest.approx(dollars)


def test_a_noisy_leader_ties_only_with_the_rival_that_nobody_beats():
    found = findings(
        make_run({"4k-8k": [0] * 19 + [1] * 81}, "lab/a"),
        make_run({"4k-8k": [1] * 80 + [0] * 20}, "lab/b"),
        make_run({"4k-8k": [1] * 72 + [0] * 28}, "lab/c"),
        baseline="lab/b",
    )
    assert ranks(found) == {"a": 1, "b": 1, "c": 3}
    assert [line.rank.by_score for line in found.table.lines] == [1, 2, 3]
    assert names(line for line, contrast in found.against_baseline.items() if contrast.is_worse) == ["c"]


@pytest.mark.parametrize("seed", range(4))
def test_no_line_beats_one_of_the_same_or_a_better_rank(seed):
    rng = random.Random(seed)
    hardness, runs = [rng.random() for _ in range(60)], []
    for number in range(6):
        skill, noise = rng.uniform(0.5, 0.9), rng.choice([0, 0, 1])
        rows = [float(hard + noise * rng.uniform(-1, 1) < skill) for hard in hardness]
        runs.append(make_run({"4k-8k": rows}, f"lab/model-{number}"))
    pairs = itertools.permutations(findings(*runs).table.lines, 2)
    wins = [(one, other) for one, other in pairs if Contrast.of(one.headline, other.headline).is_better]
    assert wins
    assert all(winner.rank.shared < loser.rank.shared for winner, loser in wins)


def test_lines_that_ran_other_rows_are_compared_by_their_whole_scores():
    good = make_run({"4k-8k": [1] * 40 + [0] * 2}, "lab/good", source_rows={"4k-8k": 80})
    bad = make_run({"4k-8k": [0] * 42}, "lab/bad", source_rows={"4k-8k": 80}, first_row=38)
    found = findings(good, bad, baseline="good")
    [contrast] = found.against_baseline.values()
    assert not contrast.is_paired
    assert contrast.difference.mean == pytest.approx(-40 / 42)
    assert ranks(found) == {"good": 1, "bad": 2}
