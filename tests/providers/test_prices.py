"""List prices, tiers, and what a run really cost."""

import math
import random
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest
from support import api_bodies, price_table
from support.api_bodies import Reply
from support.billing import LABS, Biller
from support.rows import deepmind_row, file_of, row_of, rows_in_bins, rows_on_shared_chats, task_of, write_rows
from support.running import dollars, report_text, run
from support.servers import BAD_LUCK, HANG, TOO_LONG, Raw, stream_of

from inspect_mrcr import compare_runs, deepmind_mrcr_v2, mrcr, plan_sweep, resume_runs
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.rules.usage import Usage

LIST = {"": "list"}
TIERED = {"": "1000,0/10k:3000,0"}


def long_chat(tokens, questions=1):
    return write_rows("own.csv", [deepmind_row(0, 1 + n, tokens) for n in range(questions)])


@pytest.mark.parametrize("model", ["openai/gpt-5.4", "anthropic/claude-sonnet-4-5", "google/gemini-3.1-pro-preview"])
def test_any_request_costs_what_the_price_library_says(model):
    """It reads the real table, and so names no price."""
    price_table.use(None)
    rng, when = random.Random(0), datetime.now(UTC)
    price = PriceBook().price_of(model, None, when)
    provider, name = model.split("/")
    for _ in range(50):
        tokens = Usage(model, 0, *(rng.randrange(150_000) for _ in range(4)))
        usage = genai_prices.Usage(
            input_tokens=tokens.prompt,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            output_tokens=tokens.output,
        )
        theirs = genai_prices.calc_price(usage, name, provider_id=provider, genai_request_timestamp=when)
        assert price.dollars(tokens) == pytest.approx(float(theirs.total_price))


def test_nor_does_it_through_the_environment_or_in_a_report(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    assert plan_sweep(["openai/gpt-5.4"], data="demo").total_least_cost is None
    run(mrcr(data="demo"), "openai/gpt-5.4", limit=1)
    assert math.isnan(dollars())
    assert dollars(prices=LIST) > 0


def test_a_tier_can_be_typed_or_filed_and_is_for_the_whole_request(server):
    server.script = lambda request: Reply(request.answer, prompt_tokens=(10_000, 10_001)[row_of(request)])
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([2]))), **server.model())
    Path("p.yaml").write_text(
        "openai-api/local/m: {input: 1000, output: 0, tiers: [{above: 10k, input: 3000, output: 0}]}", "utf-8"
    )
    assert dollars(prices=TIERED) == pytest.approx(10 + 30.003)
    assert dollars(model_cost_config="p.yaml") == pytest.approx(10 + 30.003)


def test_attempts_that_were_broken_off_or_replaced_are_billed_each_at_its_tier_and_the_rest_is_named(server):
    tries = [
        Reply("Half", "abort", prompt_tokens=6000),
        HANG,
        BAD_LUCK,
        Reply("No.", prompt_tokens=6000),
    ]
    server.script = lambda request: tries.pop(0)
    run(task_of(1), **server.model(client_timeout=1, max_retries=0))
    resume_runs("logs")
    assert dollars(prices=TIERED) == pytest.approx(12)
    assert "with no token count (1)" in report_text("logs", prices=TIERED)


def test_claude_through_openrouter_is_marked_after_the_shared_text_and_routed_by_chat(server):
    server.script = lambda request: TOO_LONG
    run(deepmind_mrcr_v2(data=long_chat(5000, 2)), **server.standing_in_for("openrouter/anthropic/claude-sonnet-4.5"))
    first, second = (request.body["messages"][0]["content"][0] for request in server.requests)
    assert first == second
    assert "cache_control" in first
    assert len({request.headers["x-session-id"] for request in server.requests}) == 1


@pytest.mark.parametrize("model", ["bedrock/anthropic.claude-opus-5-5", "grok/grok-4.7"])
def test_a_chat_that_cannot_be_cached_is_priced_in_full(model):
    [plan] = plan_sweep([model], data=long_chat(5000, 2)).models
    assert plan.cache_read_tokens == 0


@pytest.mark.parametrize(
    ("tokens", "chosen", "lifetime"), [(5000, None, None), (200_000, None, "1h"), (200_000, "5m", "5m")]
)
def test_a_long_chat_is_cached_for_an_hour_and_billed_for_it(server, tokens, chosen, lifetime):
    server.script = lambda request: Reply("No.", prompt_tokens=1000, written_tokens=1000)
    run(deepmind_mrcr_v2(data=long_chat(tokens, 2), bins="all"), **server.model("anthropic", cache_ttl=chosen))
    marks = [request.body["messages"][0]["content"][0]["cache_control"] for request in server.requests]
    assert [mark.get("ttl") for mark in marks] == [lifetime] * 2
    assert dollars(prices={"": (1000, 0, 100, 1250)}) == pytest.approx(4 if lifetime == "1h" else 2.5)


@pytest.mark.parametrize("model", LABS)
@pytest.mark.parametrize("questions", [1, 3])
def test_the_bill_is_within_the_plans_range_and_is_what_the_report_gives(server, model, questions):
    data = write_rows("set.jsonl", rows_on_shared_chats(6 // questions, questions, tokens=5000))
    server.script = biller = Biller(model)
    run(mrcr(data=data), **server.standing_in_for(model))
    blind = plan_sweep([model], data=data)
    assert blind.total_least_cost < biller.dollars < blind.total_most_cost
    [piloted] = plan_sweep(data=data, pilot="logs", prices=LIST).models
    assert piloted.expected_cost == pytest.approx(biller.dollars, rel=0.05)
    assert dollars(prices=LIST) == pytest.approx(biller.dollars)


def test_a_top_up_stays_within_its_dollars_although_the_model_reasons(server):
    model, data = "openai/gpt-5.4", file_of(16)
    run(mrcr(data=data), log_dir="old")
    server.script = Biller(model)
    run(mrcr(data=data, per_bin=3), **server.standing_in_for(model), log_dir="new")
    server.script = biller = Biller(model)
    assert compare_runs("old", "new", top_up=True, budget=0.2, prices=LIST).verdict == "undecided"
    assert 0.1 < biller.dollars <= 0.2


def answer_with(server, usage=None, output_tokens=0, **fields):
    """It counts 100,000 tokens of input, and adds these fields to the usage and the response."""

    def script(request):
        body = api_bodies.chat_completion(Reply(request.answer, prompt_tokens=100_000, output_tokens=output_tokens))
        return Raw(body | fields | {"usage": body["usage"] | (usage or {})})

    server.script = script


@pytest.mark.parametrize("client", ["openrouter", "compatible"])
def test_a_gateways_own_cost_is_the_bill_unless_a_price_is_given(server, client):
    answer_with(server, {"cost": 0.37})
    run(task_of(2), **server.model(client, stream=False), log_model_api=False)
    assert dollars() == pytest.approx(2 * 0.37)
    assert dollars(prices={"": (10, 0)}) == pytest.approx(2)


def test_a_gateways_cost_is_read_from_a_stream_and_with_the_users_own_key(server):
    def script(request):
        usage = {"prompt_tokens": 900, "completion_tokens": 9, "total_tokens": 909, "cost": 0.01, "is_byok": True}
        usage["cost_details"] = {"upstream_inference_cost": 0.2}
        stream = stream_of({"delta": {"content": request.answer}, "finish_reason": "stop"})
        return Raw([*stream.body, stream.body[0] | {"choices": [], "usage": usage}])

    server.script = script
    run(task_of(1), **server.model("openrouter", stream=True))
    assert dollars() == pytest.approx(0.21)


def test_a_gateways_cost_holds_a_budget_and_prices_a_plan_with_no_list_price(server):
    answer_with(server, {"cost": 0.5}, output_tokens=50)
    run(task_of(14), log_dir="old")
    run(mrcr(data="rows.jsonl", per_bin=3), **server.model())
    compare_runs("old", "logs", top_up=True, budget=4)
    assert 4 <= len(server.requests) - 3 <= 8
    assert plan_sweep(data="rows.jsonl", pilot="logs").models[0].expected_cost == pytest.approx(14 * 0.5, rel=0.05)


@pytest.mark.parametrize(("tier", "bill"), [("default", 0.25), ("priority", 0.5), ("flex", 0.125), ("scale", 0.25)])
def test_the_service_tier_that_answered_is_priced_or_named(server, tier, bill):
    answer_with(server, service_tier=tier)
    run(task_of(1), **server.standing_in_for("openai/gpt-5.4"))
    assert dollars(prices=LIST) == pytest.approx(bill)
    assert (f"tier {tier}, which has no list price" in report_text(prices=LIST)) == (tier == "scale")


@pytest.mark.parametrize(
    "usage", [{"cache_read_input_tokens": 90_000}, {"prompt_tokens_details": {"cached_tokens": 90_000}}]
)
def test_cached_input_that_only_the_total_holds_is_not_output(server, usage):
    answer_with(server, usage | {"prompt_tokens": 10_000})
    run(task_of(1), **server.model())
    assert dollars(prices={"": (10, 1000, 1)}) == pytest.approx(0.1 + 0.09)


def test_input_that_only_the_total_holds_is_not_output_although_no_field_names_it(server):
    answer_with(server, {"prompt_tokens": 3, "total_tokens": 600})
    run(task_of(1), **server.model())
    assert dollars(prices={"": (1000, 50_000)}) == pytest.approx(0.6)


@pytest.mark.parametrize("model", ["openai/gpt-5.4", "grok/grok-4.3", "grok/grok-4-0709", "google/gemini-3.8-flash"])
def test_a_batch_costs_what_the_price_library_says_of_that_model(model):
    price_table.use(None)
    when, (provider, name) = datetime.now(UTC), model.replace("grok/", "x-ai/").split("/")
    entry = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
    rate = entry.get_prices(when, {"processing": "batch"}).input_mtok
    ours = PriceBook().price_of(model, None, when).dollars(Usage(model, fresh=1000, is_batched=True))
    assert ours == pytest.approx(float(getattr(rate, "base", rate)) / 1000)


def test_a_batch_from_before_the_table_has_its_rate_keeps_its_discount():
    price_table.use(None)
    price = PriceBook().price_of("google/gemini-3.1-pro-preview", None, datetime(2026, 6, 1, tzinfo=UTC))
    assert price.batch_share == 0.5


def test_vertex_keeps_the_price_of_a_model_that_the_gemini_api_reroutes():
    price_table.use(None)
    before, after = datetime(2026, 11, 1, tzinfo=UTC), datetime(2026, 12, 15, tzinfo=UTC)
    old, rerouted = (PriceBook().price_of("google/gemini-2.5-pro", None, when).tiers for when in (before, after))
    assert rerouted[0].input < old[0].input
    assert PriceBook().price_of("google/vertex/gemini-2.5-pro", None, after).tiers == old


@pytest.mark.parametrize(
    ("traffic", "tier"), [("ON_DEMAND", None), ("ON_DEMAND_PRIORITY", "priority"), ("ON_DEMAND_FLEX", "flex")]
)
def test_vertex_names_its_tier_as_a_kind_of_traffic(server, monkeypatch, traffic, tier):
    def script(request):
        body = api_bodies.gemini_response(Reply(request.answer, prompt_tokens=1000))
        body["usageMetadata"]["trafficType"] = traffic
        return Raw(body)

    server.script = script
    monkeypatch.setenv("VERTEX_API_KEY", "test")
    log = run(task_of(1), "google/vertex/gemini-2.5-pro", model_base_url=server.url)
    assert log.samples[0].metadata["attempt_usage"][0].get("service_tier") == tier
