"""A side that is given as a server's address. It is started as a new run of one row, which a top-up then adds to."""

import sys
import uuid
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
from inspect_ai import eval
from inspect_ai.model import GenerateConfig
from pydantic import ValidationError

import inspect_mrcr.tasks as tasks
from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import clean_address, clean_text, is_incomplete
from inspect_mrcr.data.sources.labs import task_for
from inspect_mrcr.data.sources.source import DEFAULT_NEEDLES
from inspect_mrcr.guard.discovery import find_server, served_models
from inspect_mrcr.guard.servers import Address
from inspect_mrcr.options.values import Typed, parse_whole_bins
from inspect_mrcr.providers.addresses import same_for_one_server
from inspect_mrcr.providers.table import TRANSPORT_CONFIG
from inspect_mrcr.rules.bins import Bin, K, bins_between, span_label
from inspect_mrcr.rules.protocols import OPENAI_TASK
from inspect_mrcr.toolbox.analysis.aggregates import range_label
from inspect_mrcr.toolbox.comparing.sides import read_side
from inspect_mrcr.toolbox.finding_sets import find_set
from inspect_mrcr.toolbox.ledger.places import Logs
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.model import ADDRESS_ACCOUNT, KEY_VARIABLE, ModelSpec, server_key
from inspect_mrcr.toolbox.resuming.retry import errors_of_inspect
from inspect_mrcr.toolbox.synthesis.gate_set import gate_set

LOG_DIR = "logs/gate"
USUAL_BINS = bins_between(4 * K, 128 * K)
_LONGER_WAY = "Start this side with `inspect eval ... --limit 1`, and compare its logs."


@dataclass(frozen=True)
class AddressOptions:
    """The flags that apply only to an address."""

    model: Sequence[str]
    data: str | Path | None
    bins: Typed
    log_dir: str | Path | None


@dataclass(frozen=True)
class FirstRun:
    """The set and the settings on which an address is run: the gate's own, or those of the other side."""

    task: str
    options: dict[str, Any]
    config: GenerateConfig = field(default_factory=GenerateConfig)
    epochs: int = 1
    rows: frozenset[str] = frozenset()
    """The rows that the other side has answered."""


def is_address(side: Logs) -> bool:
    """A log can be read from the web too."""
    if not (isinstance(side, str) and side.lower().startswith(("http://", "https://"))):
        return False
    return not side.partition("?")[0].endswith((".eval", ".json"))


def started(
    baseline: Logs, candidate: Logs, options: AddressOptions, counts: list[int], same_server: bool
) -> tuple[Logs, Logs]:
    """The two sides, with a new run's folder in place of each address."""
    sides = {"baseline": baseline, "candidate": candidate}
    addresses = {role: _base_url(str(side)) for role, side in sides.items() if is_address(side)}
    models = _models(addresses, options.model)
    if len(models) == 2 and not same_server:
        _refuse_one_server(*models.values())
    log_dir = str(options.log_dir or LOG_DIR).rstrip("/")
    set_folder = LOG_DIR if "://" in log_dir else log_dir
    data = str(options.data) if options.data else None
    bins = parse_whole_bins("bins", options.bins)

    if len(models) == 2:
        bins = _bins_within_window(models["baseline"], bins or USUAL_BINS)
        starts = [_new_start(count, bins, data, set_folder) for count in counts]
        starts = starts or [_new_start(None, bins, data, set_folder)]
    else:
        [role] = sides.keys() - models.keys()
        other = read_side(sides[role], role, to_top_up=False)
        runs = [run for count, run in other.runs.items() if count in counts or not counts]
        if not runs:
            raise MrcrError(f"The {role} has the needle counts {sorted(other.runs)}. Give --needles from those.")
        starts = [_start_like(run, role, bins, data, set_folder) for run in runs]

    folder = f"{log_dir}/{datetime.now(UTC):%Y-%m-%dT%H-%M-%S}_{uuid.uuid4().hex[:4]}"
    for role, model in models.items():
        sides[role] = run_folder = f"{folder}/{role}"
        for start in starts:
            _run_first_row(start, model, role, run_folder)
    return sides["baseline"], sides["candidate"]


def _base_url(typed: str) -> str:
    try:
        parts = urlsplit(typed)
        is_plain = parts.hostname and parts.port != 0 and not (parts.query or parts.fragment or parts.username)
    except ValueError:  # its port is no number
        is_plain = False
    if not is_plain:
        raise MrcrError(f"Give an address such as http://127.0.0.1:8000/v1, and put any key in {KEY_VARIABLE}.")
    return typed.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1") + "/v1"


def _models(addresses: dict[str, str], named: Sequence[str]) -> dict[str, ModelSpec]:
    """The model to ask for at each address. One name serves for both, and a server with one model needs none."""
    if len(named) > len(addresses):
        raise MrcrError("Give --model once, or once for each address.")
    offered = {role: _offered_at(address) for role, address in addresses.items()}
    is_shared = len(named) == 1 and any(named[0] in names for names in offered.values())
    models = {}
    for place, (role, names) in enumerate(offered.items()):
        name = named[place % len(named)] if named else None
        if len(names) == 1 and (is_shared or not name):
            [name] = names
        if name not in names:
            listed = ", ".join(map(clean_text, names))
            raise MrcrError(f"{clean_address(addresses[role])} offers {listed}. Choose one with --model.")
        models[role] = ModelSpec(f"{ADDRESS_ACCOUNT}/{name}", addresses[role])
    return models


def _offered_at(address: str) -> list[str]:
    if names := anyio.run(served_models, Address(address, server_key())):
        return list(names)
    raise MrcrError(
        f"{clean_address(address)}/models lists no model. Check that the server is up and speaks OpenAI's API. If it "
        f"wants a key, put that in {KEY_VARIABLE}. If a proxy can't reach it, add it to NO_PROXY."
    )


def _refuse_one_server(baseline: ModelSpec, candidate: ModelSpec) -> None:
    if same_for_one_server(baseline.address or "") == same_for_one_server(candidate.address or ""):
        raise MrcrError(
            "Both sides have one address. If that is meant, as for two models of one server, add --same-server."
        )


def _bins_within_window(baseline: ModelSpec, wanted: Sequence[Bin]) -> tuple[Bin, ...]:
    """A bin is taken if at least half of its lengths fit. The rows that don't are left out as they overflow."""
    window = anyio.run(find_server, baseline.load()).window
    bins = tuple(bin for bin in wanted if not window or (bin.bottom + bin.top) / 2 <= window)
    if not bins:
        raise MrcrError(
            f"The baseline's window of {window:,} tokens is too small for {range_label(wanted)}. Serve it with a "
            "larger one, or give shorter --bins."
        )
    if len(bins) < len(wanted):
        notify(f"The baseline's window is {window:,} tokens, so the lengths are {range_label(bins)}.")
    return bins


def _run_first_row(start: FirstRun, model: ModelSpec, role: str, folder: str) -> None:
    notify(f"Starting the {role} in {folder}.")
    task = getattr(tasks, start.task)(**start.options, label=role)
    task.early_stopping.outlives_sigterm = True
    rows = [sample for sample in task.dataset if not start.rows or sample.id in start.rows]
    if not rows:
        raise MrcrError("The other side has no answered row of those lengths. Give other --bins.")
    shortest = min(rows, key=lambda sample: sample.metadata["prompt_tokens"])
    arguments = {"sample_id": shortest.id, "epochs": start.epochs, **start.config.model_dump(exclude_none=True)}
    model = replace(model, config=start.config)
    logs = []
    with redirect_stdout(sys.stderr), errors_of_inspect():
        logs = eval(task, model.load(), log_dir=folder, display="none", **arguments)
    if not logs or logs[0].status == "cancelled":
        raise KeyboardInterrupt
    errors = [sample.error.message for sample in logs[0].samples or [] if sample.error]
    if logs[0].error:
        raise MrcrError(f"The {role}'s first row failed. {errors[0] if errors else logs[0].error.message}")


def _new_start(needles: int | None, bins: Sequence[Bin], data: str | None, set_folder: str) -> FirstRun:
    options = {"needles": needles, "bins": [bin.label for bin in bins], "data": data, "slim_log": True}
    if data is not None:
        return FirstRun(task_for(data), options)
    path = gate_set(Path(set_folder), needles or DEFAULT_NEEDLES, span_label(bins[0], bins[-1]))
    return FirstRun(OPENAI_TASK, options | {"data": str(path)})


def _start_like(run: Run, role: str, bins: Sequence[Bin], data: str | None, set_folder: str) -> FirstRun:
    generation, protocol = _settings_to_repeat(run, role), run.settings.measurement.lab_protocol
    options, _ = find_set(run, role, bins or run.selected_bins or run.in_source, data, set_folder)
    generation.pop("merge_user_turns", None)  # an option of the task, and not of the model
    if run.settings.has_joined_turns:
        options["merge_user_turns"] = True
    try:
        config = GenerateConfig(**generation)
    except ValidationError as error:
        raise MrcrError(f"The {role}'s {error.errors()[0]['loc'][0]} is not valid. {_LONGER_WAY}") from error
    answered = frozenset(run.rows_with(Status.SCORED))
    return FirstRun(protocol.task, options | {"slim_log": True}, config, run.epochs, answered)


def _settings_to_repeat(run: Run, role: str) -> dict[str, Any]:
    """The run's generation settings. A run with any other setting is refused, since it can't be repeated."""
    settings = run.logged_settings
    if settings.is_imported or not run.has_settings:
        raise MrcrError(f"The {role}'s settings are missing or unreadable, so they can't be repeated. {_LONGER_WAY}")
    known = {"merge_user_turns", *GenerateConfig.model_fields} - TRANSPORT_CONFIG
    others = [name for name, value in settings.generation.items() if name not in known or is_incomplete(str(value))]
    others += [f"-M {name}" for name in settings.model_args]
    if others:
        raise MrcrError(f"The {role} ran with {', '.join(others)}, which an address can't be given. {_LONGER_WAY}")
    return dict(settings.generation)
