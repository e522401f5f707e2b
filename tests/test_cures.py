"""Every cure that is printed works when it is applied."""

import ast
import re
import shlex
from inspect import signature

import pytest
from inspect_ai._cli.eval import eval_command
from support.api_bodies import Failure, Reply
from support.rows import row_of, task_of
from support.running import ROOT, mrcr_command, results, run
from support.servers import HANG, Raw, stream_of

from inspect_mrcr import mrcr, report_rows
from inspect_mrcr.cli import main
from inspect_mrcr.rules.problems import PROBLEMS
from inspect_mrcr.runtime import faults
from inspect_mrcr.runtime.providers.table import _PROVIDERS
from inspect_mrcr.toolbox.ledger.settings import TRANSPORT_ARGS
from inspect_mrcr.toolbox.resuming.arguments import Changes


def apply_cure(message, monkeypatch):
    if variable := re.search(r"set (\w+)=(\d+)", message):
        monkeypatch.setenv(*variable.groups())
    return mrcr_command(*shlex.split(re.search(r"`mrcr (resume [^`]*)`", message)[1].replace("LOGS", "logs")))


def refused_flags(command, text):
    """Those in the text that `mrcr COMMAND`, or for a new run `inspect eval`, would not take."""
    parameters = (eval_command if command == "new run" else main.commands[command]).params
    accepted = {flag for parameter in parameters for flag in parameter.opts}
    refused = [flag for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*", text) if flag not in accepted]
    task_options = re.findall(r"-T (\w+)=", text)
    if command == "new run":
        return refused + [name for name in task_options if name not in signature(mrcr).parameters]
    Changes(task_args=dict.fromkeys(task_options))
    return refused + [name for name in re.findall(r"-M (\w+)=", text) if name not in TRANSPORT_ARGS]


def test_every_command_that_a_message_names_takes_its_flags():
    nodes = [node for path in (ROOT / "src").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    named = [found for text in texts for found in re.findall(r"`mrcr ([a-z]+)([^`]*(?:` with [^.]*)?)", text)]
    assert len(named) > 30
    assert [(command, text) for command, text in named if refused_flags(command, text)] == []


def test_every_cure_in_the_tables_names_flags_of_the_command_that_applies_it():
    kinds = [kind for kind in vars(faults).values() if isinstance(kind, faults.FaultKind)]
    kinds += [*faults.ACCOUNT_AND_SETUP_FAULTS, *faults.TRANSPORT_FAULTS]
    cures = {kind.cure for kind in [*kinds, *PROBLEMS]}
    cures |= {kind.providers_cure(provider) for kind in kinds for provider in _PROVIDERS.values()}
    for sentence in (sentence for cure in cures for sentence in cure.split(". ")):
        named = re.search(r"new run|(?<=`mrcr )[a-z]+", sentence)
        # A failed row is finished by a resume, unless its cure says otherwise.
        assert refused_flags(named[0] if named else "resume", sentence) == [], sentence


@pytest.mark.parametrize(
    "said",
    [
        "litellm.UnsupportedParamsError: m does not support temperature=0. Only temperature=1 is supported.",
        "`temperature` is deprecated for this model.",
        "`temperature` may only be set to 1 when thinking is enabled.",
    ],
)
def test_the_cure_for_a_refused_temperature(server, said):
    server.script = lambda request: request.answer if request.body["temperature"] == 1 else Failure(400, said)
    message = run(task_of(1), **server.model()).error.message
    assert "resume" not in message
    temperature = re.search(r"new run with --temperature (\d)", message)[1]
    assert results(run(task_of(1), **server.model(), temperature=float(temperature))) == ["right_needle"]


def test_a_key_with_no_quota_for_the_model_stops_the_run_at_once(server):
    said = "You exceeded your current quota. See rate-limits. Quota exceeded for metric: requests, limit: 0, model: m"
    server.script = lambda request: Failure(429, said)
    message = run(task_of(5), **server.model(), max_connections=1).error.message
    assert "billing" in message
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("model", "has_flag"), [("openai/gpt-5.6", True), ("openai/gpt-4.1", False), ("openrouter/openai/gpt-5.6", False)]
)
def test_explicit_caching_is_advised_only_where_it_works(server, warnings, model, has_flag):
    server.script = lambda request: Reply(request.answer, written_tokens=request.size // 2)
    run(task_of(1), model, model_base_url=f"{server.url}/v1")
    assert warnings("writing whole prompts") == 1
    assert warnings("explicit_prompt_cache") == has_flag


@pytest.mark.parametrize("model", ["ollama/m", "openai-api/local/m", "openrouter/lab/m", "anthropic/claude-sonnet-4-5"])
def test_the_cure_for_a_timeout(server, monkeypatch, model):
    monkeypatch.setenv("INSPECT_HTTP_REQUEST_TIMEOUT", "0.1")
    server.script = lambda request: HANG
    address = server.url if "claude" in model else f"{server.url}/v1"
    [error] = results(run(task_of(1), model, model_base_url=address, max_retries=1, max_tokens=99))
    server.script = lambda request: server.closing.wait(0.3) or request.answer
    assert apply_cure(error, monkeypatch).exit_code == 0


@pytest.mark.parametrize(("client", "name"), [("compatible", "stream"), ("openai", "streaming")])
def test_the_cure_for_a_stream_with_no_finish_reason(server, monkeypatch, client, name):
    def script(request):
        return stream_of({"delta": {"content": request.answer}}) if request.body.get("stream") else request.answer

    server.script = script
    [error] = results(run(task_of(1), **server.model(client, **{name: True}), max_retries=0))
    assert apply_cure(error, monkeypatch).exit_code == 0


@pytest.mark.parametrize(
    ("client", "argument"),
    [("anthropic", "cache_ttl=1h"), ("openai", "explicit_prompt_cache=true"), ("compatible", "responses_api=false")],
)
def test_resume_takes_the_arguments_that_warnings_name(server, client, argument):
    server.script = lambda request: Failure(400, "Bad luck")
    run(task_of(1), **server.model(client))
    server.script = lambda request: request.answer
    assert mrcr_command("resume", "logs", "-M", argument).exit_code == 0
    assert report_rows("logs")["outcome"].tolist() == ["right_needle"]


def test_an_overflow_is_not_taken_from_inspects_cache(server, monkeypatch, warnings, caplog):
    server.script = lambda request: Failure(400, "prompt is too long")
    run(task_of(1), **server.model(), cache=True)
    server.script = lambda request: request.answer
    apply_cure(caplog.text, monkeypatch)
    assert report_rows("logs")["outcome"].tolist() == ["right_needle"]


def test_a_cure_that_changes_the_measurement_does_not_send_the_user_to_resume(server):
    server.script = lambda request: Failure(400, "Conversation roles must alternate")
    message = run(task_of(1), **server.model()).error.message
    assert "Start a new run" in message
    assert "resume" not in message


def test_a_refusal_is_bought_once(server):
    responses = [
        Failure(400, "Your request was blocked by our moderators.", {"type": "invalid_request_error"}),
        Failure(403, "Blocked by safety settings"),
        *(Reply("", stop=reason) for reason in ("RECITATION", "ESCALATION", "MODEL_ARMOR", "content_filter: OTHER")),
    ]
    server.script = lambda request: responses[row_of(request)]
    assert results(run(task_of(len(responses)), **server.model())) == ["refused"] * len(responses)
    assert len(server.requests) == len(responses)


def test_thinking_that_uses_up_the_cap_is_a_cut_reply_and_is_warned_of_early(server, warnings):
    choice = {"index": 0, "message": {"role": "assistant"}, "finish_reason": "length"}
    usage = {"prompt_tokens": 900, "completion_tokens": 0, "total_tokens": 2948}
    warned = []
    body = {"id": "x", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}
    server.script = lambda request: warned.append(warnings("--reasoning-effort")) or Raw(body)
    assert results(run(task_of(5), **server.model(), max_samples=1)) == ["output_cut"] * 5
    assert warned[-1] == 1
