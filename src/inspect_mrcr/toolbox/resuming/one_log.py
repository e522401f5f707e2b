"""Puts a retry's log in the place of the run's own.

That file is replaced first, and the other logs are deleted after it. The ledger counts copies of a sample once, so
wherever this is stopped, the logs that are left hold the same results.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fsspec.core import url_to_fs
from inspect_ai.log import EvalLog, read_eval_log, write_eval_log, write_log_dir_manifest

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import (
    delete_anywhere,
    exists_anywhere,
    remove_abandoned,
    replacing_anywhere,
    stamp_of,
    writing_errors,
)
from inspect_mrcr._util.log_archive import SampleCopy, copy_samples, read_summaries
from inspect_mrcr.log_schema import by_row
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.records import Log, Status
from inspect_mrcr.toolbox.ledger.retry_notes import forget_retries
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.header import as_first_command, resume_record
from inspect_mrcr.toolbox.resuming.parts import is_superseded, parts_of, spare_logs
from inspect_mrcr.toolbox.resuming.plan import Retry

NOTHING_LOST = "No row is lost, and `mrcr report` reads them all. Free some space, and run `mrcr resume` again."
_GOES_ON = "No row is lost, and `mrcr resume` goes on from here."


def keep(retry: Retry, retried: Log) -> None:
    base, guard = retry.part.base, retry.steering.guard
    new = [result for result in retried.results if result.key not in retry.kept]
    met_another_model = bool(guard and guard.change_of_model)
    has_a_reply = any(result.status in (Status.SCORED, Status.UNGRADED) for result in new)
    if (retried.error or met_another_model) and not has_a_reply:
        return discard(retry, retried)
    refuse_if_edited(retry.stamps)
    if retry.kept - {result.key for result in retried.results}:
        raise MrcrError(f"{base.location} has results that its retry lacks, so both are kept. {_GOES_ON}")
    # An overflow doesn't say who answered, so beside another model's replies it may be that model's.
    disowned = [result for result in new if result.status is Status.OVERFLOW and met_another_model]
    lacking = len(retry.asked - retried.finished) + len(disowned)
    sent = read_eval_log(retried.location, header_only=True)
    sent.eval.metadata = (sent.eval.metadata or {}) | resume_record(retry, sent, disowned)
    replace_log(base.location, retried.location, as_first_command(retry, sent, lacking), bool(retry.steering.address))
    delete_anywhere(retried.location)
    notify(f"{retry.part.run.name} is now one log of {len(by_row(retry.asked)):,} rows: {base.location}")
    if base.merged_into:
        notify(f"That is a shard, so {base.merged_into} doesn't have its new rows. `mrcr report` reads them all.")


def discard(retry: Retry, retried: Log) -> None:
    """Leaves the run as it was, but for what the retry cost."""
    if new := [result for result in retried.results if result.key not in retry.kept]:
        before_widening = Run.of(retry.part.run.all_logs)
        [part] = [part for part in parts_of(before_widening) if part.base is retry.part.base]
        unchanged = replace(retry, part=part, changes=Changes(), missing=set(), asked=part.keys, top_up=None)
        header = read_eval_log(part.base.location, header_only=True)
        header.eval.metadata = (header.eval.metadata or {}) | resume_record(unchanged, part.last_header, new)
        header.recompute_tags_and_metadata()
        replace_log(part.base.location, part.base.location, header, hides_address=False)
    delete_anywhere(retried.location)


def refuse_if_edited(stamps: dict[str, str | None]) -> None:
    for location, stamp in stamps.items():
        if stamp_of(location) != stamp:
            raise MrcrError(f"{location} was changed meanwhile, so it is left as it is. {_GOES_ON}")


def replace_log(location: str, source: str, header: EvalLog, hides_address: bool) -> None:
    """The file is replaced whole or not at all."""
    if "://" not in location:
        remove_abandoned(Path(location))
    with writing_errors(location, NOTHING_LOST), replacing_anywhere(location) as scratch:
        if hides_address:  # Inspect's file has the address in other places than its header
            copy_samples([SampleCopy(source, summary, {}) for summary in read_summaries(source)], scratch)
        else:
            system, path = url_to_fs(source)
            system.get_file(path, str(scratch))
        write_eval_log(header, scratch, format="json" if source.endswith(".json") else "eval", header_only=True)
        if location.endswith(".json") and not source.endswith(".json"):
            write_eval_log(read_eval_log(scratch, format="eval"), scratch, format="json")
        with scratch.open("ab") as file:
            os.fsync(file.fileno())  # the logs that it came from are deleted next
        with suppress(OSError):
            shutil.copymode(location, scratch)


def tidied(run: Run) -> Run:
    """Reads the run again, and deletes the logs that its own files have superseded."""
    run = Run.of(read_logs([log.location for log in run.all_logs])[0]).named_as(run)
    spare = [log for log in spare_logs(run) if is_superseded(log, run)]
    for log in spare:
        delete_anywhere(log.location)
    for part in parts_of(run):
        has_changed = forget_retries(part.base.location) or spare
        if has_changed and exists_anywhere(f"{part.home}/logs.json"):  # `eval-set` keeps a list of its logs there
            write_log_dir_manifest(part.home)
    return Run.of([log for log in run.all_logs if log not in spare]).named_as(run)
