"""What old logs hold that their summaries don't show: results that were never recorded, and ones that aren't."""

from pathlib import Path

from inspect_ai import score
from inspect_ai.event import ModelEvent
from inspect_ai.log import RecoveryNotAvailable, read_eval_log, read_eval_log_sample, recover_eval_log, write_eval_log

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.calls.faults import Fault
from inspect_mrcr.evaluation.evidence import ending_of
from inspect_mrcr.evaluation.scorers import mrcr_scorer
from inspect_mrcr.report.lines import Line
from inspect_mrcr.report.logs import UNGRADED, Attempt, read_logs
from inspect_mrcr.rules.outcomes import Outcome

_BULK = {"messages", "events", "events_data", "attachments", "store"}


def salvage(lines: list[Line], scratch: str | None) -> list[str]:
    """Write logs of the paid-for replies that have no score yet, beside the old ones or else in `scratch`."""
    written = []
    for line in lines:
        killed = [log.location for log in line.logs if log.is_open]
        recovered = [copy for location in killed if (copy := _recover(location, scratch))]
        written += recovered
        attempts = Line(line.logs + (read_logs(recovered, []) if recovered else [])).attempts.values()
        if not scratch:
            written += map(_grade, {attempt.log for attempt in attempts if attempt.outcome == UNGRADED})
    return written


def _recover(location: str, scratch: str | None) -> str | None:
    """A killed run's last rows are only in Inspect's live buffer."""
    output = str(Path(scratch, Path(location).name)) if scratch else None
    try:
        recovered = recover_eval_log(location, output, cleanup=not scratch, allow_no_buffer=True)
    except RecoveryNotAvailable as error:
        if "still running" in str(error):
            raise MrcrError(f"The run that writes {location} is still going. Wait for it, or stop it.") from error
        return None  # it was recovered or retried before
    notify(printable(f"{location} was never closed. If its run is alive on another machine, stop one of the two."))
    return recovered.location


def _grade(location: str) -> str:
    notify(printable(f"Grading the replies in {location}."))
    stem, _, suffix = location.rpartition(".")
    graded = score(read_eval_log(location), mrcr_scorer(), action="append", model="mrcr/oracle", copy=False)
    write_eval_log(graded, copy := f"{stem}-graded.{suffix}")
    return copy


def unproven_results(line: Line) -> set[tuple[str, int]]:
    """What the first release took for an answer or an overflow, and a regrade would not."""
    model = line.logs[0].model
    return {key for key, attempt in line.attempts.items() if attempt.is_unrefereed and _is_unproven(attempt, model)}


def _is_unproven(attempt: Attempt, model: str) -> bool:
    if attempt.limit and attempt.outcome == Outcome.MISSING_PREFIX:
        return True
    sample = read_eval_log_sample(attempt.log, attempt.row, attempt.epoch, exclude_fields=_BULK)
    call = None
    if not sample.output.empty and sample.output.stop_reason == "unknown":
        events = read_eval_log_sample(attempt.log, attempt.row, attempt.epoch).events
        call = next((event.call for event in reversed(events) if isinstance(event, ModelEvent)), None)
    return isinstance(ending_of(sample.output, call, model, str(sample.target)), Fault)
