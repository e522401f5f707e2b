"""A top-up's budget holds, whatever the solver and the server do. The server keeps its own account."""

import random
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from inspect_ai.solver import SolverSpec
from support.api_bodies import Reply
from support.billing import count
from support.rows import file_of, row_of
from support.running import mrcr_command, run
from support.servers import DROP

from inspect_mrcr import compare_runs, mrcr, report_table
from inspect_mrcr.guard.budget import TimeMeter
from inspect_mrcr.rules.usage import Usage

INPUT_PRICE, OUTPUT_PRICE, MAX_TOKENS = 2, 8, 4000
PRICES = {"": (INPUT_PRICE, OUTPUT_PRICE)}
SOLVERS = """
from inspect_ai.model import get_model
from inspect_ai.solver import solver
from inspect_ai.util import collect

@solver
def think_first(drafts):
    async def solve(state, generate):
        await collect(*(get_model().generate(state.messages) for _ in range(drafts)))
        return await generate(state)
    return solve

@solver
def ask_helpers(count, address):
    async def solve(state, generate):
        for number in range(count):
            await get_model(f"openai-api/local/helper{number}", base_url=address).generate(state.messages)
        return await generate(state)
    return solve
"""


class Unruly:
    """It reasons, breaks replies off and drops connections, each in the given share of its attempts."""

    def __init__(self, seed=0, reasons=0, breaks_off=0, drops=0):
        self.seed, self.reasons, self.breaks_off, self.drops = seed, reasons, breaks_off, drops
        self.tokens = self.dollars = 0
        self._attempts, self._lock = Counter(), threading.Lock()

    def __call__(self, request):
        prompt = sum(count(message["content"]) for message in request.messages)
        with self._lock:
            self._attempts[row_of(request)] += 1
            rng = random.Random(f"{self.seed} {row_of(request)} {self._attempts[row_of(request)]}")
            output = rng.randint(1000, MAX_TOKENS) if rng.random() < self.reasons else 50
            is_dropped = rng.random() < self.drops
            self.tokens += prompt
            self.dollars += (prompt * INPUT_PRICE + (0 if is_dropped else output) * OUTPUT_PRICE) / 1e6
        stop = "abort" if rng.random() < self.breaks_off else "stop"
        return DROP if is_dropped else Reply(request.answer, stop, prompt_tokens=prompt, output_tokens=output)


def start_both(server, solver="think_first", arguments=None, **options):
    """The baseline has all the rows. The candidate has two, from a server that behaved."""
    data = file_of(40)
    Path("method.py").write_text(SOLVERS, "utf-8")
    run(mrcr(data=data), log_dir="old")
    server.script = Unruly()
    arguments = {"drafts": 0} if arguments is None else arguments
    spec = SolverSpec(f"method.py@{solver}", arguments, arguments)
    run(mrcr(data=data, per_bin=2), **server.model(), solver=spec, max_tokens=MAX_TOKENS, log_dir="new", **options)


def top_up(**budget):
    return compare_runs("old", "new", margin=0.01, top_up=True, prices=PRICES, **budget)


def start_unruly(server, seed):
    rng = random.Random(seed)
    start_both(server, arguments={"drafts": seed % 3}, max_connections=rng.choice([1, 4, 16]))
    server.script = Unruly(
        seed, reasons=rng.uniform(0.3, 1), breaks_off=rng.uniform(0.1, 0.3), drops=rng.uniform(0, 0.2)
    )
    return server.script


@pytest.mark.parametrize("seed", [1, 2])
def test_a_budget_of_tokens_holds_against_solvers_and_retries(server, seed):
    account, budget = start_unruly(server, seed), random.Random(seed).randint(6000, 12_000)
    comparison = top_up(budget_tokens=budget)
    assert 0.7 * budget < account.tokens <= budget
    assert comparison.spent["candidate"].tokens_sent == pytest.approx(account.tokens, rel=0.01)
    assert "budget is spent" in comparison.advice[0].reason

    spent = account.tokens
    top_up(budget_tokens=budget)
    assert account.tokens == spent


@pytest.mark.parametrize("seed", [4, 5])
def test_a_budget_of_dollars_is_passed_by_one_reply_at_most_when_a_model_begins_to_reason(server, seed):
    account, budget = start_unruly(server, seed), random.Random(seed).uniform(0.1, 0.2)
    top_up(budget=budget)
    assert 0.4 * budget < account.dollars <= budget + MAX_TOKENS * OUTPUT_PRICE / 1e6


def test_the_verdict_and_the_report_give_the_servers_own_bill(server):
    start_both(server, arguments={"drafts": 2})
    pilot = server.script
    server.script = account = Unruly(reasons=0.5, breaks_off=0.3)
    assert top_up(budget=0.2).spent["candidate"].dollars == pytest.approx(account.dollars)
    assert report_table("new", prices=PRICES)["dollars"].iloc[-1] == pytest.approx(pilot.dollars + account.dollars)


def test_calls_to_another_model_count_too(server):
    start_both(server, "ask_helpers", {"count": 1, "address": f"{server.url}/v1"})
    server.script = account = Unruly()
    spent = top_up(budget_tokens=8000).spent["candidate"]
    assert 6000 < account.tokens <= 8000
    assert spent.tokens_sent == pytest.approx(account.tokens, rel=0.01)


def test_a_row_with_more_attempts_than_a_summary_holds_is_billed_in_full(server):
    start_both(server, "ask_helpers", {"count": 15, "address": f"{server.url}/v1"})
    assert report_table("new", prices=PRICES)["dollars"].iloc[-1] == pytest.approx(server.script.dollars)


def test_no_request_starts_once_the_time_is_up(server):
    """Any reply takes longer than the whole budget."""
    start_both(server, max_connections=16)
    server.script = lambda request: time.sleep(1.1) or request.answer
    command = ["compare", "old", "new", "--top-up", "--budget-time", "1s"]
    result = mrcr_command(*command)
    assert result.exit_code == 3
    assert len(server.requests) == 2 + 1
    assert "--budget-time 2s" in result.stdout

    mrcr_command(*command)
    assert len(server.requests) == 2 + 1


@pytest.mark.parametrize(("seconds", "side_by_side"), [(1000, True), (100, False)])
def test_attempts_overlap_only_if_the_pace_so_far_leaves_time_for_them_all(monkeypatch, seconds, side_by_side):
    """The first attempt takes 40 s, so two more would end at 120 s."""
    clock = SimpleNamespace(now=1, monotonic=lambda: clock.now)
    monkeypatch.setattr("inspect_mrcr.guard.budget.time", clock)
    meter, usage = TimeMeter(seconds), Usage("m", sent=100)

    async def can_overlap():
        async with meter.room_for(usage, usage):
            clock.now += 40
            meter.count(usage)
        async with meter.room_for(usage, usage):
            with anyio.move_on_after(0):  # only a wait can be cancelled
                async with meter.room_for(usage, usage):
                    return True
        return False

    assert anyio.run(can_overlap) == side_by_side
