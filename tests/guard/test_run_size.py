"""What a run says of its size and price before its first request."""

import json
from pathlib import Path

import pytest
from inspect_ai.solver import solver
from support.processes import Command
from support.rows import rows_in_bins, write_rows
from support.running import mrcr_command, run
from support.servers import HANG

from inspect_mrcr import mrcr, plan_sweep, resume_runs

MODEL = "openai/gpt-5.4"


@solver
def send_nothing():
    async def solve(state, generate):
        raise RuntimeError("Nothing is sent to a hosted model here.")

    return solve


def dollars_of(plan):
    return f"${plan.total_least_cost:,.2f} to ${plan.total_most_cost:,.2f}"


@pytest.mark.parametrize("options", [{}, {"epochs": 3}, {"batch": True}])
@pytest.mark.parametrize("window", [1_000_000, 12_000])
def test_a_run_a_plan_and_a_dry_resume_give_one_price(options, window, monkeypatch, capsys):
    monkeypatch.setattr("inspect_mrcr.providers.model_facts.advertised_window", lambda model: window)
    data = write_rows("rows.jsonl", rows_in_bins([2, 2, 2]))
    plan = plan_sweep([MODEL], data=data, **options)
    run(mrcr(data=data), MODEL, solver=send_nothing(), **options)
    tokens = options.get("epochs", 1) * sum(bin.prompt_tokens for bin in plan.bins)
    assert f"with {tokens:,} prompt tokens, for {dollars_of(plan)}.\n" in capsys.readouterr().err
    assert dollars_of(plan) in mrcr_command("resume", "logs", "--dry-run").stderr


def test_rows_that_are_sent_to_a_larger_window_are_priced(monkeypatch):
    monkeypatch.setattr("inspect_mrcr.providers.model_facts.advertised_window", lambda model: 1000)
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([0, 2]))), MODEL, solver=send_nothing())
    assert resume_runs("logs", dry_run=True, overflow=True)[0].least_cost > 0


def test_the_line_comes_before_the_first_request_and_has_the_price_that_inspect_was_given(server):
    server.script = lambda request: HANG
    price = {"input": 100, "output": 200, "input_cache_read": 0, "input_cache_write": 0}
    Path("prices.json").write_text(json.dumps({"openai/gpt-4.1": price}), "utf-8")
    model = ["--model", "openai/gpt-4.1", "--model-base-url", f"{server.url}/v1", "--model-cost-config", "prices.json"]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", "-T", "data=demo", *model)
    process.wait_until(lambda: server.requests)
    output = process.stop()[1]
    plan = plan_sweep(["openai/gpt-4.1"], data="demo", model_cost_config="prices.json")
    assert "8 needles: 12 rows with" in output
    assert dollars_of(plan) in output
