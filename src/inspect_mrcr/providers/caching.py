"""A request as it goes to the provider, marked so that its cache is used only for what will be sent again.

The marks are made at the last moment, and only for providers that read them. Others would join the parts of a
split message with a newline, which changes the text.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from inspect_ai.model import ChatMessage, ContentText, GenerateConfig, Model

from inspect_mrcr.providers.table import provider_facts, provider_of

Request = tuple[list[ChatMessage], GenerateConfig]
# Anthropic's five minutes run from the start of the first request, and a prompt this long may outlast them.
# An hour costs three quarters of one more prompt, which is less than the first miss would.
SLOW_PROMPT_TOKENS = 131_072


class Caching(Enum):
    """How sure it is that a chat which is sent again is read from the provider's cache."""

    NONE = auto()
    LIKELY = auto()
    SURE = auto()
    SURE_FOR_AN_HOUR = auto()


def caching_of(model: str, prompt_tokens: int, is_one_message: bool) -> Caching:
    provider, is_slow = provider_of(model), prompt_tokens > SLOW_PROMPT_TOKENS
    if provider == "anthropic":
        return Caching.SURE_FOR_AN_HOUR if is_slow else Caching.SURE
    # Inspect marks Bedrock's cache only between messages, and routes xAI's and Meta's requests by the row.
    if (provider == "bedrock" and is_one_message) or provider in ("grok", "meta", "hf"):
        return Caching.NONE
    if provider in ("openrouter", "bedrock") and "claude" in model and not is_slow:
        return Caching.SURE
    return Caching.SURE if has_explicit_mode(model) else Caching.LIKELY


@dataclass(frozen=True)
class Reuse:
    """Whether other requests will repeat this row's chat, and what is needed to mark it for the cache."""

    chat: str
    question: str
    characters: int
    is_repeated: bool
    has_other_questions: bool


def mark_for_cache(model: Model, reuse: Reuse, messages: list[ChatMessage], config: GenerateConfig) -> Request:
    asks_it = bool(messages) and isinstance(messages[-1].content, str) and reuse.question in messages[-1].content
    # A solver that has shortened the row may have shortened each question's differently.
    is_whole = asks_it and sum(len(message.text) for message in messages) >= reuse.characters
    if reuse.is_repeated and is_whole and model.config.cache_prompt is not False:
        header = provider_facts(str(model)).routing_header
        headers = {header: reuse.chat, **(config.extra_headers or {})} if header else None
        config = config.merge(GenerateConfig(cache_prompt=True, extra_headers=headers))
        return _marked_as_shared(str(model), reuse, messages), config
    if config.cache_prompt:  # the user's flag
        return messages, config
    return messages, config.merge(GenerateConfig(cache_prompt=False))


def writes_unasked(model: str) -> bool:
    """GPT-5.6 and later write every prompt to their cache, and bill for it, whoever serves them."""
    version = re.search(r"[/.]gpt-(\d)(?:\.(\d+))?(?!\d)", model)
    return bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 6))


def has_explicit_mode(model: str) -> bool:
    """Whether this is such a model at OpenAI itself, where Inspect can have it cache only what is marked."""
    return model.startswith("openai/gpt-") and writes_unasked(model)


def _marked_as_shared(model: str, reuse: Reuse, messages: list[ChatMessage]) -> list[ChatMessage]:
    # For OpenRouter, Inspect marks the last two parts itself, so it is the split that counts there.
    is_anthropic = model.startswith(("anthropic/", "openrouter/anthropic/"))
    if not (is_anthropic or has_explicit_mode(model)):
        return messages
    last, text = len(messages) - 1, messages[-1].text
    if not reuse.has_other_questions:
        return _marked(messages, last)
    # A transcript in one message is split where the question's line starts.
    if (shared := text.rfind("\n", 0, text.rfind(reuse.question)) + 1) > len(text) / 2:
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
