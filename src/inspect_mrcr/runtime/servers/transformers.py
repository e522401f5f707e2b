"""`hf/` runs a prompt of any length, and refuses temperature 0. This makes up for both."""

from dataclasses import replace
from typing import Any

from inspect_ai.model import GenerateConfig, Model

from inspect_mrcr.inspect_adapter.attempts import Attempt, Received, Send
from inspect_mrcr.inspect_adapter.provider_settings import LoadedModel
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.runtime.servers.address import LARGEST_WINDOW, as_window
from inspect_mrcr.runtime.servers.server import Server, overflow


class Transformers(Server):
    def __init__(self, model: Model) -> None:
        self._loaded = LoadedModel(model)
        super().__init__(ServerKind.TRANSFORMERS, window_in(self._loaded.config))

    async def send(self, attempt: Attempt, answer_tokens: int, send: Send) -> Received:
        prompt_tokens = self._loaded.count_tokens(attempt)
        if self.window and prompt_tokens >= self.window:
            return overflow(attempt.model, self._no_room(prompt_tokens))
        if not attempt.config.max_connections:  # or it would wait two seconds for others to batch it with
            attempt = replace(attempt, config=attempt.config.merge(GenerateConfig(max_connections=1)))
        if attempt.config.temperature == 0:
            attempt = self._loaded.greedy(attempt)
        # It must be given a cap, and the most that it can take is the rest of the window.
        attempt = replace(attempt, default_cap=(self.window or LARGEST_WINDOW) - prompt_tokens)
        return self._within_window(await send(attempt), answer_tokens)

    @property
    def overflow_cure(self) -> str:
        return (
            "The window is the one in the model's config. If the model was trained for more, run "
            "`mrcr resume LOGS --overflow -M max_position_embeddings=TOKENS`."
        )


def window_in(config: dict[str, Any]) -> int | None:
    window = as_window(config.get("max_position_embeddings") or config.get("n_positions"))
    # YaRN stretches the window, and its users are told to leave `max_position_embeddings` as it was.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    stretched = int((rope.get("factor") or 0) * (rope.get("original_max_position_embeddings") or 0))
    return window and max(window, stretched)
