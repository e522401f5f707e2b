"""Leaves a run as one log, once a resume has added its rows in another.

The run's own file is replaced first, and the others are deleted after it. The ledger counts copies of a sample once,
so wherever this is stopped, the logs that are left hold the same results, and the next resume joins them.
"""

import math
from contextlib import suppress

from fsspec.core import url_to_fs
from inspect_ai.log import write_log_dir_manifest

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.places import MENDED, folder_of
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.joined_contents import joined_header, joined_samples
from inspect_mrcr.toolbox.resuming.joined_log import write_joined_log
from inspect_mrcr.toolbox.resuming.locks import Locks
from inspect_mrcr.toolbox.resuming.own_files import stem_of
from inspect_mrcr.toolbox.resuming.parts import Part, parts_to_join


def join_logs(run: Run, locks: Locks) -> Run:
    """Returns the run as its logs now have it. Each part of a sweep that was split by length keeps its own log."""
    locations = [log.location for log in run.all_logs]
    if not (run.can_be_rebuilt and locks.is_writable(run) and parts_to_join(run)):
        return run
    run = _read_again(run, locations)  # the user may have edited a log while rows were being sent
    parts = parts_to_join(run)
    try:
        for part in parts:
            _write(part)
        deleted = {log.location for part in parts for log in part.replaces} - {part.base.location for part in parts}
        _tidy(parts, deleted)
    except OSError as error:
        raise MrcrError(
            f"The logs of {run.name} could not be joined into one: {error.strerror or error}. No row is lost, and "
            "`mrcr report` reads them all. Fix the cause, and `mrcr resume` joins them."
        ) from error
    return _read_again(run, sorted(set(locations) - deleted))


def _read_again(run: Run, locations: list[str]) -> Run:
    logs, skipped = read_logs(locations)
    if skipped:
        raise MrcrError(f"The logs of {run.name} could not be joined into one. {skipped[0]}")
    return Run.of(logs).named_as(run)


def _write(part: Part) -> None:
    samples = joined_samples(part)
    header = joined_header(part, samples)
    write_joined_log(part.base.location, header, samples)
    figures = header.results.scores[0].metrics if header.results and header.results.scores else {}
    has_scores = "mean" in figures and not math.isnan(figures["mean"].value)
    shown = ", ".join(f"{name} {figures[name].value:.3f}" for name in ("overall", "mean") if name in figures)
    result = f"{len(part.rows):,} rows ({shown if has_scores else 'no scores'})"
    notify(f"{part.run.name} is now one log of {result}: {part.base.location}")


def _tidy(parts: list[Part], deleted: set[str]) -> None:
    for location in sorted(deleted):
        system, path = url_to_fs(location)
        system.rm_file(path)
    # A damaged file may hold more than could be read, so it is only put where Inspect doesn't list it.
    for location in {log.location for part in parts for log in part.replaces}:
        if location.endswith(f"{MENDED}.eval"):
            system, path = url_to_fs(f"{stem_of(location)}.eval")
            with suppress(FileNotFoundError):
                system.mv(path, f"{path}.damaged")
    for folder in {folder_of(part.base.location) for part in parts}:
        system, path = url_to_fs(f"{folder}/logs.json")  # `eval-set` keeps a list of its logs there
        if system.exists(path):
            write_log_dir_manifest(folder)
