"""What a plan expects a model to cost."""

import re

import pytest
from support.rows import band_name, deepmind_row, write_rows
from support.running import mrcr_command
from support.scripted_logs import write_log

from inspect_mrcr import MrcrError, generate_set, plan_sweep


def test_a_plan_needs_no_price_and_shows_the_one_that_it_used():
    text = " ".join(mrcr_command("plan", "--data", "demo", "--model", "openai/gpt-5.4").stdout.split())
    assert "for a request above 272,000 tokens (genai-prices" in text
    assert re.search(r"\$[\d.]+ to \$[\d.]+", text)


@pytest.mark.parametrize(
    "where",
    [
        {"models": ["ollama/gpt-oss-120b"]},
        {"models": ["vllm/openai/gpt-oss-120b"]},
        {"models": ["openai-api/mine/gpt-5.4"]},
        {"models": ["openai/gpt-oss-120b"], "model_base_url": "https://gpu.example/v1"},
    ],
)
def test_a_model_of_your_own_borrows_no_price(where):
    assert plan_sweep(**where, data="demo").total_least_cost is None


@pytest.mark.parametrize("price", ["2,8/272k", "2,8/272:5,9", "2,8/9k:5", "2,8/9k:5,9/9k:6,9", "2,8/inf:5,9"])
def test_a_tier_that_is_mistyped(price):
    with pytest.raises(MrcrError, match="not a price"):
        plan_sweep(["a/b"], data="demo", prices={"": price})


def test_a_tiers_threshold_may_be_spelt_in_any_way():
    def cost(threshold):
        return plan_sweep(["a/b"], data="demo", prices={"": f"2,8/{threshold}:5,9"}).total_most_cost

    assert {cost(each) for each in ("8,500", "8500.0", "8.5K", "0.0085m")} == {cost(8500)}
    assert cost(8500) > cost("85k")


@pytest.mark.parametrize("prices", [{}, {"": (3, 9)}])
@pytest.mark.parametrize(
    ("model", "share", "remark"),
    [
        ("together/discounted", 0.5, "Batches cost 50% less."),
        ("together/in-full", 1, "they are priced in full."),
        ("google/vertex/gemini-3.1-pro-preview", 1, "it is planned without --batch."),
        ("openrouter/google/gemini-3.8-flash", 1, "it is planned without --batch."),
    ],
)
def test_a_batch_is_cheaper_only_for_a_model_with_a_discount_that_inspect_sends_one(model, share, remark, prices):
    options = {"models": [model], "data": "demo", "prices": prices}
    batched = plan_sweep(**options, batch=True)
    assert batched.total_least_cost == pytest.approx(share * plan_sweep(**options).total_least_cost)
    assert ("--batch" in batched.command) == model.startswith("together")
    assert any(each.endswith(remark) for each in batched.models[0].remarks)


def test_a_denser_tokenizer_moves_what_fits():
    write_rows(f"set/{band_name(8192)}", [deepmind_row(0, 1, 6000)])
    gpt, claude = plan_sweep(["openai/gpt-5.4", "anthropic/claude-opus-5-5"], data="set", windows={"": 7000}).models
    assert gpt.fit == 1
    assert claude.too_long == 1


def test_the_allowance_for_reasoning_sets_the_top_of_the_range():
    options = {"models": ["a/b"], "data": "demo", "prices": {"": (0, 1000)}}
    low, high = (plan_sweep(**options, reasoning_allowance=tokens).total_most_cost for tokens in (0, 1000))
    assert high - low == pytest.approx(12, abs=0.012)  # each row is rounded to whole tokens


def test_two_runs_give_the_flip_rate():
    for rows in ([1] * 12, [0] * 3 + [1] * 9):
        write_log({"4k-8k": rows})
    assert plan_sweep(data="demo", pilot="logs").flip_rate == (3 + 1) / (12 + 2)


def test_too_many_epochs_are_refused():
    with pytest.raises(MrcrError, match="from 1 to 1000"):
        plan_sweep(data="demo", epochs=1_000_000)


def plan_of(model, data="demo", **options):
    [plan] = plan_sweep([model], data=data, **options).models
    return plan


def test_two_epochs_of_gemini_through_openrouter_cost_more_than_one():
    once, twice = (plan_of("openrouter/google/gemini-3.8-flash", epochs=epochs) for epochs in (1, 2))
    assert twice.least_cost > once.least_cost


def test_the_top_of_the_range_pays_for_cache_writes_that_a_host_may_not_let_us_stop():
    plan = plan_of("openai/azure/gpt-5.6")
    assert plan.least_cost == pytest.approx(plan.prompt_tokens * 4 / 1e6, rel=0.01)
    assert plan.most_cost == pytest.approx(1.05 * plan.prompt_tokens * 5 / 1e6, rel=0.01)


def test_the_top_of_the_range_has_the_dearest_price_that_may_apply():
    model = "deepseek/double-at-night"
    listed, plain = plan_of(model), plan_of(model, prices={"": (1, 2)})
    assert listed.least_cost == pytest.approx(plain.least_cost)
    assert listed.most_cost == pytest.approx(2 * plain.most_cost)


@pytest.mark.parametrize(("model", "may_reason"), [("together/Kimi-K2.5", True), ("openai/gpt-4.1", False)])
def test_a_model_may_reason_unless_it_is_known_not_to(model, may_reason):
    plans = [plan_of(model, prices={"": (0, 1)}, reasoning_allowance=tokens) for tokens in (None, 0)]
    assert (plans[0].most_cost > plans[1].most_cost) == may_reason


def test_each_needle_count_pays_for_its_own_chats():
    for needles in (2, 4):
        path = f"set/{needles}needle/{needles}needle_0.parquet"
        generate_set(path, needles=needles, bins="4k-8k", per_bin=4, questions_per_chat=4)
    costs = [plan_of("a/b", "set", needles=needles, prices={"": (10, 0, 0)}).least_cost for needles in (2, 4, "2,4")]
    assert costs[2] == pytest.approx(costs[0] + costs[1])
