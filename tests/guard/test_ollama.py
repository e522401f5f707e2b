"""Ollama would answer a prompt that is too long. The bodies are those that its 0.24.0 really sent."""

import json
import shlex
import threading

import pytest
from inspect_ai import eval_set
from inspect_ai.solver import solver
from support.api_bodies import Reply
from support.processes import shell
from support.rows import task_with_turns
from support.running import panel, results, run
from support.servers import Raw

from inspect_mrcr import guarded_generate, mrcr, plan_sweep, report_rows, report_table, resume_runs


def as_ollama(server, window, characters_a_token=2):
    """It drops the oldest messages of a prompt that doesn't fit, and says nothing of it."""

    def count(messages):
        return sum(len(message["content"]) for message in messages) // characters_a_token

    def chat(body):
        if not body["messages"]:
            return {"model": "m", "done": True, "done_reason": "load"}
        if count(body["messages"]) > window and body["truncate"] is False:
            return Raw({"error": "the input length exceeds the context length"}, 400)
        return {"model": "m", "done": True, "done_reason": "length", "prompt_eval_count": count(body["messages"])}

    def complete(request):
        kept = request.messages
        while count(kept) > window:
            kept = kept[1:]
        return Reply(request.answer if kept == request.messages else request.prefix, prompt_tokens=count(kept))

    server.script = complete
    server.pages = {
        "/v1/models": {"object": "list", "data": [{"id": "m:latest", "object": "model", "owned_by": "library"}]},
        "/api/ps": {
            "models": [{"name": "other:latest", "context_length": 512}, {"name": "m:latest", "context_length": window}]
        },
        "/api/chat": chat,
    }


@pytest.mark.parametrize("client", ["ollama", "openai"])
def test_a_row_that_ollama_cuts_is_an_overflow_until_its_window_is_larger(server, client, warnings):
    as_ollama(server, 4096)
    model = server.model(client) | ({"model": "openai/m"} if client == "openai" else {})
    log = run(task_with_turns(3, 24, 60), **model)
    assert results(log) == ["right_needle", "context_overflow", "context_overflow"]
    assert panel(log)["mean"] == 1
    assert len(server.requests) == 2  # the longest row was refused before it was read
    [warning] = warnings
    assert "OLLAMA_CONTEXT_LENGTH" in warning
    assert set(report_table("logs")["window"]) == {4096}
    assert plan_sweep(data="demo", pilot="logs").models[0].window == 4096

    as_ollama(server, 65536)
    assert resume_runs("logs", overflow=True)[0].requests == 2
    assert set(report_rows("logs")["outcome"]) == {"right_needle"}
    assert set(report_table("logs")["window"]) == {65536}


def test_a_row_that_fits_is_kept_although_our_count_is_higher(server):
    as_ollama(server, 4096, characters_a_token=6)
    task = task_with_turns(60)
    assert task.dataset[0].metadata["prompt_tokens"] > 4096
    assert results(run(task, **server.model("ollama"))) == ["right_needle"]


def test_a_row_that_ollama_will_not_say_fits_fails_and_is_run_again(server):
    as_ollama(server, 4096)
    server.pages["/api/chat"] = Raw({"error": "busy"}, 503)
    [error] = results(run(task_with_turns(24), **server.model("ollama")))
    assert "Ollama may have cut the prompt" in error
    as_ollama(server, 4096)
    resume_runs("logs")
    assert report_rows("logs")["outcome"].tolist() == ["context_overflow"]


def test_its_later_wording_of_an_overflow(server):
    as_ollama(server, 4096)
    words = "request (4625 tokens) exceeds the available context size (4096 tokens), try increasing it"
    server.pages["/api/chat"] = Raw({"error": json.dumps({"error": {"code": 400, "message": words}})}, 400)
    assert results(run(task_with_turns(24, 60), **server.model("ollama"))) == ["context_overflow"] * 2


@pytest.mark.parametrize(("prompt_tokens", "outcome"), [(4090, "context_overflow"), (3000, "right_needle")])
def test_a_reply_that_ran_past_the_window_overflows_only_if_the_answer_had_no_room(server, prompt_tokens, outcome):
    as_ollama(server, 4096)
    server.script = lambda request: Reply(request.answer, prompt_tokens=prompt_tokens, output_tokens=2000)
    log = run(task_with_turns(3), **server.model("ollama"))
    assert results(log) == [outcome]
    assert report_table("logs").iloc[0]["partial"]


def test_a_solver_that_truncates_on_purpose_is_scored(server, warnings):
    @solver
    def keep_the_start():
        async def solve(state, generate):
            state.messages = [*state.messages[:9], state.messages[-1]]
            return state

        return solve

    as_ollama(server, 4096)
    assert results(
        run(task_with_turns(60), **server.model("ollama"), solver=[keep_the_start(), guarded_generate()])
    ) == ["right_needle"]
    assert warnings == []


def test_a_run_that_mostly_cannot_fit_is_warned_of_before_its_first_request_with_a_cure_that_can_work(server, warnings):
    as_ollama(server, 4096)
    warned = []
    complete = server.script
    server.script = lambda request: warned.extend(warnings) or complete(request)
    run(task_with_turns(3, 100, 100), **server.model("ollama"))
    assert warned[0].startswith("2 of the 3 rows")
    assert ["-T bins=" in warning for warning in warnings] == [True, True]
    assert results(run(mrcr(data="rows.jsonl", bins="0-4k"), **server.model("ollama"))) == ["right_needle"]


def test_the_command_that_is_planned_from_a_pilot_runs_on_its_server_with_its_settings(server):
    as_ollama(server, 65536)
    run(task_with_turns(3), **server.model("ollama"), max_tokens=77, log_dir="pilot")
    status, _ = shell(*shlex.split(plan_sweep(data="rows.jsonl", pilot="pilot").command))
    assert status == 0
    assert [request.body["max_tokens"] for request in server.requests] == [77, 77]


def test_the_tasks_of_a_sweep_take_turns_at_one_ollama(server):
    as_ollama(server, 65536)
    alone, overlaps = threading.Lock(), []

    def script(request):
        if not alone.acquire(blocking=False):
            overlaps.append(request)
            return request.answer
        server.closing.wait(0.2)
        alone.release()
        return request.answer

    server.script = script
    tasks = [mrcr(needles, data="demo", per_bin=2, bins="4k-8k") for needles in (2, 4, 8)]
    is_done, _ = eval_set(tasks, "logs", **server.model("ollama"), max_tasks=3)
    assert is_done
    assert len(server.requests) == 6
    assert overlaps == []
