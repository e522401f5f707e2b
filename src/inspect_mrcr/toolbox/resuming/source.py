"""A run's data, found again and checked against what its logs recorded."""

from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.loading import SelectedRows, rows_for
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.protocols import PROTOCOLS, LabProtocol
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.parts import parts_of
from inspect_mrcr.trust.demands import found_in


def logged_data(run: Run) -> str | None:
    """The task's `data` option, with a relative path found again."""
    part = parts_of(run)[-1]
    if (typed := part.task_args.get("data")) is None:
        return None
    data = as_typed(typed)
    return data if data.lower() == "demo" else str(found_in(part.likely_folders, data))


def whole_bins(bins: set[Bin] | None, protocol: LabProtocol) -> dict[str, Any]:
    """The task options that select all the rows of these bins, or of every bin if that is None."""
    labels = "all" if bins is None else [bin.label for bin in sorted(bins)]
    options = {"bins": labels, "per_bin": None, "max_row_tokens": None, "max_words": "none"}
    return {name: value for name, value in options.items() if name not in protocol.refuses}


def load_source(run: Run, changes: Changes, bins: set[Bin] | None) -> SelectedRows:
    record, cure = run.logs[-1].record, "Say where that data is now with -T data=."
    data = changes.task_args["data"] if "data" in changes.task_args else logged_data(run)
    protocol = PROTOCOLS[record.protocol]
    options = whole_bins(bins, protocol)
    if "protocol" not in protocol.refuses:
        options |= {"protocol": protocol.name, "revision": parts_of(run)[-1].task_args.get("revision")}
    try:
        rows = rows_for(protocol.task, needles=record.needles, data=data, **options)
    except MrcrError as error:
        raise MrcrError(f"The data of {run.name} could not be loaded. {error.message} {cure}") from error

    found = rows.store.provenance
    for logged in (log.record for log in run.logs):
        # DeepMind's set is a file for each band, and a run's logs may each have had other bands.
        same_files = all(found.files.get(name, sha256) == sha256 for name, sha256 in logged.files.items())
        is_same_set = same_files and (found.dataset, found.revision) == (logged.dataset, logged.revision)
        if not (is_same_set or found.sha256 == logged.sha256):
            raise MrcrError(f"{data} is not the data that {run.name} ran on: its content differs. {cure}")
    return rows
