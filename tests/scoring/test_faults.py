"""Every cure that is printed works when it is applied."""

import re
import shlex

import aiohttp
import pytest
from mistralai.client.basesdk import BaseSDK
from support.api_bodies import Failure, Reply
from support.rows import row_of, task_of
from support.running import mrcr_command, results, run, scores
from support.servers import BAD_LUCK, HANG, TOO_LONG, Raw, stream_of

from inspect_mrcr import report_rows
from inspect_mrcr.rules.outcomes import CUT_REPLIES


def apply_cure(message, monkeypatch):
    if variable := re.search(r"set (\w+)=(\d+)", message):
        monkeypatch.setenv(*variable.groups())
    return mrcr_command(*shlex.split(re.search(r"`mrcr (resume [^`]*)`", message)[1].replace("LOGS", "logs")))


def test_the_cure_for_a_refused_temperature(server):
    refusal = Failure(400, "`temperature` is deprecated for this model.")
    server.script = lambda request: request.answer if request.body["temperature"] == 1 else refusal
    message = run(task_of(1), **server.model()).error.message
    temperature = re.search(r"new run, as with --temperature (\d)", message)[1]
    assert results(run(task_of(1), **server.model(), temperature=float(temperature))) == ["right_needle"]


def test_a_key_with_no_quota_for_the_model_stops_the_run_at_once(server):
    said = "You exceeded your current quota. See rate-limits. Quota exceeded for metric: requests, limit: 0, model: m"
    server.script = lambda request: Failure(429, said)
    message = run(task_of(5), **server.model(), max_connections=1).error.message
    assert "billing" in message
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "model", ["ollama/m", "openai-api/local/m", "anthropic/claude-sonnet-4-5", "azureai/m", "mistral/m"]
)
def test_the_cure_for_a_timeout(server, monkeypatch, model):
    monkeypatch.setenv("INSPECT_HTTP_REQUEST_TIMEOUT", "0.1")
    server.script = lambda request: HANG
    address = server.url if "claude" in model else f"{server.url}/v1"
    [error] = results(run(task_of(1), model, model_base_url=address, max_retries=0, max_tokens=99))
    server.script = lambda request: server.closing.wait(0.3) or request.answer
    assert apply_cure(error, monkeypatch).exit_code == 0


@pytest.mark.parametrize(("client", "name"), [("compatible", "stream"), ("openai", "streaming")])
def test_the_cure_for_a_stream_with_no_finish_reason(server, client, name):
    def script(request):
        return stream_of({"delta": {"content": request.answer}}) if request.body.get("stream") else request.answer

    server.script = script
    [error] = results(run(task_of(1), **server.model(client, **{name: True}), max_retries=0))
    assert f"-M {name}=false" in error
    assert mrcr_command("resume", "logs", "-M", f"{name}=false").exit_code == 0


@pytest.mark.parametrize(
    ("client", "argument"),
    [("anthropic", "cache_ttl=1h"), ("openai", "explicit_prompt_cache=true"), ("compatible", "responses_api=false")],
)
def test_resume_takes_the_arguments_that_warnings_name(server, client, argument):
    server.script = lambda request: BAD_LUCK
    run(task_of(1), **server.model(client))
    server.script = lambda request: request.answer
    assert mrcr_command("resume", "logs", "-M", argument).exit_code == 0
    assert report_rows("logs")["outcome"].tolist() == ["right_needle"]


def test_an_overflow_is_not_taken_from_inspects_cache(server, monkeypatch, warnings):
    server.script = lambda request: TOO_LONG
    run(task_of(1), **server.model(), cache=True)
    server.script = lambda request: request.answer
    apply_cure(warnings[0], monkeypatch)
    assert report_rows("logs")["outcome"].tolist() == ["right_needle"]


@pytest.mark.parametrize(
    ("failure", "needs_new_run"),
    [(Failure(400, "Conversation roles must alternate"), True), (Failure(401, "Incorrect API key"), False)],
)
def test_the_user_is_sent_to_resume_only_if_that_can_apply_the_cure(server, failure, needs_new_run):
    server.script = lambda request: failure
    message = run(task_of(1), **server.model()).error.message
    assert ("`mrcr resume LOGS`" in message) != needs_new_run


def test_a_refused_cap_is_not_sent_to_a_resume(server, warnings):
    server.script = lambda request: Failure(400, "max_tokens is too large: 99999.")
    run(task_of(1), **server.model(), max_tokens=99_999)
    assert warnings == ["Rows are failing. Lower --max-tokens in a new run."]


def test_a_timeout_variable_that_inspect_ignores_fails_no_row(server, monkeypatch):
    monkeypatch.setenv("INSPECT_HTTP_REQUEST_TIMEOUT", "none")
    assert results(run(task_of(1), **server.model())) == ["right_needle"]


def test_a_refusal_is_bought_once(server):
    responses = [
        Failure(400, "No.", {"code": "content_policy_violation"}),
        Failure(403, "This model requires moderation. Your input was flagged for violence"),
        *(Reply("", stop=reason) for reason in ("RECITATION", "ESCALATION", "MODEL_ARMOR", "content_filter: OTHER")),
    ]
    server.script = lambda request: responses[row_of(request)]
    assert results(run(task_of(len(responses)), **server.model())) == ["refused"] * len(responses)
    assert len(server.requests) == len(responses)


@pytest.mark.parametrize("client", ["compatible", "anthropic", "google", "azureai", "mistral"])
def test_words_on_a_proxys_page_are_no_refusal(server, client):
    words = "This request was blocked by your company's content filtering policy."
    page = f"<html><body>{words} Content Exists Risk</body></html>".encode()
    responses = [Raw(page, status, {"content-type": "text/html"}) for status in (403, 400)]
    responses += [Failure(403, words, {"type": "invalid_request_error"})]
    server.script = lambda request: responses[row_of(request)]
    log = run(task_of(len(responses)), **server.model(client))
    assert log.status == "error"
    assert "blocked by your company" in results(log)[0]
    assert scores(log) == []


@pytest.mark.parametrize("client", ["azureai", "mistral"])
def test_a_filters_code_is_read_from_any_clients_error(server, client):
    server.script = lambda request: Failure(400, "No.", {"code": "content_filter"})
    assert results(run(task_of(1), **server.model(client))) == ["refused"]


def test_mistral_is_given_the_top_p_that_it_needs_at_temperature_0(server):
    def top_p(request):
        return request.body["completion_args"].get("top_p")

    refusal = Raw({"object": "error", "message": "top_p must be 1 when using greedy sampling.", "code": "3054"}, 400)
    server.script = lambda request: request.answer if top_p(request) == 1 else refusal
    assert results(run(task_of(2), **server.model("mistral"), max_connections=1)) == ["right_needle"] * 2
    assert list(map(top_p, server.requests)) == [None, 1, 1]
    assert "--top-p 1" in run(task_of(1), **server.model("mistral"), top_p=0.9).error.message


def test_mistrals_and_azures_clients_wait_half_an_hour(server, monkeypatch):
    waits = []

    def noting(owner, name, wait_in):
        usual = getattr(owner, name)

        def method(*args, **kwargs):
            waits.append(wait_in(*args, **kwargs))
            return usual(*args, **kwargs)

        monkeypatch.setattr(owner, name, method)

    noting(aiohttp.ClientSession, "request", lambda *args, timeout, **kwargs: timeout.sock_read)
    run(task_of(1), **server.model("azureai"))
    noting(BaseSDK, "_build_request_async", lambda *args, timeout_ms, **kwargs: timeout_ms / 1000)
    run(task_of(1), **server.model("mistral"))
    assert waits == [1800, 1800]


def test_thinking_that_uses_up_the_cap_is_a_cut_reply_and_is_warned_of_early(server, warnings):
    choice = {"index": 0, "message": {"role": "assistant"}, "finish_reason": "length"}
    usage = {"prompt_tokens": 900, "completion_tokens": 0, "total_tokens": 2948}
    warned = []
    body = {"id": "x", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}
    server.script = lambda request: warned.append(list(warnings)) or Raw(body)
    assert results(run(task_of(5), **server.model(), max_samples=1)) == ["output_cut"] * 5
    assert warned[-1] == [CUT_REPLIES.words()]
