"""Asks the user's own server what it is, what it has loaded and its window. Only the model's own address is asked."""

from functools import partial
from typing import Any

from inspect_ai.model import Model

from inspect_mrcr.rules.answerers import as_name
from inspect_mrcr.runtime.providers.model_facts import address_variable
from inspect_mrcr.runtime.providers.servers.address import Address, as_window, listed
from inspect_mrcr.runtime.providers.servers.ollama import find_ollama
from inspect_mrcr.runtime.providers.servers.server import Server, ServerKind
from inspect_mrcr.runtime.providers.servers.transformers import Transformers
from inspect_mrcr.runtime.providers.table import name_at_provider, provider_facts, provider_of


async def find_server(model: Model) -> Server:
    """A server that won't say, or says nonsense, is treated like a hosted API."""
    provider = provider_facts(str(model))
    if provider_of(str(model)) == "hf":
        return Transformers(model)
    base_url = model.api.base_url or address_variable(str(model))
    if not base_url or not (provider.is_self_hosted or provider.takes_any_server):
        return Server()
    address = Address(base_url, model.api.api_key)
    name = name_at_provider(str(model))
    served = await _served(address)
    own = _entry_of(name, served)
    if window := as_window(own.get("max_model_len")):
        kind = ServerKind.SGLANG if own.get("owned_by") == "sglang" else ServerKind.VLLM
        return Server(kind, window, as_name(own.get("root")), partial(_root, address, name))
    if any(entry.get("owned_by") == "llamacpp" for entry in served):
        read_loaded = partial(_llama_cpp_file, address)
        return Server(ServerKind.LLAMA_CPP, await _llama_cpp_window(address), await read_loaded(), read_loaded)
    return await find_ollama(address, name) or Server()


async def _served(address: Address) -> list[dict[str, Any]]:
    return listed(await address.get("/v1/models"), "data")


def _entry_of(name: str, served: list[dict[str, Any]]) -> dict[str, Any]:
    return next((entry for entry in served if entry.get("id") == name), {})


async def _root(address: Address, name: str) -> str | None:
    return as_name(_entry_of(name, await _served(address)).get("root"))


async def _llama_cpp_window(address: Address) -> int | None:
    """This is the window of one slot, which is all that a request can have."""
    settings = (await address.get("/props")).get("default_generation_settings")
    return as_window(settings.get("n_ctx")) if isinstance(settings, dict) else None


async def _llama_cpp_file(address: Address) -> str | None:
    """With the size of its weights, since a new quantisation is often written over the last."""
    props = await address.get("/props")
    served = await _served(address)
    path = as_name(props.get("model_path"))
    if not path or not served or props.get("role") == "router":  # a router has loaded nothing itself
        return None
    facts = served[0].get("meta")
    size = facts.get("size") if isinstance(facts, dict) else None
    return f"{path} ({size:,} bytes)" if isinstance(size, int) else path
