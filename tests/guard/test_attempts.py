"""Each request that leaves is one attempt that was seen, classified and metered, against the model that it went to."""

import random
from collections import Counter

import pytest
from inspect_ai import Task, eval, task_with
from inspect_ai.dataset import Sample
from inspect_ai.model import Model, get_model
from inspect_ai.scorer import Score, scorer
from inspect_ai.solver import generate, solver
from support import api_bodies
from support.api_bodies import Failure, Reply
from support.processes import python
from support.rows import file_of, row_of, task_of
from support.running import built_model, results, run
from support.servers import BAD_LUCK, DROP, EVENT_STREAM, HALF_SENT, TOO_LONG, ModelServer, Raw, stream_of
from support.xai_server import XaiServer

from inspect_mrcr import mrcr, mrcr_scorer, report_table, resume_runs

CLIENTS = [
    "compatible", "openai", "gpt-5.4", "openrouter", "vllm", "sglang", "ollama", "litellm", "together", "cloudflare",
    "groq", "anthropic", "google", "bedrock", "azureai", "mistral",
]  # fmt: skip
FAILURES = [Failure(429, "Slow down"), Failure(500, "Oops"), Failure(503, "Busy"), BAD_LUCK, TOO_LONG]


def requests_logged(log):
    """By the row's seed."""
    return {
        sample.metadata["index"]: sum(usage.get("requests", 1) for usage in sample.metadata["attempt_usage"])
        for sample in log.samples
    }


def check_counts(server, model, seed, mishaps):
    rngs = {row: random.Random(f"{seed} {row}") for row in range(4)}
    tries = Counter()

    def script(request):
        if request.size < 99:  # Inspect's own trial of a feature, on two words
            return "Hello."
        row = row_of(request)
        tries[row] += 1
        is_unlucky = tries[row] == 1 or rngs[row].random() < 0.6
        return rngs[row].choice(mishaps) if is_unlucky else request.answer

    server.script = script
    log = run(task_of(4, others=0), **model, max_retries=3)
    assert requests_logged(log) == tries


@pytest.mark.parametrize("client", CLIENTS)
def test_our_count_of_requests_is_the_servers(server, client):
    broken_off = Reply("h", "abort", prompt_tokens=999)
    check_counts(server, server.model(client), client, [*FAILURES, DROP, HALF_SENT, broken_off])


def test_our_count_of_requests_is_xais():
    with XaiServer() as server:
        check_counts(server, server.model(), 0, [*FAILURES, Failure(503, "Busy")])


def test_requests_that_were_turned_away_cost_nothing(server):
    server.script = lambda request: Failure(429, "Slow down") if len(server.requests) < 3 else request.answer
    run(task_of(1), **server.model(), log_dir="limited")
    run(task_of(1), **server.model(), log_dir="plain")
    limited, plain = (report_table(logs, prices={"": (2, 8)}).iloc[-1] for logs in ("limited", "plain"))
    assert limited["dollars"] == plain["dollars"]


def failed_at_openrouter(request):
    body = api_bodies.chat_completion(Reply(request.answer[:99], "error", prompt_tokens=700))
    body["choices"][0]["error"] = {"code": 429, "message": "The upstream host gave up"}
    return Raw(body)


def failed_at_openai(request):
    if request.size < 99:
        return "Hello."
    body = api_bodies.openai_response(Reply(request.answer[:99], prompt_tokens=700))
    return Raw(body | {"status": "failed", "error": {"code": "server_error", "message": "Oops"}})


def failed_at_anthropic(request):
    begun = api_bodies.anthropic_events(Reply(request.answer[:99], prompt_tokens=700))[:3]
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    return Raw(api_bodies.named_events([*begun, error]), headers=EVENT_STREAM)


def failed_in_a_stream(request):
    return Raw([*stream_of({"delta": {"content": request.prefix}}).body, {"error": {"message": "Engine died"}}])


@pytest.mark.parametrize(
    ("client", "model_args", "script", "counted"),
    [
        ("openrouter", {}, failed_at_openrouter, 700),
        ("gpt-5.4", {}, failed_at_openai, 700),
        ("anthropic", {"streaming": True}, failed_at_anthropic, 0),
        ("compatible", {"stream": True}, failed_in_a_stream, 0),
        ("compatible", {}, lambda request: HALF_SENT, 0),
        ("google", {}, lambda request: HALF_SENT, 0),
        ("bedrock", {}, lambda request: HALF_SENT, 0),
        ("azureai", {}, lambda request: HALF_SENT, 0),
    ],
)
def test_a_failure_in_mid_reply_gets_three_tries_and_is_metered(server, client, model_args, script, counted):
    server.script = script
    [sample] = run(task_of(1, others=0), **server.model(client, **model_args)).samples
    assert "broke off" in sample.error.message
    [usage] = sample.metadata["attempt_usage"]
    assert usage["requests"] == 3
    assert usage["sent"] == 3 * sample.metadata["prompt_tokens"]
    assert usage.get("fresh", 0) == 3 * counted


@pytest.mark.parametrize(
    ("status", "name", "words", "stop"),
    [
        (403, "ExpiredTokenException", "The security token included in the request is expired", "Key refused"),
        (403, "UnrecognizedClientException", "The security token included in the request is invalid.", "Key refused"),
        (503, "ServiceUnavailableException", "Bedrock is unable to process your request.", "has answered nothing"),
        (500, "InternalServerException", "Try your request again.", "has answered nothing"),
    ],
)
def test_bedrocks_errors_stop_a_run(server, status, name, words, stop):
    failure = Raw({"message": words}, status, {"x-amzn-ErrorType": name})
    server.script = lambda request: request.answer if len(server.requests) == 1 else failure
    log = run(task_of(6), **server.model("bedrock"), max_retries=1, max_connections=1)
    assert stop in log.error.message
    assert len(set(map(row_of, server.requests))) < 6


def test_bedrocks_refusal_of_a_cap_names_the_flag(server):
    words = "The maximum tokens you requested exceeds the model limit of 32768."
    server.script = lambda request: Raw({"message": words}, 400, {"x-amzn-ErrorType": "ValidationException"})
    [error] = results(run(task_of(1), **server.model("bedrock"), max_tokens=99_000))
    assert "Lower --max-tokens" in error


@pytest.mark.parametrize(("status", "stop"), [(401, "Key refused"), (503, "has answered nothing")])
def test_xais_errors_stop_a_run(status, stop):
    with XaiServer() as server:
        server.script = lambda request: request.answer if len(server.requests) == 1 else Failure(status, "No")
        log = run(task_of(6), **server.model(), max_retries=1, max_connections=1)
    assert stop in log.error.message


@pytest.mark.parametrize("status", [403, 502])
def test_a_proxys_password_is_in_no_error(server, monkeypatch, status):
    with ModelServer() as proxy:
        proxy.script = lambda request: Raw(b"<html>Not through me</html>", status, {"content-type": "text/html"})
        monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@127.0.0.1:{proxy.server_port}")
        [error] = results(run(task_of(1), **server.model(), max_retries=0))
    assert "Not through me" in error
    assert "secret" not in error


def test_an_error_in_letters_that_the_locale_lacks_fails_only_its_row(server):
    server.script = lambda request: Failure(400, "请求错误") if row_of(request) == 0 else request.answer
    program = f"""import builtins, locale
from inspect_ai import eval
from inspect_mrcr import mrcr

def open_as_on_windows(file, mode="r", *args, open=open, **options):
    if "b" not in mode and not args:
        options["encoding"] = options.get("encoding") or "cp1252"
    return open(file, mode, *args, **options)

builtins.open, locale.getpreferredencoding = open_as_on_windows, lambda do_setlocale=True: "cp1252"
[log] = eval(mrcr(data={file_of(2)!r}), **{server.model()!r}, display="none")
print([sample.error and sample.error.message for sample in log.samples])"""
    status, output = python(program)
    assert status == 0
    assert "u8bf7" in output
    assert output.strip().endswith(", None]")


@solver
def asking_first(helper):
    async def solve(state, generate):
        await helper.generate(state.messages)
        return await generate(state)

    return solve


def test_a_helper_that_is_also_being_run_is_booked_to_itself(server):
    server.script = lambda request: Reply(request.answer, model=request.body["model"])
    small, big = (get_model(f"openai-api/local/{name}", base_url=f"{server.url}/v1") for name in ("small", "big"))
    logs = eval(task_of(2), model=[small, big], solver=asking_first(small), log_dir="logs", max_tasks=1)
    booked = [
        {usage["model"]: usage.get("requests", 1) for usage in log.samples[0].metadata["attempt_usage"]} for log in logs
    ]
    assert booked == [{str(small): 2}, {str(small): 1, str(big): 1}]
    assert [log.samples[0].metadata["answered_by"] for log in logs] == ["small", "big"]


@solver
def asking_last(address):
    async def solve(state, generate):
        state = await generate(state)
        await get_model("openai-api/local/small", base_url=address).generate("Is that right?")
        return state

    return solve


def test_a_helpers_name_does_not_stop_a_resume(server):
    def answer(request):
        return Reply(request.answer if request.size > 99 else "Yes.", model=request.body["model"])

    address = f"{server.url}/v1"
    server.script = answer
    run(task_of(1), **server.model(name="small"), log_dir="other")
    server.script = lambda request: BAD_LUCK if request.size > 99 and row_of(request) == 1 else answer(request)
    run(task_of(2), **server.model(name="big"), solver=asking_last(address))
    server.script = answer
    assert resume_runs("logs")[0].lacking == 0


def test_a_scorers_call_to_a_model_is_metered(server):
    @scorer(metrics=[])
    def judged():
        async def score(state, target):
            await get_model("openai-api/local/judge", base_url=server.url).generate(state.messages[:-1])
            return Score(value=1)

        return score

    [sample] = run(task_with(task_of(1), scorer=[mrcr_scorer(), judged()]), **server.model()).samples
    assert [usage["model"] for usage in sample.metadata["attempt_usage"]][1:] == ["openai-api/local/judge"]


@pytest.mark.parametrize("client", ["together", "vllm", "litellm", "anthropic", "bedrock"])
@pytest.mark.parametrize("method", [None, generate()], ids=["guarded", "plain"])
def test_a_run_leaves_its_model_as_it_found_it(server, client, method):
    model = built_model(server, client)
    inspects_own = Model.generate
    server.script = lambda request: BAD_LUCK if row_of(request) == 0 else request.answer
    run(mrcr(data=file_of(2)), model, solver=method)
    assert Model.generate is inspects_own
    for part in (model.api, getattr(model.api, "client", None) or getattr(model.api, "session", None)):
        assert [name for name in vars(part) if callable(getattr(type(part), name, None))] == []


def test_vllms_provider_keeps_to_the_address_that_it_was_given():
    with ModelServer() as first, ModelServer() as second:
        for server in (first, second):
            run(task_of(2), **server.model("vllm"))
            assert server.rows_sent == [0, 1]


@pytest.mark.parametrize("client", ["vllm", "sglang"])
def test_a_providers_fixed_wait_gives_way_to_the_doubling_ones(server, client, monkeypatch):
    waits = []
    monkeypatch.setattr("inspect_ai.model._retry.wait_exponential_jitter", lambda **_: lambda _: waits.append(0) or 0)
    server.script = lambda request: Failure(503, "Busy") if len(server.requests) == 1 else request.answer
    assert results(run(task_of(1), **server.model(client))) == ["right_needle"]
    assert len(waits) == 1


def test_a_later_eval_gets_inspects_own_requests_and_retries(server):
    model = get_model("together/lab/m", base_url=f"{server.url}/v1")
    run(task_of(1), model)
    server.script = lambda request: Failure(503, "Busy")
    server.requests = []
    run(Task([Sample("Hello.")]), model, max_retries=0)
    assert [request.body["max_tokens"] for request in server.requests] == [2048] * 3
