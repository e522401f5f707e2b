"""`mrcr plan`: the size and least cost of a sweep, before any model is called."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import yaml
from inspect_ai.model import ModelCost

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.calls.model_facts import advertised_window
from inspect_mrcr.calls.prices import Prices, dollars, price_of, read_prices
from inspect_mrcr.options import DataOptions, Typed, as_typed, parse_list, parse_options, parse_size, parse_whole
from inspect_mrcr.rules.protocols import OPENAI_TASK, PUBLISHED_NEEDLES
from inspect_mrcr.sources import task_for
from inspect_mrcr.store.entries import Entry
from inspect_mrcr.store.loading import SelectedRows, load_rows

TOKENIZER_SPREAD = 0.1
# These clients give up after ten minutes, which a million tokens can take. Google's waits an hour.
_LONG_TIMEOUT = {"anthropic": "timeout=3600"} | dict.fromkeys(
    ("MODEL", "openai", "openai-api", "openrouter", "vllm", "ollama", "together", "fireworks", "deepseek", "moonshot"),
    "client_timeout=3600",
)


@dataclass(frozen=True)
class BinPlan:
    needles: int
    bin: str
    rows: int
    prompt_tokens: int
    answer_tokens: int


@dataclass(frozen=True)
class ModelPlan:
    """None stands for unknown."""

    model: str
    window: int | None
    fit: int | None
    borderline: int | None
    too_long: int | None
    prompt_tokens: int
    """Over all epochs, of the rows that are within the window by the bins' count."""
    least_cost: float | None
    """In dollars."""


@dataclass(frozen=True)
class SweepPlan:
    dataset: str
    revision: str
    bins: list[BinPlan]
    models: list[ModelPlan]
    command: str


def plan_sweep(
    models: Sequence[str] = (),
    *,
    task: str | None = None,
    needles: Typed = None,
    epochs: Typed = 1,
    windows: Mapping[str, Typed] | None = None,
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
    log_dir: str = "logs/sweep",
    **selection: Unpack[DataOptions],
) -> SweepPlan:
    """Size up a sweep. The selection's options are the task's, and `needles` may list several counts.

    Args:
        models: Inspect model names.
        epochs: How many times each row is run.
        windows: By model, in tokens. They override Inspect's model information.
        prices: By model: dollars for a million input tokens, and for a million output tokens.
        model_cost_config: The file that Inspect's flag of this name reads. `prices` override it.
        log_dir: Where the printed command logs to.
    """
    names = parse_list(models)
    windows, prices = windows or {}, prices or {}
    if strays := [name for name in (*windows, *prices) if name and name not in names]:
        raise MrcrError(f"{strays[0]} has a window or a price, but is not a --model. Add it, or mend its name.")
    sizes = {name: parse_size("window", size) for name, size in windows.items()}
    costs = read_prices(prices, model_cost_config)
    repeats = parse_whole("epochs", epochs, least=1)

    task = task or task_for(selection.get("data"))
    counts: Sequence[str | None] = [None] if needles is None else parse_list(needles) or [""]
    checked = [parse_options(task, needles=count, **selection) for count in counts]
    sets = [load_rows(options) for options in checked]
    entries = [entry for rows in sets for entry in rows.entries]
    provenance = sets[0].store.provenance
    return SweepPlan(
        provenance.dataset,
        provenance.revision,
        [plan for rows in sets for plan in _bin_plans(rows)],
        [
            _model_plan(n, sizes.get(n) or sizes.get("") or advertised_window(n), price_of(costs, n), entries, repeats)
            for n in names
        ],
        _command(selection, sets, names, repeats, log_dir),
    )


def _bin_plans(rows: SelectedRows) -> list[BinPlan]:
    plans = []
    for bin in sorted({entry.bin for entry in rows.entries}):
        entries = [entry for entry in rows.entries if entry.bin == bin]
        tokens = sum(entry.prompt_tokens for entry in entries), sum(entry.answer_tokens for entry in entries)
        plans.append(BinPlan(rows.needles, bin.label, len(entries), *tokens))
    return plans


def _model_plan(
    model: str, window: int | None, price: ModelCost | None, entries: list[Entry], epochs: int
) -> ModelPlan:
    billed = [entry for entry in entries if window is None or entry.length <= window]
    prompt_tokens = epochs * sum(entry.prompt_tokens for entry in billed)
    answer_tokens = epochs * sum(entry.answer_tokens for entry in billed)
    cost = dollars(price, prompt_tokens, answer_tokens) if price else None
    if window is None:
        return ModelPlan(model, None, None, None, None, prompt_tokens, cost)
    fit = sum(entry.length * (1 + TOKENIZER_SPREAD) <= window for entry in entries)
    too_long = sum(entry.length * (1 - TOKENIZER_SPREAD) > window for entry in entries)
    return ModelPlan(model, window, fit, len(entries) - fit - too_long, too_long, prompt_tokens, cost)


def _as_yaml(text: str) -> str:
    """Quoted if Inspect, which reads `-T` values as YAML, would take it for something else: `1.10`, `007`, `null`."""
    try:
        is_kept = str(yaml.safe_load(text)) == text and text != "None"
    except yaml.YAMLError:
        is_kept = False
    return text if is_kept else json.dumps(text)


def _command(typed: DataOptions, sets: list[SelectedRows], models: list[str], epochs: int, log_dir: str) -> str:
    given = {name: as_typed(value) for name, value in typed.items() if value is not None}
    if given.get("seed") == "0":
        del given["seed"]
    options = [f"{name}={_as_yaml(given[name])}" for name in DataOptions.__annotations__ if name in given]
    flags = [word for option in (*options, "slim_log=true") for word in ("-T", option)]
    if epochs > 1:
        flags += ["--epochs", str(epochs)]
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
            commands.append(shlex.join(["inspect", "eval-set", *tasks, *flags, *chosen]))
    return "\n".join(commands)


def _model_flags(model: str) -> tuple[str, ...]:
    provider = model.partition("/")[0]
    return ("-M", _LONG_TIMEOUT[provider]) if provider in _LONG_TIMEOUT else ()
