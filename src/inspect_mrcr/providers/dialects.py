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
    extras = choice.get("provider_specific_fields")
    native = (choice | extras if isinstance(extras, dict) else choice).get("native_finish_reason")
    if not isinstance(native, str) or plain_reason(native) in FINISHED:
        return None
    is_guess = choice.get("finish_reason") == "stop" or plain_reason(native) == "other"
    return native if is_guess else None


# The client builds its objects without validating them, so that a server's own finish reason gets through.
async def chat_output(body: Json) -> ModelOutput:
    from openai.types.chat import ChatCompletion

    # The older completions endpoint has `text` in place of a message.
    choices = [{"message": {"role": "assistant", "content": choice.get("text")}} | choice for choice in body["choices"]]
    completion: Json = in_openai_form({"model": "", **body, "choices": choices})
    return await model_output_from_openai(ChatCompletion.construct(**completion))


async def responses_output(body: Json) -> ModelOutput:
    from openai.types.responses import Response

    # NeMo Gym passes on the usage of the chat completion behind it.
    if (usage := body.get("usage")) and "prompt_tokens" in usage:
        renamed = {
            name.replace("prompt_", "input_").replace("completion_", "output_"): count for name, count in usage.items()
        }
        body = body | {"usage": renamed}
    return await model_output_from_openai_responses(Response.construct(**body))


def in_openai_form(body: Any, is_chunk: bool = False) -> Any:
    """A chat completion, or a chunk of a streamed one, as Inspect can read it. Anything else is left as it is."""
    if not (isinstance(body, dict) and isinstance(body.get("choices"), list)):
        return body
    mended = body | {"choices": [_choice_in_openai_form(choice, is_chunk) for choice in body["choices"]]}
    if isinstance(body.get("usage"), dict):
        mended["usage"] = _usage_in_openai_form(body["usage"])
    return mended


def counts_its_cache_apart(body: Json) -> bool:
    """Whether Inspect misreads this chat completion's usage, for the reason below."""
    if not ("choices" in body and isinstance(usage := body.get("usage"), dict)):
        return False
    has_anthropics_names = usage.get("cache_read_input_tokens") or usage.get("cache_creation_input_tokens")
    is_left_out = _usage_in_openai_form(usage)["prompt_tokens"] > (usage.get("prompt_tokens") or 0)
    return bool(has_anthropics_names or is_left_out)


def _usage_in_openai_form(usage: Json) -> Json:
    """A gateway for Claude may keep Anthropic's names for cached tokens, and leave them out of the prompt's."""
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


def _choice_in_openai_form(choice: Any, is_chunk: bool) -> Any:
    if not isinstance(choice, dict):
        return choice
    # Some servers leave out a message or a delta that would be empty.
    key, empty = ("delta", {}) if is_chunk else ("message", {"role": "assistant", "content": ""})
    message: Any = choice.get(key) or empty
    if isinstance(message, dict) and isinstance(message.get("content"), list):
        message = message | _text_and_reasoning(message["content"])
    choice = choice | {key: message}
    # When a stream's chunks are put together, fields that OpenAI doesn't have are lost.
    if is_chunk and (hidden := hidden_finish_reason(choice)):
        choice["finish_reason"] = hidden
    return choice


def _text_and_reasoning(parts: list[Any]) -> Json:
    """Mistral's content is a list of parts, and so is the thinking in one of those."""
    thinking = "".join(_text_of(part.get("thinking")) for part in parts if isinstance(part, dict))
    refusal = "".join(_text_of(part.get("refusal")) for part in parts if isinstance(part, dict))
    others = {"reasoning_content": thinking, "refusal": refusal}
    return {"content": _text_of(parts)} | {name: text for name, text in others.items() if text}


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if isinstance(content, dict) and content.get("type") in ("text", "output_text", None):
        return _text_of(content.get("text"))
    return content if isinstance(content, str) else ""
