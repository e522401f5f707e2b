"""What a provider returned or raised, in one of two forms: a `Reply` or a `Rejection`."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from inspect_ai.model import ChatMessage, ContentText, ModelCall, ModelOutput

from inspect_mrcr.providers.dialects import Json, hidden_finish_reason
from inspect_mrcr.providers.reported_usage import counted_output_tokens
from inspect_mrcr.rules.conversation import Conversation, Message, read_conversation
from inspect_mrcr.rules.loops import final_loop

# Ollama stops a reply at this many of one token, and gives no finish reason.
STUTTER = 30
# How the client libraries speak of a response that began and did not end.
_BROKEN_OFF = re.compile(r"Stream(?:ing|Ended)?Error|peer closed connection|payload is not completed")
# By gRPC's own table. Its other codes blame the request.
_STATUS_OF_GRPC_CODE = {
    "UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "RESOURCE_EXHAUSTED": 429, "INTERNAL": 500,
    "UNKNOWN": 500, "DATA_LOSS": 500, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504,
}  # fmt: skip


@dataclass(frozen=True)
class Reply:
    """A response that holds a reply, whole or not."""

    finish_reason: str | None
    """In the server's own spelling."""
    has_output: bool
    """Any text, reasoning or tool call."""
    output_tokens: int | None
    is_whole_body: bool
    """It came in one piece and not as a stream, from an API in which the finish reason is optional."""
    error: object = None
    """What the server reported beside the reply."""


@dataclass(frozen=True)
class Rejection:
    """An error from a server or its client."""

    status: int | None
    body: object
    """The server's JSON, or else the text of a page or an exception."""
    is_mid_reply: bool = False
    """The model had started on the request, which may be billed."""


def read_output(output: ModelOutput, call: ModelCall | None, cap: int | None = None) -> Reply | Rejection:
    """`call` has the raw response, without which Inspect's stop reason `unknown` could mean anything."""
    body = body_of(call)
    if call and call.error:  # the provider has turned an error into an output
        return Rejection(None, [body, output.error])
    if output.empty:
        return Reply(None, has_output=False, output_tokens=None, is_whole_body=False)
    if output.stop_reason == "model_length" and not (output.usage or _raw_reason(body)):
        return Rejection(None, [output.completion, output.error])
    return Reply(
        _finish_reason(output, body, cap),
        has_output=bool(reply_text(output) or reasoning_text(output) or output.message.tool_calls),
        output_tokens=counted_output_tokens(output.usage) if output.usage else None,
        is_whole_body=not body or ("choices" in body and not (call and call.request.get("stream"))),
        error=_first_choice(body).get("error") or body.get("error"),
    )


def _finish_reason(output: ModelOutput, body: Json, cap: int | None) -> str | None:
    if any(part.type == "text" and part.refusal and part.text for part in output.message.content_list):
        return "content_filter"
    if hidden := hidden_finish_reason(_first_choice(body)):
        return hidden
    if output.stop_reason == "unknown":
        text = reply_text(output) or reasoning_text(output)
        return _raw_reason(body) or ("repetition" if final_loop(text, STUTTER, least_length=0) else None)
    if output.stop_reason != "stop":
        return output.stop_reason
    # Inspect also says `stop` of a failed Responses call, of Gemini with no candidate, and of all Mistral's replies.
    if body.get("object") == "response" or "usageMetadata" in body:
        return _raw_reason(body)
    is_at_the_cap = cap and output.usage and output.usage.output_tokens >= cap
    return "length" if is_at_the_cap and not _raw_reason(body) else "stop"


def _raw_reason(body: Json) -> str | None:
    """The finish reason in a raw response, whichever API it is from."""
    first = _first_choice(body)
    reasons = [first.get("finish_reason"), first.get("finishReason")]
    reasons += [body.get("stop_reason"), body.get("stopReason"), body.get("status")]
    return next((reason for reason in reasons if isinstance(reason, str)), None)


def _first_choice(body: Json) -> Json:
    return next(iter(body.get("choices") or body.get("candidates") or []), {})


def body_of(call: ModelCall | None) -> Json:
    """The raw response. Of a Gemini reply that was continued in further requests, it is the last."""
    body: Json = (call and call.response) or {}
    continued = body.get("responses")
    return dict(continued[-1]) if isinstance(continued, list) and continued else body


def read_error(error: Any) -> Rejection:
    """Each client library keeps the status and the server's words in a place of its own."""
    if callable(getattr(error, "code", None)):  # xAI's, which speaks gRPC
        return Rejection(_STATUS_OF_GRPC_CODE.get(error.code().name, 400), {"message": error.details()})
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:  # botocore's. SageMaker passes on its container's status.
        status = response.get("OriginalStatusCode") or response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return Rejection(status, response["Error"])
    if isinstance(response, dict):  # OpenRouter's, for an error that came with a 200
        return Rejection(as_status(response.get("code")), response)

    # Google's has `code` and `details` where the others have `status_code` and `body`.
    status = as_status(getattr(error, "status_code", None) or getattr(error, "code", None))
    body = getattr(error, "body", None) or getattr(error, "details", None)
    with suppress(Exception):  # Mistral's has its JSON as text, and Azure's has it only in the response
        body = json.loads(body or getattr(response, "text", str)())
    if not isinstance(body, str | dict | list):
        body = f"{type(error).__name__}: {error}"
    was_broken_off = status is None and _BROKEN_OFF.search(f"{body} {error.__cause__ or error.__context__}")
    was_in_a_stream = "event-stream" in getattr(response, "headers", {}).get("content-type", "")
    return Rejection(status, body, is_mid_reply=was_in_a_stream or bool(was_broken_off))


def as_status(code: object) -> int | None:
    return code if isinstance(code, int) else None


def reply_text(output: ModelOutput) -> str:
    """The final answer's parts joined with nothing, as the providers' own clients join them. Inspect uses newlines."""
    if output.empty:
        return output.completion
    parts = [part for part in output.message.content_list if part.type == "text"]
    if output.completion not in (output.message.text, "".join(part.text for part in parts)):
        return output.completion  # a solver has put its own answer there
    return "".join(part.text for part in parts if not _is_commentary(part))


def _is_commentary(part: ContentText) -> bool:
    """OpenAI's Responses API marks what a model says on the way to its final answer."""
    return isinstance(part.internal, dict) and part.internal.get("message_phase") == "commentary"


def reasoning_text(output: ModelOutput) -> str:
    parts = [] if output.empty else output.message.content_list
    return "".join(part.reasoning for part in parts if part.type == "reasoning")


def written_text(output: ModelOutput) -> str:
    """The reasoning and then the reply. A cap counts both, and a loop may be in either."""
    return reasoning_text(output) + reply_text(output)


def conversation_in(messages: list[ChatMessage]) -> Conversation:
    return read_conversation([Message(message.role, message.text) for message in messages])
