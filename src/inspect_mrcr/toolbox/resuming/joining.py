"""Leaves a run as one log, once a resume has added its rows in another.

The run's own file is replaced first, and the others are deleted after it. The ledger counts copies of a sample once,
so wherever this is stopped, the logs that are left hold the same results, and the next resume joins them.
"""

from contextlib import suppress

from fsspec.core import url_to_fs
from inspect_ai.log import write_log_dir_manifest

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.runtime.inspect_adapter.joined_log import write_joined_log
from inspect_mrcr.toolbox.ledger.gathering import linked
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.places import folder_of
from inspect_mrcr.toolbox.ledger.records import Log
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.joined_header import Part, joined_header, joined_samples
from inspect_mrcr.toolbox.resuming.locks import Locks
from inspect_mrcr.toolbox.resuming.own_files import MENDED, may_be_deleted, own_logs, starts_of, stem_of


def join_logs(run: Run, locks: Locks) -> Run:
    """Returns the run as its logs now have it. Each part of a sweep that was split by length keeps its own log."""
    locations = [log.location for log in run.all_logs]
    if not (run.can_be_rebuilt and locks.is_writable(run) and _parts_to_join(run)):
        return run
    run = _read_again(run, locations)  # the user may have edited a log while rows were being sent
    parts = _parts_to_join(run)
    try:
        for part in parts:
            _write(part)
        deleted = {log.location for part in parts for log in part.replaces} - {part.base.location for part in parts}
        _tidy(parts, deleted)
    except OSError as error:
        raise MrcrError(
            f"The logs of {run.name} could not be joined into one: {error.strerror or error}. No row is lost, and "
            "`mrcr report` reads them all. Mend the cause, and `mrcr resume` joins them."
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
    shown = ", ".join(f"{name} {figures[name].value:.3f}" for name in ("overall", "mean") if name in figures)
    notify(f"{part.run.name}: all {len(part.rows):,} rows are in {part.base.location} ({shown or 'no scores'}).")


def _parts_to_join(run: Run) -> list[Part]:
    logs, starts = own_logs(run), starts_of(run)
    groups = linked(starts, lambda one, other: one.task_id == other.task_id or bool(_bins(one) & _bins(other)))
    resumes = [log for log in logs if log not in starts and may_be_deleted(log, beside=starts)]
    parts = []
    for group in groups:
        bins = set().union(*map(_bins, group))
        if group is groups[-1]:  # it gets the bins that a resume has added
            bins |= set(run.in_source).difference(*map(_bins, starts))
        base = _latest_try(group)
        others = [log for log in group if log is not base and may_be_deleted(log, beside=[base])]
        added = [log for log in resumes if _bins(log) & bins]
        if added or any(log.task_id == base.task_id for log in others):
            parts.append(Part(run, bins, base, replaces=[base, *others, *added]))
    return parts


def _bins(log: Log) -> set[Bin]:
    return {bin_of_id(row) for row, _ in log.to_send}


def _latest_try(logs: list[Log]) -> Log:
    """Of the first log's task. It is the file that Inspect wrote, and not a recovered or graded copy of that."""
    eval_id = next(log.eval_id for log in reversed(logs) if log.task_id == logs[0].task_id)
    return min((log for log in logs if log.eval_id == eval_id), key=lambda log: len(log.location))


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
