"""Every cure that is printed works when it is applied."""

import re
import shlex

import pytest
from helpers import make_row, mrcr_command, results, run, write_rows
from servers import HANG, Failure, Raw, Reply

from inspect_mrcr import mrcr, report_rows


def rows(count=1):
    return mrcr(data=write_rows("rows.jsonl", [make_row(n) for n in range(count)]))


def apply_cure(message, monkeypatch):
    if variable := re.search(r"set (\w+)=(\d+)", message):
        monkeypatch.setenv(*variable.groups())
    return mrcr_command(*shlex.split(re.search(r"`mrcr (resume [^`]*)`", message)[1].replace("LOGS", "logs")))


@pytest.mark.parametrize("model", ["ollama/m", "openai-api/local/m", "openrouter/lab/m", "anthropic/claude-sonnet-4-5"])
def test_the_cure_for_a_timeout(server, monkeypatch, model):
    monkeypatch.setenv("INSPECT_HTTP_REQUEST_TIMEOUT", "0.1")
    server.script = lambda request: HANG
    address = server.url if "claude" in model else f"{server.url}/v1"
    [error] = results(run(rows(), model, model_base_url=address, max_retries=1, max_tokens=99))
    server.script = lambda request: server.closing.wait(0.3) or request.answer
    assert apply_cure(error, monkeypatch).exit_code == 0


@pytest.mark.parametrize(("client", "name"), [("compatible", "stream"), ("openai", "streaming")])
def test_the_cure_for_a_stream_with_no_finish_reason(server, monkeypatch, client, name):
    def script(request):
        choice = {"index": 0, "delta": {"role": "assistant", "content": request.answer}}
        chunk = {"id": "x", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice]}
        return Raw([chunk]) if request.body.get("stream") else request.answer

    server.script = script
    [error] = results(run(rows(), **server.model(client, **{name: True}), max_retries=0))
    assert apply_cure(error, monkeypatch).exit_code == 0


@pytest.mark.parametrize(
    ("client", "argument"),
    [("anthropic", "cache_ttl=1h"), ("openai", "explicit_prompt_cache=true"), ("compatible", "responses_api=false")],
)
def test_resume_takes_the_arguments_that_warnings_name(server, client, argument):
    server.script = lambda request: Failure(400, "Bad luck")
    run(rows(), **server.model(client))
    server.script = lambda request: request.answer
    assert mrcr_command("resume", "logs", "-M", argument).exit_code == 0
    assert report_rows("logs")["outcome"].tolist() == ["right_needle"]


def test_an_overflow_is_not_taken_from_inspects_cache(server, monkeypatch, warnings, caplog):
    server.script = lambda request: Failure(400, "prompt is too long")
    run(rows(), **server.model(), cache=True)
    server.script = lambda request: request.answer
    apply_cure(caplog.text, monkeypatch)
    assert report_rows("logs")["outcome"].tolist() == ["right_needle"]


def test_a_cure_that_changes_the_measurement_does_not_send_the_user_to_resume(server):
    server.script = lambda request: Failure(400, "Conversation roles must alternate")
    message = run(rows(), **server.model()).error.message
    assert "Start a new run" in message
    assert "resume" not in message


def test_a_refusal_is_bought_once(server):
    responses = [
        Failure(400, "Your request was blocked by our moderators.", {"type": "invalid_request_error"}),
        Failure(403, "Blocked by safety settings"),
        *(Reply("", stop=reason) for reason in ("RECITATION", "ESCALATION", "MODEL_ARMOR", "content_filter: OTHER")),
    ]
    server.script = lambda request: responses[int(request.prefix[1:])]
    assert results(run(rows(len(responses)), **server.model())) == ["refused"] * len(responses)
    assert len(server.requests) == len(responses)


def test_thinking_that_uses_up_the_cap_is_a_cut_reply_and_is_warned_of_early(server, warnings):
    choice = {"index": 0, "message": {"role": "assistant"}, "finish_reason": "length"}
    usage = {"prompt_tokens": 900, "completion_tokens": 0, "total_tokens": 2948}
    warned = []
    body = {"id": "x", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}
    server.script = lambda request: warned.append(warnings("--reasoning-effort")) or Raw(body)
    assert results(run(rows(5), **server.model(), max_samples=1)) == ["output_cut"] * 5
    assert warned[-1] == 1
