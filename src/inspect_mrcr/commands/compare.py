"""`mrcr compare`: is a candidate within a margin of its baseline?"""

import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import TABLE_SUFFIXES
from inspect_mrcr.ledger.log_files import Logs, listed_places
from inspect_mrcr.ledger.row_table import read_row_table
from inspect_mrcr.ledger.runs import Run, read_ledger
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options import Typed, as_typed, parse_choice, parse_list, parse_whole
from inspect_mrcr.report.comparison import NeedleComparison, Verdict, compare_rows

EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.UNDECIDED: 3}


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    """`pass`, `fail` or `undecided`: the worst of the needle counts'."""
    margin: float
    metric: str
    baseline: str
    candidate: str
    by_needles: list[NeedleComparison]
    needles_not_run: list[int]
    """The baseline has these counts and the candidate hasn't, so it can't pass."""
    command: str | None
    """If it is undecided, the one that adds the rows that are needed."""


def compare_runs(
    baseline: Logs,
    candidate: Logs,
    *,
    margin: float = 0.03,
    figure: str | None = None,
    metric: str = "official",
    needles: Typed = None,
) -> Comparison:
    """Compare two lines on the rows that both ran.

    Args:
        baseline: The logs of one line, or a per-row table that `mrcr report --rows` printed.
        candidate: The same.
        margin: How far the candidate's figure may fall.
        figure: By default the area over the bins that both ran, or their only bin.
        metric: As for `report_table`.
        needles: Only these counts.

    Raises:
        MrcrError: A side could not be read, or the two can't be compared.
    """
    metric = parse_choice("metric", metric.replace("_", "-"), METRICS)
    if not 0 <= margin < 1:
        raise MrcrError(f"margin={margin} is not valid. Give a difference of scores from 0 to 1, such as 0.03.")
    chosen = {parse_whole("needles", count, 1) for count in parse_list(needles or "")}
    old, new = _read_side(baseline, "baseline"), _read_side(candidate, "candidate")
    wanted = chosen or set(old)
    if not (counts := sorted(wanted & old.keys() & new.keys())) or wanted - old.keys():
        raise MrcrError(
            f"The baseline has the needle counts {sorted(old)} and the candidate {sorted(new)}. Run the same."
        )
    results = [compare_rows(old[count], new[count], margin, figure, metric) for count in counts]
    not_run = sorted(wanted - new.keys())
    verdicts = {result.verdict for result in results} | ({Verdict.UNDECIDED} if not_run else set())
    verdict = max(verdicts, key=list(Verdict).index)
    command = _command(baseline, candidate, results) if verdict is Verdict.UNDECIDED else None
    return Comparison(verdict, margin, metric, old[counts[0]].name, new[counts[0]].name, results, not_run, command)


def _row_table_in(side: Logs) -> Path | None:
    places = listed_places(side)
    path = Path(places[0]).expanduser()
    if len(places) > 1 or not path.is_file():
        return None
    if path.suffix.lower() == ".json":  # a log is an object, and a table a list
        with path.open("rb") as file:
            return None if file.read(100).lstrip().startswith(b"{") else path
    return path if path.suffix.lower() in TABLE_SUFFIXES else None


def _read_side(side: Logs, name: str) -> dict[int, Run]:
    """The side's one run of each needle count."""
    if path := _row_table_in(side):
        runs = read_row_table(path)
    else:
        ledger = read_ledger(side)
        notify(*ledger.notes)
        runs = ledger.runs
    by_needles = {run.settings.measurement.needles: run for run in runs}
    if len(by_needles) < len(runs):
        names = "; ".join(f"{run.name} on {run.settings.measurement.dataset}" for run in runs)
        raise MrcrError(f"The {name} holds several runs ({names}). Give the logs or rows of one.")
    return by_needles


def _command(baseline: Logs, candidate: Logs, results: list[NeedleComparison]) -> str | None:
    def logs(*sides: Logs) -> list[str]:
        return [place for side in sides for place in (["LOGS"] if _row_table_in(side) else listed_places(side))]

    if any(result.rows_lacking for result in results):
        return shlex.join(["mrcr", "resume", *logs(candidate)])
    needed: Counter[str] = Counter()
    for result in results:
        needed |= Counter(result.per_bin_needed)
    if not needed:
        return None
    sides = [candidate] if _row_table_in(baseline) else [baseline, candidate]
    return shlex.join(["mrcr", "resume", *logs(*sides), "-T", f"per_bin={as_typed(needed)}"])
