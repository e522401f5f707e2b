"""A run's data, found again and checked against what its logs recorded."""

from pathlib import Path
from typing import Any, NamedTuple

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.loading import SelectedRows, rows_for
from inspect_mrcr.earlier_releases import folders_in
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.protocols import PROTOCOLS
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.parts import Part, parts_of
from inspect_mrcr.trust.demands import found_in
from inspect_mrcr.trust.own_runs import own_run


class RunSource(NamedTuple):
    options: dict[str, Any]
    """The task options that select these rows."""
    rows: SelectedRows


def likely_folders_of(part: Part) -> list[Path]:
    """What a relative path in the log may be relative to. Only the user's own runs are known, and logs are moved."""
    task_ids = [part.base.task_id, *sorted(part.run.task_ids)]
    known = [folder for task_id in task_ids for folder in own_run(task_id).folders]
    known += folders_in(part.first_header.eval.metadata)
    above_log = [] if "://" in part.home else Path(part.base.location).parents
    return list(dict.fromkeys([*map(Path, known), Path.cwd(), *above_log]))


def logged_data(run: Run) -> str | None:
    """The task's `data` option, with a relative path found again."""
    part = parts_of(run)[-1]
    if (typed := part.task_args.get("data")) is None:
        return None
    data = as_typed(typed)
    return data if data.lower() == "demo" else str(found_in(likely_folders_of(part), data))


def load_source(run: Run, changes: Changes, bins: set[Bin] | None) -> RunSource:
    """Loads all the rows of these bins, or of every bin if that is None."""
    record, cure = run.logs[-1].record, "Say where that data is now with -T data=."
    data = changes.task_args["data"] if "data" in changes.task_args else logged_data(run)
    options: dict[str, Any] = {"needles": record.needles, "data": data, "bins": "all"}
    if bins is not None:
        options["bins"] = [bin.label for bin in sorted(bins)]
    if "protocol" not in PROTOCOLS[record.protocol].refuses:
        revision = parts_of(run)[-1].task_args.get("revision")
        options |= {"protocol": record.protocol, "revision": revision, "max_words": "none"}
    try:
        rows = rows_for(PROTOCOLS[record.protocol].task, **options)
    except MrcrError as error:
        raise MrcrError(f"The data of {run.name} could not be loaded. {error.message} {cure}") from error

    found = rows.store.provenance
    for logged in (log.record for log in run.logs):
        # DeepMind's set is a file for each band, and a run's logs may each have had other bands.
        same_files = all(found.files.get(name, sha256) == sha256 for name, sha256 in logged.files.items())
        is_same_set = same_files and (found.dataset, found.revision) == (logged.dataset, logged.revision)
        if not (is_same_set or found.sha256 == logged.sha256):
            raise MrcrError(f"{data} is not the data that {run.name} ran on: its content differs. {cure}")
    return RunSource(options, rows)
