"""Which of a run's logs are the files that Inspect or a resume wrote, and which are the user's copies of them."""

import re
from pathlib import PurePosixPath

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.toolbox.ledger.places import MENDED, folder_of
from inspect_mrcr.toolbox.ledger.records import Log
from inspect_mrcr.toolbox.ledger.runs import Run

# The copies that a resume makes of a log end in these, or in `MENDED`. A copy of a copy has several.
RECOVERED, GRADED = "-recovered", "-graded"


def own_logs(run: Run) -> list[Log]:
    """The logs that Inspect or a resume wrote, oldest first. A copy has another name or a deeper folder."""
    copies = grouped(run.all_logs, lambda log: log.eval_id)
    originals = {stem_of(min(each, key=_likeness_to_a_copy).location) for each in copies}
    return [log for log in run.all_logs if stem_of(log.location) in originals]


def starts_of(run: Run) -> list[Log]:
    """The logs that resumes are merged into. If they are lost, the first resume takes their place."""
    logs = own_logs(run)
    return [log for log in logs if not log.is_resume] or logs[:1]


def home_of(run: Run) -> str:
    """The folder that a resume logs to."""
    return folder_of(starts_of(run)[-1].location)


def folders_of(run: Run) -> list[str]:
    return sorted({folder_of(log.location) for log in run.all_logs})


def may_be_deleted(log: Log, beside: list[Log]) -> bool:
    """Only if Inspect or we named the file, and it is in the same folder as those logs."""
    is_beside = folder_of(log.location) in {folder_of(other.location) for other in beside}
    is_our_copy = log.location.rpartition(".")[0] != stem_of(log.location)
    return is_beside and (_is_named_by_inspect(log) or is_our_copy)


def stem_of(location: str) -> str:
    """What a file has in common with the copies that a resume makes of it."""
    return re.sub(f"(?:{RECOVERED}|{GRADED}|{MENDED})+$", "", location.rpartition(".")[0])


def _likeness_to_a_copy(log: Log) -> tuple[bool, int]:
    return not _is_named_by_inspect(log), len(log.location)


def _is_named_by_inspect(log: Log) -> bool:
    return log.task_id in PurePosixPath(log.location).name
