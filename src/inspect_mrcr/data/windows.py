"""A model's advertised window, from Inspect's model information."""

import re

from inspect_ai.model import get_model_info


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
