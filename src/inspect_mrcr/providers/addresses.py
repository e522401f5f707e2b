"""Where a model's requests go."""

import os
import re
from urllib.parse import urlsplit

from inspect_ai.model import Model, get_model

from inspect_mrcr._util.patches import environment_with
from inspect_mrcr._util.redaction import clean_address
from inspect_mrcr.providers.prices import provider_at
from inspect_mrcr.providers.table import provider_facts, provider_of

# Nobody else has these weights, so another address is a gateway to OpenAI.
_ONLY_HOSTED = r"openai/(?:gpt-\d|o\d)"
_DEFAULT_MODEL = "INSPECT_EVAL_MODEL"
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
    try:
        with environment_with({_DEFAULT_MODEL: None}):
            server = _own_server(get_model())
    except ValueError:
        server = None
    return {"server": server} if server else {}


def _own_server(model: Model) -> str | None:
    """The host, port and path of a server that the user runs, with no key. A hosted model has none."""
    address = chosen_address(model)
    if not (address and provider_facts(str(model)).may_be_users_own):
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
