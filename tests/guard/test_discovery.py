"""A server is asked what it is and what window it serves."""

import threading

import anyio
import pytest
from inspect_ai.model import get_model
from support.api_bodies import Failure
from support.rows import task_with_turns
from support.running import results, run
from support.servers import DROP, TRICKLE, ModelServer, Raw

from inspect_mrcr.guard.discovery import find_server
from inspect_mrcr.guard.servers import Address

LLAMA_MODELS = {"object": "list", "data": [{"id": "full.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 8192}}]}
VLLM_MODELS = {"data": [{"id": "m", "max_model_len": 32768}]}
LM_STUDIO_MODELS = [
    {"key": "other", "loaded_instances": [{"id": "other", "config": {"context_length": 512}}]},
    {"key": "m", "max_context_length": 131072, "loaded_instances": [{"id": "m", "config": {"context_length": 8192}}]},
]
LITELLM_ROUTE = {
    "model_name": "m",
    "litellm_params": {"model": "hosted_vllm/x"},
    "model_info": {"max_input_tokens": 9000},
}


def window_at(model, **address):
    return anyio.run(find_server, get_model(model, memoize=False, **address)).window


@pytest.mark.parametrize(
    ("pages", "window"),
    [
        ({"/v1/models": LLAMA_MODELS, "/props": {"default_generation_settings": {"n_ctx": 2048}}}, 2048),
        ({"/v1/models": {"data": [{"id": "x", "max_model_len": 999}, {"id": "m", "max_model_len": 32768}]}}, 32768),
        ({"/v1/models": {"data": [{"id": "m", "max_model_len": "lots"}, 7]}, "/api/ps": {"models": 3}}, None),
        ({"/v1/models": LLAMA_MODELS, "/props": {"default_generation_settings": {"n_ctx": -1}}}, None),
        ({"/v1/models": {"data": [{"id": "org/other", "owned_by": "sglang", "max_model_len": 9000}]}}, 9000),
        ({"/v1/models": {"data": [{"id": "base", "max_model_len": 9000}, {"id": "m", "parent": "base"}]}}, 9000),
        ({"/api/v1/models": {"models": LM_STUDIO_MODELS}}, 8192),
        ({"/model/info": {"data": [LITELLM_ROUTE]}}, 9000),
        ({"/v1/models": Raw(b"[" * 99_999)}, None),
        ({"/v1/models": Raw(b"<html>", 500), "/api/ps": Raw([], 200)}, None),
    ],
)
def test_the_served_window_is_read_and_nonsense_changes_nothing(server, pages, window):
    server.pages = pages
    assert window_at("openai-api/local/m", base_url=f"{server.url}/v1") == window


def test_a_window_that_a_reply_disproves_is_not_recorded(server):
    server.pages = {"/v1/models": {"data": [{"id": "m", "max_model_len": 256}]}}
    log = run(task_with_turns(3), **server.model())
    assert results(log) == ["right_needle"]
    assert log.samples[0].metadata["window"] is None


@pytest.mark.parametrize("provider", ["vllm", "sglang"])
@pytest.mark.parametrize("given_by", ["flag", "variable", "port"])
def test_inspects_own_providers_are_asked_however_their_address_is_given(server, monkeypatch, provider, given_by):
    server.pages = {"/v1/models": VLLM_MODELS}
    options = {"flag": {"base_url": f"{server.url}/v1"}, "port": {"port": server.server_port}}
    if given_by == "variable":
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", f"{server.url}/v1")
    assert window_at(f"{provider}/m", **options.get(given_by, {})) == 32768


def test_a_server_that_never_finishes_its_answer_is_asked_only_once_more(server, monkeypatch):
    monkeypatch.setattr("inspect_mrcr.guard.discovery.PATIENCE_SECONDS", 1)
    server.pages = {"/v1/models": TRICKLE}
    assert results(run(task_with_turns(3, 3, 3), **server.model())) == ["right_needle"] * 3
    assert server.pages_asked == ["/v1/models"] * 2


@pytest.mark.parametrize("failure", [DROP, Failure(503, "Loading model")])
def test_a_server_that_comes_up_late_is_asked_what_it_is(server, failure):
    def script(request):
        if len(server.requests) == 3:
            server.pages = {"/v1/models": {"data": [{"id": "m", "max_model_len": 2**20, "root": "lab/fp16"}]}}
        return failure if len(server.requests) <= 3 else request.answer

    server.script = script
    [sample] = run(task_with_turns(3), **server.model()).samples
    assert server.requests[-1].body["max_tokens"] == 40_960
    assert sample.metadata["server"] == "vllm"
    assert sample.metadata["loaded_model"] == "lab/fp16"


def test_a_server_that_comes_up_just_in_time_for_a_request_is_asked_once_it_has_replied(server):
    def script(request):
        server.pages = {"/v1/models": {"data": [{"id": "m", "max_model_len": 2**20, "root": "lab/fp16"}]}}
        return request.answer

    server.script = script
    log = run(task_with_turns(3, 3), **server.model(), max_samples=1)
    assert [sample.metadata["loaded_model"] for sample in log.samples] == ["lab/fp16"] * 2


def test_a_reply_from_an_ollama_that_had_just_come_up_is_checked_for_a_cut(server):
    def script(request):
        server.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 256}]}
        server.pages["/api/chat"] = {"error": "the input length exceeds the context length"}
        return "No."

    server.script = script
    assert results(run(task_with_turns(3), **server.model("ollama"))) == ["context_overflow"]


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:{}", "socks://127.0.0.1:{}"])
def test_a_socks_proxy_for_other_hosts_is_left_alone(server, monkeypatch, proxy):
    with ModelServer() as unused:
        monkeypatch.setenv("ALL_PROXY", proxy.format(unused.server_port))
        monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
        server.pages = {"/v1/models": VLLM_MODELS}
        assert anyio.run(Address(server.url, None).ask, "/v1/models") == VLLM_MODELS


@pytest.mark.parametrize(
    ("variable", "scheme"), [("HTTP_PROXY", "http://"), ("HTTP_PROXY", ""), ("ALL_PROXY", "http://")]
)
def test_a_server_is_asked_through_the_proxy_that_its_requests_take(server, monkeypatch, variable, scheme):
    with ModelServer() as proxy:
        monkeypatch.setenv(variable, f"{scheme}127.0.0.1:{proxy.server_port}")
        proxy.pages = {f"{server.url}/v1/models": VLLM_MODELS}
        assert window_at("openai-api/local/m", base_url=f"{server.url}/v1") == 32768
    assert server.pages_asked == []


def test_a_run_goes_on_beside_a_socks_proxy(server, monkeypatch):
    with ModelServer() as unused:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{unused.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        server.pages = {"/v1/models": VLLM_MODELS}
        [sample] = run(task_with_turns(3), **server.model()).samples
    assert sample.metadata["window"] == 32768


def test_a_hosted_api_is_not_asked(server):
    run(task_with_turns(3), **server.model("anthropic"))
    assert server.pages_asked == []


@pytest.mark.parametrize("connections", [None, 3])
def test_llama_cpp_gets_one_row_at_a_time_unless_more_are_asked_for(server, connections):
    server.pages = {"/v1/models": LLAMA_MODELS}
    together = threading.Barrier(connections or 1)
    server.script = lambda request: (together.wait(60), request.answer)[1]
    samples = run(task_with_turns(3, 3, 3), **server.model(), max_connections=connections).samples
    calls = sorted((e.timestamp, e.completed) for sample in samples for e in sample.events if e.event == "model")
    assert (calls[0][1] <= calls[1][0]) == (connections is None)
