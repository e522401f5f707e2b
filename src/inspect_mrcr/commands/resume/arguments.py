"""A line's model and solver, as arguments of Inspect's `eval`.

A log is data. Code is loaded from it only as a solver, which is announced first, and a key never is.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.model import ModelCost, get_model
from inspect_ai.solver import SolverSpec
from inspect_ai.util import TokenLimit, registry_create

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.calls.prices import price_of

WIDENING = ("per_bin", "bins", "max_row_tokens", "max_words")
SENDING = ("batch_tokens", "chats_ahead")
# Model arguments that change how a request travels, and not what the model is asked.
_TRANSPORT = {
    "client_timeout", "timeout", "max_retries", "stream", "streaming", "service_tier", "background", "api_key",
    "api_key_var", "default_headers", "organization", "project", "location", "region", "host", "port", "device",
}  # fmt: skip
_KEY_NAME = re.compile(r"api_?key|secret|password|(?<![a-z])token$", re.IGNORECASE)
_REDACTED = "<redacted>"
_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")


@dataclass(frozen=True)
class Changes:
    """What the user asked for."""

    model_args: dict[str, Any]
    model_base_url: str | None
    config: dict[str, Any]
    task_args: dict[str, Any]
    epochs: int | None
    lift_limits: bool
    costs: dict[str, ModelCost]

    def __post_init__(self) -> None:
        if others := [name for name in self.task_args if name not in (*WIDENING, *SENDING, "data")]:
            raise MrcrError(
                f"-T {others[0]} can't be given here: it would make another measurement, or is no option. "
                f"-T {', '.join(WIDENING)} widen a line, and -T data says where its data has moved."
            )


def model_arguments(header: EvalLog, changes: Changes, facts: list[str]) -> dict[str, Any]:
    spec = header.eval
    for name, value in changes.model_args.items():
        is_secret = _is_secret(name, spec.model_args.get(name))
        if name not in _TRANSPORT and not is_secret and spec.model_args.get(name) != value:
            raise MrcrError(
                f"-M {name} may change what the model answers, so its rows can't join this line. Start a new run for "
                f"that. These can be changed: {', '.join(sorted(_TRANSPORT))}."
            )
    kept = {name: value for name, value in spec.model_args.items() if not _is_secret(name, value)}
    config = spec.model_generate_config.merge(header.plan.config)
    settings = {name: value for name, value in config if value is not None and _REDACTED not in str(value)}
    if spec.model_generate_config.cache_prompt is None:  # it was the task's default, and would now pass for a flag
        settings.pop("cache_prompt", None)
    if settings.get("batch") and header.status in ("cancelled", "started"):
        facts.append("Its last batch may still be running at the provider. Cancel it there, or it is billed too.")
    address = changes.model_base_url or spec.model_base_url
    if address and _REDACTED in address:
        raise MrcrError(f"The address of {spec.model} held a key, which is not logged. Give it with --model-base-url.")
    shown = "".join(
        f" -M {n}={v}" for n, v in (kept | changes.model_args).items() if not _is_secret(n, spec.model_args.get(n))
    )
    facts.append(f"Model: {spec.model} at {address or 'its usual address'}{shown}")
    if dropped := spec.model_args.keys() - kept.keys() - changes.model_args.keys():
        facts.append(f"Not taken from the log, as it may hold a key: {', '.join(sorted(dropped))}. Give it with -M.")
    return {
        **settings | changes.config,
        "model": spec.model,
        "model_base_url": address,
        "model_args": kept | changes.model_args,
    }


def _is_secret(name: str, logged: object) -> bool:
    return bool(_KEY_NAME.search(name)) or _REDACTED in str(logged)


def solver_arguments(header: EvalLog, folders: list[Path], changes: Changes, facts: list[str]) -> dict[str, Any]:
    spec, steps = header.eval, header.plan.steps[1:]
    limits = {name: value for name in _LIMITS if (value := getattr(spec.config, name)) is not None}
    if [(step.solver, step.params_passed) for step in steps] == [("inspect_mrcr/guarded_generate", {})]:
        if limits:  # with one request a row, a limit that stopped it once would only stop it again
            facts.append(f"Lifted: {', '.join(limits)}")
        return {}

    file, _, name = (spec.solver or "").partition("@")
    solver: Any
    if file.endswith(".py"):
        if not (path := next((folder / file for folder in folders if (folder / file).exists()), None)):
            raise MrcrError(f"The solver's file {file} was not found. Run this in the folder where the run started.")
        solver = SolverSpec(
            f"{path}@{name}" if name else str(path), spec.solver_args or {}, spec.solver_args_passed or {}
        )
        facts.append(f"Solver: the code in {solver.solver}, with {spec.solver_args_passed or 'no arguments'}")
    else:
        parts = (
            [(spec.solver, spec.solver_args_passed)] if spec.solver not in (None, "chain", "inspect_ai/chain") else []
        )
        parts = parts or [(step.solver, step.params_passed) for step in steps]
        made = [_registered_solver(str(name), arguments or {}) for name, arguments in parts]
        solver = made[0] if len(made) == 1 else made
        facts.append("Solver: " + ", ".join(f"{name} with {arguments or 'no arguments'}" for name, arguments in parts))

    arguments: dict[str, Any] = {"solver": solver, "model_roles": _roles(spec, facts)}
    if limits and not changes.lift_limits:
        facts.append(f"Limits, which --lift-limits drops: {', '.join(f'{n}={v}' for n, v in limits.items())}")
        arguments |= limits
        if spec.config.token_limit and spec.config.token_limit_type:
            arguments["token_limit"] = TokenLimit(tokens=spec.config.token_limit, type=spec.config.token_limit_type)
        if "cost_limit" in limits and (price := price_of(changes.costs, spec.model)):
            arguments["model_cost_config"] = {spec.model: price}
    return arguments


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
        if isinstance(logged, list) or any(_is_secret(name, value) for name, value in logged.args.items()):
            raise MrcrError(f"The model role {role} can't be rebuilt from the log. Use `inspect eval-retry`.")
        roles[role] = get_model(logged.model, config=logged.config, base_url=logged.base_url, **logged.args)
        facts.append(f"Role {role}: {logged.model} at {logged.base_url or 'its usual address'}")
    return roles or None
