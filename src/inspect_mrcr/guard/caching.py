"""Providers charge for writing their cache, so a request asks for it only if its chat will be sent again."""

from dataclasses import dataclass, replace

from inspect_ai.model import ChatMessage, ContentText, Model, ModelOutput

from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.requests import Request
from inspect_mrcr.providers.caching import Caching, caching_of, has_explicit_mode
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import provider_facts

UNASKED_WRITES = (
    "The provider is writing whole prompts to its cache, which may cost a quarter more, and none is sent twice. "
    "That can't be turned off at this address. Allow for the cost, or use the API of the model's maker."
)


@dataclass
class Reuse:
    """What other requests share with a row's."""

    entry: Entry | None = None
    """The row, if its chat is sent more than once."""
    has_other_questions: bool = False


def marked_for_cache(request: Request, model: Model, reuse: Reuse, row_characters: int) -> Request:
    if request.tools:  # an agent's conversation grows by the turn, which Inspect's own caching serves
        return request
    entry, config = reuse.entry, request.config
    # A solver that has shortened the row may have shortened each question's differently.
    is_whole = entry and entry.question in request.messages[-1].text and request.characters >= row_characters
    if not (entry and is_whole) or model.config.cache_prompt is False:
        return request.with_config(cache_prompt=config.cache_prompt or False)

    request = request.with_config(cache_prompt=True)
    if header := provider_facts(str(model)).routing_header:
        request = request.with_config(extra_headers={header: entry.chat, **(config.extra_headers or {})})
    is_slow = caching_of(str(model), entry.prompt_tokens, is_one_message=False) is Caching.SURE_FOR_AN_HOUR
    if is_slow and model.model_args.get("cache_ttl") in (None, "auto"):
        request = replace(request, model_args={"cache_ttl": "1h"})
    question = entry.question if reuse.has_other_questions else None
    return replace(request, messages=_with_shared_part_marked(request.messages, str(model), question))


def _with_shared_part_marked(messages: list[ChatMessage], model: str, question: str | None) -> list[ChatMessage]:
    """Only for providers that read a mark. Others would join the parts of a split message with a newline."""
    # For OpenRouter, Inspect marks the last two parts itself, so it is the split that counts there.
    is_anthropic = model.startswith(("anthropic/", "openrouter/anthropic/"))
    if not (is_anthropic or has_explicit_mode(model)):
        return messages
    last, text = len(messages) - 1, messages[-1].text
    if question is None:
        return _marked(messages, last)
    # A transcript in one message is split where the question's line starts.
    if (shared := text.rfind("\n", 0, text.rfind(question)) + 1) > len(text) / 2:
        return _marked(messages, last, shared)
    # OpenAI takes no mark on a reply.
    places = [place for place, message in enumerate(messages[:-1]) if is_anthropic or message.role == "user"]
    return _marked(messages, places[-1]) if places else messages


def _marked(messages: list[ChatMessage], place: int, length: int | None = None) -> list[ChatMessage]:
    if not isinstance(text := messages[place].content, str) or not text.strip():
        return messages
    parts = [ContentText(text=text[:length], cache_breakpoint=True)]
    if length:
        parts.append(ContentText(text=text[length:]))
    return [*messages[:place], messages[place].model_copy(update={"content": parts}), *messages[place + 1 :]]


def is_written_in_vain(output: ModelOutput, model: Model, reuse: Reuse) -> bool:
    """Whether most of a prompt that is sent only once was written to the cache, without the user's asking."""
    written = (output.usage.input_tokens_cache_write or 0) if output.usage else 0
    return 2 * written > counted_prompt_tokens(output.usage) and not (reuse.entry or model.config.cache_prompt)
