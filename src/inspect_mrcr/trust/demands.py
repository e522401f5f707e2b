"""What running a log again would do that its author could abuse, such as sending a key or running code."""

import json
import os
from collections.abc import Iterator, Sequence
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
from inspect_mrcr.trust.own_runs import OwnRun, own_run, remember_run, trust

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
    given_by: str | None = None
    """The flag with which the user can give it themselves."""
    is_in_environment: bool = False


def remember_as_own(header: EvalLog, model: Model, folders: list[str]) -> None:
    """Trusts all that a run's log asks for, as that run starts. The user has chosen it, after all."""
    task_id, address = header.eval.task_id, address_from_environment(model)
    demands = demands_of(header, header.eval.model_base_url or address, list(map(Path, folders)))
    trust(key for demand in demands for key in demand.keys)
    remember_run(task_id, OwnRun(folders=folders, log_folders=own_run(task_id).log_folders, address=address))


def demands_of(header: EvalLog, address: str | None, folders: Sequence[Path]) -> Iterator[Demand]:
    spec = header.eval
    yield from _of_model(spec.model, address, spec.model_args)
    if has_default_solver(header):
        return
    yield from _of_solver(header, folders)
    for role, logged in (spec.model_roles or {}).items():
        for model in logged if isinstance(logged, list) else [logged]:
            for demand in _of_model(model.model, model.base_url, model.args):
                yield demand._replace(words=f"{demand.words}, for the role {role}", given_by=None)


def has_default_solver(header: EvalLog) -> bool:
    steps = [(step.solver.rpartition("/")[2], step.params_passed) for step in header.plan.steps]
    return [name for name, _ in steps] == ["load_conversation", "guarded_generate"] and not steps[1][1]


def solver_file(spec: EvalSpec, folders: Sequence[Path]) -> Path | None:
    """If it is in none of the folders, it is the path as it was typed."""
    file = (spec.solver or "").partition("@")[0]
    if not file.endswith(".py"):
        return None
    return next((folder / file for folder in folders if (folder / file).is_file()), Path(file))


def registered_solvers(header: EvalLog) -> list[tuple[str, dict[str, Any]]]:
    """Each one's name and arguments, for a run whose solver is in no file."""
    if header.eval.solver in (None, "chain", "inspect_ai/chain"):
        return [(step.solver, step.params_passed) for step in header.plan.steps[1:]]
    return [(str(header.eval.solver), header.eval.solver_args_passed or {})]


def _of_model(model: str, address: str | None, arguments: dict[str, Any]) -> Iterator[Demand]:
    """The name of a model chooses which key is sent, so an address is trusted only together with that."""
    account, place = account_of(model), same_for_one_server(address or "")
    if address and not _is_usual(model, address):
        words = f"send your key for {account} to {clean_address(address)}"
        yield Demand(words, [_key("address", account, place)], "--model-base-url", _is_in_environment(account, place))
    starts_here = provider_facts(model).is_self_hosted and not usual_address(model)
    if starts_here and not (address or "port" in arguments):
        yield Demand(
            f"load {model} on this machine", [_key("load", model)], "--model-base-url", bool(address_variable(model))
        )
    for name, value in arguments.items():
        if name not in _HARMLESS_ARGS and not is_secret(name, value):
            words = f"give {model} -M {name}={clean_settings(value, name)}"
            yield Demand(words, [_key("argument", account, name, value)], f"-M {name}")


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


def _of_solver(header: EvalLog, folders: Sequence[Path]) -> Iterator[Demand]:
    spec = header.eval
    if path := solver_file(spec, folders):
        # Any two of these, so that a run's own file may have been mended or moved since.
        facts = [spec.task_id, str(path.resolve()), file_sha256(path) if path.is_file() else None]
        yield Demand(f"run the code in {path}", [_key("file", *pair) for pair in combinations(facts, 2)])
    # A text may be the path of a file to send, and an object a model at any address.
    for solver, arguments in [(str(spec.solver), spec.solver_args or {})] if path else registered_solvers(header):
        for name, value in arguments.items():
            if not isinstance(value, int | float | None):
                bare = solver.rpartition("@")[2].rpartition("/")[2]
                words = f"give the solver {bare} {name}={clean_settings(value, name)!r}"
                yield Demand(words, [_key("solver", bare, name, value)])


def _key(*parts: object) -> str:
    return json.dumps(parts, sort_keys=True, default=str)
