"""How each provider caches a chat that is sent again."""

import re
from enum import Enum, auto

from inspect_mrcr.providers.table import provider_of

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


def writes_unasked(model: str) -> bool:
    """GPT-5.6 and later write every prompt to their cache, and bill for it, whoever serves them."""
    version = re.search(r"[/.]gpt-(\d)(?:\.(\d+))?(?!\d)", model)
    return bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 6))


def has_explicit_mode(model: str) -> bool:
    """Whether this is such a model at OpenAI itself, where Inspect can have it cache only what is marked."""
    return model.startswith("openai/gpt-") and writes_unasked(model)
