"""What running a log again would do that its author could abuse, such as sending a key or running code."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.model import Model

from inspect_mrcr._util.files import file_sha256
from inspect_mrcr._util.redaction import clean_address, clean_settings, is_secret
from inspect_mrcr.providers.addresses import address_from_environment, address_variable, same_for_one_server
from inspect_mrcr.providers.table import account_of, provider_facts, usual_address
from inspect_mrcr.trust.own_runs import OwnRun, is_trusted, remember_run, trust

# Any other `-M` argument may name a host, a file to load or code to run.
_HARMLESS_ARGS = {
    "client_timeout", "timeout", "read_timeout", "connect_timeout", "max_retries", "stream", "streaming", "background",
    "service_tier", "cache_ttl", "explicit_prompt_cache", "prompt_cache_key", "prompt_cache_retention", "responses_api",
    "responses_store", "require_model_info", "reasoning_enabled", "provider", "transforms", "betas", "do_sample",
}  # fmt: skip


class Demand(NamedTuple):
    words: str
    keys: list[str]
    """The names under which it is remembered. If any of them is trusted, the user has run this before."""
    is_given: bool = False
    """The user has asked for it themselves, by a flag or a variable."""


def remember_as_own(header: EvalLog, model: Model, folders: list[str]) -> None:
    """Trusts all that a run's log asks for, as that run starts. The user has chosen it, after all."""
    address, paths = address_from_environment(model), list(map(Path, folders))
    demands = [*_of_models(header.eval, header.eval.model_base_url or address, ()), *_of_code(header, paths)]
    trust(key for demand in demands for key in demand.keys)
    remember_run(header.eval.task_id, OwnRun(folders=folders, address=address))


def new_demands(
    code: EvalLog, folders: Sequence[Path], models: EvalSpec, address: str | None, flags: Collection[str]
) -> list[Demand]:
    """Those that the user has neither run before nor given now. `flags` are as `--model-base-url` and `-M port`."""
    demands = [*_of_models(models, address, flags), *_of_code(code, folders)]
    return [demand for demand in demands if not (demand.is_given or any(map(is_trusted, demand.keys)))]


def is_our_task(spec: EvalSpec) -> bool:
    """It is one of the package's, or `mrcr.py`, which only passes its options on."""
    return (spec.task_registry_name or spec.task).startswith("inspect_mrcr/") or spec.task == "mrcr"


def has_default_solver(header: EvalLog) -> bool:
    steps = [(step.solver.rpartition("/")[2], step.params_passed) for step in header.plan.steps]
    return [name for name, _ in steps] == ["load_conversation", "guarded_generate"] and not steps[1][1]


def found_in(folders: Sequence[Path], typed: str) -> Path:
    """If it is in none of the folders, it is the path as it was typed."""
    path = Path(typed).expanduser()
    return next((folder / path for folder in folders if (folder / path).exists()), path)


def solver_file(spec: EvalSpec) -> str | None:
    file = (spec.solver or "").partition("@")[0]
    return file if file.endswith(".py") else None


def code_files(spec: EvalSpec, folders: Sequence[Path]) -> list[Path]:
    files = solver_file(spec), None if is_our_task(spec) else spec.task_file
    return [found_in(folders, file) for file in files if file]


def solvers_of(header: EvalLog) -> list[tuple[str, dict[str, Any]]]:
    """The name and arguments of each solver that the run was given in place of its task's own."""
    spec = header.eval
    if spec.solver not in (None, "chain", "inspect_ai/chain") and not str(spec.solver).endswith(".py"):
        return [(str(spec.solver), spec.solver_args_passed or {})]
    if has_default_solver(header) or not (spec.solver or is_our_task(spec)):
        return []
    steps = [(step.solver, step.params_passed) for step in header.plan.steps]
    return [(name, arguments) for name, arguments in steps if not name.endswith("load_conversation")]


def _of_code(header: EvalLog, folders: Sequence[Path]) -> Iterator[Demand]:
    spec = header.eval
    for path in code_files(spec, folders):
        # Any two of these, so that a run's own file may have been mended or moved since.
        facts = [spec.task_id, str(path.resolve()), file_sha256(path) if path.is_file() else None]
        yield Demand(f"run the code in {path}", [_key("file", *pair) for pair in combinations(facts, 2)])

    calls = [("solver", *each) for each in solvers_of(header)]
    calls += [("scorer", each.name, each.options or {}) for each in spec.scorers or []]
    if not is_our_task(spec):
        calls.append(("task", spec.task, spec.task_args_passed))
    for kind, function, arguments in calls:
        bare = function.rpartition("@")[2].rpartition("/")[2]
        for name, value in arguments.items():
            # A text may be the path of a file to send, and an object a model at any address.
            if not isinstance(value, int | float | None):
                words = f"give the {kind} {bare} {name}={clean_settings(value, name)!r}"
                yield Demand(words, [_key(kind, bare, name, value)])


def _of_models(spec: EvalSpec, address: str | None, flags: Collection[str]) -> Iterator[Demand]:
    yield from _of_model(spec.model, address, spec.model_args, flags)
    for role, logged in (spec.model_roles or {}).items():
        for model in logged if isinstance(logged, list) else [logged]:
            for demand in _of_model(model.model, model.base_url, model.args, flags=()):
                yield demand._replace(words=f"{demand.words}, for the role {role}")


def _of_model(model: str, address: str | None, arguments: dict[str, Any], flags: Collection[str]) -> Iterator[Demand]:
    """The name of a model chooses which key is sent, so an address is trusted only together with that."""
    account, place = account_of(model), same_for_one_server(address or "")
    if address and not _is_usual(model, address):
        is_given = "--model-base-url" in flags or _is_in_environment(account, place)
        words = f"send your key for {account} to {clean_address(address)}"
        yield Demand(words, [_key("address", account, place)], is_given)
    starts_here = provider_facts(model).is_self_hosted and not usual_address(model)
    if starts_here and not (address or "port" in arguments):
        yield Demand(f"load {model} on this machine", [_key("load", model)], bool(address_variable(model)))
    for name, value in arguments.items():
        if name not in _HARMLESS_ARGS and not is_secret(name, None):
            is_given = f"-M {name}" in flags and not is_secret(name, value)  # that would give only what was redacted
            words = f"give {model} -M {name}={clean_settings(value, name)}"
            yield Demand(words, [_key("argument", account, name, value)], is_given)


def _is_usual(model: str, address: str) -> bool:
    usual = usual_address(model)
    return bool(usual) and urlsplit(same_for_one_server(address))[:2] == urlsplit(usual or "")[:2]


def _is_in_environment(account: str, place: str) -> bool:
    """In a variable of this provider, such as OPENAI_BASE_URL, or AZURE_OPENAI_ENDPOINT for `openai/azure`."""
    service = account.rpartition("/")[2].upper().replace("-", "_")
    names = [f"{service}_BASE_URL", "INSPECT_EVAL_MODEL_BASE_URL"]
    if service in ("AZURE", "BEDROCK", "VERTEX"):
        names += [name for name in os.environ if service in name and name.endswith(("_BASE_URL", "_ENDPOINT"))]
    return any(same_for_one_server(os.environ[name]) == place for name in names if name in os.environ)


def _key(*parts: object) -> str:
    return json.dumps(parts, sort_keys=True, default=str)
