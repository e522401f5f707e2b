"""What each finish reason and each error comes to, as tables."""

import pytest
from support.api_bodies import Reply, chat_completion
from support.rows import row_of, task_of
from support.running import results, run
from support.servers import Raw

from inspect_mrcr.scoring.errors import Rejection, ending_of_error


def verdict(rejection):
    found = ending_of_error(rejection)
    return found.kind.name if hasattr(found, "kind") else found.value


def test_replies(server):
    whole = chat_completion(Reply("No.", "stop", prompt_tokens=999))
    cut = chat_completion(Reply("", "length", prompt_tokens=999))
    cases = [
        (Reply("No.", "stop"), "missing_prefix"),
        (Reply("", "STOP"), "empty_reply"),
        (Reply("No.", "eos_token"), "missing_prefix"),
        (Reply("No.", None), "missing_prefix"),
        (Reply("", None), "broke off"),
        (Reply("No.", "abort"), "broke off"),
        (Reply("No.", "insufficient_system_resource"), "broke off"),
        (Reply("No.", "a reason that nobody has seen"), "broke off"),
        (Reply("No.", "length"), "output_cut"),
        (Reply("", "length", output_tokens=9), "output_cut"),
        (Reply("", "length", output_tokens=0), "context_overflow"),
        (Reply("", "model_context_window_exceeded", output_tokens=0), "context_overflow"),
        (Reply("No.", "sensitive"), "refused"),
        (Raw(whole | {"error": {"message": "Upstream failed"}}), "broke off"),
        (Raw(cut | {"usage": None}), "broke off"),
    ]
    server.script = lambda request: cases[row_of(request)][0]
    found = results(run(task_of(len(cases)), **server.model(), max_retries=0, max_tokens=99))
    assert [words in result for result, (_, words) in zip(found, cases, strict=True)] == [True] * len(cases), found


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (400, "The number of tokens to keep is greater than the context length", "overflow"),
        (400, {"message": "Provider error", "metadata": {"raw": '{"m": "prompt is too long"}'}}, "overflow"),
        (400, {"error": {"code": "context_length_exceeded", "message": "No."}}, "overflow"),
        (400, "Range of input length should be [1, 983616]", "overflow"),
        (400, "the input token count is 1200000 but model only supports up to 1048576.", "overflow"),
        (400, "prompt_too_long", "overflow"),
        (400, "Sequence length 9000 is over the limit of 8192", "overflow"),
        (422, "Your conversation surpasses the model's context window; shorten your prompt", "overflow"),
        (
            400,
            "max_tokens is too large: 4096. The maximum context length is 8192 and your request has 6000",
            "overflow",
        ),
        (500, "the request exceeds the available context size", "overflow"),
        (500, "Context size has been exceeded.", "ran out of room"),
        (400, "max_completion_tokens must be less than 40960, which is less than the context_window", "cap refused"),
        (400, "max_tokens exceeds the model's context length", "cap refused"),
        (400, "Request payload size exceeds the limit: 20971520 bytes.", "body too large"),
        (413, "Request body too large for this model. Max size: 8000 tokens.", "body too large"),
        (400, "The prompt took too long to process", "Request failed"),
        (422, {"detail": [{"msg": "Field required", "input": "my prompt is too long"}]}, "Request failed"),
        (400, {"message": "Content Exists Risk"}, "refused"),
        (400, {"error": {"code": "content_filter", "message": "No."}}, "refused"),
        (403, {"message": "Your input was flagged for violence"}, "refused"),
        (400, "Content Exists Risk", "Request failed"),
        (403, {"error": "Blocked by your company's content filter"}, "Request failed"),
        (400, "ValidationError: finish_reason should be 'stop', 'length' or 'content_filter'", "Request failed"),
        (
            400,
            {"message": "The maximum supported sequence length is just 4096!"},
            "overflow",
        ),
        (429, {"message": "You have reached your API usage limits", "type": "rate_limit_error"}, "Out of credit"),
        (400, {"message": "You have reached your specified API usage limits."}, "Out of credit"),
        (403, {"message": "Permission 'aiplatform.endpoints.predict' denied on resource 'x'"}, "Key refused"),
        (403, {"type": "invalid_request_error", "message": "This account is blocked"}, "Key refused"),
        (429, "Slow down, or see your plan's usage limits", "Rate limited"),
        (400, "The tool is not connected", "Request failed"),
        (503, "The content filter is down", "Server error"),
        (429, "used all available credits or reached its monthly spending limit", "Out of credit"),
        (429, {"message": "You exceeded your current quota", "code": "insufficient_quota"}, "Out of credit"),
        (429, {"message": "You exceeded your quota: see #token-limit", "code": "insufficient_quota"}, "Rate limited"),
        (429, "Quota exceeded for metric: tokens, limit: 0.5. Please retry in 9s.", "Rate limited"),
        (429, "Quota exceeded, limit: 50. Please retry in 9s. GenerateRequestsPerDayPerProject", "day's quota"),
        (400, "Request prompt exceeds the KV memory budget", "overflow"),
        (400, "UnsupportedParamsError: m does not support temperature=0. Only temperature=1.", "Setting"),
        (400, "`temperature` may only be set to 1 when thinking is enabled.", "Setting"),
        (402, "Prompt tokens limit exceeded: 230799 > 91442", "for the account"),
        (429, "Extra usage is required for long context requests.", "for the account"),
    ],
)
def test_errors(status, body, expected):
    assert expected in verdict(Rejection(status, body))


def test_what_rules_out_an_overflow():
    words = "The prompt is too long for the context window"
    statuses = (400, 403, 408, 413, 429, 503, 504)
    assert [status for status in statuses if verdict(Rejection(status, words)) == "overflow"] == [400, 413]
