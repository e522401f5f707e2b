"""A comparison, worded for people."""

from collections.abc import Iterator

from pydantic_core import to_json

from inspect_mrcr._util.console import printable
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.toolbox.analysis.comparison import BinChange, NeedleComparison, Obstacle
from inspect_mrcr.toolbox.analysis.gate import Verdict
from inspect_mrcr.toolbox.analysis.statistics import Estimate
from inspect_mrcr.toolbox.comparing.budget import spent_lines
from inspect_mrcr.toolbox.comparing.compare import Comparison
from inspect_mrcr.toolbox.report.layout import FOR_PEOPLE, Grid, Section
from inspect_mrcr.toolbox.report.wording import interval, joined, listed, number

MOST_ROWS_SHOWN = 10


def comparison_text(comparison: Comparison, format: str) -> str:
    if format == "json":
        return to_json(comparison, indent=1, inf_nan_mode="null").decode() + "\n"
    # The verdict and the commands are never wrapped, so that a log can be searched and a command copied.
    sections = [_section(comparison, each) for each in comparison.by_needles]
    sections.append(Section("", "", remarks=[*comparison.gaps, *comparison.remarks, *spent_lines(comparison.spent)]))
    blocks = [_first_line(comparison), FOR_PEOPLE[format](sections)]
    if comparison.advice and all(result.is_a_repeat for result in comparison.by_needles):
        blocks.append("If you meant to repeat a run, you are done. What follows is only for gating a change.")
    blocks += [f"{advice.reason}:\n\n    {printable(advice.command)}" for advice in comparison.advice]
    return "\n\n".join(block.strip("\n") for block in blocks) + "\n"


def _first_line(comparison: Comparison) -> str:
    if comparison.gaps and comparison.verdict is Verdict.UNDECIDED:
        return "Undecided: a log is damaged or absent, and the candidate may be worse in the rows that it holds."
    deciding = [result for result in comparison.by_needles if result.verdict is comparison.verdict]
    if not deciding:
        counts = ", ".join(map(str, comparison.needles_not_run))
        return f"Undecided: the candidate has no run with {counts} needles. Run it, or choose counts with --needles."
    return _verdict(comparison, min(deciding, key=lambda result: result.low), _scope(deciding))


def _scope(results: list[NeedleComparison]) -> str:
    """The words that limit a pass to some bins, if either side ran others too."""
    if not any(result.bins_not_compared for result in results):
        return ""
    if len({result.bins_compared for result in results}) == 1:
        return f", judged only on {results[0].bins_compared}"
    return f", judged only on {joined([f'{each.bins_compared} with {each.needles} needles' for each in results])}"


def _verdict(comparison: Comparison, result: NeedleComparison, scope: str) -> str:
    margin = f"{comparison.margin:g}"
    if result.verdict is Verdict.PASS:
        words = f"Pass: the candidate is no more than {margin} worse{scope}."
    elif result.high < -comparison.margin:
        words = f"Fail: the candidate is more than {margin} worse."
    elif result.collapsed_bins:
        words = f"Fail: the candidate is more than {comparison.bin_margin:g} worse in {listed(result.collapsed_bins)}."
    elif result.has_lost_first_questions:
        words = (
            f"Fail: the candidate is more than {comparison.bin_margin:g} worse on each chat's first question "
            f"({result.first_questions:+.3f}), which is the one that misses a server's cache."
        )
    elif result.obstacle:
        words = f"Undecided: {_obstacle(result, margin)}."
    elif result.rows_lacking:
        words = f"Undecided: the candidate lacks {result.rows_lacking:,} of the rows that the baseline answered."
    elif result.bins_unanswered:
        words = f"Undecided: the baseline lacks most of its rows in {result.bins_unanswered}, so finish it first."
    elif result.rows_maybe_cut:
        words = f"Undecided: a server may have cut the prompt of {result.rows_maybe_cut:,} of the rows compared."
    elif result.is_a_repeat:
        words = (
            f"Undecided, but the two runs agree: all {result.rows:,} rows tie. For other rows like these, that rules "
            f"out a loss of more than {-result.low:.3f}, and not yet one of {margin}."
        )
    elif result.high < 0:
        words = f"Undecided: the candidate is surely worse, and only whether by more than {margin} is open."
    else:
        words = f"Undecided: these rows can't show whether the candidate is more than {margin} worse."
    if not number(result.difference):
        return words
    is_bin = not result.figure.startswith(("auc", "mean"))
    figure = f"The {result.figure} bin" if is_bin else f"The {result.figure_title.replace('Mean', 'mean')}"
    if comparison.metric != "official":
        figure += f" ({METRICS[comparison.metric].lower()})"
    if len(comparison.by_needles) > 1:
        figure += f" with {result.needles} needles"
    kind = "running 95% interval" if result.is_sequential else "95% interval"
    change = f"{result.difference:+.3f} ({kind} {result.low:+.3f} to {result.high:+.3f})"
    return f"{words} {figure} went from {result.baseline:.3f} to {result.candidate:.3f}, a change of {change}."


def _obstacle(result: NeedleComparison, margin: str) -> str:
    if result.obstacle is Obstacle.BASELINE_GUESSES:
        return (
            f"the baseline is not clearly better than guessing, which scores about {result.guessing:.2f}, so a loss "
            "would not show"
        )
    if result.obstacle is Obstacle.BASELINE_TOO_LOW:
        return f"the baseline's score is too low to fall by {margin}"
    return "the baseline can take rows that are too long for the candidate"


def _section(comparison: Comparison, result: NeedleComparison) -> Section:
    is_in_first_line = len(comparison.by_needles) == 1 and not comparison.needles_not_run
    verdict = "" if is_in_first_line else _verdict(comparison, result, _scope([result]))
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
    return Section(title, verdict, remarks=list(_facts(result)), details=[grid for grid in grids if grid.cells])


def _bin_cells(change: BinChange) -> list[str]:
    scores = [number(change.baseline), number(change.candidate), number(change.difference, "+")]
    return [change.bin, str(change.rows), *scores, interval(Estimate(change.difference, change.low, change.high), "+")]


def _facts(result: NeedleComparison) -> Iterator[str]:
    if result.flipped is not None:
        recovery = "" if result.recovery is None else f" That is a recovery of {result.recovery:.1f}%."
        yield (
            f"Of {result.rows:,} rows, the candidate won {result.wins:,}, lost {result.losses:,} and tied "
            f"{result.ties:,}.{recovery} {result.flipped:.1%} of the rows flipped between right and wrong, and the "
            "more that flip, the more rows a verdict takes."
        )
    if result.baseline_window and result.candidate_window and result.candidate_window < result.baseline_window:
        yield f"The window went from {result.baseline_window:,} tokens to {result.candidate_window:,}."
    if result.rows_counted_zero:
        yield f"Rows that fitted only the baseline count as 0 for the candidate: {result.rows_counted_zero:,}."
    if result.rows_excluded:
        yield f"Rows that were excluded from the candidate's log are left out: {result.rows_excluded:,}."
    if result.bins_left_out:
        yield f"The candidate did not run {result.bins_left_out}, so this says nothing of those lengths."
    if result.bins_in_part:
        yield f"Only some of the lengths in {result.bins_in_part} were run, so this is not the official figure."
    if result.over_questions:
        yield "With so few conversations, the interval covers only the choice of questions."
    if result.rows_needed:
        yield f"About {result.rows_needed:,} rows on each side would decide it."
