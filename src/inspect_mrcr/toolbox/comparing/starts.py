"""The set and the settings on which an address is run: the gate's own, or those of the other side."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inspect_ai.model import GenerateConfig
from pydantic import ValidationError

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import file_sha256
from inspect_mrcr._util.redaction import REDACTED, has_hidden_part
from inspect_mrcr.data.loading import rows_for
from inspect_mrcr.data.sources.labs import task_for
from inspect_mrcr.rules.bins import Bin, span_label
from inspect_mrcr.rules.protocols import DEEPMIND_DATASET, DEMO_DATASET, OPENAI_DATASET, OPENAI_TASK
from inspect_mrcr.runtime.providers.table import MERGE_USER_TURNS, TRANSPORT_CONFIG, provider_of
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.run_source import latest_header, logged_data
from inspect_mrcr.toolbox.synthesis.gate_set import gate_set, lengths_of_gate_set

USUAL_NEEDLES = 8
_LONGER_WAY = "Start this side with `inspect eval ... --limit 1`, and compare its logs."


@dataclass(frozen=True)
class Start:
    task: str
    options: dict[str, Any]
    config: GenerateConfig = field(default_factory=GenerateConfig)
    epochs: int = 1
    rows: frozenset[str] = frozenset()
    """Those that the other side has answered."""


def new_start(needles: int | None, bins: Sequence[Bin], data: str | None, set_folder: str) -> Start:
    options = {"needles": needles, "bins": [bin.label for bin in bins], "data": data, "slim_log": True}
    if data is not None:
        return Start(task_for(data), options)
    path = gate_set(Path(set_folder), needles or USUAL_NEEDLES, span_label(bins[0], bins[-1]))
    return Start(OPENAI_TASK, options | {"data": str(path)})


def start_like(run: Run, role: str, bins: Sequence[Bin], data: str | None, set_folder: str) -> Start:
    measured, generation = run.settings.measurement, _settings_to_repeat(run, role)
    protocol = measured.lab_protocol
    labels = [bin.label for bin in bins or sorted(run.selected_bins or run.in_source)]
    options = {"needles": measured.needles, "bins": labels, "data": data or _data_of(run, role, set_folder)}
    if protocol.task == OPENAI_TASK:
        options["protocol"] = protocol.name
    if measured.dataset == OPENAI_DATASET:
        options["revision"] = measured.revision
    found = rows_for(protocol.task, **options).store.provenance
    if (found.dataset, found.revision) != (measured.dataset, measured.revision):
        name = options["data"] or found.dataset
        raise MrcrError(f"{name} is not the set that the {role} ran on. Give that with --data.")

    merges = generation.pop("merge_user_turns", False) or provider_of(run.settings.model) in MERGE_USER_TURNS
    if merges and protocol.task == OPENAI_TASK:
        options["merge_user_turns"] = True
    try:
        config = GenerateConfig(**generation)
    except ValidationError as error:
        raise MrcrError(f"The {role}'s {error.errors()[0]['loc'][0]} is not valid. {_LONGER_WAY}") from error
    answered = frozenset(run.rows_with(Status.SCORED))
    return Start(protocol.task, options | {"slim_log": True}, config, run.epochs, answered)


def _settings_to_repeat(run: Run, role: str) -> dict[str, Any]:
    """Its generation settings. Whatever else shaped its answers is refused, since leaving it out would be a guess."""
    settings = run.logged_settings
    if settings.is_imported or not run.has_settings:
        raise MrcrError(f"The {role}'s settings are missing or unreadable, so they can't be repeated. {_LONGER_WAY}")
    known = {"merge_user_turns", *GenerateConfig.model_fields} - TRANSPORT_CONFIG
    others = [name for name, value in settings.generation.items() if name not in known or _is_hidden(str(value))]
    others += [f"-M {name}" for name in settings.model_args]
    if others:
        raise MrcrError(f"The {role} ran with {', '.join(others)}, which an address can't be given. {_LONGER_WAY}")
    return dict(settings.generation)


def _is_hidden(value: str) -> bool:
    return REDACTED in value or has_hidden_part(value)


def _data_of(run: Run, role: str, set_folder: str) -> str | None:
    """None stands for the published set."""
    measured = run.settings.measurement
    logged = logged_data(run, latest_header(run.logs[-1]).eval) if run.can_be_rebuilt else None
    lengths = lengths_of_gate_set(measured.revision)
    if lengths and not (logged and Path(logged).exists()):
        return str(gate_set(Path(set_folder), measured.needles, lengths))
    if logged or measured.dataset in (OPENAI_DATASET, DEEPMIND_DATASET):
        return logged
    if measured.dataset == DEMO_DATASET:
        return "demo"
    # A table doesn't say where its set is, but a custom set's revision is the start of its file's hash.
    for folder in {Path(), run.saved.path.parent if run.saved else Path()}:
        for path in sorted(folder.glob("*.parquet")):
            if file_sha256(path).startswith(measured.revision):
                return str(path)
    raise MrcrError(f"The {role} ran on a custom set that is not in this folder. Give it with --data.")
