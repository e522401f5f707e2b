"""Overflow is not a wrong answer, and faults lose nothing."""

import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from inspect_ai import eval_retry, eval_set
from inspect_ai.log import list_eval_logs, read_eval_log, read_eval_log_sample_summaries
from support.api_bodies import Failure
from support.processes import Command
from support.rows import make_row, row_of, rows_in_bins, write_rows
from support.running import panel, run, scores
from support.servers import DROP, HANG

from inspect_mrcr import mrcr, report_table

CLIENTS = ["compatible", "openai", "anthropic"]
OVERFLOWS = [
    Failure(400, "Anything at all: maximum context length exceeded.", {"code": "context_length_exceeded"}),
    Failure(400, "This model's maximum context length is 8192 tokens. However, your messages resulted in 9001 tokens."),
    Failure(400, "Input tokens exceed the configured limit of 8192 tokens. Your messages resulted in 9001 tokens."),
    Failure(400, "Your input exceeds the context window of this model"),
    Failure(400, "prompt is too long: 9001 tokens > 8192 maximum"),
    Failure(400, "The input token count (9001) exceeds the maximum number of tokens allowed (8192)"),
    Failure(400, "The decoder prompt (length 9001) is longer than the maximum model length of 8192."),
    Failure(400, "max_tokens must be at least 1, got -809."),
    Failure(400, "The input (9001 tokens) is longer than the model's context length (8192 tokens)."),
    Failure(400, "Input length 9001 exceeds the maximum allowed input length of 8192 tokens."),
    Failure(400, "request (9001 tokens) exceeds the available context size (8192 tokens), try increasing it"),
    Failure(400, "This model's maximum prompt length is 8192 but the request contains 9001 tokens"),
    Failure(400, "Please reduce the length of the messages or completion"),
    Failure(400, "Prompt contains 9001 tokens, too large for model with 8192 maximum context length"),
    Failure(400, "The number of tokens to keep from the initial prompt is greater than the context length"),
    # Drifted wordings, and other statuses.
    Failure(422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192."),
    Failure(413, "The conversation does not fit in the context window"),
    Failure(400, "Too many input tokens. Max input tokens: 8192, request input token count: 9001"),
    Failure(500, "the request exceeds the available context size"),
]
OTHER_ERRORS = [
    (Failure(413, "Request Entity Too Large"), "body too large"),
    (Failure(429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 250000."), "never succeed"),
    (
        Failure(413, "Request too large on tokens per minute (TPM): Limit 6000, reduce your message size"),
        "never succeed",
    ),
    (Failure(429, "Too many tokens, please wait before trying again."), "Rate limited"),
    (
        Failure(400, "max_tokens is too large: 99999. This model supports at most 16384 completion tokens."),
        "Lower --max-tokens",
    ),
    (Failure(400, "The input length must be a multiple of eight"), "failed"),
    (Failure(500, "context deadline exceeded"), "Server error"),
    (Failure(400, "Invalid: {'role': 'user', 'content': 'my prompt is too long " + "and so on " * 9000), "failed"),
]


def data(count):
    return write_rows("rows.jsonl", [make_row(n) for n in range(count)])


def errors(log):
    return [summary.error for summary in sorted(read_eval_log_sample_summaries(log.location), key=lambda s: s.id)]


@pytest.mark.parametrize("client", CLIENTS)
def test_overflow_is_unscored_however_it_is_worded(server, client):
    server.script = lambda request: [*OVERFLOWS, request.answer][row_of(request)]
    log = run(mrcr(data=data(len(OVERFLOWS) + 1)), **server.model(client))
    assert errors(log) == [None] * (len(OVERFLOWS) + 1)
    assert [s.metadata["outcome"] for s in scores(log)] == ["context_overflow"] * len(OVERFLOWS) + ["right_needle"]
    found = panel(log)
    assert log.status == "success"
    assert found["mean"] == 1
    assert found["rows_scored"] == 1
    assert found["rows_selected"] == len(OVERFLOWS) + 1
    assert found["unscored_4k-8k"] == len(OVERFLOWS)


def test_a_bin_that_overflowed_whole_has_no_mean(server):
    server.script = lambda request: OVERFLOWS[3] if request.size > 10_000 else request.answer
    found = panel(run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([1, 2]))), **server.model()))
    assert "8k-16k" not in found
    assert "unscored_4k-8k" not in found
    assert found["unscored_8k-16k"] == 2
    log = run(mrcr(data="rows.jsonl", bins="8k-16k"), **server.model())
    assert log.status == "success"
    assert panel(log)["rows_scored"] == 0
    assert str(panel(log)["mean"]) == "nan"
    assert set(panel(log)) == {"mean", "stderr", "rows_scored", "rows_selected", "unscored_8k-16k", "context_overflow"}


@pytest.mark.parametrize("client", CLIENTS)
def test_no_other_error_is_taken_for_overflow_and_all_are_short(server, client):
    server.script = lambda request: [*(failure for failure, _ in OTHER_ERRORS), request.answer][row_of(request)]
    log = run(mrcr(data=data(len(OTHER_ERRORS) + 1)), **server.model(client), max_retries=0)
    for error, (_, words) in zip(errors(log), OTHER_ERRORS, strict=False):
        assert words in error
        assert len(error) < 800
    assert all(len(sample.error.traceback) < 5000 for sample in log.samples if sample.error)
    assert log.status == "error"
    assert panel(log)["rows_scored"] == 1
    assert panel(log)["unscored_4k-8k"] == len(OTHER_ERRORS)


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_passing_faults_are_retried_and_hopeless_ones_are_not(server, client):
    calls = Counter()

    def script(request):
        row = row_of(request)
        calls[row] += 1
        faults = [[Failure(429, "Slow down")], [Failure(503, "Busy")], [DROP] * 3, [OTHER_ERRORS[1][0]] * 99][row]
        return faults[calls[row] - 1] if calls[row] <= len(faults) else request.answer

    server.script = script
    log = run(mrcr(data=data(4)), **server.model(client))
    assert calls == {0: 2, 1: 2, 2: 4, 3: 1}
    assert errors(log)[:3] == [None] * 3
    assert "Request too large" in errors(log)[3]
    assert 0 < log.plan.config.max_retries < 20


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_repeated_timeouts_end_in_their_cure(server, client):
    server.script = lambda request: HANG
    timeout = {"client_timeout": 0.2} if client == "openai" else {"timeout": 0.2}
    [error] = errors(run(mrcr(data=data(1)), **server.model(client, max_retries=0, **timeout)))
    assert f"-M {next(iter(timeout))}=" in error
    assert "--max-connections" in error
    assert len(server.requests) == 2


@pytest.mark.parametrize("client", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("failure", "words", "most_requests"),
    [
        (Failure(401, "Incorrect API key provided"), "API key", 4),
        (Failure(404, "The model `m` does not exist"), "--model", 4),
        (Failure(429, "You exceeded your quota", {"code": "insufficient_quota"}), "Top up", 4),
        (Failure(400, "Unsupported value: 'temperature' does not support 0 with this model."), "--temperature", 4),
        (Failure(403, "Not in your region"), "Not in your region", 12),
    ],
)
def test_an_error_that_hits_every_row_stops_the_run(server, client, failure, words, most_requests):
    server.script = lambda request: failure
    log = run(mrcr(data=data(30)), **server.model(client), max_connections=4)
    assert log.status == "error"
    assert words in log.error.message
    assert len(server.requests) <= most_requests


def test_a_server_that_is_down_stops_the_run():
    model = {
        "model": "openai-api/local/m",
        "model_base_url": os.environ["HF_ENDPOINT"],
        "model_args": {"max_retries": 0},
    }
    log = run(mrcr(data=data(30)), **model, max_retries=0, max_connections=4)
    assert "--model-base-url" in log.error.message
    assert len(log.samples) <= 12


def test_stopping_keeps_the_requests_under_way(server):
    def script(request):
        if row_of(request) == 1:
            return Failure(402, "Pay up")
        # Row 0 is under way until the failure is in the log.
        while not any(s.error for info in list_eval_logs("logs") for s in read_eval_log_sample_summaries(info)):
            server.closing.wait(0.05)
        return request.answer

    server.script = script
    log = run(mrcr(data=data(6)), **server.model(), max_connections=2, log_buffer=1)
    assert [error is None for error in errors(log)] == [True, False]


def test_a_strict_template_gets_its_cure(server):
    def strict(request):
        alternates = request.messages[1]["role"] == "assistant"
        return request.answer if alternates else Failure(400, "Conversation roles must alternate user/assistant/...")

    server.script = strict
    assert "merge_user_turns" in run(mrcr(data=data(2)), **server.model()).error.message
    first, second = (message["content"] for message in server.requests[0].messages[:2])
    log = run(mrcr(data=data(2), merge_user_turns=True), **server.model())
    assert server.requests[-1].messages[0]["content"] == f"{first}\n{second}"
    assert panel(log)["mean"] == 1
    assert panel(log)["right_needle"] == 1


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_retry_pays_for_the_failed_row_alone(server, client):
    server.script = lambda r: {1: Failure(400, "Bad luck"), 2: OVERFLOWS[4]}.get(row_of(r), r.answer)
    first = run("inspect_mrcr/mrcr", **server.model(client), task_args={"data": data(5)}, max_connections=1)
    assert first.status == "error"
    assert panel(first)["rows_scored"] == 3
    assert panel(first)["rows_selected"] == 5
    server.script, server.requests = lambda request: request.answer, []

    [second] = eval_retry(first.location)

    assert [row_of(request) for request in server.requests] == [1]
    assert second.status == "success"
    assert panel(second)["rows_scored"] == 4
    assert panel(second)["rows_selected"] == 5
    whole = report_table("logs").query("figure == 'mean_all'")
    assert whole[["rows_scored", "error", "unfinished"]].to_numpy().tolist() == [[4, 0, False]]


def test_a_resumed_run_refuses_changed_data(server):
    def sweep():
        return eval_set(mrcr(data="rows.jsonl"), log_dir="logs", **server.model(), retry_attempts=0)[1][0]

    server.script = lambda request: Failure(400, "Bad luck") if row_of(request) == 1 else request.answer
    data(2)
    first = sweep()
    write_rows("rows.jsonl", [make_row(5), make_row(6)])
    assert "data has changed" in eval_retry(first.location, log_dir="retried")[0].error.message
    assert "data has changed" in sweep().error.message


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_with_the_same_rows_and_no_cache(server, cache, stop):
    server.script = lambda request: HANG if len(server.requests) > 5 else request.answer
    options = ["-T", f"data={data(20)}", "-T", "per_bin=12", "--max-connections", "1"]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *options, *server.flags())
    process.wait_until(lambda: len(server.requests) == 6)  # one row at a time, so the first five are in the live log
    process.stop(stop)
    answered = {request.prefix for request in server.requests[:5]}
    shutil.rmtree(cache)
    server.script, server.requests = lambda request: request.answer, []

    [stopped] = list_eval_logs("logs")
    selected = read_eval_log(stopped, header_only=True).eval.dataset.sample_ids
    assert report_table("logs")["unfinished"].all()
    [log] = eval_retry(stopped)

    assert sorted(sample.id for sample in log.samples) == sorted(selected)
    assert log.status == "success"
    assert panel(log)["rows_scored"] == 12
    assert panel(log)["mean"] == 1
    assert len(server.requests) == 7
    assert answered & {request.prefix for request in server.requests} == set()
    assert report_table(Path("logs")).query("figure == 'mean_all'")["rows_scored"].tolist() == [12]
