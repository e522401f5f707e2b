"""A solver may do anything to the messages."""

import pytest
from inspect_ai import score
from inspect_ai.agent import react
from inspect_ai.log import read_eval_log
from inspect_ai.model import get_model
from inspect_ai.solver import generate, solver, system_message
from support.api_bodies import Failure, Reply
from support.rows import make_row, prose, write_rows
from support.running import panel, results, run, scores

from inspect_mrcr import guarded_generate, mrcr, mrcr_scorer, report_table


@solver
def keep_last(messages):
    async def solve(state, generate):
        state.messages = state.messages[-messages:]
        return state

    return solve


def one_row(**options):
    return mrcr(data=write_rows("rows.jsonl", [make_row(0, 4, asked=1, others=9)]), **options)


def submit(answer):
    call = {"id": "1", "type": "function", "function": {"name": "submit", "arguments": f'{{"answer": "{answer}"}}'}}
    return Reply("", stop="tool_calls", extra={"tool_calls": [call]})


@pytest.mark.parametrize("slim_log", [False, True])
def test_a_shortened_prompt_is_diagnosed_against_the_whole_row(server, slim_log):
    server.script = lambda request: request.answer  # the first of the needles that are left
    log = run(one_row(slim_log=slim_log), **server.model(), solver=[keep_last(19), guarded_generate()])
    regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
    for [found] in (scores(log), scores(regraded)):
        facts = [found.metadata[name] for name in ("outcome", "returned_needle", "needle_visible", "prompt_cut")]
        assert facts == ["wrong_needle", 3, False, False]
        assert "mrcr check" not in found.explanation
    assert panel(log)["needle_visible"] == 0
    assert report_table("logs").iloc[0]["needle_visible"] == 0


def test_an_agents_submitted_answer_is_diagnosed(server):
    server.script = lambda request: submit("h000000000" + prose("0 needle 0"))
    [found] = scores(run(one_row(), **server.model(), solver=react()))
    assert found.value == 1
    assert found.metadata["outcome"] == "right_needle"
    assert found.metadata["needle_visible"]


@solver
def summarise_first():
    async def solve(state, generate):
        state.output = await get_model().generate(f"Summarise, for: {state.input_text}")
        return await generate(state)

    return solve


@pytest.mark.parametrize("method", [react, summarise_first])
def test_a_step_that_a_limit_cut_short_is_not_taken_for_the_answer(server, method):
    server.script = lambda request: "Let me think."
    log = run(one_row(), **server.model(), solver=method(), token_limit=10)
    assert log.status == "error"
    assert "The token limit" in results(log)[0]


def test_an_overflow_is_one_under_any_solver(server):
    server.script = lambda request: Failure(400, "request exceeds the available context size")
    assert [results(run(one_row(), **server.model(), solver=method)) for method in (generate(), react())] == [
        ["context_overflow"]
    ] * 2


def test_a_solvers_arguments_tell_lines_apart():
    long = "Be exact. " * 20
    methods = [keep_last(99), keep_last(98), system_message(f"{long}Now."), system_message(f"{long}Please.")]
    for row, method in enumerate(methods):  # on different rows, which would otherwise merge
        run(mrcr(2, data="demo", bins="4k-8k"), solver=[method, generate()], limit=(row, row + 1))
    names = set(report_table("logs")["line"])
    assert len(names) == 4
    assert "mrcr/oracle (solver=keep_last(messages=99))" in names
    assert not any(" run " in name for name in names)
