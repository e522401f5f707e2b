"""Responses that were saved, in a batch's results or in a file for `mrcr grade`. Both are read here."""

from collections.abc import Awaitable, Callable
from typing import Any

from inspect_ai.model import (
    ModelCall,
    ModelOutput,
    ModelUsage,
    model_output_from_anthropic,
    model_output_from_google,
)

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.providers.dialects import Json, chat_output, responses_output
from inspect_mrcr.scoring.errors import Rejection
from inspect_mrcr.scoring.faults import BROKEN_OFF, Fault
from inspect_mrcr.scoring.responses import Received, read_rejection, read_reply

Saved = Json | Rejection
"""An API's response, or its error."""
# In a batch, Anthropic's errors have only their type.
_ANTHROPIC_STATUSES = {
    "invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403,
    "not_found_error": 404, "request_too_large": 413, "rate_limit_error": 429, "api_error": 500, "timeout_error": 504,
    "overloaded_error": 529,
}  # fmt: skip


async def read_saved(saved: Saved) -> Received:
    """By the rules of a live request. A response of an unknown form raises an error."""
    if isinstance(saved, Rejection):
        return read_rejection(saved, "imported")
    if not saved:
        return Received(Fault(BROKEN_OFF, "nothing"), ModelOutput(), ModelCall(request={}, response=saved))
    if not (convert := converter_of(saved)):
        raise ValueError("The response is of an unknown form.")
    return read_reply(await convert(saved), ModelCall(request={}, response=saved))


def saved_in_batch_line(line: Json) -> Saved:
    """OpenAI and vLLM wrap the body with its status. Gemini and Vertex give it bare, and Vertex's error is `status`."""
    if isinstance(result := line.get("result"), dict):  # Anthropic's
        if result["type"] == "succeeded":
            return as_saved(result["message"])
        error = result.get("error") or {"message": result["type"]}
        return as_error(error, _ANTHROPIC_STATUSES.get((error.get("error") or error).get("type", "")))
    if not line.keys() & {"response", "error", "status"}:
        raise LookupError("The line has neither a response nor an error.")
    response = line.get("response") or {}
    body, status = response.get("body", response), response.get("status_code")
    if error := line.get("error") or (not body and line.get("status")):
        return as_error(error, status)
    return as_error(body, status) if str(status or 200) != "200" else as_saved(body)


def as_error(error: Any, status: object = None) -> Rejection:
    status = status or (error.get("code") if isinstance(error, dict) else None)
    # Google's errors may carry a gRPC code, which is no HTTP status.
    return Rejection(status if isinstance(status, int) and status >= 400 else None, error)


def as_saved(body: Any) -> Saved:
    """A server may send its error with a 200."""
    is_error = isinstance(body, dict) and body.get("error") and not is_response(body)
    return as_error(body["error"]) if is_error else body or {}


def is_response(body: object) -> bool:
    return isinstance(body, dict) and converter_of(body) is not None


def as_chat_completion(text: str, finish_reason: str | None, usage: Json | None = None) -> Json:
    """A bare reply, in the form in which a server would have sent it."""
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return {"id": "", "choices": [choice], "usage": usage}


def converter_of(body: Json) -> Callable[[Json], Awaitable[ModelOutput]] | None:
    if isinstance(choices := body.get("choices"), list):
        return chat_output if all(map(_is_known_choice, choices)) else None
    if "stopReason" in body and isinstance(body.get("output"), dict):
        return _from_converse
    if body.get("object") == "response":
        return responses_output
    if body.get("type") == "message":
        return _from_anthropic
    if body.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
        return _from_google
    return None


def _is_known_choice(choice: object) -> bool:
    """Its reply is in a message or a text. Only one that has no other text at all is taken for an empty reply."""
    if not isinstance(choice, dict):
        return False
    return bool(choice.keys() & {"message", "text"}) or choice.keys() <= {"index", "finish_reason", "logprobs"}


async def _from_converse(body: Json) -> ModelOutput:
    """Bedrock's own form, for which Inspect has no converter."""
    blocks = body["output"]["message"]["content"]
    thoughts = [block.get("reasoningContent", {}).get("reasoningText", {}) for block in blocks]
    completion = as_chat_completion("".join(block.get("text", "") for block in blocks), body["stopReason"])
    if reasoning := "".join(thought.get("text", "") for thought in thoughts):
        completion["choices"][0]["message"]["reasoning_content"] = reasoning
    output = await chat_output(completion)
    if usage := body.get("usage"):
        output.usage = ModelUsage(
            input_tokens=usage.get("inputTokens") or 0,
            input_tokens_cache_read=usage.get("cacheReadInputTokens"),
            input_tokens_cache_write=usage.get("cacheWriteInputTokens"),
            output_tokens=usage.get("outputTokens") or 0,
            total_tokens=usage.get("totalTokens") or 0,
        )
    return output


async def _from_anthropic(body: Json) -> ModelOutput:
    try:
        from anthropic.types import Message
    except ModuleNotFoundError as error:
        raise MrcrError("Anthropic's responses are read with its own library. Run `pip install anthropic`.") from error
    return await model_output_from_anthropic(Message.construct(**body))


async def _from_google(body: Json) -> ModelOutput:
    try:
        from google.genai.types import GenerateContentResponse
    except ModuleNotFoundError as error:
        raise MrcrError("Gemini's responses are read with its own library. Run `pip install google-genai`.") from error
    # Vertex adds fields that the library doesn't know, and it refuses those unless told otherwise.
    return await model_output_from_google(GenerateContentResponse.model_validate(body, extra="ignore"))
