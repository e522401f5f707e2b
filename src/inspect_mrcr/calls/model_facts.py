"""What Inspect knows of a model: its advertised window, and the tokens that it counted."""

import os
import re
from functools import cache

from inspect_ai.model import Model, ModelUsage, get_model_info


def address_from_environment(model: Model) -> str | None:
    """The address that a variable such as OPENAI_BASE_URL gave the model, unless it may hold a key."""
    address = (model.api.base_url or "").rstrip("/")
    if model.explicit_base_url or not address or re.search("[@?#]", address):
        return None
    variables = [value.rstrip("/") for name, value in os.environ.items() if name.endswith("_BASE_URL")]
    return address if address in variables else None


def counted_prompt_tokens(usage: ModelUsage | None) -> int:
    """Inspect reports cached tokens apart from the rest."""
    if usage is None:
        return 0
    return usage.input_tokens + (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)


def counted_output_tokens(usage: ModelUsage) -> int:
    """Some servers count thinking only in the total, or only as reasoning."""
    return max(usage.output_tokens, usage.reasoning_tokens or 0, usage.total_tokens - counted_prompt_tokens(usage))


@cache
def advertised_window(model: str) -> int | None:
    # Without its provider, because on a miss Inspect would start that provider, and some load weights.
    name = model.rpartition("/")[2]
    info = get_model_info(name)
    # Inspect matches loosely (`gpt` gives GPT-4), so every part of the match's name must be in the model's.
    if info and info.model and _parts(info.model) <= _parts(name):
        return info.input_tokens
    return None


def _parts(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[1-9]\d*", name.lower())) - {"instruct", "preview"}
