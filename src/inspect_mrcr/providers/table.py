"""What differs between Inspect's providers, as one table."""

from dataclasses import dataclass
from enum import StrEnum

from inspect_ai.log import EvalLog

from inspect_mrcr._util.errors import MrcrError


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
    price_list: str | None = None
    """Its name in genai-prices."""
    address: str | None = None
    """Its own. A key may go there whoever names it."""
    timeout_arg: str | None = None
    """The `-M` argument for the seconds that its client waits."""
    is_self_hosted: bool = False
    takes_any_server: bool = False
    """Given an address, it may be talking to the user's own server."""
    has_batches: bool = False
    """Inspect can send it batches."""
    refuses_batches: str | None = None
    """Why `--batch` stops a run, where it would otherwise fail or be unsafe."""
    routing_header: str | None = None
    """The header that sends requests to one machine, and so to one cache."""

    @property
    def may_be_users_own(self) -> bool:
        return self.is_self_hosted or self.takes_any_server


# The generation settings that say how a request travels, and not what it asks.
TRANSPORT_CONFIG = {
    "max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections",
    "adaptive_connections", "batch", "cache", "cache_prompt", "extra_headers", "fallback_models",
}  # fmt: skip
# Their APIs don't take two user messages in a row as two.
JOINED_BY_API = ("anthropic", "bedrock")
# Where nothing guards a request, Inspect joins two user messages in a row for these, whether that is needed or not.
JOINED_BY_INSPECT = ("azureai", "hf", "sagemaker", "sglang", "vllm")
_NOT_THERE = "Inspect can't send batches through that cloud"
_STARTS_EARLY = "xAI starts a batch while it is being filled, so one that fails could be paid for twice"
_PROVIDERS = {
    "openai": Provider("openai", "https://api.openai.com", "client_timeout", takes_any_server=True, has_batches=True),
    "openai/azure": Provider("azure", timeout_arg="client_timeout", has_batches=True),
    "openai/bedrock": Provider("aws", timeout_arg="client_timeout", refuses_batches=_NOT_THERE),
    "openai-api": Provider(timeout_arg="client_timeout", takes_any_server=True),
    "anthropic": Provider("anthropic", "https://api.anthropic.com", "timeout", has_batches=True),
    "anthropic/azure": Provider("anthropic", timeout_arg="timeout", refuses_batches="Foundry has no batches"),
    "anthropic/bedrock": Provider("aws", timeout_arg="timeout", refuses_batches=_NOT_THERE),
    "anthropic/vertex": Provider("google", timeout_arg="timeout", refuses_batches=_NOT_THERE),
    "google": Provider("google", "https://generativelanguage.googleapis.com", has_batches=True),
    "google/vertex": Provider("google", refuses_batches=_NOT_THERE),
    "grok": Provider("x-ai", "https://api.x.ai", has_batches=True, refuses_batches=_STARTS_EARLY),
    "groq": Provider("groq", "https://api.groq.com", "timeout"),
    "bedrock": Provider("aws", timeout_arg="read_timeout"),
    "mistral": Provider("mistral", "https://api.mistral.ai"),
    "mistral/azure": Provider("mistral"),
    "azureai": Provider("azure"),
    "together": Provider("together", "https://api.together.xyz", has_batches=True),
    "fireworks": Provider("fireworks", "https://api.fireworks.ai", routing_header="x-session-affinity"),
    "sambanova": Provider(address="https://api.sambanova.ai"),
    "cloudflare": Provider("cloudflare", timeout_arg="client_timeout", routing_header="x-session-affinity"),
    "openrouter": Provider("openrouter", "https://openrouter.ai", "client_timeout", routing_header="x-session-id"),
    "deepseek": Provider("deepseek", "https://api.deepseek.com", "client_timeout"),
    "moonshot": Provider("moonshotai", "https://api.moonshot.ai", "client_timeout"),
    "litellm-proxy": Provider(timeout_arg="client_timeout", takes_any_server=True, routing_header="x-grok-conv-id"),
    "vllm": Provider(timeout_arg="client_timeout", is_self_hosted=True),
    "sglang": Provider(is_self_hosted=True),
    "ollama": Provider(address="http://127.0.0.1:11434", is_self_hosted=True),
    "llama-cpp-python": Provider(address="http://127.0.0.1:8000", is_self_hosted=True),
    "hf": Provider(is_self_hosted=True),
}


def provider_of(model: str) -> str:
    return model.partition("/")[0]


def provider_facts(model: str) -> Provider:
    return _PROVIDERS.get(account_of(model)) or _PROVIDERS.get(provider_of(model), Provider())


def was_batched(header: EvalLog) -> bool:
    """What the task or `eval` was given overrides the model's own setting."""
    batch = header.eval.model_generate_config.batch if header.plan.config.batch is None else header.plan.config.batch
    return bool(batch) and provider_facts(header.eval.model).has_batches


def refuse_unsafe_batches(model: str) -> None:
    if cause := provider_facts(model).refuses_batches:
        cure = "Leave out --batch. To go on with a log, run `mrcr resume LOGS --batch false`."
        raise MrcrError(f"{cause}. Nothing was sent. {cure}")


def name_at_provider(model: str) -> str:
    return model.removeprefix(f"{account_of(model)}/")


def usual_address(model: str) -> str | None:
    return _PROVIDERS.get(account_of(model).removeprefix("openai-api/"), Provider()).address


def takes_service_tier(model: str) -> bool:
    """Whether it has the argument `-M service_tier`."""
    return account_of(model) == "openai"


def is_deployment(name: str | None, model: str) -> bool:
    """The user chooses the name of an Azure deployment, so it says nothing of which model answered."""
    return account_of(model) == "openai/azure" and name == name_at_provider(model)


def account_of(model: str) -> str:
    """The part of a name that chooses the key. Some providers are followed by a service, as in `openai/azure/NAME`."""
    with_service = "/".join(model.split("/")[:2])
    return with_service if with_service in _PROVIDERS or provider_of(model) == "openai-api" else provider_of(model)
