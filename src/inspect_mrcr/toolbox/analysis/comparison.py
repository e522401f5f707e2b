"""A candidate against a baseline, on the rows that both ran."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import fmean

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, bin_aggregate, parse_aggregate, range_label
from inspect_mrcr.toolbox.analysis.betting import Chat
from inspect_mrcr.toolbox.analysis.gate import Gate, Observed, Verdict
from inspect_mrcr.toolbox.analysis.run_scores import Differences, RunScores, check_has_score
from inspect_mrcr.toolbox.analysis.statistics import Estimate, RowMean, Spread, spread_of
from inspect_mrcr.toolbox.analysis.wrong_needles import guessing_score
from inspect_mrcr.toolbox.ledger.records import DID_NOT_FIT, LACKING, Status
from inspect_mrcr.toolbox.ledger.runs import Run

# Scores closer than this are a tie: it is a stray space, and not another needle.
TIE = 0.01
# A row has flipped if its score moved by more than this, from about right to about wrong or back.
FLIP = 0.5


class Obstacle(StrEnum):
    """What rules out a pass, however many rows are bought."""

    BASELINE_GUESSES = "baseline_guesses"
    BASELINE_TOO_LOW = "baseline_too_low"
    SMALLER_WINDOW = "smaller_window"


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
    """Rows that the baseline answered, and that were too long for the candidate."""
    rows_lacking: int
    """Rows that the baseline answered, and the candidate has not yet."""
    rows_needed: int | None
    """About how many rows would decide it, if it is undecided and any number would."""
    per_bin_needed: dict[str, int] | None
    """The rows in each bin that give those, if the set has as many."""
    bins_left_out: str
    """The bins that only the baseline ran."""
    over_questions: bool
    rows_excluded: int
    """Rows that the user excluded from the candidate's log."""
    flipped: float | None
    """The share of the rows that flipped, either way."""
    collapsed_bins: list[str]
    """The bins that are surely worse by more than the bin margin."""
    is_sequential: bool
    """The interval allows for the verdict having been checked after every step of a top-up."""
    bins_in_part: str
    """The bins that one side's range of lengths covers only in part."""
    bins_compared: str
    bins_not_compared: str
    """The bins that either side ran, and that are not in the figure."""
    bins_unanswered: str
    """The bins that the candidate ran, and where the baseline lacks most rows. They prevent a pass."""
    rows_maybe_cut: int
    """Compared rows whose prompt either server may have cut. They prevent a pass too."""
    obstacle: Obstacle | None
    """Why no further rows would bring a pass, if it is undecided."""
    guessing: float
    """About what a needle picked at random scores."""
    baseline_window: int | None
    candidate_window: int | None
    """In tokens, if their servers said."""
    first_questions: float | None
    """Where rows share chats, the mean change on each chat's first question, which misses a server's cache."""
    has_lost_first_questions: bool
    """Those are surely worse by more than the bin margin."""

    @property
    def is_a_repeat(self) -> bool:
        """The two sides tie on every row, and nothing but the number of rows holds the verdict."""
        is_held_back = self.obstacle or self.rows_lacking or self.bins_unanswered or self.rows_maybe_cut
        return self.ties == self.rows and not is_held_back


def compare_rows(baseline: Run, candidate: Run, gate: Gate, figure_name: str | None, metric: str) -> NeedleComparison:
    check_comparable(baseline, candidate, metric)
    old = RunScores.of(baseline, metric)
    # A row that no longer fits is a regression, and must not drop out of the comparison.
    new = RunScores.of(candidate, metric, as_zero=DID_NOT_FIT)
    aggregate = _aggregate_of_both(old, new, figure_name)
    bins = aggregate.bins or sorted(old.values.keys() & new.by_bin.keys())
    answered = {row for bin in bins for row in old.values[bin]}
    lacking = rows_lacking(candidate, answered)
    differences = Differences(new, old)
    weights, spreads = aggregate.weights(differences.stands_for), differences.spreads
    if not (weights or lacking):
        raise MrcrError(f"A bin of {aggregate.name} has no row that both scored. Give both the same seed, or --top-up.")

    pairs = {bin: _pairs(old, new, bin) for bin in spreads}
    changes = {bin: _bin_change(bin, rows, differences) for bin, rows in pairs.items()}
    before = fmean([changes[bin].baseline for bin in weights], list(weights.values())) if weights else math.nan
    observed = Observed(weights, spreads)
    if baseline.shares_chats:
        observed = _with_chats(observed, pairs, old, candidate)
    estimate, verdict = gate.estimate(observed), gate.verdict(observed)
    unanswered = unanswered_bins(baseline, candidate, figure_name)
    rows = [row for bin in bins for row in pairs.get(bin, [])]
    maybe_cut = {row.id for row in rows} & (baseline.rows_maybe_cut | candidate.rows_maybe_cut)
    guessing = guessing_score([baseline, candidate], metric)
    obstacle = None
    is_held_back = bool(lacking or unanswered or maybe_cut)
    if not (is_held_back or verdict is Verdict.FAIL):
        obstacle = _low_baseline(old.estimate(aggregate), guessing, gate.margin, would_pass=verdict is Verdict.PASS)
        obstacle = obstacle or smaller_window(baseline, candidate, bins)
        is_held_back = bool(obstacle)
    if is_held_back and verdict is Verdict.PASS:
        verdict = Verdict.UNDECIDED
    lost = [row for row in rows if row.candidate < row.baseline - TIE]
    wins = sum(row.candidate > row.baseline + TIE for row in rows)
    needs_more_pairs = verdict is Verdict.UNDECIDED and not is_held_back
    needed = _rows_needed(gate, observed) if needs_more_pairs else {}
    has_enough = needed and all(count <= candidate.in_source[bin] for bin, count in needed.items())
    collapsed = gate.collapsed_bins(observed)
    return NeedleComparison(
        needles=baseline.settings.measurement.needles,
        figure=aggregate.name,
        figure_title=aggregate.title,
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
        bins=[change for bin, change in changes.items() if bin in bins or bin in collapsed],
        regressions=sorted(lost, key=lambda row: (row.candidate - row.baseline, row.id)),
        rows_counted_zero=len(answered & candidate.rows_with(*DID_NOT_FIT)),
        rows_lacking=len(lacking),
        rows_needed=sum(needed.values()) or None,
        per_bin_needed={bin.label: count for bin, count in needed.items()} if has_enough else None,
        bins_left_out=range_label(sorted(old.values.keys() - new.by_bin.keys())),
        over_questions=estimate.is_over_questions,
        rows_excluded=len(answered & candidate.rows_with(Status.EXCLUDED)),
        flipped=fmean(abs(row.candidate - row.baseline) > FLIP for row in rows) if rows else None,
        collapsed_bins=[bin.label for bin in collapsed],
        bins_in_part=range_label(
            sorted(set(map(bin_of_id, baseline.out_of_range | candidate.out_of_range)) & set(bins))
        ),
        is_sequential=gate.available is not None or gate.draws_chats,
        bins_compared=range_label(bins),
        bins_not_compared=range_label(sorted((old.by_bin.keys() | new.by_bin.keys()) - set(bins))),
        bins_unanswered=range_label(unanswered),
        rows_maybe_cut=len(maybe_cut),
        obstacle=obstacle,
        guessing=guessing,
        baseline_window=baseline.window,
        candidate_window=candidate.window,
        first_questions=observed.first_questions.mean if observed.first_questions else None,
        has_lost_first_questions=gate.has_lost_first_questions(observed),
    )


def check_comparable(baseline: Run, candidate: Run, metric: str) -> None:
    before, after = baseline.settings.measurement, candidate.settings.measurement
    if before != after:
        changed = [f"{name} ({a} and {b})" for name, a, b in zip(before._fields, before, after, strict=True) if a != b]
        raise MrcrError(f"The two sides differ in {', '.join(changed)}, so their scores can't be compared.")
    golds: dict[str, str] = {}
    for result in (*baseline.results.values(), *candidate.results.values()):
        if result.gold and golds.setdefault(result.row, result.gold) != result.gold:
            raise MrcrError(f"The row {result.row} has another answer on each side, so they ran on different data.")
        check_has_score(result, metric)


def _aggregate_of_both(old: RunScores, new: RunScores, name: str | None) -> Aggregate:
    if not old.run.rows_with(Status.SCORED) & new.run.rows:
        raise MrcrError(
            "The candidate ran none of the rows that the baseline scored. Give both the same bins and seed."
        )
    both_ran = old.values.keys() & new.by_bin.keys()
    aggregate = parse_aggregate(name, both_ran)
    if absent := sorted(set(aggregate.bins or ()) - both_ran):
        if failed := sorted(set(absent) & set(map(bin_of_id, old.run.rows_with(*LACKING)))):
            raise MrcrError(f"The baseline has no result in {range_label(failed)}. Finish it with `mrcr resume`.")
        raise MrcrError(
            f"{aggregate.name} needs {range_label(absent)}, which the two did not both run. Give another --figure."
        )
    return aggregate


def rows_lacking(candidate: Run, answered: set[str]) -> set[str]:
    """The rows that the baseline answered and the candidate has not. There is no pass while there are any."""
    lacking = answered & candidate.rows_with(*LACKING)
    if candidate.is_import_of_every_row:
        lacking |= answered - candidate.rows
    return lacking


def unanswered_bins(baseline: Run, candidate: Run, figure_name: str | None) -> list[Bin]:
    """The bins in which the baseline's failures would hide a broken candidate."""
    ran = candidate.rows
    bins = set(map(bin_of_id, ran))
    aggregate = parse_aggregate(figure_name, bins)
    scored = baseline.rows_with(Status.SCORED)
    failed = baseline.rows_with(*LACKING) - scored
    pairs, lost_pairs = Counter(map(bin_of_id, scored & ran)), Counter(map(bin_of_id, failed & ran))
    empty = set(map(bin_of_id, failed)) - set(map(bin_of_id, scored))
    return [bin for bin in sorted(aggregate.bins or bins) if bin in empty or lost_pairs[bin] > pairs[bin]]


def unpairable_rows(baseline: Run, candidate: Run) -> set[str]:
    """The rows that can never have a score on both sides."""
    old = baseline.rows_with(Status.OVERFLOW, Status.EXCLUDED) - baseline.rows_with(Status.SCORED)
    return old | (candidate.rows_with(Status.EXCLUDED) - candidate.rows_with(Status.SCORED))


def one_look_gate(gate: Gate, baseline: Run) -> Gate:
    """The gate for a comparison with no top-up. On DeepMind's set, which has few chats, it judges only those."""
    return replace(gate, draws_chats=baseline.shares_chats and not baseline.settings.measurement.is_deepminds)


def sequential_gate(gate: Gate, pool: Mapping[str, int], baseline: Run, candidate: Run) -> Gate:
    """`pool` is how many rows a top-up may draw on, by bin."""
    lost = Counter(map(bin_of_id, unpairable_rows(baseline, candidate)))
    available = Counter({Bin.named(label): rows for label, rows in pool.items()}) - lost
    return replace(one_look_gate(gate, baseline), available=available)


def _pairs(old: RunScores, new: RunScores, bin: Bin) -> list[RowChange]:
    def outcome(side: RunScores, row: str) -> str:
        return ", ".join(dict.fromkeys(result.outcome for result in side.by_bin[bin].scored[row]))

    before, after = old.values[bin], new.values[bin]
    shared = [row for row in after if row in before]
    return [RowChange(row, before[row].score, after[row].score, outcome(old, row), outcome(new, row)) for row in shared]


def _bin_change(bin: Bin, rows: list[RowChange], differences: Differences) -> BinChange:
    before, after = fmean(row.baseline for row in rows), fmean(row.candidate for row in rows)
    estimate = differences.estimate(bin_aggregate(bin))
    return BinChange(bin.label, len(rows), before, after, estimate.mean, estimate.low, estimate.high)


def _with_chats(observed: Observed, pairs: Mapping[Bin, list[RowChange]], old: RunScores, candidate: Run) -> Observed:
    by_chat: dict[tuple[Bin, str], list[RowChange]] = defaultdict(list)
    for bin, rows in pairs.items():
        for row in rows:
            by_chat[bin, old.values[bin][row.id].cluster].append(row)
    chats: dict[Bin, list[Chat]] = defaultdict(list)
    for (bin, _), rows in by_chat.items():
        chats[bin].append(Chat(len(rows), fmean(row.baseline for row in rows), fmean(row.candidate for row in rows)))
    return replace(observed, chats=chats, first_questions=_first_questions(by_chat.values(), candidate))


def _first_questions(chats: Iterable[list[RowChange]], candidate: Run) -> Spread | None:
    """A chat with one question is left out, since nothing sets that question apart."""
    started = {result.row: result.started for result in candidate.results.values() if result.epoch == 1}
    firsts = [min(rows, key=lambda row: (started.get(row.id, ""), row.id)) for rows in chats if len(rows) > 1]
    return spread_of([RowMean(row.candidate - row.baseline, row.id) for row in firsts]) if firsts else None


def _rows_needed(gate: Gate, observed: Observed) -> dict[Bin, int]:
    """The rows in each bin that would decide it, if the new ones were like these."""
    for step in range(1, 76):  # up to about a thousand times as many
        larger = observed.times(1.1**step)
        if gate.verdict(larger) is not Verdict.UNDECIDED:
            return {bin: math.ceil(spread.rows) for bin, spread in larger.spreads.items()}
    return {}


def _low_baseline(score: Estimate, guessing: float, margin: float, would_pass: bool) -> Obstacle | None:
    """Whether the baseline scores too little for a loss to show.

    A pass needs it to be surely good enough. Short of a pass, a top-up stops only if it is surely too low.
    """
    if (score.low if would_pass else score.high) <= guessing:
        return Obstacle.BASELINE_GUESSES
    if (score.mean if would_pass else score.high) <= margin:
        return Obstacle.BASELINE_TOO_LOW
    return None


def smaller_window(baseline: Run, candidate: Run, bins: Sequence[Bin]) -> Obstacle | None:
    """Whether the baseline can take rows of these bins that the candidate can't, as was seen or as the servers say."""
    answered = [result for result in baseline.results.values() if result.status is Status.SCORED and result.bin in bins]
    if {result.row for result in answered} & candidate.rows_with(*DID_NOT_FIT):
        return Obstacle.SMALLER_WINDOW
    if not (answered and candidate.window) or candidate.window >= (baseline.window or math.inf):
        return None
    if "solver" in candidate.settings.generation:  # it may shorten the rows to fit
        return None
    longest = max(result.length for result in answered)
    if baseline.window and _has_all_lengths(baseline, candidate, bins[-1]):
        longest = bins[-1].top
    return Obstacle.SMALLER_WINDOW if longest * (candidate.token_ratio or 1) > candidate.window else None


def _has_all_lengths(baseline: Run, candidate: Run, bin: Bin) -> bool:
    """Whether the figure stands for the bin up to its top, since neither side left its longer rows out."""
    is_filtered = any(result.status is Status.TOO_LONG for result in baseline.results.values())
    return not (is_filtered or baseline.rows_outside[bin] or candidate.rows_outside[bin])
