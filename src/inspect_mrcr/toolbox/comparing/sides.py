"""The two sides of a comparison: their runs, what they lack, and whether rows can still be bought for them."""

import tempfile
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import without_home
from inspect_mrcr.toolbox.ledger.places import Logs, listed_places, tables_and_logs
from inspect_mrcr.toolbox.ledger.reading import read_ledger
from inspect_mrcr.toolbox.ledger.records import Skipped
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.serving import answerer_of_both, may_have_replaced, share_own_address
from inspect_mrcr.toolbox.ledger.table_reader import read_row_table
from inspect_mrcr.toolbox.resuming.recovery import Recovery

SIDES = ("baseline", "candidate")


@dataclass(frozen=True)
class Side:
    role: str
    """`baseline` or `candidate`."""
    places: list[str]
    runs: dict[int, Run]
    """By needle count."""
    gaps: list[str]
    """Why it may have rows, or whole bins, that its runs don't show."""

    @property
    def last_ran(self) -> datetime:
        return max(run.last_ran for run in self.runs.values())

    @property
    def can_run(self) -> bool:
        return all(run.is_of_our_task for run in self.runs.values())


def replaced_side(baseline: Side, candidate: Side) -> Side | None:
    """The side whose server may now hold the other's model, as on one GPU, where they are served in turn."""
    earlier, later = sorted([baseline, candidate], key=lambda side: side.last_ran)
    for old, new in product(earlier.runs.values(), later.runs.values()):
        if not old.logs or later.last_ran == earlier.last_ran:
            continue
        if share_own_address(new, old) or may_have_replaced(new, old):
            return earlier
    return None


def read_side(given: Logs, role: str, to_top_up: bool) -> Side:
    gaps = []
    tables, logs = tables_and_logs(given)
    if tables and not logs:
        runs = [run for path in tables for run in read_row_table(path)]
        gaps = [run.gap for run in runs if run.gap]
    elif to_top_up:
        runs = _runs_to_top_up(given)
    else:
        ledger = read_ledger(given)
        notify(*ledger.notes)
        runs = ledger.runs
        gaps = [_unread(skipped, role) for skipped in ledger.unread]
        gaps += [run.gap for run in runs if run.gap]
    by_needles = {run.settings.measurement.needles: run for run in runs}
    if len(by_needles) < len(runs):
        names = "; ".join(f"{run.name} on {run.settings.measurement.dataset}" for run in runs)
        cure = "Give each run a --log-dir of its own, and compare that folder." if logs else "Save a table of one."
        raise MrcrError(f"The {role} holds several runs ({names}). {cure}")
    return Side(role, list(map(without_home, listed_places(given))), by_needles, gaps)


def _unread(skipped: Skipped, role: str) -> str:
    cure = " Try `mrcr resume` on its folder, or put a new run of its rows in its place." if skipped.is_damaged else ""
    return f"{without_home(skipped.location)} may hold rows of the {role}, but {skipped.reason}{cure}"


def _runs_to_top_up(logs: Logs) -> list[Run]:
    with tempfile.TemporaryDirectory() as scratch:
        recovery = Recovery(Path(scratch))
        runs = recovery.runs_in(logs)
    if recovery.doubts:
        cure = "Nothing was sent. Once no run is alive, run `mrcr resume LOGS --force`, and move damaged logs away."
        raise MrcrError(" ".join([*recovery.doubts, cure]))
    return runs


def refuse_one_model_for_both(runs: list[tuple[Run, Run]]) -> None:
    for baseline, candidate in runs:
        if answerer := answerer_of_both(baseline, candidate):
            raise MrcrError(
                f"There is no verdict, since {baseline.settings.model} and {candidate.settings.model} were both "
                f"answered by {answerer}. Some servers answer any name with the model that they have loaded, so load "
                "each model before its run. If they did differ, as with a LoRA adapter that is named as its base, "
                "add --force."
            )
