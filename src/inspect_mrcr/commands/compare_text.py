"""A comparison, worded for people."""

from collections.abc import Iterator

from pydantic_core import to_json

from inspect_mrcr._util.console import printable
from inspect_mrcr.commands.compare import Comparison
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.comparison import BinChange, NeedleComparison, Verdict
from inspect_mrcr.report.findings import with_interval
from inspect_mrcr.report.sections import Grid, Section, interval, number
from inspect_mrcr.report.statistics import Estimate
from inspect_mrcr.report.text import FOR_PEOPLE

MOST_ROWS_SHOWN = 20


def comparison_text(comparison: Comparison, format: str) -> str:
    if format == "json":
        return to_json(comparison, indent=1, inf_nan_mode="null").decode() + "\n"
    sections = [_section(comparison, result) for result in comparison.by_needles]
    closing = []
    if comparison.needles_not_run:
        counts = ", ".join(map(str, comparison.needles_not_run))
        closing.append(f"The candidate has no run with {counts} needles. Run it, or choose counts with --needles.")
    if len(sections) > 1 or closing:
        sections.append(Section("All needle counts", f"{comparison.verdict.capitalize()}.", closing, [], []))
    text = FOR_PEOPLE[format](sections)
    if comparison.command:  # on a line of its own and unwrapped, so that it can be copied
        text += f"\nTo add the rows (a saved baseline must have them too):\n\n    {printable(comparison.command)}\n"
    return text


def _section(comparison: Comparison, result: NeedleComparison) -> Section:
    margin = f"the margin of {comparison.margin:g}"
    verdict = {
        Verdict.PASS: f"Pass: the candidate is within {margin}.",
        Verdict.FAIL: f"Fail: the candidate is worse by more than {margin}.",
        Verdict.UNDECIDED: f"Undecided: these rows can't show whether the candidate is within {margin}.",
    }[result.verdict]
    fell = [_bin_cells(change) for change in result.bins if round(change.difference, 3) < 0]
    regressed = [
        [row.id, f"{row.baseline:.2f} {row.baseline_outcome}", f"{row.candidate:.2f} {row.candidate_outcome}"]
        for row in result.regressions[:MOST_ROWS_SHOWN]
    ]
    more = [f"And {result.losses - MOST_ROWS_SHOWN} more, in --format json."] if result.losses > MOST_ROWS_SHOWN else []
    grids = [
        Grid("Bins where it fell", ["Bin", "Rows", "Baseline", "Candidate", "Difference", "95% interval"], fell),
        Grid("Rows that regressed", ["Row", "Baseline", "Candidate"], regressed, more),
    ]
    title = f"{comparison.candidate} against {comparison.baseline}, {result.needles} needles"
    return Section(title, verdict, list(_facts(comparison, result)), [grid for grid in grids if grid.cells], [])


def _bin_cells(change: BinChange) -> list[str]:
    scores = [number(change.baseline), number(change.candidate), number(change.difference, "+")]
    return [change.bin, str(change.rows), *scores, interval(Estimate(change.difference, change.low, change.high), "+")]


def _facts(comparison: Comparison, result: NeedleComparison) -> Iterator[str]:
    if number(result.difference):
        recovery = "" if result.recovery is None else f", a recovery of {result.recovery:.1f}%"
        yield (
            f"{result.figure_title} ({METRICS[comparison.metric].title.lower()}) went from {result.baseline:.3f} to "
            f"{result.candidate:.3f}{recovery}. The difference is "
            f"{with_interval(Estimate(result.difference, result.low, result.high), '+')}. Of {result.rows:,} rows, "
            f"the candidate won {result.wins:,}, lost {result.losses:,} and tied {result.ties:,}."
        )
    if result.rows_counted_zero:
        yield f"Rows that fitted only the baseline count as 0 for the candidate: {result.rows_counted_zero:,}."
    if result.rows_excluded:
        yield f"Rows that were excluded from the candidate's log are left out: {result.rows_excluded:,}."
    if result.bins_left_out:
        yield f"The candidate did not run {result.bins_left_out}, so this says nothing of those lengths."
    if result.over_questions:
        yield "With so few conversations, the interval covers only the choice of questions."
    if result.verdict is not Verdict.UNDECIDED:
        return
    if result.rows_lacking:
        yield f"It can't pass while it lacks {result.rows_lacking:,} of the rows that the baseline answered."
    elif result.per_bin_needed:
        yield f"About {result.rows_needed:,} rows on both sides would decide it."
    else:
        needed = f"About {result.rows_needed:,} rows would decide it" if result.rows_needed else "It lies on the margin"
        yield f"{needed}, and the set has too few. Widen --margin, add bins, or make a larger set with `mrcr generate`."
