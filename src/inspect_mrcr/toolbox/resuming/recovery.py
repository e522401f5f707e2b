"""Finds results that were paid for and can't be read yet: after a kill, in a damaged log, or with no grade."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from inspect_ai import score
from inspect_ai.log import read_eval_log, write_eval_log

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import replacing
from inspect_mrcr._util.log_archive import mend_archive
from inspect_mrcr.batches.record import FOLDER, read_records
from inspect_mrcr.outcome_scorer import mrcr_outcome
from inspect_mrcr.providers.table import provider_facts
from inspect_mrcr.scorer import mrcr_scorer
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.names import runs_called
from inspect_mrcr.toolbox.ledger.places import (
    Logs,
    find_logs,
    folder_of,
    listed_places,
    mended_copy_of,
    tables_and_logs,
)
from inspect_mrcr.toolbox.ledger.reading import Ledger, read_ledger
from inspect_mrcr.toolbox.ledger.records import Log, Skipped, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.joined_log import recover_killed
from inspect_mrcr.toolbox.resuming.own_files import GRADED, folders_of, home_of
from inspect_mrcr.trust.own_runs import is_running


class LogRecovery:
    """Writes those results to new logs, beside the old ones or else in `scratch`."""

    def __init__(self, scratch: Path | None, force: bool = False) -> None:
        """With `force`, a run that was never closed is taken to be dead, unless it is seen to be alive."""
        self._scratch = scratch
        self._force = force
        self.written: list[str] = []
        self.doubts: list[str] = []
        """Why rows that seem to have no result may have been paid for."""

    def mend(self, skipped: Skipped) -> str | None:
        """Returns the readable copy of a log that has lost its end, if one can be made."""
        damaged = Path(skipped.location)
        mended = (self._scratch or damaged.parent) / mended_copy_of(damaged.name)
        if damaged.is_file() and damaged.suffix == ".eval" and skipped.is_damaged and not mended.exists():
            with replacing(mended) as scratch:
                mend_archive(damaged, scratch)
        logs = read_logs(mended)[0] if mended.exists() else []
        if not logs:
            with suppress(OSError):
                mended.unlink()
            self.doubts.append(f"{skipped.location} may hold results, but {skipped.reason}")
            return None
        if logs[0].is_open:
            self.doubts.append(f"{damaged} is cut off. Its complete rows were recovered, but it may have held more.")
        notify(f"{damaged} is damaged, so what it holds was copied to {mended.name}.")
        self.written.append(logs[0].location)  # as the ledger spells it, which on Windows is not as `Path` does
        return logs[0].location

    def recover(self, run: Run) -> None:
        """A killed run's last rows are only in Inspect's live buffer."""
        closed = {log.eval_id for log in run.logs if not log.is_open}
        for log in run.logs:
            if log.is_open and log.eval_id not in closed and log.location not in self.written:
                self._recover(log, run)

    def _recover(self, log: Log, run: Run) -> None:
        still_going = MrcrError(f"The run that writes {log.location} is still going. Wait for it, or stop it.")
        is_alive = is_running(log.eval_id)
        if is_alive:
            raise still_going
        if is_alive is None and not (self._force or _was_taken_over(log, run)):
            self.doubts.append(f"{log.location} was never closed, and its run may still be going on another machine.")
            return
        output = str(self._scratch / f"recovered-{Path(log.location).name}") if self._scratch else None
        try:
            self.written += find_logs(recover_killed(log.location, output, still_going))
        except ValueError:  # Inspect reads every log in the folder first
            self.doubts.append(f"The last rows of {log.location} can't be recovered beside a damaged log. Move that.")

    def grade(self, run: Run) -> None:
        if self._scratch:  # a dry run counts ungraded replies as paid for, and needs no grades
            return
        scorers = [mrcr_scorer(), mrcr_outcome()]
        for location in sorted({result.log for result in run.results.values() if result.status is Status.UNGRADED}):
            notify(f"Grading the replies in {location}.")
            stem, _, suffix = location.rpartition(".")
            log = read_eval_log(location)
            roles, log.eval.model_roles = log.eval.model_roles, None  # Inspect would start each role's model
            graded = score(log, scorers, action="append", model="mrcr/oracle", copy=False)
            graded.eval.model_roles = roles
            copy = f"{stem}{GRADED}.{suffix}"
            write_eval_log(graded, copy)
            self.written.append(copy)


def recovered_runs(logs: Logs, recovery: LogRecovery, name: str | None = None) -> list[Run]:
    if tables := tables_and_logs(logs).tables:
        raise MrcrError(f"{tables[0]} is a saved table, which can't be given more rows. Give the logs of its run.")
    given = find_logs(logs)
    # Without the logs beside a file, the rows of an earlier resume would be bought again.
    beside = find_logs(sorted({folder_of(location) for location in given}), recursive=False)
    bystanders = sorted(set(beside) - set(given))

    def read() -> tuple[list[Run], Ledger]:
        ledger = read_ledger([*listed_places(logs), *recovery.written], bystanders)
        runs = [run for run in ledger.runs if any(log.location in given for log in run.all_logs)]
        if not runs:
            raise MrcrError("\n".join([*ledger.notes, "None of those is an MRCR log. Give the --log-dir of a run."]))
        return runs_called(name, runs, "--line") if name else runs, ledger

    for skipped in read_logs([*given, *bystanders])[1]:
        if skipped.may_hold_results and (mended := recovery.mend(skipped)) and skipped.location in given:
            given.append(mended)
    runs, ledger = read()
    harmless = [skipped for skipped in ledger.skipped if not skipped.may_hold_results]
    notify(*replace(ledger, skipped=harmless).passed_over)
    for step in (recovery.recover, recovery.grade):
        written = len(recovery.written)
        for run in runs:
            step(run)
        if len(recovery.written) > written:
            runs, _ = read()
    recovery.doubts += [run.gap for run in runs if run.gap]
    recovery.doubts += [_unrecorded_batch(run) for run in runs if _may_have_unrecorded_batch(run)]
    return runs


def _may_have_unrecorded_batch(run: Run) -> bool:
    if not (run.lacking and run.can_be_rebuilt and provider_facts(run.settings.model).has_batches):
        return False
    latest = [log for log in run.logs if log.eval_id == run.logs[-1].eval_id]  # a killed log has a recovered copy
    if not any(log.is_batched and log.was_stopped for log in latest):
        return False
    return not read_records(folders_of(run), run.task_ids)


def _unrecorded_batch(run: Run) -> str:
    return (
        f"{run.name} was stopped while it sent batches, and no record of them is in {home_of(run)}/{FOLDER}. Put "
        "that folder back if you have it. Otherwise cancel any batch that is running, in the provider's console."
    )


def _was_taken_over(log: Log, run: Run) -> bool:
    """Whoever retried or resumed it has already decided that it was dead."""
    later = [other for other in run.logs if other.age > log.age and other.eval_id != log.eval_id]
    return any(log.task_id in (other.task_id, *other.continues) for other in later)
