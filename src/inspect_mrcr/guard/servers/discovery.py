"""Asks the user's own server what it is, what it has loaded and its window. Only the model's own address is asked."""

from functools import partial
from typing import Any

import anyio
from inspect_ai.model import Model

from inspect_mrcr.guard.servers.address import PATIENCE_SECONDS, Address, as_window, field_of, listed
from inspect_mrcr.guard.servers.ollama import load_ollama
from inspect_mrcr.guard.servers.server import Server
from inspect_mrcr.guard.servers.transformers import Transformers
from inspect_mrcr.providers.model_facts import model_address
from inspect_mrcr.providers.table import ServerKind, name_at_provider, provider_facts, provider_of
from inspect_mrcr.rules.answerers import WEIGHT_VERSION, as_name

# What LiteLLM calls the servers that people run themselves.
_OWN_BEHIND_LITELLM = ("hosted_vllm", "vllm", "sglang", "ollama", "ollama_chat", "lm_studio", "llamafile")


class ServerLookup:
    """A server may come up after the run has started, or come back as another. Then it is asked again."""

    def __init__(self, model: Model) -> None:
        self.server = Server()
        self._model = model
        self._is_due = True
        self._has_replied = False
        self._asking = anyio.Lock()

    def note_outage(self) -> None:
        self._is_due = True
        self._has_replied = False

    async def before_request(self) -> Server:
        async with self._asking:  # requests that fail together need only one answer
            if self._is_due:
                self._is_due = False
                found = await find_server(self._model)
                self.server = found if found.kind or not self.server.kind else self.server
        return self.server

    async def was_caught_unchecked(self, assumed: Server) -> bool:
        """After a reply: whether it came from an Ollama that had only just come up, and may have cut the prompt."""
        if not (self._has_replied or self.server.kind):  # a server that is up and won't say what it is never will
            self._is_due = True
        self._has_replied = True
        found = await self.before_request()
        return found.kind is ServerKind.OLLAMA and assumed.kind is not ServerKind.OLLAMA


async def find_server(model: Model) -> Server:
    """A server that won't say in time, or says nonsense, is treated like a hosted API."""
    provider = provider_facts(str(model))
    if provider_of(str(model)) == "hf":
        return Transformers(model)
    unknown = Server(is_self_hosted=provider.is_self_hosted)
    base_url = model_address(model)
    if not base_url or not (provider.is_self_hosted or provider.takes_any_server):
        return unknown
    address, name = Address(base_url, model.api.api_key), name_at_provider(str(model))
    found = None
    with anyio.move_on_after(PATIENCE_SECONDS):
        found = await _identify(address, name)
    if found and found.kind is ServerKind.OLLAMA:
        return await load_ollama(address, name)
    return found or unknown


async def _identify(address: Address, name: str) -> Server | None:
    served = await _served(address)
    own = _entry_of(name, served)
    adapted = _entry_of(own.get("parent"), served)  # a LoRA adapter has its base model's window
    if window := as_window(own.get("max_model_len") or adapted.get("max_model_len")):
        if own.get("owned_by") == "sglang":
            read_loaded = partial(_sglang_weights, address)
            return Server(ServerKind.SGLANG, window, await read_loaded(), read_loaded)
        return Server(ServerKind.VLLM, window, as_name(own.get("root")), partial(_root, address, name))
    if any(entry.get("owned_by") == "llamacpp" for entry in served):
        read_loaded = partial(_llama_cpp_file, address)
        return Server(ServerKind.LLAMA_CPP, await _llama_cpp_window(address), await read_loaded(), read_loaded)
    if "models" in await address.get("/api/ps"):
        return Server(ServerKind.OLLAMA)
    return await _lm_studio(address, name) or await _litellm(address, name)


async def model_names(address: Address) -> list[str]:
    return [entry["id"] for entry in await _served(address) if isinstance(entry.get("id"), str)]


async def _served(address: Address) -> list[dict[str, Any]]:
    return listed(await address.get("/v1/models"), "data")


def _entry_of(name: object, served: list[dict[str, Any]]) -> dict[str, Any]:
    """The entry with this name, or else SGLang's only one, since SGLang answers to any name."""
    named = [entry for entry in served if entry.get("id") == name]
    of_sglang = [entry for entry in served if entry.get("owned_by") == "sglang"]
    return next(iter(named + of_sglang), {})


async def _lm_studio(address: Address, name: str) -> Server | None:
    """It has a window only for a model that is loaded, which may be asked for by its key or its instance's id."""
    models = [model for model in listed(await address.get("/api/v1/models"), "models") if "loaded_instances" in model]
    if not models:
        return None
    for model in models:
        for instance in listed(model, "loaded_instances"):
            if name in (instance.get("id"), model.get("key")):
                return Server(ServerKind.LM_STUDIO, as_window(field_of(instance, "config", "context_length")))
    return Server(ServerKind.LM_STUDIO)


async def _litellm(address: Address, name: str) -> Server | None:
    """None if it is in front of a hosted API, and then it is treated like one."""
    routes = [route for route in listed(await address.get("/model/info"), "data") if route.get("model_name") == name]
    providers = [provider_of(str(field_of(route, "litellm_params", "model"))) for route in routes]
    if not routes or any(provider not in _OWN_BEHIND_LITELLM for provider in providers):
        return None
    windows = {as_window(field_of(route, "model_info", "max_input_tokens")) for route in routes}
    return Server(ServerKind.LITELLM, windows.pop() if len(windows) == 1 else None)


async def _root(address: Address, name: str) -> str | None:
    return as_name(_entry_of(name, await _served(address)).get("root"))


async def _sglang_weights(address: Address) -> str | None:
    """Its `root` is only the served name. Weights that are updated in place keep their path, and get a new version."""
    info = await address.get("/model_info")
    if "model_path" not in info:
        info = await address.get("/get_model_info")  # its name in older releases
    path, version = as_name(info.get("model_path")), as_name(info.get("weight_version"))
    return path and f"{path} ({WEIGHT_VERSION} {version or 'default'})"


async def _llama_cpp_window(address: Address) -> int | None:
    """The window of one slot, which is all that a request can have."""
    return as_window(field_of(await address.get("/props"), "default_generation_settings", "n_ctx"))


async def _llama_cpp_file(address: Address) -> str | None:
    """With the size of its weights, since a new quantisation is often written over the last."""
    props = await address.get("/props")
    served = await _served(address)
    path = as_name(props.get("model_path"))
    if not path or not served or props.get("role") == "router":  # a router has loaded nothing itself
        return None
    size = field_of(served[0], "meta", "size")
    return f"{path} ({size:,} bytes)" if isinstance(size, int) else path
