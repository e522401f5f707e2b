"""Saved responses as Inspect's outputs. Inspect's own converters read each provider's form."""

from collections.abc import Awaitable, Callable

from inspect_ai.model import (
    ModelOutput,
    ModelUsage,
    model_output_from_anthropic,
    model_output_from_google,
)

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.providers.dialects import Json, chat_output, responses_output
from inspect_mrcr.scoring.errors import Rejection

Saved = Json | Rejection
"""An API's response, or its error."""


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
