"""On the user's own server, a loop has an end."""

import shutil

import pytest
from support.api_bodies import Failure, Reply
from support.rows import row_of, task_of
from support.running import STORED, results, run, scores

from inspect_mrcr import report_table, resume_runs

CAP = 40_960


def with_window(server, window):
    server.pages = {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": window}]}}


def caps_sent(server):
    return [request.body.get("max_tokens") for request in server.requests]


@pytest.mark.parametrize(
    ("window", "max_tokens", "sent"), [(2**20, None, CAP), (2**20, 99_000, 99_000), (32_768, None, None)]
)
def test_our_own_server_gets_a_cap_unless_the_user_or_the_window_sets_one(server, window, max_tokens, sent):
    with_window(server, window)
    server.script = lambda request: Reply(request.answer[:99], "length")
    log = run(task_of(1), **server.model(), max_tokens=max_tokens)
    assert caps_sent(server) == [sent]
    assert log.plan.config.max_tokens == max_tokens
    assert ("40,960" in scores(log)[0].explanation) == (sent == CAP)


@pytest.mark.parametrize(
    ("behind", "sent"), [("hosted_vllm/m", CAP), ("anthropic/claude-opus-4-7", None), (None, None)]
)
def test_behind_a_gateway_only_our_own_server_gets_a_cap(server, behind, sent):
    routes = [{"model_name": "m", "litellm_params": {"model": behind}}] if behind else []
    server.pages = {"/model/info": {"data": routes}}
    run(task_of(1), **server.model())
    assert caps_sent(server) == [sent]


@pytest.mark.parametrize("client", ["compatible", "vllm", "sglang"])
def test_the_cap_makes_no_row_overflow(server, client):
    refusals = [
        Failure(400, "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens."),
        Failure(400, "max_tokens=40960 cannot be greater than max_model_len=12288."),
        Failure(400, "'max_tokens' or 'max_completion_tokens' is too large: 40960."),
        Failure(500, "Requested token count exceeds the model's maximum context length of 65536 tokens."),
        Failure(422, "Words that nobody has seen"),
    ]

    def script(request):
        if row_of(request) == len(refusals):
            return Failure(400, "Request prompt exceeds the KV memory budget")
        return refusals[row_of(request)] if request.body.get("max_tokens") else request.answer

    with_window(server, 65_536)
    server.script = script
    log = run(task_of(len(refusals) + 1), **server.model(client), max_retries=0)
    assert results(log) == ["right_needle"] * len(refusals) + ["context_overflow"]


def test_a_run_from_before_the_cap_is_finished_as_one_run(server):
    shutil.copytree(STORED / "sweep", "logs")
    with_window(server, 2**20)
    [line] = resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert line.lacking == 0
    assert caps_sent(server) == [CAP]
    assert report_table("logs")["line"].nunique() == 1
