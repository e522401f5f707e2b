"""The user's own copy of the set that a run was on."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inspect_mrcr._util.console import printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import file_sha256
from inspect_mrcr.data.loading import SelectedRows, rows_for
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.protocols import DEEPMIND_DATASET, DEMO_DATASET, OPENAI_DATASET, OPENAI_TASK
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.source import logged_data
from inspect_mrcr.toolbox.synthesis.gate_set import gate_set, lengths_of_gate_set


def find_set(
    run: Run, role: str, bins: Iterable[Bin], data: str | None, set_folder: str
) -> tuple[dict[str, Any], SelectedRows]:
    """The task options that load the run's set, and its rows.

    `role` is what errors call the run. A set that `mrcr compare` made is made again in `set_folder`, if need be.
    """
    measured = run.settings.measurement
    protocol = measured.lab_protocol
    labels = [bin.label for bin in sorted(bins)]
    options = {"needles": measured.needles, "bins": labels, "data": data or _data_of(run, role, set_folder)}
    if protocol.task == OPENAI_TASK:
        options["protocol"] = protocol.name
    if measured.dataset == OPENAI_DATASET:
        options["revision"] = measured.revision
    rows = rows_for(protocol.task, **options)
    found = rows.store.provenance
    if (found.dataset, found.revision) != (measured.dataset, measured.revision):
        name = options["data"] or found.dataset
        theirs = f"{measured.dataset}, revision {measured.revision}"
        raise MrcrError(printable(f"{name} is not the set that the {role} ran on ({theirs}). Give that with --data."))
    return options, rows


def _data_of(run: Run, role: str, set_folder: str) -> str | None:
    """None stands for the published set."""
    measured = run.settings.measurement
    logged = logged_data(run) if run.is_of_our_task else None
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
