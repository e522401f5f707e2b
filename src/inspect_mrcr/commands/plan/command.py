"""The command that runs a planned sweep."""

import json
from collections.abc import Mapping
from typing import Any

import yaml

from inspect_mrcr._util.console import shell_command
from inspect_mrcr.options import DataOptions, as_typed
from inspect_mrcr.rules.protocols import OPENAI_TASK, PUBLISHED_NEEDLES
from inspect_mrcr.store.loading import SelectedRows

# These clients give up after ten minutes, which a million tokens can take. Google's waits an hour.
_LONG_TIMEOUT = {"anthropic": "timeout=3600"} | dict.fromkeys(
    ("MODEL", "openai", "openai-api", "openrouter", "vllm", "ollama", "together", "fireworks", "deepseek", "moonshot"),
    "client_timeout=3600",
)


def _as_yaml(text: str) -> str:
    """Quoted if Inspect, which reads `-T` values as YAML, would take it for something else: `1.10`, `007`, `null`."""
    try:
        is_kept = str(yaml.safe_load(text)) == text and text != "None"
    except yaml.YAMLError:
        is_kept = False
    return text if is_kept else json.dumps(text)


def sweep_command(
    typed: Mapping[str, Any], sets: list[SelectedRows], models: list[str], epochs: int, is_batched: bool, log_dir: str
) -> str:
    given = {name: as_typed(value) for name, value in typed.items() if value is not None}
    if given.get("seed") == "0":
        del given["seed"]
    options = [
        f"{name}={_as_yaml(given[name])}" for name in (*DataOptions.__annotations__, "batch_tokens") if name in given
    ]
    flags = [word for option in (*options, "slim_log=true") for word in ("-T", option)]
    if epochs > 1:
        flags += ["--epochs", str(epochs)]
    if is_batched:
        flags += ["--batch"]
    elif epochs > 1:  # so that a row's epochs can run together, while it is cached
        flags += ["--max-samples", str(epochs * max(len(rows.entries) for rows in sets))]
    # `eval-set` would run a hopeless row's attempts ten times over. `mrcr resume` finishes what is left.
    flags += ["--retry-attempts", "1", "--no-retry-immediate"]

    task = sets[0].options.protocol.task
    if task == OPENAI_TASK and all(rows.needles in PUBLISHED_NEEDLES for rows in sets):
        task_groups = {"": [f"inspect_mrcr/mrcr_{rows.needles}needle" for rows in sets]}
    else:
        task_groups = {f"/{rows.needles}": [f"inspect_mrcr/{task}", "-T", f"needles={rows.needles}"] for rows in sets}
    model_groups: dict[tuple[str, ...], list[str]] = {}
    for model in models or ["MODEL"]:
        model_groups.setdefault(_model_flags(model), []).append(model)

    # One command has one set of `-M` and `-T` values, and an `eval-set` folder holds one command's logs.
    commands = []
    for number, (model_flags, group) in enumerate(model_groups.items(), 1):
        folder = f"{log_dir}/part{number}" if len(model_groups) > 1 else log_dir
        for subfolder, tasks in task_groups.items():
            chosen = ["--model", ",".join(group), *model_flags, "--log-dir", folder + subfolder]
            commands.append(shell_command(["inspect", "eval-set", *tasks, *flags, *chosen]))
    return "\n".join(commands)


def _model_flags(model: str) -> tuple[str, ...]:
    provider = model.partition("/")[0]
    return ("-M", _LONG_TIMEOUT[provider]) if provider in _LONG_TIMEOUT else ()
