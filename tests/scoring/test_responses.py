"""What each provider's and gateway's responses come to, through the real clients."""

import pytest
from inspect_ai import score
from inspect_ai.log import read_eval_log
from inspect_ai.model import BatchConfig, ModelCost, ModelInfo, set_model_info
from inspect_ai.solver import generate
from support import api_bodies
from support.api_bodies import Failure, Reply
from support.rows import file_of, make_row, prose, row_of, task_of, write_rows
from support.running import own_task, panel, report_text, results, run, scores
from support.servers import HANG, Raw, stream_of

from inspect_mrcr import grade, grade_replies, mrcr_samples, mrcr_scorer, report_rows, report_table
from inspect_mrcr.rules.outcomes import LOOPS

# The gateway's finish reason, the server's own, and the row's outcome.
REASONS = [
    ("stop", "abort", "error"),
    ("stop", "error", "error"),
    ("stop", "MALFORMED_RESPONSE", "error"),
    ("content_filter", "OTHER", "error"),
    ("stop", "repetition", "loop"),
    ("stop", "max_output_tokens", "output_cut"),
    ("length", "compaction", "output_cut"),
    ("content_filter", "ERROR_TOXIC", "refused"),
    ("stop", "end_turn", "right_needle"),
    ("stop", "FINISH_REASON_STOP", "right_needle"),
    ("stop", None, "right_needle"),
]


def results_of(server, responses, client="compatible", model_args=None, **options):
    server.script = lambda request: responses[row_of(request)](request)
    task = task_of(len(responses))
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


def test_a_200_with_no_reply_fails_with_the_servers_words(server):
    [found] = results_of(server, [lambda r: Raw({"error": {"message": "Oops"}})])
    assert "The provider said: Oops" in found


@pytest.mark.parametrize(
    "options", [{}, {"model_args": {"streaming": True}}, {"batch": BatchConfig(size=9, tick=0.05, send_delay=0.5)}]
)
def test_only_the_final_answer_is_graded(server, options):
    replies = [
        lambda r: Reply(r.answer, commentary="I'll look back through our chat."),
        lambda r: Reply(r.answer, commentary=r.answer),
        lambda r: Reply("", commentary=r.answer),
    ]
    server.script = lambda request: replies[row_of(request)](request) if request.size > 99 else "Hello."
    log = run(task_of(3, others=0), **server.model("gpt-5.4") | options)
    assert [found.value for found in scores(log)] == [1, 1, 0]
    regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
    assert [found.value for found in scores(regraded)] == [1, 1, 0]
    rows = report_rows("logs", replies=True)
    assert rows["reply"].tolist() == [*rows["answer"][:2], ""]


def test_only_the_final_answer_is_graded_in_a_task_of_ones_own(server):
    server.script = lambda request: Reply(request.answer, commentary="Looking.") if request.size > 99 else "Hello."
    log = run(own_task(mrcr_samples(data=file_of(1, others=0))), **server.model("gpt-5.4"))
    assert results(log) == ["right_needle"]


def test_a_choice_with_no_message_is_an_empty_one(server):
    def without_message(reason):
        body = api_bodies.chat_completion(Reply("", reason, prompt_tokens=999))
        del body["choices"][0]["message"], body["usage"]["completion_tokens"]
        return lambda request: Raw(body)

    found = results_of(server, [without_message(reason) for reason in ("length", "stop", "content_filter", None)])
    assert found[:3] == ["output_cut", "empty_reply", "refused"]
    assert "broke off" in found[3]


def test_a_chunk_with_no_delta_is_an_empty_one(server):
    def stream(reason):
        return lambda r: stream_of({"delta": {"content": r.answer[:-9]}}, {"delta": None}, {"finish_reason": reason})

    found = results_of(server, [stream("length"), stream("stop")], model_args={"stream": True})
    assert found == ["output_cut", "right_needle"]


@pytest.mark.parametrize(("asked", "is_streamed"), [({}, False), ({"stream": True}, True)])
def test_litellm_streams_only_if_asked_to(server, asked, is_streamed):
    results_of(server, [lambda r: r.answer], "litellm", model_args=asked)
    assert server.requests[0].body.get("stream", False) == is_streamed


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


@pytest.mark.parametrize("limit", [{"token_limit": 10}, {"cost_limit": 1e-9}])
def test_a_reply_that_crossed_a_limit_is_graded(server, limit):
    cost = ModelCost(input=1, output=1, input_cache_read=1, input_cache_write=1)
    # Inspect keeps this for the whole process, so it is set for a model that no other test uses.
    set_model_info("openai-api/local/priced", ModelInfo(cost=cost))
    assert results_of(server, [lambda r: r.answer, lambda r: r.needle()], model_args={"name": "priced"}, **limit) == [
        "right_needle",
        "missing_prefix",
    ]
    rows = report_rows("logs", replies=True)
    assert rows["reply"].tolist() == [rows["answer"][0], rows["answer"][1].removeprefix(rows["prefix"][1])]


@pytest.mark.parametrize(("limit", "name"), [({"message_limit": 3}, "message"), ({"time_limit": 1}, "time")])
def test_a_limit_before_the_answer_fails_the_row_by_name(server, limit, name):
    [found] = results_of(server, [lambda r: HANG], **limit)
    assert f"The {name} limit came before an answer" in found


@pytest.mark.parametrize(("client", "stream"), [("compatible", False), ("openrouter", False), ("openrouter", True)])
def test_the_servers_own_finish_reason_counts(server, client, stream):
    def script(request):
        reason, native, _ = REASONS[row_of(request)]
        own = {"native_finish_reason": native}
        ending = {"finish_reason": reason} | (own if client == "openrouter" else {"provider_specific_fields": own})
        if stream:
            return stream_of({"delta": {"content": request.answer[:-9]}}, {"delta": {}} | ending)
        body = api_bodies.chat_completion(Reply(request.answer[:-9], prompt_tokens=999))
        body["choices"][0] |= ending
        return Raw(body)

    server.script = script
    run(task_of(len(REASONS)), **server.model(client, stream=stream), max_retries=0, log_model_api=False)
    assert report_rows("logs")["outcome"].tolist() == [outcome for _, _, outcome in REASONS]


def in_parts(text):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Let me count."}]}
    return [thinking, {"type": "text", "text": text[:5]}, {"type": "reference"}, {"type": "text", "text": text[5:]}]


@pytest.mark.parametrize(
    ("client", "stream"), [("compatible", False), ("compatible", True), ("openai", False), ("vllm", False)]
)
def test_content_that_is_a_list_of_parts(server, client, stream):
    def script(request):
        if stream:
            deltas = [{"delta": {"content": [part]}} for part in in_parts(request.answer)]
            return stream_of(*deltas, {"delta": {}, "finish_reason": "stop"})
        return Reply(in_parts(request.answer))

    server.script = script
    log = run(task_of(1), **server.model(client, **({"stream": True} if stream else {})))
    assert results(log) == ["right_needle"]
    assert log.samples[0].output.completion == make_row(0)["answer"]
    assert log.samples[0].output.message.content[0].reasoning == "Let me count."


def test_imported_responses_are_read_in_the_same_way():
    task_of(2)
    listed, aborted = (api_bodies.chat_completion(Reply(in_parts(make_row(n)["answer"]), "stop", 999)) for n in (0, 1))
    aborted["choices"][0]["provider_specific_fields"] = {"native_finish_reason": "abort"}
    lines = [
        {"custom_id": f"2needle_4k-8k_00{n}", "response": {"status_code": 200, "body": body}}
        for n, body in enumerate([listed, aborted])
    ]
    grade_replies(write_rows("results.jsonl", lines), name="mine", data="rows.jsonl")
    assert report_rows("logs")["outcome"].tolist() == ["right_needle", "error"]


def test_a_loop_is_asked_once_scored_as_it_stands_and_named(server, warnings):
    replies = [
        lambda r: Reply(r.answer[:200] + " no" * 20, "repetition"),
        lambda r: Reply(r.answer[:200] + " no" * 900, "length"),
        lambda r: Reply(r.answer + "\n \n" * 900, "length"),
        lambda r: Reply(r.answer[:200] + " no" * 31, None, prompt_tokens=0, output_tokens=0),  # as Ollama ends one
        lambda r: Reply("", "length", extra={"reasoning_content": f"Wait. {prose(9)} " * 9}),
        lambda r: Failure(500, "prediction aborted, token repeat limit reached"),
        lambda r: Reply(r.answer, "repetition"),
        lambda r: r.answer,
    ]
    server.script = lambda request: replies[row_of(request)](request)
    log = run(task_of(len(replies)), **server.model())
    assert results(log) == ["loop"] * 6 + ["right_needle"] * 2
    assert len(server.requests) == len(replies)
    first = make_row(0)
    assert scores(log)[0].value == grade(first["answer"][:200] + " no" * 20, first["answer"], "h000000000")
    assert [found.value for found in scores(log)[4:]] == [0, 0, 1, 1]
    assert all("loop" in found.explanation for found in scores(log)[:6])
    assert panel(log)["loop"] == 0.75
    assert report_table("logs").iloc[0]["loop"] == 6
    assert warnings == [LOOPS.words()]
    assert LOOPS.words("m (6 of 8)") in report_text()


def test_a_stream_that_ends_with_no_reason_is_a_loop_only_if_it_stutters(server):
    endings = [" no" * 31, " and so"]
    server.script = lambda request: stream_of({"delta": {"content": request.prefix + endings[row_of(request)]}})
    loop, broken = results(run(task_of(2), **server.model(stream=True), max_retries=0))
    assert loop == "loop"
    assert "broke off" in broken
