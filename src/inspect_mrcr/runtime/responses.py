"""What Inspect's providers return or raise, in the terms of `classify_response`."""

import re
from dataclasses import replace
from typing import Any

from inspect_ai.model import ContentReasoning, ContentText, ModelCall, ModelOutput, StopReason

from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.rules.outcomes import Ending, final_loop
from inspect_mrcr.runtime.classify import Rejection, Reply, quote
from inspect_mrcr.runtime.inspect_adapter.attempts import Received
from inspect_mrcr.runtime.inspect_adapter.provider_settings import is_commentary
from inspect_mrcr.runtime.providers.dialects import Json, hidden_finish_reason
from inspect_mrcr.runtime.providers.reported_usage import counted_output_tokens

# Ollama stops a reply at this many of one token.
STUTTER = 30
# How the clients and Inspect's providers speak of a response that began and did not end.
_CUT_OFF = re.compile(r"Stream(?:ing|Ended)?Error|peer closed connection|payload is not completed")
_STOP_REASONS: dict[Ending, StopReason] = {
    Ending.OVERFLOW: "model_length",
    Ending.REFUSED: "content_filter",
    Ending.LOOP: "unknown",
}
# By gRPC's own table. Its other codes blame the request.
_STATUS_OF_GRPC_CODE = {
    "UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "RESOURCE_EXHAUSTED": 429, "INTERNAL": 500,
    "UNKNOWN": 500, "DATA_LOSS": 500, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504,
}  # fmt: skip


def reply_text(output: ModelOutput) -> str:
    """The final answer's parts joined with nothing, as the providers' own clients join them. Inspect uses newlines."""
    if output.empty:
        return output.completion
    parts = [part for part in output.message.content_list if isinstance(part, ContentText)]
    if output.completion not in (output.message.text, "".join(part.text for part in parts)):
        return output.completion  # a solver has put its own answer there
    return "".join(part.text for part in parts if not is_commentary(part))


def reasoning_text(output: ModelOutput) -> str:
    parts = [] if output.empty else output.message.content_list
    return "".join(part.reasoning for part in parts if isinstance(part, ContentReasoning))


def output_with_ending(
    model: str, output: ModelOutput | Exception, response: Reply | Rejection, ending: Ending
) -> ModelOutput:
    if isinstance(output, Exception) or isinstance(response, Rejection) or ending is Ending.OVERFLOW:
        # This is the form in which Inspect's providers give the overflows and refusals that they recognise.
        usage = None if isinstance(output, Exception) else output.usage
        words = "" if ending is Ending.LOOP else quote(response)
        output = ModelOutput.from_content(model, words, _STOP_REASONS[ending])
        output.usage = usage
    output.completion = reply_text(output)
    output.metadata = {**(output.metadata or {}), ENDING_KEY: ending.value}
    return output


def body_of(call: ModelCall | None) -> Json:
    """The raw response. Of a Gemini reply that was continued in further requests, it is the last."""
    body: Json = (call and call.response) or {}
    continued = body.get("responses")
    return dict(continued[-1]) if isinstance(continued, list) and continued else body


def read_response(received: Received) -> Reply | Rejection:
    if isinstance(received.output, ModelOutput):
        return read_output(received.output, received.call)
    rejection = read_error(received.output)
    cause = received.output.__cause__ or received.output.__context__
    was_cut_off = rejection.status is None and _CUT_OFF.search(f"{rejection.body} {cause}")
    return replace(rejection, is_mid_reply=received.arrived.has_output or bool(was_cut_off))


def read_error(error: Any) -> Rejection:
    """Each client library keeps the status and the server's words in a place of its own."""
    if callable(getattr(error, "code", None)):  # xAI's, which speaks gRPC
        return Rejection(_STATUS_OF_GRPC_CODE.get(error.code().name, 400), {"message": error.details()})
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:  # botocore's. SageMaker passes on its container's status.
        status = response.get("OriginalStatusCode") or response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return Rejection(status, response["Error"])
    # Google's has `code` and `details` where the others have `status_code` and `body`.
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    body = getattr(error, "body", None) or getattr(error, "details", None) or response
    if body is response and isinstance(body, dict):  # OpenRouter's, for an error that came with a 200
        status = status or body.get("code")
    if not isinstance(body, str | dict | list):
        body = f"{type(error).__name__}: {error}"
    return Rejection(status if isinstance(status, int) else None, body)


def read_output(output: ModelOutput, call: ModelCall | None) -> Reply | Rejection:
    """`call` has the raw response, without which Inspect's stop reason `unknown` could mean anything."""
    body = body_of(call)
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
