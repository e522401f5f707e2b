"""`mrcr compare --top-up`."""

import random
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import ROOT, make_row, mrcr_command, run, write_rows
from servers import Failure, ModelServer

from inspect_mrcr import MrcrError, compare_runs, mrcr
from inspect_mrcr.report.gate import Gate
from inspect_mrcr.report.statistics import Spread
from inspect_mrcr.rules.bins import Bin

PLENTY = {"top_up": True, "budget_tokens": "1m"}


@pytest.fixture
def sides():
    """Each side has run one row of fourteen, and not the same one."""
    data = write_rows("rows.jsonl", [make_row(n) for n in range(14)])
    with ModelServer() as old, ModelServer() as new:
        for seed, (folder, server) in enumerate({"old": old, "new": new}.items()):
            run(mrcr(data=data, per_bin=1, seed=seed), **server.model(), log_dir=folder)
        yield old, new


def times_sent(server):
    return Counter(request.prefix for request in server.requests)


def test_a_stopped_top_up_goes_on_within_one_budget_and_buys_no_row_twice(sides):
    short = compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=4000)
    assert short.verdict == "undecided"
    sent = [len(server.requests) for server in sides]
    assert all(1 < rows <= 1 + 4000 / 500 for rows in sent)
    compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=4000)
    assert [len(server.requests) for server in sides] == sent

    result = mrcr_command(*shlex.split(short.command)[1:])
    assert result.exit_code == 0
    assert result.stdout.startswith("Pass")
    assert "rows: +0.000" in result.stderr
    assert [set(times_sent(server).values()) for server in sides] == [{1}, {1}]
    assert len(sides[1].requests) < 14
    assert result.stdout == mrcr_command("compare", "old", "new", "--margin", 0.3).stdout


def test_a_broken_candidate_fails_at_the_first_look(sides):
    sides[1].script = lambda request: "No."
    assert compare_runs("old", "new", **PLENTY).verdict == "fail"
    assert len(sides[1].requests) == 10


def test_a_saved_baseline_stays_fixed_and_its_end_brings_other_ways_on(sides):
    old, new = sides
    mrcr_command("resume", "old", "-T", "per_bin=6")
    Path("old.csv").write_text(mrcr_command("report", "old", "--rows").stdout, "utf-8")
    comparison = compare_runs("old.csv", "new", top_up=True, budget=5, prices={"": (2, 8)})
    assert comparison.verdict == "undecided"
    assert len(old.requests) == 6
    assert {request.prefix for request in new.requests[1:]} <= times_sent(old).keys()
    assert comparison.by_needles[0].rows == 6
    larger_set, wider_margin = (shlex.split(advice.command)[1:] for advice in comparison.advice)
    assert mrcr_command(*wider_margin).exit_code == 0
    assert larger_set[:2] == ["generate", "gate.parquet"]


def test_a_server_that_keeps_failing_is_an_error_and_costs_no_budget(sides):
    sides[1].script = lambda request: Failure(400, "Bad luck")
    with pytest.raises(MrcrError, match="keep failing"):
        compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=8000)
    sides[1].script = lambda request: request.answer
    assert compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=8000).verdict == "pass"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--top-up", "needs one budget"),
        ("--budget-tokens 1m", "is for --top-up"),
        ("--top-up --budget -1", "one budget"),
    ],
)
def test_a_top_up_needs_a_budget(flags, words):
    result = mrcr_command("compare", "old", "new", *flags.split())
    assert result.exit_code == 2
    assert words in result.stderr


def test_a_look_after_every_row_keeps_the_error_rate():
    rng, bin = random.Random(0), Bin(8192)
    gate = Gate(0.1, 0.15, {bin: 150})

    def passes():
        total = squares = 0
        for rows in range(1, 151):
            [change] = rng.choices([-1, 0, 1], [0.15, 0.8, 0.05])
            total, squares = total + change, squares + change**2
            spread = Spread(rows, total / rows, squares / rows - (total / rows) ** 2, rows)
            if (verdict := gate.verdict({bin: 1}, {bin: spread})) != "undecided":
                return verdict == "pass"
        return False

    assert sum(passes() for _ in range(600)) <= 0.06 * 600


def test_a_top_up_that_the_third_release_left_unfinished_is_finished():
    """Each side has two of the bin's four rows, and bought one of them for 6,492 tokens."""
    stored = ROOT / "tests" / "stored"
    shutil.copytree(stored / "top-up", ".", dirs_exist_ok=True)
    assert compare_runs("baseline", "candidate").by_needles[0].is_sequential
    assert compare_runs(stored / "top-up-rows.csv", "candidate").by_needles[0].ties == 2
    assert compare_runs("baseline", "candidate", margin=0.6, top_up=True, budget_tokens=8000).by_needles[0].rows == 2
    finished = compare_runs("baseline", "candidate", margin=0.6, **PLENTY)
    assert finished.verdict == "pass"
    assert finished.by_needles[0].rows == 4
