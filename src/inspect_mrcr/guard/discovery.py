"""Asks the user's own server what it is, what it has loaded and its window. Only the model's own address is asked."""

from contextlib import nullcontext, suppress

import anyio
from inspect_ai.model import Model

from inspect_mrcr.guard.servers import LARGEST_WINDOW, PATIENCE_SECONDS, Address, Ollama, Server, Transformers
from inspect_mrcr.providers.addresses import model_address
from inspect_mrcr.providers.dialects import Json
from inspect_mrcr.providers.table import ServerKind, name_at_provider, provider_facts, provider_of
from inspect_mrcr.rules.answerers import WEIGHT_VERSION, as_name

SMALLEST_WINDOW, LOADING_SECONDS = 256, 600
# What LiteLLM calls the servers that people run themselves.
_OWN_BEHIND_LITELLM = {"hosted_vllm", "vllm", "sglang", "ollama", "ollama_chat", "lm_studio", "llamafile"}


class ServerLookup:
    """A server that says what it is gets asked before each request, since it may be restarted with other weights."""

    def __init__(self, model: Model) -> None:
        self.server = Server()
        self.is_due = True
        """Set this when one that has said nothing may have come up since."""
        self._model = model
        self._asking = anyio.Lock()

    async def current(self) -> Server:
        # One that has said nothing is asked at every path, so requests that wait together share one answer.
        async with nullcontext() if self.server.kind else self._asking:
            if self.is_due:
                found = await find_server(self._model)
                self.server = found if found.kind else self.server
                self.is_due = self.server.kind not in (None, ServerKind.TRANSFORMERS)
        return self.server


async def find_server(model: Model) -> Server:
    """A server that won't say in time, or says nonsense, has said nothing."""
    if provider_of(str(model)) == "hf":
        return Transformers(model.api)
    found, base_url = Server(), model_address(model)
    if base_url and provider_facts(str(model)).may_be_users_own:
        address, name = Address(base_url, model.api.api_key), name_at_provider(str(model))
        with suppress(AttributeError, LookupError, TypeError):
            with anyio.move_on_after(PATIENCE_SECONDS):
                found = await _identify(address, name)
            if found.kind is ServerKind.OLLAMA and not found.window:  # it tells that only of a model that is loaded
                await address.ask("/api/chat", {"model": name, "messages": []}, LOADING_SECONDS)
                found = _ollama(address, name, (await address.ask("/api/ps"))["models"])
    return found


async def served_models(address: Address) -> dict[str, Json]:
    listed = (await address.ask("/v1/models")).get("data")
    entries = listed if isinstance(listed, list) else []
    return {str(entry["id"]): entry for entry in entries if isinstance(entry, dict) and "id" in entry}


async def _identify(address: Address, name: str) -> Server:
    served = await served_models(address)
    first = next(iter(served.values()), {})
    if first.get("owned_by") == "sglang":  # it answers to any name, and its `root` is only the served name
        return Server(ServerKind.SGLANG, _window(first.get("max_model_len")), await _sglang_weights(address))
    if first.get("owned_by") == "llamacpp":
        return _llama_cpp(await address.ask("/props"), first)
    own = served.get(name, {})
    base = served.get(own.get("parent", name), own)  # a LoRA adapter has its base model's window
    if window := _window(base.get("max_model_len")):
        return Server(ServerKind.VLLM, window, as_name(own.get("root")))
    if "models" in (running := await address.ask("/api/ps")):
        return _ollama(address, name, running["models"] or [])
    models = (await address.ask("/api/v1/models")).get("models", [])
    if any("loaded_instances" in model for model in models):
        return _lm_studio(name, models)
    return _litellm([route for route in (await address.ask("/model/info"))["data"] if route["model_name"] == name])


async def _sglang_weights(address: Address) -> str | None:
    """Weights that are updated in place keep their path, and get a new version."""
    for page in ("/model_info", "/get_model_info"):  # its name in older releases
        info = await address.ask(page)
        if path := as_name(info.get("model_path")):
            return f"{path} ({WEIGHT_VERSION} {as_name(info.get('weight_version')) or 'default'})"
    return None


def _llama_cpp(props: Json, served: Json) -> Server:
    """The window is that of one slot. A file goes by its size too, since a new one is often written over the last."""
    window = _window((props.get("default_generation_settings") or {}).get("n_ctx"))
    path = None if props.get("role") == "router" else as_name(props.get("model_path"))  # a router has loaded nothing
    size = (served.get("meta") or {}).get("size")
    return Server(ServerKind.LLAMA_CPP, window, f"{path} ({size:,} bytes)" if path and isinstance(size, int) else path)


def _ollama(address: Address, name: str, running: list[Json]) -> Ollama:
    own = next((each for each in running if each["name"].lower() in (name.lower(), f"{name.lower()}:latest")), {})
    return Ollama(address, name, _window(own.get("context_length")), as_name(own.get("digest")))


def _lm_studio(name: str, models: list[Json]) -> Server:
    """It has a window only for a model that is loaded, which may be asked for by its key or its instance's id."""
    for model in models:
        for instance in model["loaded_instances"]:
            if name in (instance["id"], model["key"]):
                return Server(ServerKind.LM_STUDIO, _window(instance["config"].get("context_length")))
    return Server(ServerKind.LM_STUDIO)


def _litellm(routes: list[Json]) -> Server:
    """In front of a hosted API, it is treated like one."""
    if not routes or {provider_of(route["litellm_params"]["model"]) for route in routes} - _OWN_BEHIND_LITELLM:
        return Server()
    windows = {_window(route.get("model_info", {}).get("max_input_tokens")) for route in routes}
    return Server(ServerKind.LITELLM, windows.pop() if len(windows) == 1 else None)


def _window(said: object) -> int | None:
    return said if isinstance(said, int) and SMALLEST_WINDOW <= said <= LARGEST_WINDOW else None
