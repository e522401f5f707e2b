"""Which faults are tried again, and how often."""

import threading
from collections import Counter

import pytest
from inspect_ai import eval_retry
from support.api_bodies import Failure, Reply
from support.rows import file_of, make_row, row_of, rows_in_bins, task_of, write_rows
from support.running import errors_of, panel, results, run, scores
from support.servers import BAD_LUCK, DROP, HANG, TOO_LONG

from inspect_mrcr import mrcr, report_table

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


def test_a_broken_off_reply_is_retried_within_limits_marked_and_run_again(server):
    calls = Counter()

    def script(request):
        calls[row := row_of(request)] += 1
        return Reply(request.answer[:99], stop="abort") if calls[row] <= (0, 1, 3)[row] else request.answer

    server.script = script
    data = write_rows("rows.jsonl", rows_in_bins([3]))
    log = run("inspect_mrcr/mrcr", task_args={"data": data}, **server.model())
    assert calls == {0: 1, 1: 2, 2: 3}
    assert log.status == "error"
    assert panel(log)["mean"] == 1
    assert panel(log)["rows_scored"] == 2
    assert report_table("logs").iloc[0][["partial", "unfinished", "error"]].tolist() == [True, True, 1]
    assert panel(eval_retry(log.location)[0])["rows_scored"] == 3
    assert calls.total() == 7


def test_an_overflow_is_not_believed_once_a_clearly_longer_row_was_answered(server):
    server.script = lambda request: request.answer if request.size > 20_000 else TOO_LONG
    rows = [make_row(0), make_row(1, tokens=10_000), make_row(2)]
    log = run(mrcr(data=write_rows("rows.jsonl", rows)), **server.model(), max_samples=1, max_retries=0)
    before, _, after = results(log)
    assert before == "context_overflow"
    assert "answered a longer row" in after


def test_requests_that_collide_in_a_shared_window_take_turns(server):
    first_wave, open_requests, most_open = threading.Barrier(3), [], []

    def script(request):
        if len(server.requests) <= 3:
            first_wave.wait(60)
            return Failure(500, "Context size has been exceeded.")
        open_requests.append(request)
        server.closing.wait(0.05)  # as a model takes its time
        most_open.append(len(open_requests))
        open_requests.remove(request)
        return request.answer

    server.script = script
    log = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([9]))), **server.model(), max_connections=3)
    assert log.status == "success"
    assert most_open == [1] * 9


@pytest.mark.parametrize("client", ["compatible", "anthropic"])
def test_overflow_is_unscored_however_it_is_worded(server, client):
    server.script = lambda request: [*OVERFLOWS, request.answer][row_of(request)]
    log = run(task_of(len(OVERFLOWS) + 1), **server.model(client))
    assert errors_of(log) == [None] * (len(OVERFLOWS) + 1)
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
    assert panel(log)["overall"] == 0
    assert list(panel(log))[:4] == ["overall", "stderr", "mean", "mean_stderr"]
    assert list(panel(log))[4:] == ["rows_scored", "rows_selected", "unscored_8k-16k", "context_overflow"]


@pytest.mark.parametrize("client", ["compatible", "anthropic"])
def test_no_other_error_is_taken_for_overflow_and_all_are_short(server, client):
    server.script = lambda request: [*(failure for failure, _ in OTHER_ERRORS), request.answer][row_of(request)]
    log = run(task_of(len(OTHER_ERRORS) + 1), **server.model(client), max_retries=0)
    for error, (_, words) in zip(errors_of(log), OTHER_ERRORS, strict=False):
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
    log = run(task_of(4), **server.model(client))
    assert calls == {0: 2, 1: 2, 2: 4, 3: 1}
    assert errors_of(log)[:3] == [None] * 3
    assert "Request too large" in errors_of(log)[3]
    assert 0 < log.plan.config.max_retries < 20


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_repeated_timeouts_end_in_their_cure(server, client):
    server.script = lambda request: HANG
    timeout = {"client_timeout": 0.2} if client == "openai" else {"timeout": 0.2}
    [error] = errors_of(run(task_of(1), **server.model(client, **timeout)))
    assert f"-M {next(iter(timeout))}=" in error
    assert "--max-connections" in error
    assert len(server.requests) == 2


def test_a_retry_pays_for_the_failed_row_alone(server):
    server.script = lambda r: {1: BAD_LUCK, 2: OVERFLOWS[4]}.get(row_of(r), r.answer)
    first = run("inspect_mrcr/mrcr", **server.model(), task_args={"data": file_of(5)}, max_connections=1)
    assert first.status == "error"
    assert panel(first)["rows_scored"] == 3
    assert panel(first)["rows_selected"] == 5
    server.fail_rows()

    [second] = eval_retry(first.location)

    assert [row_of(request) for request in server.requests] == [1]
    assert second.status == "success"
    assert panel(second)["rows_scored"] == 4
    assert panel(second)["rows_selected"] == 5
    whole = report_table("logs").query("figure == 'mean_all'")
    assert whole[["rows_scored", "error", "unfinished"]].to_numpy().tolist() == [[4, 0, False]]
