"""The command that runs a planned sweep."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from inspect_mrcr._util.console import shell_command
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.guard.servers import ONE_AT_A_TIME
from inspect_mrcr.options.task_options import DataOptions
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.providers.price_book import Prices
from inspect_mrcr.providers.table import ServerKind, provider_facts, takes_service_tier
from inspect_mrcr.rules.protocols import OPENAI_TASK, PUBLISHED_NEEDLES
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.planning.pilot import PilotedForecast

LONG_TIMEOUT = 3600
# A provider, or a service of `openai-api`, that has one of these names is taken for that server at its usual port.
_KNOWN_SERVERS = {
    "ollama": (ServerKind.OLLAMA, 11434),
    "hf": (ServerKind.TRANSFORMERS, None),
    "vllm": (ServerKind.VLLM, 8000),
    "sglang": (ServerKind.SGLANG, 30000),
} | dict.fromkeys(("llama", "llamacpp", "llama-cpp", "llama-server", "llama-cpp-python"), (ServerKind.LLAMA_CPP, 8080))
# A pilot's figures hold only under its own values of these.
_PILOT_SETTINGS = ("temperature", "max_tokens", "reasoning_effort", "reasoning_tokens")


def sweep_command(
    typed: Mapping[str, Any], sets: list[SelectedRows], forecasts: list[PilotedForecast], log_dir: str
) -> str:
    flags = _task_flags(typed)
    if (epochs := forecasts[0].epochs) > 1:
        flags += ["--epochs", str(epochs)]
    # `eval-set` would run a hopeless row's attempts ten times over. `mrcr resume` finishes what is left.
    flags += ["--retry-attempts", "1", "--no-retry-immediate"]

    model_groups: dict[tuple[str, ...], list[str]] = {}
    for forecast in forecasts:
        model_groups.setdefault(tuple(_model_flags(forecast, sets)), []).append(forecast.model)
    # One command has one set of `-M` and `-T` values, and an `eval-set` folder holds one command's logs.
    commands = []
    for number, (model_flags, group) in enumerate(model_groups.items(), 1):
        folder = f"{log_dir}/part{number}" if len(model_groups) > 1 else log_dir
        for subfolder, tasks in _tasks_by_subfolder(sets).items():
            chosen = ["--model", ",".join(group), *model_flags, "--log-dir", folder + subfolder]
            commands.append(shell_command(["inspect", "eval-set", *tasks, *flags, *chosen]))
    return "\n".join(commands)


def report_command(log_dir: str, prices: Prices, model_cost_config: str | Path | None) -> str | None:
    if not (prices or model_cost_config):
        return None
    words = ["mrcr", "report", log_dir]
    for model, price in prices.items():
        words += ["--price", f"{model}={as_typed(price)}" if model else as_typed(price)]
    if model_cost_config:
        words += ["--model-cost-config", str(model_cost_config)]
    return shell_command(words)


def _task_flags(typed: Mapping[str, Any]) -> list[str]:
    given = {name: as_typed(value) for name, value in typed.items() if value is not None}
    if given.get("seed") == "0":
        del given["seed"]
    names = [name for name in (*DataOptions.__annotations__, "batch_tokens") if name in given]
    options = [f"{name}={_as_yaml(given[name])}" for name in names]
    return [word for option in (*options, "slim_log=true") for word in ("-T", option)]


def _as_yaml(text: str) -> str:
    """Quoted if Inspect, which reads `-T` values as YAML, would take it for something else: `1.10`, `007`, `null`."""
    try:
        is_kept = str(yaml.safe_load(text)) == text and text != "None"
    except yaml.YAMLError:
        is_kept = False
    return text if is_kept else json.dumps(text)


def _tasks_by_subfolder(sets: list[SelectedRows]) -> dict[str, list[str]]:
    task = sets[0].options.protocol.task
    if task == OPENAI_TASK and all(rows.needles in PUBLISHED_NEEDLES for rows in sets):
        return {"": [f"inspect_mrcr/mrcr_{rows.needles}needle" for rows in sets]}
    return {f"/{rows.needles}": [f"inspect_mrcr/{task}", "-T", f"needles={rows.needles}"] for rows in sets}


def _model_flags(forecast: PilotedForecast, sets: list[SelectedRows]) -> list[str]:
    flags = _server_flags(forecast, shares_chats=any(entry.transcript for entry in sets[0].entries))
    if forecast.is_batched or (forecast.wants_batches and forecast.model == "MODEL"):
        flags += ["--batch"]
    if forecast.pilot:
        flags += _pilot_flags(forecast.pilot.runs[-1])
        if forecast.pilot.service_tier and takes_service_tier(forecast.model):
            flags += ["-M", f"service_tier={forecast.pilot.service_tier}"]
    return flags


def _server_flags(forecast: PilotedForecast, shares_chats: bool) -> list[str]:
    provider, _, name = forecast.model.partition("/")
    is_generic = provider == "openai-api"
    kind, port = _KNOWN_SERVERS.get(name.partition("/")[0] if is_generic else provider, (None, None))
    flags = []
    if forecast.address:
        flags += ["--model-base-url", forecast.address]
    elif is_generic and port:
        flags += ["--model-base-url", f"http://127.0.0.1:{port}/v1"]
    if timeout_arg := provider_facts(forecast.model).timeout_arg:
        flags += ["-M", f"{timeout_arg}={LONG_TIMEOUT}"]
    seen_in_pilot = forecast.pilot.server if forecast.pilot else None
    if (seen_in_pilot or kind) in ONE_AT_A_TIME:
        flags += ["--max-connections", "1", "--max-tasks", "1"]
        if shares_chats:  # it caches only one prompt
            flags += ["-T", "chats_ahead=0"]
    return flags


def _pilot_flags(run: Run) -> list[str]:
    generation, protocol = run.settings.generation, run.settings.measurement.lab_protocol
    flags = []
    for name in _PILOT_SETTINGS:
        if generation.get(name) not in (None, getattr(protocol, name, None)):
            flags += [f"--{name.replace('_', '-')}", str(generation[name])]
    for name, value in run.logged_settings.model_args.items():
        is_path = Path(str(value)).is_absolute() or str(value).startswith("~")
        flags += ["-M", f"{name}={json.dumps(value if is_path else run.settings.model_args[name])}"]
    if generation.get("merge_user_turns"):
        flags += ["-T", "merge_user_turns=true"]
    return flags
