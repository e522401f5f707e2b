"""A run's model, with the settings that it was last sent with. A key is never taken from a log."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dotenv import find_dotenv, load_dotenv
from inspect_ai.log import EvalLog
from inspect_ai.model import GenerateConfig, Model, get_model

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.patches import environment_with
from inspect_mrcr._util.redaction import REDACTED, is_incomplete, is_secret
from inspect_mrcr.options.values import parse_yaml
from inspect_mrcr.providers.table import account_of, refuse_unsafe_batches
from inspect_mrcr.toolbox.ledger.settings import TRANSPORT_ARGS
from inspect_mrcr.toolbox.resuming.changes import Changes

# For a server that was given only by its address. Inspect works out the variable's name from the account's.
ADDRESS_ACCOUNT, KEY_VARIABLE = "openai-api/mrcr-server", "MRCR_SERVER_API_KEY"
HEADERS_VARIABLE = "INSPECT_EVAL_EXTRA_HEADERS"
# A resume drops or completes these, and the model's own values would show through.
_LEFT_TO_THE_TASK = ("cache", "fallback_models", "extra_headers", "max_transient_retries")


@dataclass(frozen=True)
class ModelSpec:
    """A model that has not been made yet. Making it may need a key or load weights, so that waits."""

    name: str
    address: str | None
    args: dict[str, Any] = field(default_factory=dict)
    config: GenerateConfig = field(default_factory=GenerateConfig)
    """The settings in force, which its task is given."""
    own_config: GenerateConfig = field(default_factory=GenerateConfig)
    """Those that it is made with, by which Inspect chooses among a provider's APIs."""

    def load(self) -> Model:
        load_dotenv(find_dotenv(usecwd=True))  # as `eval` would
        variables: dict[str, str | None] = {}
        if account_of(self.name) == ADDRESS_ACCOUNT:  # its client would add headers from OPENAI_CUSTOM_HEADERS
            variables = {name: None for name in os.environ if name.startswith("OPENAI_")}
            os.environ[KEY_VARIABLE] = server_key()
        with environment_with(variables):
            return get_model(self.name, base_url=self.address, config=self.own_config, memoize=False, **self.args)

    def missing_secrets(self) -> Iterator[str]:
        """A sentence on each setting that the log has only in part."""
        if self.address and is_incomplete(self.address):
            yield f"The address of {self.name} held a key, which is not logged. Give it with --model-base-url."
        for name, value in (self.config.extra_headers or {}).items():
            if REDACTED in value:
                yield f"The header {name} is not logged. Give it in --extra-headers or {HEADERS_VARIABLE}, as JSON."
        for name, value in self.args.items():
            if REDACTED in str(value):
                yield f"The log has {name}={value}. Give what was redacted with -M {name}=."


def server_key() -> str:
    """Most servers take any key, but Inspect must have one."""
    return os.environ.get(KEY_VARIABLE) or "none"


def model_of(header: EvalLog, address: str | None, changes: Changes) -> ModelSpec:
    spec = header.eval
    arguments = {name: value for name, value in spec.model_args.items() if not is_secret(name, None)}
    for name, typed in changes.model_args.items():
        logged = spec.model_args.get(name)
        if name not in TRANSPORT_ARGS and not is_secret(name, logged) and logged != typed:
            raise MrcrError(
                f"-M {name} may change what the model answers, so its rows can't join this run. Start a new run for "
                f"that. These can be changed: {', '.join(sorted(TRANSPORT_ARGS))}."
            )
        arguments[name] = _filled_in(logged, typed) if REDACTED in str(arguments.get(name)) else typed

    config = spec.model_generate_config.merge(header.plan.config).model_copy(update=changes.config)
    config.cache = config.fallback_models = None  # only the model's own answers count
    if REDACTED in str(config.extra_headers):
        load_dotenv(find_dotenv(usecwd=True))
        given = changes.extra_headers or parse_yaml(HEADERS_VARIABLE, os.environ.get(HEADERS_VARIABLE, "{}"))
        config.extra_headers = _filled_in(config.extra_headers, given)
    if config.batch:
        refuse_unsafe_batches(spec.model)
        config.max_transient_retries = None  # Inspect refuses the two together
    own_config = spec.model_generate_config.model_copy(update=dict.fromkeys(_LEFT_TO_THE_TASK))
    return ModelSpec(spec.model, changes.model_base_url or address, arguments, config, own_config)


def _filled_in(logged: Any, given: Any) -> Any:
    """The log's value, with the given one wherever Inspect has redacted it."""
    if REDACTED not in str(logged) or given is None:
        return logged
    if not isinstance(logged, dict):
        return str(given) if logged == REDACTED else given
    by_name = {str(name).lower(): value for name, value in given.items()} if isinstance(given, dict) else {}
    return {name: _filled_in(value, by_name.get(name.lower())) for name, value in logged.items()}
