"""What differs between Inspect's providers, as one table."""

from dataclasses import dataclass
from enum import StrEnum


class ServerKind(StrEnum):
    """What a server of the user's own says that it is."""

    OLLAMA = "ollama"
    LLAMA_CPP = "llama.cpp"
    TRANSFORMERS = "transformers"
    VLLM = "vllm"
    SGLANG = "sglang"
    LM_STUDIO = "lm-studio"
    LITELLM = "litellm"  # in front of one of the others


@dataclass(frozen=True)
class Provider:
    timeout_arg: str | None = None
    """The `-M` argument for the seconds that its client waits."""
    stream_arg: str | None = None
    """The `-M` argument that turns streaming off."""
    reads_timeout_variable: bool = False
    """Its client takes its timeout from `TIMEOUT_VARIABLE`, and not from an argument."""
    is_self_hosted: bool = False
    takes_any_server: bool = False
    """Given an address, it may be talking to the user's own server."""
    price_list: str | None = None
    """Its name in genai-prices."""
    has_batches: bool = False
    """Inspect can send it batches."""
    routing_header: str | None = None
    """The header that sends requests to one machine, and so to one cache."""
    takes_service_tier: bool = False
    """It has the argument `-M service_tier`."""


# The generation settings that say how a request travels, and not what it asks.
TRANSPORT_CONFIG = {
    "max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections",
    "adaptive_connections", "batch", "cache", "cache_prompt", "extra_headers", "fallback_models",
}  # fmt: skip
# Their APIs don't take two user messages in a row as two.
JOINED_BY_API = ("anthropic", "bedrock")
# Where nothing guards a request, Inspect joins two user messages in a row for these, whether that is needed or not.
JOINED_BY_INSPECT = ("azureai", "hf", "sagemaker", "sglang", "vllm")
TIMEOUT_VARIABLE = "INSPECT_HTTP_REQUEST_TIMEOUT"
_AFFINITY = "x-session-affinity"
_PROVIDERS = {
    "openai": Provider(
        "client_timeout",
        "streaming",
        takes_any_server=True,
        price_list="openai",
        has_batches=True,
        takes_service_tier=True,
    ),
    "openai/azure": Provider("client_timeout", "streaming", price_list="azure", has_batches=True),
    "anthropic/azure": Provider("timeout", "streaming", price_list="anthropic", has_batches=True),
    "mistral/azure": Provider(stream_arg="streaming", reads_timeout_variable=True, price_list="mistral"),
    "openai/bedrock": Provider("client_timeout", "streaming", price_list="aws"),
    "openai-api": Provider("client_timeout", "stream", takes_any_server=True),
    "anthropic": Provider("timeout", "streaming", price_list="anthropic", has_batches=True),
    "anthropic/bedrock": Provider("timeout", "streaming", price_list="aws"),
    "anthropic/vertex": Provider("timeout", "streaming", price_list="google"),
    "google": Provider(stream_arg="streaming", price_list="google", has_batches=True),
    "google/vertex": Provider(stream_arg="streaming", price_list="google"),
    "grok": Provider(stream_arg="streaming", price_list="x-ai", has_batches=True),
    "groq": Provider("timeout", "streaming", price_list="groq"),
    "bedrock": Provider("read_timeout", "streaming", price_list="aws"),
    "mistral": Provider(stream_arg="streaming", reads_timeout_variable=True, price_list="mistral"),
    "azureai": Provider(stream_arg="streaming", reads_timeout_variable=True, price_list="azure"),
    "together": Provider(stream_arg="stream", reads_timeout_variable=True, price_list="together", has_batches=True),
    "fireworks": Provider(reads_timeout_variable=True, price_list="fireworks", routing_header=_AFFINITY),
    "sambanova": Provider(reads_timeout_variable=True),
    "cloudflare": Provider("client_timeout", "stream", price_list="cloudflare", routing_header=_AFFINITY),
    "openrouter": Provider("client_timeout", "stream", price_list="openrouter", routing_header="x-session-id"),
    "deepseek": Provider("client_timeout", "stream", price_list="deepseek"),
    "moonshot": Provider("client_timeout", "stream", price_list="moonshotai"),
    "litellm-proxy": Provider("client_timeout", "stream", takes_any_server=True, routing_header="x-grok-conv-id"),
    "vllm": Provider("client_timeout", is_self_hosted=True),
    "sglang": Provider(reads_timeout_variable=True, is_self_hosted=True),
    "ollama": Provider(reads_timeout_variable=True, is_self_hosted=True),
    "llama-cpp-python": Provider(reads_timeout_variable=True, is_self_hosted=True),
    "hf": Provider(is_self_hosted=True),
}
# A key may go to its own provider's address whoever names that.
_USUAL_ADDRESSES = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
    "grok": "https://api.x.ai",
    "groq": "https://api.groq.com",
    "mistral": "https://api.mistral.ai",
    "together": "https://api.together.xyz",
    "fireworks": "https://api.fireworks.ai",
    "sambanova": "https://api.sambanova.ai",
    "openrouter": "https://openrouter.ai",
    "deepseek": "https://api.deepseek.com",
    "moonshot": "https://api.moonshot.ai",
    "ollama": "http://127.0.0.1:11434",
    "llama-cpp-python": "http://127.0.0.1:8000",
}


def provider_of(model: str) -> str:
    return model.partition("/")[0]


def provider_facts(model: str) -> Provider:
    return _PROVIDERS.get(account_of(model)) or _PROVIDERS.get(provider_of(model), Provider())


def name_at_provider(model: str) -> str:
    return model.removeprefix(f"{account_of(model)}/")


def usual_address(model: str) -> str | None:
    return _USUAL_ADDRESSES.get(account_of(model).removeprefix("openai-api/"))


def is_deployment(name: str | None, model: str) -> bool:
    """The user chooses the name of an Azure deployment, so it says nothing of which model answered."""
    return account_of(model) == "openai/azure" and name == name_at_provider(model)


def account_of(model: str) -> str:
    """The part of a name that chooses the key. Some providers are followed by a service, as in `openai/azure/NAME`."""
    with_service = "/".join(model.split("/")[:2])
    return with_service if with_service in _PROVIDERS or provider_of(model) == "openai-api" else provider_of(model)
