"""Reads Inspect's output of a model: the text of its answer, and how the request ended."""

from typing import TYPE_CHECKING, Any

from inspect_mrcr.inspect_adapter.logged_samples import is_commentary
from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.providers.dialects import Json, hidden_finish_reason
from inspect_mrcr.providers.reported_usage import counted_output_tokens
from inspect_mrcr.rules.conversation import Conversation, Message, read_conversation
from inspect_mrcr.rules.grades import exact_match
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.classify import Rejection, Reply, classify_response
from inspect_mrcr.scoring.diagnosis import final_loop
from inspect_mrcr.scoring.faults import UNEXPLAINED, Fault

if TYPE_CHECKING:  # reports use this file, and must work with any Inspect that can read their logs
    from inspect_ai.model import ChatMessage, ModelCall, ModelOutput

# Ollama stops a reply at this many of one token.
STUTTER = 30


def reply_text(output: "ModelOutput") -> str:
    """The final answer's parts joined with nothing, as the providers' own clients join them. Inspect uses newlines."""
    if output.empty:
        return output.completion
    parts = [part for part in output.message.content_list if part.type == "text"]
    if output.completion not in (output.message.text, "".join(part.text for part in parts)):
        return output.completion  # a solver has put its own answer there
    return "".join(part.text for part in parts if not is_commentary(part))


def reasoning_text(output: "ModelOutput") -> str:
    parts = [] if output.empty else output.message.content_list
    return "".join(part.reasoning for part in parts if part.type == "reasoning")


def body_of(call: "ModelCall | None") -> Json:
    """The raw response. Of a Gemini reply that was continued in further requests, it is the last."""
    body: Json = (call and call.response) or {}
    continued = body.get("responses")
    return dict(continued[-1]) if isinstance(continued, list) and continued else body


def read_output(output: "ModelOutput", call: "ModelCall | None") -> Reply | Rejection:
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
    if any(part.type == "text" and part.refusal and part.text for part in parts):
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


def ending_of(output: "ModelOutput", call: "ModelCall | None", model: str, gold: str) -> Ending | Fault:
    """The ending that the run wrote on the output, or else one from what the log still has."""
    if ending := (output.metadata or {}).get(ENDING_KEY):
        return Ending(ending)
    response = read_output(output, call)
    # Before Inspect 0.3.299, `hf/` gave no reason. From any other provider, it may have been an abort.
    is_unexplained = call is None and not output.empty and output.stop_reason == "unknown"
    if is_unexplained and not model.startswith("hf/") and not exact_match(reply_text(output), gold):
        return Fault(UNEXPLAINED, "the stop reason `unknown`")
    return classify_response(response)


def conversation_in(messages: "list[ChatMessage]") -> Conversation:
    return read_conversation([Message(message.role, message.text) for message in messages])
