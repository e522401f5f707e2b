"""What is known of a model without asking it."""

import os
import re
from functools import cache
from urllib.parse import urlsplit

from inspect_ai.model import GenerateConfig, Model, ModelInfo, get_model, get_model_info

from inspect_mrcr._util.redaction import clean_address
from inspect_mrcr.providers.prices import provider_at
from inspect_mrcr.providers.table import provider_facts, provider_of

# The first pattern that fits a model's name wins. The figures for Claude are from public reports.
_TOKEN_RATIOS = (
    (r"claude-(?:[a-z]+-)?(?:3|4(?![-.][7-9](?!\d)))", (1.0, 1.95)),
    ("claude", (1.3, 1.95)),
    (r"^(?:gpt-(?:4o|4\.|[5-9]|oss)|o\d)", (1.0, 1.05)),
    ("", (0.9, 1.15)),
)
_NEVER_REASONS = r"gpt-[34]|claude-3-(?!7)"
# Nobody else has these weights, so another address is a gateway to OpenAI.
_ONLY_HOSTED = r"openai/(?:gpt-\d|o\d)"
_DEFAULT_MODEL = "INSPECT_EVAL_MODEL"
# Anthropic's five minutes run from the start of the first request, and a prompt this long may outlast them.
SLOW_PROMPT_TOKENS = 131_072
_THIS_MACHINE = re.compile(r"(?<=//)(?:localhost|0\.0\.0\.0|\[::1\])(?=[:/]|$)")


def address_from_environment(model: Model) -> str | None:
    """The address that a variable such as OPENAI_BASE_URL gave the model, unless it may hold a key."""
    address = (model.api.base_url or address_variable(str(model)) or "").rstrip("/")
    if model.explicit_base_url or not address or re.search("[@?#]", address):
        return None
    return address if address in addresses_in_environment() else None


def addresses_in_environment() -> list[str]:
    return [value.rstrip("/") for name, value in os.environ.items() if name.endswith("_BASE_URL")]


def model_address(model: Model) -> str | None:
    """The address that the model's requests go to. A `vllm/` model doesn't have it set until its first request."""
    return model.api.base_url or named_address(model)


def named_address(model: Model) -> str | None:
    """The address that the user gave, by a flag, a port or a variable."""
    port = model.model_args.get("port")
    at_port = f"http://localhost:{port}/v1" if port else None
    return model.explicit_base_url or at_port or address_variable(str(model))


def chosen_address(model: Model) -> str | None:
    """The address that the user gave, even through a variable that only the provider's client reads."""
    return named_address(model) or address_from_environment(model)


def server_identity() -> dict[str, str]:
    """The address of the user's own server, by which `eval-set` can tell checkpoints with one name apart.

    Inspect builds a task that it is given by name or as a function once for each model, with that model active.
    """
    # With none active, `get_model` would start the one that this variable names, and some load weights.
    default = os.environ.pop(_DEFAULT_MODEL, None)
    try:
        server = _own_server(get_model())
    except ValueError:
        server = None
    finally:
        if default is not None:
            os.environ[_DEFAULT_MODEL] = default
    return {"server": server} if server else {}


def _own_server(model: Model) -> str | None:
    """The host, port and path of a server that the user runs, with no key. A hosted model has none."""
    provider, address = provider_facts(str(model)), chosen_address(model)
    if not (address and (provider.is_self_hosted or provider.takes_any_server)):
        return None
    if re.match(_ONLY_HOSTED, str(model)) or provider_at(address):
        return None
    parts = urlsplit(same_for_one_server(clean_address(address)))
    return parts.netloc.rpartition("@")[2] + parts.path


def server_name(model: Model) -> str:
    """A name that is the same for all the models of one server, or that one provider runs in this process."""
    return same_for_one_server(model_address(model) or provider_of(str(model)))


def same_for_one_server(address: str) -> str:
    """One spelling for the several ways to write an address."""
    return _THIS_MACHINE.sub("127.0.0.1", address.lower()).rstrip("/").removesuffix("/v1")


def address_variable(model: str) -> str | None:
    """The address that a run would take from a variable such as OPENAI_BASE_URL."""
    return os.environ.get(f"{provider_of(model).upper()}_BASE_URL")


def token_ratio(model: str) -> tuple[float, float]:
    """The least and the most prompt tokens that the model counts for one of `o200k_base`, with its chat's framing."""
    name = model.rpartition("/")[2].lower()
    return next(ratio for pattern, ratio in _TOKEN_RATIOS if re.search(pattern, name))


def advertised_window(model: str) -> int | None:
    info = _info(model)
    return info.input_tokens if info else None


def may_reason(model: str) -> bool:
    """Inspect's table says nothing of many models that reason, so only a known no counts."""
    info = _info(model)
    if info and info.reasoning is not None:
        return info.reasoning
    return not re.match(_NEVER_REASONS, model.rpartition("/")[2].lower())


@cache
def _info(model: str) -> ModelInfo | None:
    # Without its provider, because on a miss Inspect would start that provider, and some load weights.
    name = model.rpartition("/")[2]
    info = get_model_info(name)
    # Inspect matches loosely (`gpt` gives GPT-4), so every part of the match's name must be in the model's.
    if info and info.model and _parts(info.model) <= _parts(name):
        return info
    return None


def _parts(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[1-9]\d*", name.lower())) - {"instruct", "preview"}


def inspects_cap(model: Model, config: GenerateConfig) -> int | None:
    """The `max_tokens` that Inspect fills in when nobody has set one."""
    return model.api.max_tokens_for_config(config) or model.api.max_tokens()


def writes_unasked(model: str) -> bool:
    """GPT-5.6 and later write every prompt to their cache, and bill for it, whoever serves them."""
    version = re.search(r"[/.]gpt-(\d)(?:\.(\d+))?(?!\d)", model)
    return bool(version and (int(version[1]), int(version[2] or 0)) >= (5, 6))


def has_explicit_mode(model: str) -> bool:
    """Whether this is such a model at OpenAI itself, where Inspect can have it cache only what is marked."""
    return model.startswith("openai/gpt-") and writes_unasked(model)


def needs_an_hours_cache(model: str, prompt_tokens: int) -> bool:
    """That costs three quarters of one more prompt, which is less than the first miss would."""
    return provider_of(model) == "anthropic" and prompt_tokens > SLOW_PROMPT_TOKENS


def promises_hits(model: str, prompt_tokens: int) -> bool:
    """Whether a chat that is sent again is sure to be read from the cache."""
    if provider_of(model) in ("openrouter", "bedrock"):
        return "claude" in model and prompt_tokens <= SLOW_PROMPT_TOKENS
    return provider_of(model) == "anthropic" or has_explicit_mode(model)
