"""Servers that people run themselves. The bodies are those that Ollama 0.24.0 and llama-server really sent."""

import shlex
import sys
import threading
from types import SimpleNamespace

import pytest
from inspect_ai.model import ModelAPI, ModelOutput, ModelUsage
from inspect_ai.solver import solver
from support.api_bodies import Reply
from support.processes import shell
from support.rows import make_row, rows_in_bins, write_rows
from support.running import mrcr_command, panel, results, run, scores
from support.servers import TRICKLE, Raw

from inspect_mrcr import guarded_generate, mrcr, plan_sweep, report_rows, report_table, resume_runs
from inspect_mrcr.runtime.providers.servers.transformers import window_in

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


def as_ollama(server, window, characters_a_token=2, trained=65536):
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
        "/api/show": {"model_info": {"general.architecture": "llama", "llama.context_length": trained}},
        "/api/chat": chat,
    }


def rows_of(*others):
    """A row has about 400 characters for each of these."""
    return mrcr(data=write_rows("rows.jsonl", [make_row(n, others=count) for n, count in enumerate(others)]))


@pytest.mark.parametrize("client", ["ollama", "compatible", "openai"])
def test_a_row_that_ollama_cuts_is_an_overflow_until_its_window_is_larger(server, client, warnings):
    as_ollama(server, 4096)
    model = server.model(client) | ({"model": "openai/m"} if client == "openai" else {})
    log = run(rows_of(3, 24, 200), **model)
    assert results(log) == ["right_needle", "context_overflow", "context_overflow"]
    assert panel(log)["mean"] == 1
    assert len(server.requests) == 2  # the longest row was refused before it was read
    assert warnings("OLLAMA_CONTEXT_LENGTH (this model takes up to 65536)") == 1
    assert set(report_table("logs")["window"]) == {4096}
    assert plan_sweep(data="demo", pilot="logs").models[0].window == 4096

    as_ollama(server, 65536)
    assert resume_runs("logs", overflow=True)[0].requests == 2
    assert set(report_rows("logs")["outcome"]) == {"right_needle"}
    assert set(report_table("logs")["window"]) == {65536}


def test_a_row_that_fits_is_kept_although_our_count_is_higher(server):
    as_ollama(server, 4096, characters_a_token=6)
    task = rows_of(60)
    assert task.dataset[0].metadata["prompt_tokens"] > 4096
    assert results(run(task, **server.model("ollama"))) == ["right_needle"]


def test_a_cut_that_ollama_will_not_confirm_keeps_its_score_is_marked_and_can_be_run_again(server):
    as_ollama(server, 4096)
    server.pages["/api/chat"] = Raw({"error": "busy"}, 503)
    [score] = scores(run(rows_of(24), **server.model("ollama")))
    assert score.value == 0
    assert score.metadata["prompt_cut"]
    assert report_table("logs").iloc[0]["partial"]
    as_ollama(server, 4096)
    resume_runs("logs", overflow=True)
    assert report_rows("logs")["outcome"].tolist() == ["context_overflow"]


@pytest.mark.parametrize(("prompt_tokens", "outcome"), [(4090, "context_overflow"), (3000, "right_needle")])
def test_a_reply_that_ran_past_the_window_overflows_only_if_the_answer_had_no_room(server, prompt_tokens, outcome):
    as_ollama(server, 4096)
    server.script = lambda request: Reply(request.answer, prompt_tokens=prompt_tokens, output_tokens=2000)
    log = run(rows_of(3), **server.model("ollama"))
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
    assert results(run(rows_of(200), **server.model("ollama"), solver=[keep_the_start(), guarded_generate()])) == [
        "right_needle"
    ]
    assert warnings("longer than its window") == 0


def test_a_run_that_mostly_cannot_fit_is_warned_of_before_its_first_request_with_a_cure_that_can_work(server, warnings):
    as_ollama(server, 4096, trained=4096)
    warned = []
    complete = server.script
    server.script = lambda request: warned.append(warnings("2 of the 3 rows")) or complete(request)
    run(rows_of(3, 200, 200), **server.model("ollama"))
    assert warned == [1]
    assert warnings("OLLAMA_CONTEXT_LENGTH") == 0
    assert warnings("-T bins=0-4k") == 2
    assert results(run(mrcr(data="rows.jsonl", bins="0-4k"), **server.model("ollama"))) == ["right_needle"]


@pytest.mark.parametrize(
    ("pages", "window"),
    [
        ({"/v1/models": LLAMA_MODELS, "/props": {"default_generation_settings": {"n_ctx": 2048}}}, 2048),
        ({"/v1/models": {"data": [{"id": "x", "max_model_len": 999}, {"id": "m", "max_model_len": 32768}]}}, 32768),
        ({"/v1/models": {"data": [{"id": "m", "max_model_len": 256}]}}, None),  # its first reply counts more
        ({"/v1/models": {"data": [{"id": "m", "max_model_len": "lots"}, 7]}, "/api/ps": {"models": 3}}, None),
        ({"/v1/models": LLAMA_MODELS, "/props": {"default_generation_settings": {"n_ctx": -1}}}, None),
        ({"/v1/models": {"data": [{"id": "org/other", "owned_by": "sglang", "max_model_len": 9000}]}}, 9000),
        ({"/v1/models": {"data": [{"id": "base", "max_model_len": 9000}, {"id": "m", "parent": "base"}]}}, 9000),
        ({"/api/v1/models": {"models": LM_STUDIO_MODELS}}, 8192),
        ({"/model/info": {"data": [LITELLM_ROUTE]}}, 9000),
        ({"/v1/models": VLLM_MODELS | {"padding": " " * 2**23}}, None),
        ({"/v1/models": Raw(b"[" * 99_999)}, None),
        ({"/v1/models": Raw(b"<html>", 500), "/api/ps": Raw([], 200)}, None),
    ],
)
def test_the_served_window_is_recorded_and_nonsense_changes_nothing(server, pages, window):
    server.pages = pages
    log = run(rows_of(3), **server.model())
    assert results(log) == ["right_needle"]
    assert log.samples[0].metadata.get("window") == window


@pytest.mark.parametrize("provider", ["vllm", "sglang"])
@pytest.mark.parametrize("given_by", ["flag", "variable", "port"])
def test_inspects_own_providers_are_asked_however_their_address_is_given(server, monkeypatch, provider, given_by):
    server.pages = {"/v1/models": VLLM_MODELS}
    options = {"flag": {"model_base_url": f"{server.url}/v1"}, "port": {"model_args": {"port": server.server_port}}}
    if given_by == "variable":
        monkeypatch.setenv(f"{provider.upper()}_BASE_URL", f"{server.url}/v1")
    log = run(rows_of(3), f"{provider}/m", **options.get(given_by, {}))
    assert log.samples[0].metadata["window"] == 32768


def test_a_server_that_never_finishes_its_answer_is_asked_nothing_more(server, monkeypatch):
    monkeypatch.setattr("inspect_mrcr.runtime.providers.servers.discovery.PATIENCE_SECONDS", 1)
    server.pages = {"/v1/models": TRICKLE}
    assert results(run(rows_of(3), **server.model())) == ["right_needle"]
    assert server.pages_asked == ["/v1/models"]


def test_a_hosted_api_is_not_asked(server):
    run(rows_of(3), **server.model("anthropic"))
    assert server.pages_asked == []


@pytest.mark.parametrize("connections", [None, 3])
def test_llama_cpp_gets_one_row_at_a_time_unless_more_are_asked_for(server, connections):
    server.pages = {"/v1/models": LLAMA_MODELS}
    together = threading.Barrier(connections or 1)
    server.script = lambda request: (together.wait(60), request.answer)[1]
    samples = run(rows_of(3, 3, 3), **server.model(), max_connections=connections).samples
    calls = sorted((e.timestamp, e.completed) for sample in samples for e in sample.events if e.event == "model")
    assert (calls[0][1] <= calls[1][0]) == (connections is None)


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("openai-api/llama/m", "--model-base-url http://127.0.0.1:8080/v1 -M client_timeout=3600 --max-connections 1"),
        ("ollama/m", "--max-connections 1"),
        ("hf/org/m", "--max-connections 1"),
        ("groq/m", "-M timeout=3600 --log-dir"),
        ("bedrock/m", "-M read_timeout=3600 --log-dir"),
        ("together/m", "--log-dir"),
    ],
)
def test_each_kind_of_server_gets_its_own_flags(model, flags):
    assert f"--model {model} {flags}" in plan_sweep([model], data="demo").command


def test_the_command_that_is_planned_from_a_pilot_runs_on_its_server_with_its_settings(server):
    as_ollama(server, 65536)
    run(rows_of(3), **server.model("ollama"), max_tokens=77, log_dir="pilot")
    status, _ = shell(*shlex.split(plan_sweep(data="rows.jsonl", pilot="pilot").command))
    assert status == 0
    assert [request.body["max_tokens"] for request in server.requests] == [77, 77]


class StandInForTransformers(ModelAPI):
    """As the real one does, it refuses to sample at temperature 0, takes any length and gives no stop reason."""

    def __init__(self, model_name, base_url, api_key, config, max_position_embeddings=4096):
        super().__init__(model_name, base_url, api_key, config=config)
        facts = SimpleNamespace(to_dict=lambda: {"max_position_embeddings": max_position_embeddings})
        self.model = SimpleNamespace(config=SimpleNamespace(get_text_config=lambda: facts))
        self.tokenizer = lambda chat, **options: {"input_ids": range(len(chat) // 2)}
        self.tokenizer_call_args, self.do_sample = {}, True

    def hf_chat(self, messages, tools):
        return "".join(message.text for message in messages)

    async def generate(self, input, tools, tool_choice, config):
        if self.do_sample and config.temperature == 0:
            raise ValueError("`temperature` (=0.0) has to be a strictly positive float")
        output = ModelOutput.from_content(self.model_name, "Sampled" if self.do_sample else "Greedy", "unknown")
        prompt = len(self.hf_chat(input, tools)) // 2
        output.usage = ModelUsage(input_tokens=prompt, output_tokens=8, total_tokens=prompt + 8)
        return output


def test_transformers_runs_greedily_and_tells_a_cut_reply_and_an_overflow(monkeypatch):
    stand_in = SimpleNamespace(HuggingFaceAPI=StandInForTransformers)
    monkeypatch.setitem(sys.modules, "inspect_ai.model._providers.hf", stand_in)
    log = run(rows_of(3, 24), "hf/org/m", max_tokens=8)
    assert results(log) == ["output_cut", "context_overflow"]
    assert log.samples[0].output.completion == "Greedy"
    assert mrcr_command("resume", "logs", "--overflow", "-M", "max_position_embeddings=8192").exit_code == 0
    assert report_rows("logs")["outcome"].tolist() == ["output_cut"] * 2
    assert run(rows_of(3), "hf/org/m", temperature=1).samples[0].output.completion == "Sampled"


def test_a_stretched_window_is_read_from_the_config():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert window_in({"max_position_embeddings": 32768, "rope_scaling": yarn}) == 131072
    assert window_in({"n_positions": 1024}) == 1024
    assert window_in({}) is None


def test_progress_is_shown_by_tokens(server):
    data = write_rows("rows.jsonl", rows_in_bins([2, 1]))
    _, output = shell(
        "inspect", "eval", "inspect_mrcr/mrcr", "-T", f"data={data}", *server.flags(), "--display", "plain"
    )
    assert "2 needles: 100% of 1" in output
