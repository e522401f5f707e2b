"""`hf/` runs a prompt of any length, and refuses temperature 0. This makes up for both."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

from inspect_ai.model import Model, ModelOutput

from inspect_mrcr._util.errors import inspect_has_changed
from inspect_mrcr.guard.requests import Received, Request
from inspect_mrcr.guard.servers.address import LARGEST_WINDOW, as_window
from inspect_mrcr.guard.servers.server import Send, Server
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.scoring.responses import read_error

ATTRIBUTES = ("model", "tokenizer", "tokenizer_call_args", "hf_chat", "do_sample")


class Transformers(Server):
    def __init__(self, model: Model) -> None:
        self._api = cast(Any, model.api)
        if not all(hasattr(self._api, name) for name in ATTRIBUTES):
            raise inspect_has_changed("shows the model and tokenizer behind hf/")
        # A tokenizer can't be used by two threads at once, and Inspect generates in a thread of its own.
        self._tokenizer = deepcopy(self._api.tokenizer)
        super().__init__(ServerKind.TRANSFORMERS, _window_in(self._api.model.config.get_text_config().to_dict()))

    async def send(self, request: Request, answer_tokens: int, send: Send) -> Received:
        try:
            chat = self._api.hf_chat(request.messages, request.tools)
        except Exception as error:  # a chat template may raise anything
            return Received.of(read_error(error), ModelOutput(model=self._api.model_name), error=error)
        options = {"add_special_tokens": False, "verbose": False} | self._api.tokenizer_call_args
        prompt_tokens = len(self._tokenizer(chat, **options)["input_ids"])
        room = (self.window or LARGEST_WINDOW) - prompt_tokens
        if room <= answer_tokens:
            return self.no_room(prompt_tokens)

        config = request.config
        # With no limit on connections, it would wait two seconds for other requests to batch this one with.
        connections = config.max_connections or 1
        request = request.with_config(max_tokens=min(config.max_tokens or room, room), max_connections=connections)
        if config.temperature == 0:
            request = replace(request.with_config(temperature=None), model_args={"do_sample": False})
        return await super().send(request, answer_tokens, send)

    @property
    def overflow_cure(self) -> str:
        return (
            "The window is the one in the model's config. If the model was trained for more, run "
            "`mrcr resume LOGS --overflow -M max_position_embeddings=TOKENS`."
        )


def _window_in(config: dict[str, Any]) -> int | None:
    window = as_window(config.get("max_position_embeddings") or config.get("n_positions"))
    # YaRN stretches the window, and its users are told to leave `max_position_embeddings` as it was.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    stretched = int((rope.get("factor") or 0) * (rope.get("original_max_position_embeddings") or 0))
    return window and max(window, stretched)
