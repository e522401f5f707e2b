"""What a gateway hides is seen, and a server's dialect is understood. LiteLLM's fields are those of its 1.108."""

import pytest
from support import api_bodies
from support.api_bodies import Reply
from support.rows import make_row, row_of, task_of, write_rows
from support.running import results, run
from support.servers import Raw, stream_of

from inspect_mrcr import grade_replies, report_rows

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
