"""`mrcr compare`: is a candidate within a margin of its baseline?"""

import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import TABLE_SUFFIXES, Record
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options import Typed, as_typed, parse_choice, parse_list, parse_whole
from inspect_mrcr.report.comparison import NeedleComparison, Verdict, compare_rows
from inspect_mrcr.report.lines import sort_into_tables
from inspect_mrcr.report.log_files import Logs, listed_places
from inspect_mrcr.report.logs import read_logs
from inspect_mrcr.report.row_table import RowResult, as_result, read_row_table, row_records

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
    for count in counts:
        if (before := old[count][0].measurement) != (after := new[count][0].measurement):
            changed = (f"{n} ({a} and {b})" for n, a, b in zip(before._fields, before, after, strict=True) if a != b)
            raise MrcrError(f"The two sides differ in {', '.join(changed)}, so their scores can't be compared.")

    results = [compare_rows(old[count], new[count], margin, figure, metric) for count in counts]
    not_run = sorted(wanted - new.keys())
    verdicts = {result.verdict for result in results} | ({Verdict.UNDECIDED} if not_run else set())
    verdict = max(verdicts, key=list(Verdict).index)
    command = _command(baseline, candidate, results) if verdict is Verdict.UNDECIDED else None
    return Comparison(
        verdict, margin, metric, old[counts[0]][0].line, new[counts[0]][0].line, results, not_run, command
    )


def _row_table_in(side: Logs) -> Path | None:
    places = listed_places(side)
    path = Path(places[0]).expanduser()
    if len(places) > 1 or not path.is_file():
        return None
    if path.suffix.lower() == ".json":  # a log is an object, and a table a list
        with path.open("rb") as file:
            return None if file.read(100).lstrip().startswith(b"{") else path
    return path if path.suffix.lower() in TABLE_SUFFIXES else None


def _read_side(side: Logs, name: str) -> dict[int, list[RowResult]]:
    if path := _row_table_in(side):
        results = read_row_table(path)
    else:
        notes: list[str] = []
        tables = sort_into_tables(read_logs(side, notes), notes)
        for note in (*notes, *(remark for table in tables for line in table.lines for remark in line.remarks())):
            notify(printable(note))
        results = [as_result(Record(name, cells)) for cells in row_records(tables, {})]
    by_needles = defaultdict(list)
    for result in results:
        by_needles[result.needles].append(result)
    for rows in by_needles.values():
        lines = list(dict.fromkeys(f"{row.line} on {row.dataset} {row.revision}" for row in rows))
        if len(lines) > 1 or len({(row.id, row.epoch) for row in rows}) < len(rows):
            raise MrcrError(f"The {name} holds several runs ({'; '.join(lines)}). Give the logs or rows of one.")
    return dict(by_needles)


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
