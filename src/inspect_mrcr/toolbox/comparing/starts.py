"""The set and the settings on which an address is run: the gate's own, or those of the other side."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inspect_ai.model import GenerateConfig
from pydantic import ValidationError

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import is_incomplete
from inspect_mrcr.data.sources.labs import task_for
from inspect_mrcr.rules.bins import Bin, span_label
from inspect_mrcr.rules.protocols import OPENAI_TASK
from inspect_mrcr.runtime.providers.table import MERGE_USER_TURNS, TRANSPORT_CONFIG, provider_of
from inspect_mrcr.toolbox.finding_sets import find_set
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.synthesis.gate_set import gate_set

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
    generation, protocol = _settings_to_repeat(run, role), run.settings.measurement.lab_protocol
    options, _ = find_set(run, role, bins or run.selected_bins or run.in_source, data, set_folder)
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
    others = [name for name, value in settings.generation.items() if name not in known or is_incomplete(str(value))]
    others += [f"-M {name}" for name in settings.model_args]
    if others:
        raise MrcrError(f"The {role} ran with {', '.join(others)}, which an address can't be given. {_LONGER_WAY}")
    return dict(settings.generation)
