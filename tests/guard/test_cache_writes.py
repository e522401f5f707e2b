"""GPT-5.6 and later are told not to write a prompt that is sent once to their cache, wherever they are served."""

import pytest
from inspect_ai.model import BatchConfig
from support.api_bodies import Failure, Reply
from support.rows import deepmind_row, task_of, write_rows
from support.running import results, run
from support.servers import BAD_LUCK, TOO_LONG

from inspect_mrcr import deepmind_mrcr_v2
from inspect_mrcr.guard.caching import UNASKED_WRITES

EXPLICIT = {"mode": "explicit"}
QUICK = BatchConfig(tick=0.02, send_delay=0.1)


def options_sent(server):
    return [request.body.get("prompt_cache_options") for request in server.requests]


def billing_writes(model):
    """As OpenAI does."""

    def script(request):
        written = 0 if "prompt_cache_options" in request.body else request.size // 2
        return Reply(request.answer, written_tokens=written, model=model)

    return script


@pytest.mark.parametrize(
    ("model", "model_args"),
    [
        ("openai/gpt-5.6", {}),
        ("openai/gpt-5.6", {"responses_api": False}),
        ("openai/azure/gpt-5.6", {"api_key": "test"}),
        ("openrouter/openai/gpt-6", {}),
        ("openai-api/local/gpt-5.6-luna", {}),
        ("litellm-proxy/gpt-5.6", {"require_model_info": False}),
    ],
)
def test_it_is_sent_with_no_flag(server, warnings, model, model_args):
    server.script = billing_writes("gpt-5.6")
    assert results(run(task_of(1), model, model_base_url=f"{server.url}/v1", model_args=model_args)) == ["right_needle"]
    assert options_sent(server) == [EXPLICIT]
    assert warnings == []


@pytest.mark.parametrize("responses_api", [True, False])
def test_it_is_sent_for_deepminds_set_in_a_batch(server, responses_api):
    server.script = lambda request: TOO_LONG
    task = deepmind_mrcr_v2(data=write_rows("own.csv", [deepmind_row(0, asked) for asked in (1, 2)]))
    model = server.standing_in_for("openai/gpt-5.6") | {"model_args": {"responses_api": responses_api}}
    run(task, **model, batch=QUICK)
    assert options_sent(server) == [EXPLICIT] * 2


@pytest.mark.parametrize("options", [{"model": "openai/gpt-5.4"}, {"cache_prompt": True}, {"epochs": 2}])
def test_it_is_not_sent_to_an_earlier_model_or_where_the_cache_is_wanted(server, options):
    run(task_of(1), **server.standing_in_for("openai/gpt-5.6") | options)
    assert set(options_sent(server)) == {None}


@pytest.mark.parametrize("said", ["Unsupported parameter: 'prompt_cache_options'.", "Extra inputs are not permitted"])
def test_it_is_dropped_once_it_is_refused(server, warnings, said):
    answer = billing_writes("gpt-5.6")
    server.script = lambda request: Failure(400, said) if "prompt_cache_options" in request.body else answer(request)
    log = run(task_of(3), **server.standing_in_for("openai/gpt-5.6"), max_connections=1)
    assert results(log) == ["right_needle"] * 3
    assert options_sent(server) == [EXPLICIT, None, None, None]
    assert warnings == [UNASKED_WRITES]


def test_it_is_kept_after_a_failure_that_it_did_not_cause(server):
    server.script = lambda request: BAD_LUCK if len(server.requests) < 3 else request.answer
    run(task_of(2), **server.standing_in_for("openai/gpt-5.6"), max_connections=1)
    assert options_sent(server) == [EXPLICIT, None, EXPLICIT]


@pytest.mark.parametrize(("answerer", "later"), [("gpt-5.6-2026-07-01", EXPLICIT), ("claude", None)])
def test_behind_an_alias_it_is_sent_once_a_reply_has_named_the_model(server, warnings, answerer, later):
    server.script = billing_writes(answerer)
    run(task_of(3), **server.model(name="production"), max_connections=1)
    assert options_sent(server) == [None, later, later]
    assert warnings == ([] if later else [UNASKED_WRITES])
