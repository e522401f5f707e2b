"""What Inspect's providers return or raise, in the terms of `classify_response`."""

from typing import Any

from inspect_ai.model import ContentReasoning, ContentText, ModelCall, ModelOutput

from inspect_mrcr.rules.outcomes import final_loop
from inspect_mrcr.runtime.classify import Rejection, Reply
from inspect_mrcr.runtime.providers.dialects import hidden_finish_reason
from inspect_mrcr.runtime.providers.reported_usage import counted_output_tokens

# Ollama stops a reply at this many of one token.
STUTTER = 30


def reply_text(output: ModelOutput) -> str:
    """The text parts joined with nothing, as the providers' own clients join them. Inspect uses newlines."""
    # An agent may have put its submitted answer in `completion`.
    if output.empty or output.completion != output.message.text:
        return output.completion
    return "".join(part.text for part in output.message.content_list if isinstance(part, ContentText))


def reasoning_text(output: ModelOutput) -> str:
    parts = [] if output.empty else output.message.content_list
    return "".join(part.reasoning for part in parts if isinstance(part, ContentReasoning))


def read_response(output: ModelOutput | Exception, call: ModelCall | None) -> Reply | Rejection:
    return read_error(output) if isinstance(output, Exception) else read_output(output, call)


def read_error(error: BaseException) -> Rejection:
    # Google's client has `code` and `details` where the others have `status_code` and `body`.
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    body = getattr(error, "body", None) or getattr(error, "details", None) or getattr(error, "response", None)
    if not isinstance(body, str | dict | list):
        body = f"{type(error).__name__}: {error}"
    return Rejection(status if isinstance(status, int) else None, body)


def read_output(output: ModelOutput, call: ModelCall | None) -> Reply | Rejection:
    """`call` has the raw response, without which Inspect's stop reason `unknown` could mean anything."""
    body = (call and call.response) or {}
    if call and call.error:  # the provider has turned an error into an output
        is_refusal = not output.empty and output.stop_reason == "content_filter"
        return Rejection(None, [body, output.error], is_known_refusal=is_refusal)
    if output.empty:
        return Reply(None, has_output=False, output_tokens=None, is_whole_body=False)
    raw_reason, error = _ending_in(body)
    if output.stop_reason == "model_length" and not (output.usage or raw_reason):
        return Rejection(None, [output.completion, output.error])

    parts = output.message.content_list
    if any(isinstance(part, ContentText) and part.refusal and part.text for part in parts):
        reason: str | None = "content_filter"
    elif hidden := hidden_finish_reason(_first_choice(body)):
        reason = hidden
    elif output.stop_reason == "unknown":
        reason = raw_reason
    elif output.stop_reason == "stop" and (body.get("object") == "response" or "usageMetadata" in body):
        reason = raw_reason  # Inspect says `stop` of a failed Responses call, and of Gemini with no candidate
    else:
        reason = output.stop_reason
    text = reply_text(output) or reasoning_text(output)
    return Reply(
        reason,
        has_output=bool(text or output.message.tool_calls),
        output_tokens=counted_output_tokens(output.usage) if output.usage else None,
        is_whole_body=not body or ("choices" in body and not (call and call.request.get("stream"))),
        error=error,
        stutters=not reason and bool(final_loop(text, least_repeats=STUTTER, least_length=0)),
    )


def _first_choice(body: dict[str, Any]) -> dict[str, Any]:
    return next(iter(body.get("choices") or body.get("candidates") or []), {})


def _ending_in(body: dict[str, Any]) -> tuple[str | None, object]:
    """The finish reason and any error in a raw response, whichever API it is from."""
    first = _first_choice(body)
    reasons = [first.get("finish_reason"), first.get("finishReason")]
    reasons += [body.get("stop_reason"), body.get("stopReason"), body.get("status")]
    reason = next((reason for reason in reasons if isinstance(reason, str)), None)
    return reason, first.get("error") or body.get("error")
