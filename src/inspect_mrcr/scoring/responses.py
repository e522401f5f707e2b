"""How a request ended, decided in this one place, and the text of its reply.

A score needs evidence that the model finished, and an overflow needs evidence that the row is too long.
Everything else is a fault.
"""

from dataclasses import dataclass, replace

from inspect_ai.model import ChatMessage, ContentText, ModelCall, ModelOutput, StopReason

from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.providers.dialects import FINISHED, Json, hidden_finish_reason, plain_reason
from inspect_mrcr.providers.reported_usage import counted_output_tokens
from inspect_mrcr.rules.conversation import Conversation, Message, read_conversation
from inspect_mrcr.rules.grades import exact_match
from inspect_mrcr.rules.loops import final_loop
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.errors import Rejection, ending_of_error
from inspect_mrcr.scoring.faults import BROKEN_OFF, UNEXPLAINED, Fault

# Texts of one length differ by up to a tenth in tokens. So if a row this much longer was answered, this one fits.
CLEARLY_LONGER = 1.25
# Ollama stops a reply at this many of one token, and gives no finish reason.
STUTTER = 30
_OUTPUT_FULL = {"length", "max_tokens", "max_output_tokens"}
_WINDOW_FULL = {"model_length", "model_context_window_exceeded", "context_length", "context_length_exceeded"}
_LOOPED = {"repetition", "repetition_detected"}
_FILTERED = {
    "content_filter", "content_filtered", "refusal", "sensitive", "safety", "guardrail_intervened", "recitation",
    "escalation", "model_armor", "blocklist", "prohibited_content", "spii",
}  # fmt: skip
_STOP_REASONS: dict[object, StopReason] = {Ending.OVERFLOW: "model_length", Ending.REFUSED: "content_filter"}


@dataclass(frozen=True)
class Received:
    ending: Ending | Fault
    output: ModelOutput
    """Unless it is a fault, this has the ending written on it, since the log may not keep the raw response."""
    call: ModelCall | None = None
    is_rejection: bool = False
    """The server sent an error, and no reply."""
    error: Exception | None = None
    model_header: str | None = None
    """On its Responses API, Azure names the model only in a header."""

    @property
    def is_answer(self) -> bool:
        return isinstance(self.ending, Ending) and self.ending is not Ending.OVERFLOW

    @property
    def may_be_billed(self) -> bool:
        return self.ending.kind.may_be_billed if isinstance(self.ending, Fault) else not self.is_rejection


def read_rejection(rejection: Rejection, model: str) -> Received:
    ending = ending_of_error(rejection)
    # This is the form in which Inspect's providers give the overflows and refusals that they recognise.
    text, stop_reason = "" if ending is Ending.LOOP else rejection.quote, _STOP_REASONS.get(ending, "unknown")
    return Received(ending, _marked(ModelOutput.from_content(model, text, stop_reason), ending), is_rejection=True)


def overflow(evidence: str, reply: ModelOutput) -> Received:
    """For one that no error has shown."""
    output = ModelOutput.from_content(reply.model, evidence, "model_length").model_copy(update={"usage": reply.usage})
    return Received(Ending.OVERFLOW, _marked(output, Ending.OVERFLOW))


def read_reply(output: ModelOutput, call: ModelCall | None, cap: int | None = None) -> Received:
    """`call` has the raw response, without which Inspect's stop reason `unknown` could mean anything."""
    body = body_of(call)
    if call and call.error:  # the provider has turned an error into an output
        return replace(read_rejection(Rejection(None, [body, output.error]), output.model), call=call)
    if not output.empty and output.stop_reason == "model_length" and not (output.usage or _raw_reason(body)):
        return replace(read_rejection(Rejection(None, [output.completion, output.error]), output.model), call=call)

    reason = None if output.empty else _finish_reason(output, body, cap)
    error = _first_choice(body).get("error") or body.get("error")
    said = Rejection(None, [f"finish reason {reason!r}" if reason else "no finish reason", error]).quote
    # The finish reason is optional in a chat completion that comes in one piece.
    may_lack_reason = not body or ("choices" in body and not (call and call.request.get("stream")))
    ending = _ending_of_reply(output, plain_reason(reason), error, may_lack_reason) or Fault(BROKEN_OFF, said)
    if ending is Ending.OVERFLOW:
        return replace(overflow(said, output), call=call)
    return Received(ending, _marked(output.model_copy(update={"completion": reply_text(output)}), ending), call)


def _ending_of_reply(output: ModelOutput, reason: str, error: object, may_lack_reason: bool) -> Ending | Fault | None:
    has_output = not output.empty and bool(written_text(output) or output.message.tool_calls)
    tokens = counted_output_tokens(output.usage) if output.usage else None
    if reason in _FILTERED:
        return Ending.REFUSED
    if error:
        return None if has_output else ending_of_error(Rejection(None, error, is_mid_reply=True))
    if reason in _LOOPED:
        return Ending.LOOP
    if reason in FINISHED or (not reason and may_lack_reason and has_output):
        return Ending.FINISHED
    if reason in _OUTPUT_FULL | _WINDOW_FULL and (has_output or tokens):
        return Ending.CUT
    # With no count, hidden reasoning may have used up the output cap.
    return Ending.OVERFLOW if reason in _WINDOW_FULL or (reason in _OUTPUT_FULL and tokens == 0) else None


def _marked(output: ModelOutput, ending: Ending | Fault) -> ModelOutput:
    if isinstance(ending, Ending):
        note_on(output, ENDING_KEY, ending.value)
    return output


def note_on(output: ModelOutput, key: str, value: object) -> None:
    output.metadata = {**(output.metadata or {}), key: value}


def ending_of(
    output: ModelOutput, call: ModelCall | None, model: str, gold: str, cap: int | None = None
) -> Ending | Fault:
    """The ending that the run wrote on the output, or else one from what the log still has."""
    if ending := (output.metadata or {}).get(ENDING_KEY):
        return Ending(ending)
    # Before Inspect 0.3.299, `hf/` gave no reason. From any other provider, it may have been an abort.
    is_unexplained = call is None and not output.empty and output.stop_reason == "unknown"
    if is_unexplained and not model.startswith("hf/") and not exact_match(reply_text(output), gold):
        return Fault(UNEXPLAINED, "the stop reason `unknown`")
    return read_reply(output, call, cap).ending


def _finish_reason(output: ModelOutput, body: Json, cap: int | None) -> str | None:
    """In the server's own spelling."""
    if any(part.type == "text" and part.refusal and part.text for part in output.message.content_list):
        return "content_filter"
    if hidden := hidden_finish_reason(_first_choice(body)):
        return hidden
    if output.stop_reason == "unknown":
        stutters = final_loop(written_text(output), STUTTER, least_length=0)
        return _raw_reason(body) or ("repetition" if stutters else None)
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
