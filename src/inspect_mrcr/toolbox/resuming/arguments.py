"""A run's model and solver, as arguments of Inspect's `eval`. A key is never taken from a log."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv import find_dotenv, load_dotenv
from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.model import GenerateConfig, Model, ModelCost, get_model
from inspect_ai.solver import SolverSpec
from inspect_ai.util import TokenLimit, registry_create

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import (
    REDACTED,
    clean_address,
    clean_settings,
    clean_text,
    is_incomplete,
    is_secret,
)
from inspect_mrcr.batches.opening import refuse_batches_on
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.providers.table import account_of
from inspect_mrcr.toolbox.ledger.settings import TRANSPORT_ARGS
from inspect_mrcr.toolbox.resuming.widening import WIDENING
from inspect_mrcr.trust.demands import has_default_solver, registered_solvers, solver_file

# For a server that was given only by its address. Inspect works out the variable's name from the account's.
ADDRESS_ACCOUNT, KEY_VARIABLE = "openai-api/mrcr-server", "MRCR_SERVER_API_KEY"

SENDING = ("batch_tokens", "chats_ahead")
LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")


@dataclass(frozen=True)
class Changes:
    """What the user has asked a resume or a top-up to do differently."""

    model_args: dict[str, Any] = field(default_factory=dict)
    model_base_url: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    task_args: dict[str, Any] = field(default_factory=dict)
    epochs: int | None = None
    overflow: bool = False
    lift_limits: bool = False
    force: bool = False
    trust: bool = False
    is_dry_run: bool = False
    prices: PriceBook = field(default_factory=PriceBook)

    def __post_init__(self) -> None:
        if others := [name for name in self.task_args if name not in (*WIDENING, *SENDING, "data")]:
            raise MrcrError(
                f"-T {others[0]} can't be given here: it would make another measurement, or is no option. "
                f"-T {', '.join(WIDENING)} add rows, and -T data says where its data has moved."
            )


@dataclass(frozen=True)
class ModelSpec:
    """A model that has not been made yet. Making it may need a key or load weights, so that waits."""

    name: str
    address: str | None
    args: dict[str, Any] = field(default_factory=dict)
    config: GenerateConfig = field(default_factory=GenerateConfig)

    def load(self) -> Model:
        load_dotenv(find_dotenv(usecwd=True))  # as `eval` would
        with _only_the_servers_key() if account_of(self.name) == ADDRESS_ACCOUNT else nullcontext():
            return get_model(self.name, base_url=self.address, config=self.config, **self.args)


def server_key() -> str:
    """Most servers take any key, but Inspect must have one."""
    return os.environ.get(KEY_VARIABLE) or "none"


@contextmanager
def _only_the_servers_key() -> Iterator[None]:
    """Its client would add headers from variables such as OPENAI_CUSTOM_HEADERS."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    os.environ[KEY_VARIABLE] = server_key()
    try:
        yield
    finally:
        os.environ.update(hidden)


def model_spec(header: EvalLog, address: str | None, changes: Changes, facts: list[str]) -> ModelSpec:
    spec = header.eval
    for name, value in changes.model_args.items():
        logged = spec.model_args.get(name)
        if name not in TRANSPORT_ARGS and not is_secret(name, logged) and logged != value:
            raise MrcrError(
                f"-M {name} may change what the model answers, so its rows can't join this run. Start a new run for "
                f"that. These can be changed: {', '.join(sorted(TRANSPORT_ARGS))}."
            )
    address = changes.model_base_url or address
    if address and is_incomplete(address):
        raise MrcrError(f"The address of {spec.model} held a key, which is not logged. Give it with --model-base-url.")

    model_args = {name: value for name, value in spec.model_args.items() if not is_secret(name, value)}
    model_args |= changes.model_args
    harmless = {name: value for name, value in model_args.items() if not is_secret(name, spec.model_args.get(name))}
    shown = "".join(f" -M {name}={value}" for name, value in clean_settings(harmless).items())
    facts.append(f"Model: {clean_text(spec.model)} at {_in_words(address)}{shown}")
    if dropped := spec.model_args.keys() - model_args.keys():
        facts.append(f"Not taken from the log, as it may hold a key: {', '.join(sorted(dropped))}. Give it with -M.")
    config = _generation_settings(header) | changes.config
    if config.get("batch"):
        refuse_batches_on(account_of(spec.model).partition("/")[2])
        config.pop("max_transient_retries", None)  # Inspect refuses the two together
    return ModelSpec(spec.model, address, model_args, GenerateConfig(**config))


def _in_words(address: str | None) -> str:
    return clean_address(address) if address else "its usual address"


def _with(arguments: dict[str, Any] | None) -> str:
    return f"with {clean_settings(arguments) or 'no arguments'}"


def _generation_settings(header: EvalLog) -> dict[str, Any]:
    config = header.eval.model_generate_config.merge(header.plan.config)
    left_out = {"cache", "fallback_models"}  # only the model's own answers count
    if header.eval.model_generate_config.cache_prompt is None:
        left_out.add("cache_prompt")  # it was the task's default, and would now pass for a flag
    given = {name: value for name, value in config if value is not None and name not in left_out}
    return {name: value for name, value in given.items() if REDACTED not in str(value)}


def solver_arguments(header: EvalLog, folders: list[Path], changes: Changes, facts: list[str]) -> dict[str, Any]:
    spec = header.eval
    limits = {name: value for name in LIMITS if (value := getattr(spec.config, name)) is not None}
    if has_default_solver(header):
        if limits:  # with one request a row, a limit that stopped it once would only stop it again
            facts.append(f"Limits that are dropped: {', '.join(limits)}")
        return {}

    solver = _solver_in_file(spec, folders, facts) or _registered_solvers(header, facts)
    arguments: dict[str, Any] = {"solver": solver, "model_roles": _roles(spec, facts)}
    if limits and not changes.lift_limits:
        facts.append(f"Limits, which --lift-limits drops: {', '.join(f'{n}={v}' for n, v in limits.items())}")
        arguments |= limits
        if spec.config.token_limit and spec.config.token_limit_type:
            arguments["token_limit"] = TokenLimit(tokens=spec.config.token_limit, type=spec.config.token_limit_type)
        if "cost_limit" in limits and (price := changes.prices.price_of(spec.model, spec.model_base_url)):
            tier = price.tiers[0]  # Inspect's own prices have no tiers
            cost = ModelCost(
                input=tier.input,
                output=tier.output,
                input_cache_read=tier.cache_read,
                input_cache_write=tier.cache_write,
            )
            arguments["model_cost_config"] = {spec.model: cost}
    return arguments


def _solver_in_file(spec: EvalSpec, folders: list[Path], facts: list[str]) -> SolverSpec | None:
    if not (path := solver_file(spec, folders)):
        return None
    if not path.is_file():
        raise MrcrError(f"The solver's file {path} was not found. Run this in the folder where the run started.")
    _, at, name = str(spec.solver).partition("@")
    facts.append(f"Solver: the code in {path}{at}{name}, {_with(spec.solver_args_passed)}")
    return SolverSpec(f"{path}{at}{name}", spec.solver_args or {}, spec.solver_args_passed or {})


def _registered_solvers(header: EvalLog, facts: list[str]) -> Any:
    parts = registered_solvers(header)
    made = [_registered_solver(name, arguments) for name, arguments in parts]
    facts.append("Solver: " + ", ".join(f"{name} {_with(arguments)}" for name, arguments in parts))
    return made[0] if len(made) == 1 else made


def _registered_solver(name: str, arguments: dict[str, Any]) -> Any:
    cure = "Call inspect_mrcr.resume_runs from the program that defines it, or finish it with `inspect eval-retry`."
    if re.search("<lambda>|<unknown>", str(arguments)):
        raise MrcrError(f"The solver {name} can't be rebuilt: an argument of it is not in the log. Start a new run.")
    failure: Exception | None = None
    for kind in ("solver", "agent"):
        try:
            return registry_create(kind, name, **arguments)
        except Exception as error:  # it is the user's code
            failure = failure or error
    raise MrcrError(f"The solver {name} can't be rebuilt ({failure}). {cure}") from failure


def _roles(spec: EvalSpec, facts: list[str]) -> dict[str, Any] | None:
    roles = {}
    for role, logged in (spec.model_roles or {}).items():
        if isinstance(logged, list) or any(is_secret(name, value) for name, value in logged.args.items()):
            raise MrcrError(f"The model role {role} can't be rebuilt from the log. Use `inspect eval-retry`.")
        roles[role] = get_model(logged.model, config=logged.config, base_url=logged.base_url, **logged.args)
        facts.append(f"Role {role}: {clean_text(logged.model)} at {_in_words(logged.base_url)}")
    return roles or None
