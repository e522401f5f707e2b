"""A candidate against a baseline, on the rows that both ran."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.report.aggregates import Differences
from inspect_mrcr.report.figures import Figure, bin_figure, parse_figure, range_label
from inspect_mrcr.report.logs import ERROR, UNGRADED
from inspect_mrcr.report.row_table import NOT_RUN, TOO_LONG, RowResult
from inspect_mrcr.report.statistics import RowMean
from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.rules.outcomes import Outcome

# Scores closer than this are a tie: it is a stray space, and not another needle.
TIE = 0.01
_DID_NOT_FIT, _NO_RESULT = (Outcome.CONTEXT_OVERFLOW, TOO_LONG), (ERROR, NOT_RUN, UNGRADED)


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
class Regression:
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
    regressions: list[Regression]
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


class _Side:
    def __init__(self, results: list[RowResult], metric: str) -> None:
        self.epochs: dict[str, list[RowResult]] = defaultdict(list)
        for result in results:
            self.epochs[result.id].append(result)
        self.values: dict[Bin, dict[str, RowMean]] = defaultdict(dict)
        for row, epochs in self.epochs.items():
            scores = [each.score(metric) for each in epochs if each.outcome not in _DID_NOT_FIT + _NO_RESULT]
            if None in scores:
                raise MrcrError(f"{row} has no {metric} score. Save the table again with `mrcr report LOGS --rows`.")
            if scores:
                self.values[bin_of_id(row)][row] = RowMean(fmean(s or 0 for s in scores), epochs[0].transcript or row)
        self.drawn = Counter(map(bin_of_id, self.epochs))
        self.in_source = {bin_of_id(result.id): result.rows_source for result in results}
        self.row_weights = {bin: max(self.in_source[bin], drawn) / drawn for bin, drawn in self.drawn.items()}

    def had(self, row: str, outcomes: tuple[str, ...]) -> bool:
        return any(result.outcome in outcomes for result in self.epochs.get(row, ()))

    def outcome(self, row: str) -> str:
        return ", ".join(dict.fromkeys(result.outcome for result in self.epochs[row]))


def compare_rows(
    baseline_rows: list[RowResult], candidate_rows: list[RowResult], margin: float, figure_name: str | None, metric: str
) -> NeedleComparison:
    old, new = _Side(baseline_rows, metric), _Side(candidate_rows, metric)
    golds = {result.id: result.gold for result in baseline_rows if result.gold}
    if other := next((r.id for r in candidate_rows if r.gold and golds.get(r.id, r.gold) != r.gold), None):
        raise MrcrError(f"The row {other} has another answer on each side, so they ran on different data.")
    answered = {row: value for values in old.values.values() for row, value in values.items()}
    # A row that no longer fits is a regression, and must not drop out of the comparison.
    zeroed = {row for row in answered if new.had(row, _DID_NOT_FIT) and row not in new.values[bin_of_id(row)]}
    for row in zeroed:
        new.values[bin_of_id(row)][row] = RowMean(0.0, answered[row].cluster)

    differences = Differences(new.values, old.values, new.row_weights, old.row_weights)
    both_ran = old.values.keys() & new.drawn.keys()
    if not any(row in new.epochs for row in answered):
        raise MrcrError(
            "The candidate ran none of the rows that the baseline scored. Give both the same bins and seed."
        )
    figure = parse_figure(figure_name, both_ran)
    if absent := sorted(set(figure.bins or ()) - both_ran):
        raise MrcrError(
            f"{figure.name} needs {range_label(absent)}, which the two did not both run. Give another --figure."
        )
    bins = figure.bins or sorted(both_ran)
    lacking = sum(new.had(row, _NO_RESULT) for row in answered if bin_of_id(row) in bins)
    weights, estimate = figure.weights(differences.stands_for), differences.estimate(figure)
    if not (weights or lacking):
        raise MrcrError(
            f"A bin of {figure.name} has no row that both scored. Give both the same seed, or another --figure."
        )

    pairs = {
        bin: {
            row: (old.values[bin][row].score, value.score) for row, value in new.values[bin].items() if row in answered
        }
        for bin in bins
        if bin in differences.spreads
    }
    changes = [_bin_change(bin, scores, differences) for bin, scores in pairs.items()]
    rows = {row: pair for scores in pairs.values() for row, pair in scores.items()}
    lost = sorted(
        (row for row in rows if rows[row][1] < rows[row][0] - TIE), key=lambda r: (rows[r][1] - rows[r][0], r)
    )
    wins = sum(after > before + TIE for before, after in rows.values())
    baseline = fmean([change.baseline for change in changes], list(weights.values())) if weights else math.nan

    if estimate.high < -margin:
        verdict = Verdict.FAIL
    else:
        verdict = Verdict.PASS if estimate.low >= -margin and not lacking else Verdict.UNDECIDED
    times = _times_needed(differences, figure, margin) if verdict is Verdict.UNDECIDED and not lacking else None
    needed = {bin: math.ceil(times * len(scores)) for bin, scores in pairs.items()} if times else {}
    has_enough = needed and all(count <= new.in_source[bin] for bin, count in needed.items())
    return NeedleComparison(
        needles=baseline_rows[0].needles,
        figure=figure.name,
        figure_title=figure.title,
        verdict=verdict,
        rows=len(rows),
        baseline=baseline,
        candidate=baseline + estimate.mean,
        difference=estimate.mean,
        low=estimate.low,
        high=estimate.high,
        recovery=100 * (baseline + estimate.mean) / baseline if baseline > 0 else None,
        wins=wins,
        losses=len(lost),
        ties=len(rows) - wins - len(lost),
        bins=changes,
        regressions=[Regression(row, *rows[row], old.outcome(row), new.outcome(row)) for row in lost],
        rows_counted_zero=len(zeroed & rows.keys()),
        rows_lacking=lacking,
        rows_needed=math.ceil(times * len(rows)) if times else None,
        per_bin_needed={bin.label: count for bin, count in needed.items()} if has_enough else None,
        bins_left_out=range_label(sorted(old.values.keys() - both_ran)),
        over_questions=estimate.is_over_questions,
    )


def _bin_change(bin: Bin, pairs: dict[str, tuple[float, float]], differences: Differences) -> BinChange:
    before, after = map(fmean, zip(*pairs.values(), strict=True))
    return BinChange(bin.label, len(pairs), before, after, *differences.estimate(bin_figure(bin))[:3])


def _times_needed(differences: Differences, figure: Figure, margin: float) -> float | None:
    """How many times these rows would decide it, if the new ones were like them."""
    for step in range(1, 76):  # up to about a thousand times
        estimate = differences.estimate(figure, times := 1.1**step)
        if estimate.low >= -margin or estimate.high < -margin:
            return times
    return None
