"""Only the model's own answer gets a score, whatever the server does."""

import os
import shutil
import threading
from collections import Counter

import pytest
from inspect_ai import eval_retry, score
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ModelCost, ModelInfo, set_model_info
from inspect_ai.solver import generate
from support.api_bodies import Failure, Reply
from support.rows import make_row, row_of, rows_in_bins, write_rows
from support.running import STORED, mrcr_command, panel, results, run
from support.servers import HANG, Raw

from inspect_mrcr import mrcr, mrcr_scorer, report_table


def results_of(server, responses, client="compatible", model_args=None, **options):
    server.script = lambda request: responses[row_of(request)](request)
    task = mrcr(data=write_rows("rows.jsonl", [make_row(n) for n in range(len(responses))]))
    return results(run(task, **server.model(client, **model_args or {}), **{"max_retries": 0} | options))


@pytest.mark.parametrize(
    ("client", "options"),
    [("compatible", {"log_model_api": False}), ("openai", {}), ("openrouter", {"solver": generate()})],
)
def test_chat_completions(server, client, options):
    cases = [
        (lambda r: Reply(r.answer[:99], stop="abort"), "broke off"),
        (lambda r: Reply(r.answer, stop="error"), "broke off"),
        (lambda r: Reply(r.answer, stop=None), "right_needle"),
        (lambda r: Reply("", stop="length", output_tokens=0), "context_overflow"),
        (lambda r: Raw({"error": "The prompt is longer than the context length"}, 400), "context_overflow"),
        (lambda r: Failure(400, "Content Exists Risk"), "refused"),
        (lambda r: Failure(500, "Context size has been exceeded."), "ran out of room"),
    ]
    found = results_of(server, [response for response, _ in cases], client, **options)
    if "solver" in options:  # without the guard, Inspect words the errors that it would retry
        cases = [(None, "RetryError" if " " in words else words) for _, words in cases]
    assert [words in result for result, (_, words) in zip(found, cases, strict=True)] == [True] * len(cases), found


def test_a_200_with_no_reply_is_named(server):
    [found] = results_of(server, [lambda r: Raw({"error": {"message": "Oops"}})])
    assert "200 with no reply" in found


def test_a_stream_must_say_that_it_has_ended(server):
    def stream(reason):
        choice = lambda r: {"index": 0, "delta": {"role": "assistant", "content": r.answer}, "finish_reason": reason}  # noqa: E731
        chunk = {"id": "x", "object": "chat.completion.chunk", "created": 0, "model": "m"}
        return lambda r: Raw([chunk | {"choices": [choice(r)]}])

    whole, cut = results_of(server, [stream("stop"), stream(None)], model_args={"stream": True}, log_model_api=False)
    assert whole == "right_needle"
    assert "broke off" in cut


def test_gemini(server):
    def candidate(reason, *texts):
        content = {"role": "model", "parts": [{"text": text} for text in texts]}
        return Raw({"candidates": [{"content": content, "finishReason": reason}], "usageMetadata": {}})

    responses = [
        lambda r: candidate("STOP", r.answer[:5], r.answer[5:]),
        lambda r: candidate("STOP"),
        lambda r: candidate("RECITATION"),
        lambda r: candidate("OTHER", r.answer[:99]),
        lambda r: Raw({"usageMetadata": {"promptTokenCount": 5}}),
        lambda r: Failure(400, "Request payload size exceeds the limit: 20971520 bytes.", {"code": 400}),
        lambda r: Failure(404, "models/gemini-x is not found", {"code": 404}),
    ]
    found = results_of(server, responses, "google", max_samples=1)
    expected = ["right_needle", "empty_reply", "refused", "broke off", "broke off", "body too large", "Model not found"]
    assert [words in result for result, words in zip(found, expected, strict=True)] == [True] * 7, found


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
    server.script = lambda request: request.answer if request.size > 20_000 else Failure(400, "prompt is too long")
    rows = [make_row(0), make_row(1, tokens=10_000), make_row(2)]
    log = run(mrcr(data=write_rows("rows.jsonl", rows)), **server.model(), max_samples=1, max_retries=0)
    before, _, after = results(log)
    assert before == "context_overflow"
    assert "answered a longer row" in after


@pytest.mark.parametrize("limit", [{"token_limit": 10}, {"cost_limit": 1e-9}])
def test_a_reply_that_crossed_a_limit_is_graded(server, limit):
    cost = ModelCost(input=1, output=1, input_cache_read=1, input_cache_write=1)
    # Inspect keeps this for the whole process, so it is set for a model that no other test uses.
    set_model_info("openai-api/local/priced", ModelInfo(cost=cost))
    assert results_of(server, [lambda r: r.answer, lambda r: r.needle()], model_args={"name": "priced"}, **limit) == [
        "right_needle",
        "missing_prefix",
    ]


@pytest.mark.parametrize(("limit", "name"), [({"message_limit": 3}, "message"), ({"time_limit": 1}, "time")])
def test_a_limit_before_the_answer_fails_the_row_by_name(server, limit, name):
    [found] = results_of(server, [lambda r: HANG], **limit)
    assert f"The {name} limit came before an answer" in found


@pytest.mark.parametrize("name", ["aborted.eval", "aborted-no-model-api.eval"])
def test_regrading_takes_out_what_the_first_release_took_for_results(name):
    """Its rows got a whole reply, a wrong needle, an aborted half, a shared window's 500 and a true overflow."""
    path = shutil.copy(STORED / name, ".")
    assert "broke off" in mrcr_command("report", path).stderr
    columns = ["rows_scored", "context_overflow", "error", "unfinished"]
    assert report_table(path).iloc[-1][columns].tolist() == [3, 2, 0, False]
    write_eval_log(score(read_eval_log(path), mrcr_scorer(), action="overwrite", model="mrcr/oracle"), path)
    assert report_table(path).iloc[-1][columns].tolist() == [2, 1, 2, True]
    assert mrcr_command("report", path).stderr == ""


@pytest.mark.parametrize("action", ["append", "overwrite"])
@pytest.mark.parametrize("newer", ["aborted.eval", "aborted-scored.eval"])
def test_a_regraded_copy_counts_in_place_of_the_original_beside_it(action, newer):
    path = shutil.copy(STORED / "aborted.eval", ".")
    regraded = score(read_eval_log(path), mrcr_scorer(), action=action, model="mrcr/oracle")
    write_eval_log(regraded, "aborted-scored.eval")
    os.utime(newer, (2e9, 2e9))
    columns = ["rows_scored", "context_overflow", "error", "unfinished"]
    assert report_table([path, "aborted-scored.eval"]).iloc[-1][columns].tolist() == [2, 1, 2, True]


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
