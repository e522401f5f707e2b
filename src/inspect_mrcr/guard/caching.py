"""Providers charge for writing their cache, so a request asks for it only if its chat will be sent again."""

from dataclasses import replace
from typing import NamedTuple

from inspect_ai.model import ChatMessage, ContentText, Model, ModelOutput

from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.requests import Request
from inspect_mrcr.providers.model_facts import has_explicit_mode, needs_an_hours_cache
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import provider_facts

UNASKED_WRITES = (
    "The provider is writing whole prompts to its cache, which may cost a quarter more, and none is sent twice. "
    "That can't be turned off at this address. Allow for the cost, or use the API of the model's maker."
)


class Reuse(NamedTuple):
    """A row whose chat is sent more than once."""

    entry: Entry
    has_other_questions: bool


def marked(request: Request, model: Model, reuse: Reuse | None, row_characters: int) -> Request:
    if request.tools:  # an agent's conversation grows by the turn, which Inspect's own caching serves
        return request
    # A solver that has shortened the row may have shortened each question's differently.
    is_whole = reuse and reuse.entry.question in request.messages[-1].text and request.characters >= row_characters
    if not (reuse and is_whole) or model.config.cache_prompt is False:
        return request.with_config(cache_prompt=request.config.cache_prompt or False)

    name, request = str(model), request.with_config(cache_prompt=True)
    if header := provider_facts(name).routing_header:
        request = request.with_config(extra_headers={header: reuse.entry.chat, **(request.config.extra_headers or {})})
    if needs_an_hours_cache(name, reuse.entry.prompt_tokens) and model.model_args.get("cache_ttl") in (None, "auto"):
        request = replace(request, model_args={"cache_ttl": "1h"})
    # Only these read a mark. Others would join the parts of a split message with a newline.
    is_anthropic = name.startswith(("anthropic/", "openrouter/anthropic/"))
    if not (is_anthropic or has_explicit_mode(name)):
        return request
    return replace(request, messages=_with_shared_part_marked(request.messages, reuse, may_mark_a_reply=is_anthropic))


def _with_shared_part_marked(messages: list[ChatMessage], reuse: Reuse, may_mark_a_reply: bool) -> list[ChatMessage]:
    last, text = len(messages) - 1, messages[-1].text
    if not reuse.has_other_questions:
        return _with_mark(messages, last)
    # A transcript in one message is split where the question's line starts.
    if (shared := text.rfind("\n", 0, text.rfind(reuse.entry.question)) + 1) > len(text) / 2:
        return _with_mark(messages, last, shared)
    places = [place for place, message in enumerate(messages[:-1]) if may_mark_a_reply or message.role == "user"]
    return _with_mark(messages, places[-1]) if places else messages


def _with_mark(messages: list[ChatMessage], place: int, length: int | None = None) -> list[ChatMessage]:
    if not isinstance(text := messages[place].content, str) or not text.strip():
        return messages
    parts = [ContentText(text=text[:length], cache_breakpoint=True)]
    if length:
        parts.append(ContentText(text=text[length:]))
    return [*messages[:place], messages[place].model_copy(update={"content": parts}), *messages[place + 1 :]]


def was_written_unasked(output: ModelOutput, model: Model) -> bool:
    """Whether most of the prompt was written to the cache, without the user's asking."""
    written = (output.usage.input_tokens_cache_write or 0) if output.usage else 0
    return 2 * written > counted_prompt_tokens(output.usage) and not model.config.cache_prompt
