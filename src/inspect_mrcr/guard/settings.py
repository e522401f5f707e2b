"""The settings that a run's requests will have, known before the first is made."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from inspect_ai.model import GenerateConfig, Model

from inspect_mrcr._util.patches import holding, replaced

_seen: ContextVar[list[GenerateConfig] | None] = ContextVar("mrcr_seen_config", default=None)


async def config_in_force(model: Model) -> GenerateConfig:
    """The model's own config, under the task's and `eval`'s. A task is told only the first of those.

    Inspect gives all three to a provider that counts tokens, so this asks for a count and takes the provider's place.
    """
    seen: list[GenerateConfig] = []
    with holding(_seen, seen), replaced(model.api, "count_tokens", partial(_note_config, model.api.count_tokens)):
        await model.count_tokens("", GenerateConfig(adaptive_connections=False))
    return seen[0]


async def _note_config(count_tokens: Callable[..., Awaitable[int]], text: Any, config: GenerateConfig) -> int:
    if (seen := _seen.get()) is None:  # it is another task's
        return await count_tokens(text, config)
    seen.append(config)
    return 0
