"""A side that is given as a server's address. It is started as a new run of one row, which a top-up then adds to."""

import sys
import uuid
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import anyio
from inspect_ai import eval

import inspect_mrcr.tasks as tasks
from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import clean_address, clean_text
from inspect_mrcr.options.values import Typed, parse_whole_bins
from inspect_mrcr.rules.bins import Bin, K, bins_between
from inspect_mrcr.runtime.providers.model_facts import same_for_one_server
from inspect_mrcr.runtime.providers.servers.address import Address, proxy_advice
from inspect_mrcr.runtime.providers.servers.discovery import find_server, model_names
from inspect_mrcr.runtime.providers.servers.keys import ADDRESS_ACCOUNT, KEY_VARIABLE, server_key
from inspect_mrcr.toolbox.analysis.aggregates import range_label
from inspect_mrcr.toolbox.comparing.sides import read_side
from inspect_mrcr.toolbox.comparing.starts import Start, new_start, start_like
from inspect_mrcr.toolbox.ledger.places import Logs
from inspect_mrcr.toolbox.resuming.arguments import ModelSpec
from inspect_mrcr.toolbox.resuming.sending import logs_of

LOG_DIR = "logs/gate"
USUAL_BINS = bins_between(4 * K, 128 * K)


@dataclass(frozen=True)
class AddressOptions:
    """The flags that apply only to an address."""

    model: Sequence[str]
    data: str | Path | None
    bins: Typed
    log_dir: str | Path | None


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
        starts = [new_start(count, bins, data, set_folder) for count in counts]
        starts = starts or [new_start(None, bins, data, set_folder)]
    else:
        [role] = sides.keys() - models.keys()
        other = read_side(sides[role], role, to_top_up=False)
        runs = [run for count, run in other.runs.items() if count in counts or not counts]
        if not runs:
            raise MrcrError(f"The {role} has the needle counts {sorted(other.runs)}. Give --needles from those.")
        starts = [start_like(run, role, bins, data, set_folder) for run in runs]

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
    """One name serves for both addresses, though a server that has just one model needs none."""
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
    if names := anyio.run(model_names, Address(address, server_key())):
        return names
    raise MrcrError(
        f"{clean_address(address)}/models lists no model. Check that the server is up and speaks OpenAI's API. If it "
        f"wants a key, put that in {KEY_VARIABLE}. {proxy_advice(address)}".strip()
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


def _run_first_row(start: Start, model: ModelSpec, role: str, folder: str) -> None:
    notify(f"Starting the {role} in {folder}.")
    task = getattr(tasks, start.task)(**start.options, label=role)
    rows = [sample for sample in task.dataset if not start.rows or sample.id in start.rows]
    if not rows:
        raise MrcrError("The other side has no answered row of those lengths. Give other --bins.")
    shortest = min(rows, key=lambda sample: sample.metadata["prompt_tokens"])
    arguments = {"sample_id": shortest.id, "epochs": start.epochs, **start.config.model_dump(exclude_none=True)}
    model = replace(model, config=start.config)
    with redirect_stdout(sys.stderr):
        logs = logs_of(lambda: eval(task, model.load(), log_dir=folder, display="none", **arguments))
    if not logs or logs[0].status == "cancelled":
        raise KeyboardInterrupt
    errors = [sample.error.message for sample in logs[0].samples or [] if sample.error]
    if logs[0].error:
        raise MrcrError(f"The {role}'s first row failed. {errors[0] if errors else logs[0].error.message}")
