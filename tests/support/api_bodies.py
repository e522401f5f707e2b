"""A reply or a failure, in the form of each provider's API."""

import json
from dataclasses import dataclass, field


@dataclass
class Reply:
    text: str
    stop: str = "stop"
    prompt_tokens: int | None = None
    """By default half of the characters, which is never too few."""
    cached_tokens: int = 0
    written_tokens: int = 0
    reports_usage: bool = True
    output_tokens: int = 50
    reasoning_tokens: int = 0
    """These are a part of the output."""
    extra: dict = field(default_factory=dict)
    model: str = "m"
    host: str | None = None
    commentary: str | None = None
    """On the Responses API, a message before the final answer."""


@dataclass
class Failure:
    status: int
    message: str
    extra: dict = field(default_factory=dict)


def chat_completion(reply):
    message = {"role": "assistant", "content": reply.text, **reply.extra}
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.prompt_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": reply.written_tokens},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    choices = [{"index": 0, "message": message, "finish_reason": reply.stop}]
    completion = {"id": "c", "object": "chat.completion", "created": 0, "model": reply.model, "choices": choices}
    completion |= {"provider": reply.host} if reply.host else {}
    return completion | ({"usage": usage} if reply.reports_usage else {})


def chat_stream(reply):
    whole = chat_completion(reply)
    [choice] = whole["choices"]
    chunk = whole | {"object": "chat.completion.chunk", "choices": [{"delta": choice.pop("message")} | choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def mistral_conversation(reply):
    """It has no finish reason."""
    message = {"object": "entry", "type": "message.output", "role": "assistant", "content": reply.text}
    usage = {name: count for name, count in chat_completion(reply)["usage"].items() if "details" not in name}
    return {"object": "conversation.response", "conversation_id": "c", "outputs": [message], "usage": usage}


def openai_response(reply):
    def message(text, phase):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        whole = {"type": "message", "id": f"m{phase}", "role": "assistant", "status": "completed", "content": content}
        return whole | ({"phase": phase} if reply.commentary else {})

    messages = [message(reply.commentary, "commentary")] if reply.commentary else []
    reason = {"length": "max_output_tokens"}.get(reply.stop, reply.stop)
    return {
        "id": "r",
        "object": "response",
        "created_at": 0,
        "model": reply.model,
        "status": "completed" if reason == "stop" else "incomplete",
        "incomplete_details": None if reason == "stop" else {"reason": reason},
        "output": [*messages, message(reply.text, "final_answer")],
        "parallel_tool_calls": False,
        "tool_choice": "none",
        "tools": [],
        "usage": {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": reply.written_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": reply.prompt_tokens + reply.output_tokens,
        },
    }


def openai_response_stream(reply):
    response = openai_response(reply)
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}},
        *(
            {"type": f"response.output_item.{stage}", "output_index": place, "item": item}
            for place, item in enumerate(response["output"])
            for stage in ("added", "done")
        ),
        {"type": "response.completed", "response": response},
    ]
    return named_events(event | {"sequence_number": number} for number, event in enumerate(events))


def named_events(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def converse_response(reply):
    reasons = {"stop": "end_turn", "length": "max_tokens", "content_filter": "content_filtered"}
    stop = reasons.get(reply.stop, reply.stop)
    usage = {
        "inputTokens": reply.prompt_tokens - reply.cached_tokens,
        "cacheReadInputTokens": reply.cached_tokens,
        "outputTokens": reply.output_tokens,
        "totalTokens": reply.prompt_tokens + reply.output_tokens,
    }
    message = {"role": "assistant", "content": [{"text": reply.text}]}
    return {"output": {"message": message}, "stopReason": stop, "usage": usage, "metrics": {"latencyMs": 1}}


def anthropic_message(reply):
    stop = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}.get(reply.stop, reply.stop)
    usage = {
        "input_tokens": reply.prompt_tokens - reply.cached_tokens - reply.written_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": reply.written_tokens,
        "output_tokens": reply.output_tokens,
    }
    message = {"id": "m", "type": "message", "role": "assistant", "stop_reason": stop, "usage": usage}
    return message | {"model": reply.model, "content": [{"type": "text", "text": reply.text}]}


def anthropic_events(reply):
    message = anthropic_message(reply)
    ending = {"delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": reply.output_tokens}}
    return [
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": reply.text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", **ending},
        {"type": "message_stop"},
    ]


def gemini_response(reply):
    reason = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(reply.stop, "OTHER")
    usage = {
        "promptTokenCount": reply.prompt_tokens,
        "cachedContentTokenCount": reply.cached_tokens,
        "candidatesTokenCount": reply.output_tokens - reply.reasoning_tokens,
        "thoughtsTokenCount": reply.reasoning_tokens,
        "totalTokenCount": reply.prompt_tokens + reply.output_tokens,
    }
    content = {"role": "model", "parts": [{"text": reply.text}]}
    candidates = [{"content": content, "finishReason": reason}]
    return {"candidates": candidates, "usageMetadata": usage, "modelVersion": reply.model}


def openai_batch_line(key, result, request):
    if isinstance(result, Failure):
        response = {"status_code": result.status, "body": {"error": {"message": result.message}}}
    else:
        response = {"status_code": 200, "body": (openai_response if "input" in request else chat_completion)(result)}
    return {"custom_id": key, "response": response}


def anthropic_batch_line(key, result, request):
    if isinstance(result, Failure):
        error = {"type": "error", "error": {"type": "invalid_request_error", "message": result.message, **result.extra}}
        return {"custom_id": key, "result": {"type": "errored", "error": error}}
    return {"custom_id": key, "result": {"type": "succeeded", "message": anthropic_message(result)}}


def gemini_batch_line(key, result, request):
    if isinstance(result, Failure):
        return {"key": key, "error": {"code": 3, "message": result.message}}
    return {"key": key, "response": gemini_response(result)}
