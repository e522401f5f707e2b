"""`mrcr plan` spends a budget where it buys the most."""

import itertools
import shlex

import pytest
from support.rows import band_name, deepmind_row, write_rows
from support.running import ids, mrcr_command, run

from inspect_mrcr import MrcrError, deepmind_mrcr_v2, plan_sweep, report_table, resume_runs

# The top of a range allows for DeepMind's own tokenizer, and for the model's.
MOST, LEAST = 1.1 * 1.15, 0.9 * 0.9
LENGTHS = [6000, 12_000, 24_000]
MODELS = {"models": ["a/one", "a/two"], "prices": {"a/one": (10, 0), "a/two": (30, 0)}, "data": "set"}


@pytest.fixture(autouse=True)
def thirty_rows_a_bin():
    for top, length in zip((8192, 16384, 32768), LENGTHS, strict=True):
        write_rows(f"set/{band_name(top)}", [deepmind_row(top + n, 1, length) for n in range(30)])


def rows(plan):
    return [bin.rows for bin in plan.bins]


def options_of(plan):
    return dict(word.split("=") for word in shlex.split(plan.command) if word.startswith(("bins=", "per_bin=")))


def test_no_other_selection_within_the_budget_is_much_more_precise():
    def variance(counts):
        return sum(1 / count for count in counts)

    def tokens(counts):
        return sum(count * length for count, length in zip(counts, LENGTHS, strict=True))

    plan = plan_sweep(**MODELS, budget=16 * MOST, figure="mean_all")
    assert 15 * MOST < plan.total_most_cost <= 16 * MOST
    assert plan.total_least_cost == pytest.approx(LEAST * 40e-6 * tokens(rows(plan)))
    others = [counts for counts in itertools.product(range(1, 31), repeat=3) if tokens(counts) <= 400_000]
    assert variance(rows(plan)) <= 1.04 * min(map(variance, others))
    assert rows(plan_sweep(data="set", budget_tokens=400_000, figure="mean_all")) == rows(plan)
    assert plan.detectable_difference == pytest.approx(2.8016 * (0.25 * variance(rows(plan))) ** 0.5 / 3, rel=1e-3)


def test_a_larger_budget_contains_the_smaller_and_resume_tops_it_up():
    plans = [plan_sweep(**MODELS, budget=budget) for budget in (5, 6, 11, 12, 1000)]
    selections = [set(ids(deepmind_mrcr_v2(data="set", **options_of(plan)))) for plan in plans]
    assert all(smaller <= larger for smaller, larger in itertools.pairwise(selections))
    assert [len(selection) for selection in selections] == [sum(rows(plan)) for plan in plans]
    assert rows(plans[-1]) == [30] * 3
    run(deepmind_mrcr_v2(data="set", **options_of(plans[0])))
    [line] = resume_runs("logs", task_args={"per_bin": options_of(plans[2])["per_bin"]})
    assert line.requests == len(selections[2] - selections[0])
    assert report_table("logs").iloc[-1]["rows_scored"] == len(selections[2])


def test_a_precision_gets_the_cheapest_rows_that_reach_it():
    # Wilson's interval at 0.5 is z / (2 sqrt(n + z²)) either way, which is within 0.2 from 21 rows on.
    plan = plan_sweep(data="set", precision=0.2, figure="8k-16k")
    assert rows(plan) == [21]
    assert plan.half_width == pytest.approx(1.959964 / (2 * (21 + 1.959964**2) ** 0.5))
    assert (
        "within 0.197 either way"
        in mrcr_command("plan", "--data", "set", "--precision", 0.2, "--figure", "8k-16k").stdout
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 1}, r"needs a budget of \$4\.25"),
        ({"budget": 9, "prices": {"a/one": (1, 1)}}, "a price for every model"),
        ({"budget": 9, "per_bin": 3}, "Give one of them"),
        ({"precision": 0.01}, "a precision of only 0.1"),
        ({"precision": 3}, "such as 0.03"),
        ({"budget": 9, "figure": "auc_to_1m"}, "no row is selected"),
        ({"batch_tokens": "20k"}, "--max-row-tokens"),
    ],
)
def test_what_cannot_be_planned(options, message):
    with pytest.raises(MrcrError, match=message):
        plan_sweep(**MODELS | options)


def test_cache_reads_and_writes_and_batches_are_priced():
    data = write_rows("own.csv", [deepmind_row(0, 1, 6000), deepmind_row(0, 2, 6000), deepmind_row(1, 1, 5000)])
    options = {"models": ["together/discounted"], "prices": {"": (100, 0, 10, 125)}, "data": data}
    assert plan_sweep(**options).total_least_cost == pytest.approx(LEAST * (6000 * 125 + 6000 * 10 + 5000 * 100) / 1e6)
    twice = plan_sweep(**options, epochs=2)
    assert twice.total_least_cost == pytest.approx(LEAST * (11_000 * 125 + 23_000 * 10) / 1e6)
    batched = plan_sweep(**options, batch_tokens=7000)
    assert batched.total_least_cost == pytest.approx(LEAST * 17_000 * 50 / 1e6)
    assert batched.batch_rounds == 4
    assert {"--batch", "batch_tokens=7000"} <= set(batched.command.split())
