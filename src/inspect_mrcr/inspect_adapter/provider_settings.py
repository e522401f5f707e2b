"""The settings of Inspect's providers that we read or change, although they are not documented."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

from inspect_ai.model import GenerateConfig, Model

from inspect_mrcr.inspect_adapter.attempts import Attempt
from inspect_mrcr.inspect_adapter.versions import broken_assumption

ATTRIBUTES = ("model", "tokenizer", "tokenizer_call_args", "hf_chat", "do_sample")


def for_an_hour(attempt: Attempt, model: Model) -> Attempt:
    """Has Anthropic keep its cache for an hour, unless the user chose its lifetime."""
    return attempt if chosen_cache_lifetime(model) else attempt.with_provider(cache_ttl="1h")


def chosen_cache_lifetime(model: Model) -> str | None:
    lifetime = getattr(model.api, "cache_ttl", None)
    return lifetime if lifetime in ("5m", "1h") else None


class LoadedModel:
    """The transformers model that the `hf/` provider holds in this process."""

    def __init__(self, model: Model) -> None:
        self._api = cast(Any, model.api)
        if not all(hasattr(self._api, name) for name in ATTRIBUTES):
            raise broken_assumption("shows the model and tokenizer behind hf/")
        # A tokenizer can't be used by two threads at once, and Inspect generates in a thread of its own.
        self._tokenizer = deepcopy(self._api.tokenizer)

    @property
    def config(self) -> dict[str, Any]:
        return dict(self._api.model.config.get_text_config().to_dict())

    def count_tokens(self, attempt: Attempt) -> int:
        options = {"add_special_tokens": False, "verbose": False} | self._api.tokenizer_call_args
        return len(self._tokenizer(self._api.hf_chat(attempt.messages, attempt.tools), **options)["input_ids"])

    def greedy(self, attempt: Attempt) -> Attempt:
        config = GenerateConfig(**dict(attempt.config) | {"temperature": None})
        return replace(attempt, config=config).with_provider(do_sample=False)
