"""Asks the user's own server what it is, and what window it serves. Only the model's own address is ever asked."""

from inspect_ai.model import Model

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
    served = listed(await address.get("/v1/models"), "data")
    own = next((entry for entry in served if entry.get("id") == name), {})
    if window := as_window(own.get("max_model_len")):
        return Server(ServerKind.SGLANG if own.get("owned_by") == "sglang" else ServerKind.VLLM, window)
    if any(entry.get("owned_by") == "llamacpp" for entry in served):
        return Server(ServerKind.LLAMA_CPP, await _llama_cpp_window(address))
    return await find_ollama(address, name) or Server()


async def _llama_cpp_window(address: Address) -> int | None:
    """This is the window of one slot, which is all that a request can have."""
    settings = (await address.get("/props")).get("default_generation_settings")
    return as_window(settings.get("n_ctx")) if isinstance(settings, dict) else None
