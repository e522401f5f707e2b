"""Where gateways and servers depart from OpenAI's chat completions."""

import re
from typing import Any

from inspect_ai.model import ModelOutput, model_output_from_openai, model_output_from_openai_responses

Json = dict[str, Any]
FINISHED = {
    "stop", "stop_sequence", "stop_word", "stopped", "end", "end_turn", "eos", "eos_token", "complete", "completed",
    "finished", "normal", "tool_calls", "tool_call", "tool_use", "function_call",
}  # fmt: skip


def plain_reason(finish_reason: str | None) -> str:
    """`FINISH_REASON_STOP` is `stop`. Of Gemini's two reasons, as in `content_filter: RECITATION`, it is the first."""
    return re.sub("^(?:finish_)?reason_|:.*", "", (finish_reason or "").lower())


def hidden_finish_reason(choice: Json) -> str | None:
    """The server's own finish reason, where a gateway has put a guess in its place.

    LiteLLM says `stop` for an abort, an error or any reason that it doesn't know, and takes Gemini's `OTHER` for a
    filter. It keeps the original in `provider_specific_fields`, and OpenRouter keeps it on the choice.
    """
    native = (choice | as_object(choice.get("provider_specific_fields"))).get("native_finish_reason")
    if not isinstance(native, str) or plain_reason(native) in FINISHED:
        return None
    is_guess = choice.get("finish_reason") == "stop" or plain_reason(native) == "other"
    return native if is_guess else None


# The client builds its objects without validating them, so that a server's own finish reason gets through.
async def chat_output(body: Json) -> ModelOutput:
    from openai.types.chat import ChatCompletion

    choices = []
    for choice in body["choices"]:
        # The older completions endpoint has `text`, and some servers leave out a message that would be empty.
        message = choice.get("message") or {"role": "assistant", "content": choice.get("text") or ""}
        choices.append(choice | {"message": _with_plain_content(message)})
    completion: Json = {"model": "", **body, "choices": choices, "usage": _usage_in_openai_form(body.get("usage"))}
    return await model_output_from_openai(ChatCompletion.construct(**completion))


async def responses_output(body: Json) -> ModelOutput:
    from openai.types.responses import Response

    # NeMo Gym passes on the usage of the chat completion behind it.
    if (usage := body.get("usage")) and "prompt_tokens" in usage:
        renamed = {name.replace("prompt_", "input_").replace("completion_", "output_"): usage[name] for name in usage}
        body = body | {"usage": renamed}
    return await model_output_from_openai_responses(Response.construct(**body))


def chunk_in_openai_form(chunk: Json) -> Json:
    """When a stream's chunks are put together, fields that OpenAI doesn't have are lost."""
    choices = []
    for choice in chunk.get("choices") or []:
        reason = hidden_finish_reason(choice) or choice.get("finish_reason")
        choices.append(choice | {"delta": _with_plain_content(choice.get("delta") or {}), "finish_reason": reason})
    return chunk | {"choices": choices, "usage": _usage_in_openai_form(chunk.get("usage"))}


def counts_its_cache_apart(body: Json) -> bool:
    """A gateway for Claude may keep Anthropic's names for cached tokens, and leave them out of the prompt's."""
    if not ("choices" in body and (usage := as_object(body.get("usage")))):
        return False
    has_anthropics_names = usage.get("cache_read_input_tokens") or usage.get("cache_creation_input_tokens")
    is_left_out = _usage_in_openai_form(usage)["prompt_tokens"] > (usage.get("prompt_tokens") or 0)
    return bool(has_anthropics_names or is_left_out)


def _usage_in_openai_form(usage: Any) -> Any:
    if not isinstance(usage, dict):
        return usage
    usage = usage | {name: usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    details = usage.get("prompt_tokens_details") or {}
    read = details.get("cached_tokens") or usage.get("cache_read_input_tokens") or 0
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0
    if not (cached := read + written):
        return usage
    prompt, output = usage["prompt_tokens"], usage["completion_tokens"]
    if prompt < cached or usage["total_tokens"] == prompt + cached + output:
        prompt += cached
    details = details | {"cached_tokens": read, "cache_write_tokens": written}
    return usage | {"prompt_tokens": prompt, "prompt_tokens_details": details}


def _with_plain_content(message: Json) -> Json:
    """Mistral's content is a list of parts, and so is the thinking in one of those."""
    if not isinstance(parts := message.get("content"), list):
        return message
    thinking, refusal = (_text_of([as_object(part).get(name) for part in parts]) for name in ("thinking", "refusal"))
    others = {"reasoning_content": thinking, "refusal": refusal}
    return message | {"content": _text_of(parts)} | {name: text for name, text in others.items() if text}


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if isinstance(content, dict) and content.get("type") in ("text", "output_text", None):
        return _text_of(content.get("text"))
    return content if isinstance(content, str) else ""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
