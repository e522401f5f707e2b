"""What differs between Inspect's providers, as one table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    timeout_arg: str | None = None
    """This `-M` argument sets how many seconds its client waits for a reply."""
    reads_timeout_variable: bool = False
    """It takes no such argument, but reads `TIMEOUT_VARIABLE`."""
    stream_arg: str | None = None
    """This `-M` argument turns streaming off."""
    is_self_hosted: bool = False
    takes_any_server: bool = False
    """Given an address, it may be talking to the user's own server."""


TIMEOUT_VARIABLE = "INSPECT_HTTP_REQUEST_TIMEOUT"
_COMPATIBLE = Provider("client_timeout", stream_arg="stream")
_PROVIDERS = {
    "openai": Provider("client_timeout", stream_arg="streaming", takes_any_server=True),
    "openai-api": Provider("client_timeout", stream_arg="stream", takes_any_server=True),
    "anthropic": Provider("timeout", stream_arg="streaming"),
    "google": Provider(stream_arg="streaming"),
    "grok": Provider(stream_arg="streaming"),
    "groq": Provider("timeout", stream_arg="streaming"),
    "bedrock": Provider("read_timeout", stream_arg="streaming"),
    "mistral": Provider(stream_arg="streaming"),
    "azureai": Provider(stream_arg="streaming"),
    "together": Provider(reads_timeout_variable=True, stream_arg="stream"),
    "fireworks": Provider(reads_timeout_variable=True),
    "sambanova": Provider(reads_timeout_variable=True),
    "openrouter": _COMPATIBLE,
    "deepseek": _COMPATIBLE,
    "moonshot": _COMPATIBLE,
    "litellm-proxy": _COMPATIBLE,
    "vllm": Provider("client_timeout", is_self_hosted=True),
    "sglang": Provider(reads_timeout_variable=True, is_self_hosted=True),
    "ollama": Provider(reads_timeout_variable=True, is_self_hosted=True),
    "llama-cpp-python": Provider(reads_timeout_variable=True, is_self_hosted=True),
    "hf": Provider(is_self_hosted=True),
}


def provider_of(model: str) -> str:
    return model.partition("/")[0]


def provider_facts(model: str) -> Provider:
    return _PROVIDERS.get(provider_of(model), Provider())
