"""A candidate against a baseline, on the rows that both ran."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.ledger.records import DID_NOT_FIT, LACKING, Status
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.report.bin_scores import Differences, RunScores
from inspect_mrcr.report.quoted_figures import Figure, bin_figure, parse_figure, range_label
from inspect_mrcr.report.statistics import Estimate
from inspect_mrcr.rules.bins import Bin

# Scores closer than this are a tie: it is a stray space, and not another needle.
TIE = 0.01


class Verdict(StrEnum):
    PASS = "pass"
    UNDECIDED = "undecided"
    FAIL = "fail"


@dataclass(frozen=True)
class BinChange:
    bin: str
    rows: int
    baseline: float
    candidate: float
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class RowChange:
    id: str
    baseline: float
    candidate: float
    baseline_outcome: str
    candidate_outcome: str


@dataclass(frozen=True)
class NeedleComparison:
    needles: int
    figure: str
    figure_title: str
    verdict: Verdict
    rows: int
    baseline: float
    candidate: float
    difference: float
    low: float
    high: float
    recovery: float | None
    """The candidate's figure as a percentage of the baseline's."""
    wins: int
    losses: int
    ties: int
    bins: list[BinChange]
    regressions: list[RowChange]
    """The worst first."""
    rows_counted_zero: int
    """The baseline answered these, and they did not fit the candidate."""
    rows_lacking: int
    """The baseline answered these, and the candidate has no result for them yet."""
    rows_needed: int | None
    """About how many would decide it, if it is undecided and any number would."""
    per_bin_needed: dict[str, int] | None
    """The rows in each bin that give those, if the set has as many."""
    bins_left_out: str
    """Those that only the baseline ran."""
    over_questions: bool
    rows_excluded: int
    """The user took these out of the candidate's log."""


def compare_rows(
    baseline: Run, candidate: Run, margin: float, figure_name: str | None, metric: str
) -> NeedleComparison:
    _check_comparable(baseline, candidate, metric)
    old = RunScores(baseline, metric)
    # A row that no longer fits is a regression, and must not drop out of the comparison.
    new = RunScores(candidate, metric, as_zero=DID_NOT_FIT)
    both_ran = old.values.keys() & new.by_bin.keys()
    figure = parse_figure(figure_name, both_ran)
    if absent := sorted(set(figure.bins or ()) - both_ran):
        raise MrcrError(
            f"{figure.name} needs {range_label(absent)}, which the two did not both run. Give another --figure."
        )
    bins = figure.bins or sorted(both_ran)
    answered = {row for bin in bins for row in old.values[bin]}
    lacking = answered & _rows_with(candidate, LACKING)
    if candidate.settings.is_imported and not any(selection["per_bin"] for selection in candidate.selections):
        lacking |= answered - _rows_with(
            candidate, Status
        )  # earlier releases didn't record the rows that a file lacked
    differences = Differences(new, old)
    weights, estimate = figure.weights(differences.stands_for), differences.estimate(figure)
    if not (weights or lacking):
        raise MrcrError(
            f"A bin of {figure.name} has no row that both scored. Give both the same seed, or another --figure."
        )

    pairs = {bin: _pairs(old, new, bin) for bin in bins if bin in differences.spreads}
    changes = [_bin_change(bin, rows, differences) for bin, rows in pairs.items()]
    rows = [row for in_bin in pairs.values() for row in in_bin]
    lost = [row for row in rows if row.candidate < row.baseline - TIE]
    wins = sum(row.candidate > row.baseline + TIE for row in rows)
    before = fmean([change.baseline for change in changes], list(weights.values())) if weights else math.nan

    verdict = _verdict(estimate, margin)
    if lacking and verdict is Verdict.PASS:
        verdict = Verdict.UNDECIDED
    times = _times_needed(differences, figure, margin) if verdict is Verdict.UNDECIDED and not lacking else None
    needed = {bin: math.ceil(times * len(in_bin)) for bin, in_bin in pairs.items()} if times else {}
    has_enough = needed and all(count <= candidate.in_source[bin] for bin, count in needed.items())
    return NeedleComparison(
        needles=baseline.settings.measurement.needles,
        figure=figure.name,
        figure_title=figure.title,
        verdict=verdict,
        rows=len(rows),
        baseline=before,
        candidate=before + estimate.mean,
        difference=estimate.mean,
        low=estimate.low,
        high=estimate.high,
        recovery=100 * (before + estimate.mean) / before if before > 0 else None,
        wins=wins,
        losses=len(lost),
        ties=len(rows) - wins - len(lost),
        bins=changes,
        regressions=sorted(lost, key=lambda row: (row.candidate - row.baseline, row.id)),
        rows_counted_zero=len(answered & _rows_with(candidate, DID_NOT_FIT)),
        rows_lacking=len(lacking),
        rows_needed=math.ceil(times * len(rows)) if times else None,
        per_bin_needed={bin.label: count for bin, count in needed.items()} if has_enough else None,
        bins_left_out=range_label(sorted(old.values.keys() - both_ran)),
        over_questions=estimate.is_over_questions,
        rows_excluded=len(answered & _rows_with(candidate, [Status.EXCLUDED])),
    )


def _check_comparable(baseline: Run, candidate: Run, metric: str) -> None:
    before, after = baseline.settings.measurement, candidate.settings.measurement
    if before != after:
        changed = [f"{name} ({a} and {b})" for name, a, b in zip(before._fields, before, after, strict=True) if a != b]
        raise MrcrError(f"The two sides differ in {', '.join(changed)}, so their scores can't be compared.")
    golds: dict[str, str] = {}
    for result in (*baseline.results.values(), *candidate.results.values()):
        if result.gold and golds.setdefault(result.row, result.gold) != result.gold:
            raise MrcrError(f"The row {result.row} has another answer on each side, so they ran on different data.")
        if result.status is Status.SCORED and metric not in result.scores:
            raise MrcrError(f"{result.row} has no {metric} score. Save the table again with `mrcr report LOGS --rows`.")
    if not _rows_with(baseline, [Status.SCORED]) & _rows_with(candidate, Status):
        raise MrcrError(
            "The candidate ran none of the rows that the baseline scored. Give both the same bins and seed."
        )


def _rows_with(run: Run, statuses: Iterable[Status]) -> set[str]:
    return {row for row, _ in run.keys_with(*statuses)}


def _pairs(old: RunScores, new: RunScores, bin: Bin) -> list[RowChange]:
    def outcome(side: RunScores, row: str) -> str:
        return ", ".join(dict.fromkeys(result.outcome for result in side.by_bin[bin].scored[row]))

    before, after = old.values[bin], new.values[bin]
    shared = [row for row in after if row in before]
    return [RowChange(row, before[row].score, after[row].score, outcome(old, row), outcome(new, row)) for row in shared]


def _bin_change(bin: Bin, rows: list[RowChange], differences: Differences) -> BinChange:
    before, after = fmean(row.baseline for row in rows), fmean(row.candidate for row in rows)
    estimate = differences.estimate(bin_figure(bin))
    return BinChange(bin.label, len(rows), before, after, estimate.mean, estimate.low, estimate.high)


def _verdict(estimate: Estimate, margin: float) -> Verdict:
    if estimate.high < -margin:
        return Verdict.FAIL
    return Verdict.PASS if estimate.low >= -margin else Verdict.UNDECIDED


def _times_needed(differences: Differences, figure: Figure, margin: float) -> float | None:
    """How many times these rows would decide it, if the new ones were like them."""
    for step in range(1, 76):  # up to about a thousand times
        times = 1.1**step
        if _verdict(differences.estimate(figure, times), margin) is not Verdict.UNDECIDED:
            return times
    return None
