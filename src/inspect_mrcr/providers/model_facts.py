"""What is known of a model without asking it."""

import re
from functools import cache

from inspect_ai.model import GenerateConfig, Model, ModelInfo, get_model_info

from inspect_mrcr.providers.table import provider_of

# The first pattern that fits a model's name wins. The figures for Claude are from public reports.
_TOKEN_RATIOS = (
    (r"claude-(?:[a-z]+-)?(?:3|4(?![-.][7-9](?!\d)))", (1.0, 1.95)),
    ("claude", (1.3, 1.95)),
    (r"^(?:gpt-(?:4o|4\.|[5-9]|oss)|o\d)", (1.0, 1.05)),
    ("", (0.9, 1.15)),
)
_NEVER_REASONS = r"gpt-[34]|claude-3-(?!7)"
# Anthropic's five minutes run from the start of the first request, and a prompt this long may outlast them.
SLOW_PROMPT_TOKENS = 131_072


def token_ratio(model: str) -> tuple[float, float]:
    """The least and the most prompt tokens that the model counts for one of `o200k_base`, with its chat's framing."""
    name = model.rpartition("/")[2].lower()
    return next(ratio for pattern, ratio in _TOKEN_RATIOS if re.search(pattern, name))


def advertised_window(model: str) -> int | None:
    info = _info(model)
    return info.input_tokens if info else None


def may_reason(model: str) -> bool:
    """Inspect's table says nothing of many models that reason, so only a known no counts."""
    info = _info(model)
    if info and info.reasoning is not None:
        return info.reasoning
    return not re.match(_NEVER_REASONS, model.rpartition("/")[2].lower())


@cache
def _info(model: str) -> ModelInfo | None:
    # Without its provider, because on a miss Inspect would start that provider, and some load weights.
    name = model.rpartition("/")[2]
    info = get_model_info(name)
    # Inspect matches loosely (`gpt` gives GPT-4), so every part of the match's name must be in the model's.
    if info and info.model and _parts(info.model) <= _parts(name):
        return info
    return None


def _parts(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[1-9]\d*", name.lower())) - {"instruct", "preview"}


def inspects_cap(model: Model, config: GenerateConfig) -> int | None:
    """The `max_tokens` that Inspect fills in when nobody has set one."""
    return model.api.max_tokens_for_config(config) or model.api.max_tokens()


def writes_unasked(model: str) -> bool:
    """GPT-5.6 and later write every prompt to their cache, and bill for it, whoever serves them."""
    version = re.search(r"[/.]gpt-(\d)(?:\.(\d+))?(?!\d)", model)
    return bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 6))


def has_explicit_mode(model: str) -> bool:
    """Whether this is such a model at OpenAI itself, where Inspect can have it cache only what is marked."""
    return model.startswith("openai/gpt-") and writes_unasked(model)


def needs_an_hours_cache(model: str, prompt_tokens: int) -> bool:
    """That costs three quarters of one more prompt, which is less than the first miss would."""
    return provider_of(model) == "anthropic" and prompt_tokens > SLOW_PROMPT_TOKENS


def promises_hits(model: str, prompt_tokens: int) -> bool:
    """Whether a chat that is sent again is sure to be read from the cache."""
    if provider_of(model) in ("openrouter", "bedrock"):
        return "claude" in model and prompt_tokens <= SLOW_PROMPT_TOKENS
    return provider_of(model) == "anthropic" or has_explicit_mode(model)
