"""Finds results that were paid for and can't be read yet: in a damaged log, after a kill, or with no grade."""

import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from inspect_ai.log import RecoveryNotAvailable, recover_eval_log

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import folder_of, replacing
from inspect_mrcr._util.log_archive import mend_archive
from inspect_mrcr.batches.record import FOLDER, read_records
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.names import runs_called
from inspect_mrcr.toolbox.ledger.places import Logs, find_logs, nearest_plain_folder, tables_and_logs
from inspect_mrcr.toolbox.ledger.reading import read_ledger
from inspect_mrcr.toolbox.ledger.records import Log, Skipped, Status
from inspect_mrcr.toolbox.ledger.retry_notes import notes_without_logs, retry_folder_of
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.grading import add_grades
from inspect_mrcr.toolbox.resuming.parts import parts_of, spare_logs
from inspect_mrcr.trust.own_runs import is_running


@dataclass
class Recovery:
    scratch: Path
    is_dry_run: bool = False
    """Nothing is written outside `scratch`."""
    force: bool = False
    """A run that was never closed is taken to be dead, unless it is seen to be alive."""
    doubts: list[str] = field(default_factory=list)
    """Why rows that seem to have no result may have been paid for."""

    def runs_in(self, logs: Logs, name: str | None = None) -> list[Run]:
        if tables := tables_and_logs(logs).tables:
            raise MrcrError(f"{tables[0]} is a saved table, which can't be given more rows. Give the logs of its run.")
        given = find_logs(logs)
        # Without the logs beside a file, the rows of an earlier retry would be bought again.
        folders = {folder_of(location) for location in given if not retry_folder_of(location)}
        beside = sorted(set(find_logs(sorted(folders), recursive=False)) - set(given))
        for note in (note for folder in sorted(folders) for note in notes_without_logs(folder)):
            self.doubts.append(f"{note} lists rows of a log that was renamed or moved. Do the same to it.")
        for skipped in read_logs([*given, *beside])[1]:
            if skipped.may_hold_results:
                (given if skipped.location in given else beside).extend(self._mend(skipped))

        runs = _read(given or logs, beside, name, is_first=True)
        if recovered := [location for run in runs for log in _killed(run) for location in self._recover(log, run)]:
            runs = _read(given := given + recovered, beside, name)
        if not self.is_dry_run and (ungraded := [each for run in runs for each in _ungraded(run)]):
            for location, keys in ungraded:
                add_grades(location, keys)
            runs = _read(given, beside, name)
        self.doubts += [run.gap for run in runs if run.gap]
        self.doubts += filter(None, map(_unrecorded_batches, runs))
        return runs

    def _mend(self, skipped: Skipped) -> list[str]:
        """Puts what can be read of a log in its place. Until that is allowed, it returns a copy."""
        damaged, mended = Path(skipped.location), self.scratch / f"{uuid.uuid4().hex}.eval"
        logs: list[Log] = []
        if skipped.is_damaged and damaged.suffix == ".eval" and damaged.is_file():
            mend_archive(damaged, mended)
            logs, _ = read_logs(mended)
        if not logs:
            self.doubts.append(f"{skipped.location} may hold results, but {skipped.reason}")
            return []
        if logs[0].is_open:
            self.doubts.append(f"{damaged} is cut off, and may have held more than can be read.")
        if self.is_dry_run or (logs[0].is_open and not self.force):
            return [logs[0].location]
        shutil.copyfile(damaged, f"{damaged}.damaged")
        with replacing(damaged) as whole:
            shutil.move(mended, whole)
        notify(f"{damaged} was damaged. It has been mended, and the old file is kept as {damaged.name}.damaged.")
        return []

    def _recover(self, log: Log, run: Run) -> list[str]:
        """A killed run's last rows are only in Inspect's live buffer. This writes a log that has them too."""
        if Path(log.location).parent == self.scratch:  # it is a damaged log's copy
            return []
        still_going = MrcrError(f"The run that writes {log.location} is still going. Wait for it, or stop it.")
        is_alive = is_running(Path(retry_folder_of(log.location) or log.eval_id).name)
        if is_alive:
            raise still_going
        # Whoever retried it has already decided that it was dead.
        later = [other for other in run.all_logs if other.age > log.age and other.eval_id != log.eval_id]
        was_retried = any(log.task_id in (other.task_id, *other.continues) for other in later)
        if is_alive is None and not (self.force or was_retried):
            self.doubts.append(f"{log.location} was never closed, and its run may still be going on another machine.")
            return []
        home = folder_of(log.location)
        folder = self.scratch if self.is_dry_run else nearest_plain_folder(home)
        output = None if folder == home else f"{folder}/{Path(log.location).stem}-recovered.eval"
        try:
            copy = recover_eval_log(
                log.location, output, cleanup=not output, allow_no_buffer=True, untrusted_metrics="warn"
            )
        except RecoveryNotAvailable as error:
            if "still running" in str(error):
                raise still_going from error
        except ValueError:  # Inspect reads every log in the folder first
            self.doubts.append(f"The last rows of {log.location} can't be recovered beside a damaged log. Move that.")
        else:
            if output and not self.is_dry_run:
                return find_logs(shutil.move(output, f"{home}/{Path(output).name}"))
            return find_logs(copy.location)
        return []


def _read(given: Logs, beside: list[str], name: str | None, is_first: bool = False) -> list[Run]:
    ledger = read_ledger(given, beside)
    runs = [run for run in ledger.runs if any(log.location not in beside for log in run.all_logs)]
    if not runs:
        raise MrcrError("\n".join([*ledger.notes, "None of those is an MRCR log. Give the --log-dir of a run."]))
    if is_first:
        notify(*replace(ledger, skipped=[each for each in ledger.skipped if not each.may_hold_results]).passed_over)
    return runs_called(name, runs, "--line") if name else runs


def _killed(run: Run) -> list[Log]:
    closed = {log.eval_id for log in run.logs if not log.is_open}
    return [log for log in run.logs if log.is_open and log.eval_id not in closed]


def _ungraded(run: Run) -> Iterator[tuple[str, set[Key]]]:
    """A user's copy is never graded, and a killed log only as its recovered copy."""
    keys = run.keys_with(Status.UNGRADED)
    logs = [*(part.base for part in parts_of(run)), *spare_logs(run)] if keys else []
    for log in logs:
        in_log = keys & {result.key for result in log.results if result.status is Status.UNGRADED}
        if in_log and not log.is_open:
            yield log.location, in_log


def _unrecorded_batches(run: Run) -> str | None:
    latest = [log for log in run.logs if log.eval_id == run.logs[-1].eval_id]  # a killed log has a recovered copy
    was_stopped = any(log.is_batched and log.was_stopped for log in latest)
    if not (was_stopped and run.lacking) or read_records(run.folders, run.task_ids):
        return None
    return (
        f"{run.name} was stopped while it sent batches, and no record of them is in {run.folders[0]}/{FOLDER}. Put "
        "that folder back if you have it. Otherwise cancel any batch that is running, in the provider's console."
    )
