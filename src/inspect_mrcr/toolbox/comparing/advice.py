"""What to do next after an undecided comparison, with the command for it."""

import math
from dataclasses import dataclass

from inspect_mrcr._util.console import shell_command
from inspect_mrcr._util.redaction import without_home
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.rules.bins import Bin, M, bin_of_id, count_by_bin
from inspect_mrcr.toolbox.analysis.aggregates import range_label
from inspect_mrcr.toolbox.analysis.comparison import NeedleComparison, Obstacle
from inspect_mrcr.toolbox.analysis.gate import QUESTIONS_PER_CHAT, Verdict
from inspect_mrcr.toolbox.comparing.budget import Budget
from inspect_mrcr.toolbox.comparing.sides import Side
from inspect_mrcr.toolbox.ledger.places import Logs, listed_places
from inspect_mrcr.toolbox.ledger.records import Status

FEWEST_GENERATED, MOST_GENERATED = 500, 10_000


@dataclass(frozen=True)
class Advice:
    reason: str
    command: str


def advise(
    baseline: Side,
    candidate: Side,
    replaced: Side | None,
    flags: dict[str, object],
    results: list[NeedleComparison],
    budget: Budget | None,
    is_short_of_budget: bool,
) -> list[Advice]:
    def compare(**changed: object) -> str:
        return compare_command(baseline.places, candidate.places, flags | changed)

    undecided = [result for result in results if result.verdict is Verdict.UNDECIDED]
    if not undecided:
        return []
    if blocked := next((result for result in undecided if result.obstacle), None):
        if blocked.obstacle is Obstacle.SMALLER_WINDOW:
            return _run_with_larger_window(candidate)
        report = shell_command(["mrcr", "report", *baseline.places])
        return [Advice("To see why the baseline fails, as it would with a wrong chat template", report)]
    if budget and is_short_of_budget:
        larger = compare(top_up=True, **budget.doubled())
        return [Advice("The budget is spent. A larger one goes on from here", larger)]
    if any(result.rows_lacking for result in undecided):
        return _finish(candidate, replaced)
    if any(result.bins_unanswered for result in undecided):
        return _finish(baseline, replaced)
    if any(result.rows_maybe_cut for result in undecided):
        return [*_run_uncut(baseline), *_run_uncut(candidate)]

    hardest = max(undecided, key=lambda result: result.rows_needed or math.inf)
    has_rows_to_add = all(result.per_bin_needed for result in undecided)
    can_widen = has_rows_to_add and baseline.can_run and candidate.can_run
    if can_widen and replaced and _has_too_few(replaced, hardest):
        advice = _widen_in_turn(replaced, candidate if replaced is baseline else baseline, hardest)
    elif has_rows_to_add and not budget:
        tokens = f"{math.ceil(sum(map(_generous_tokens, undecided)) / M)}m"
        return [Advice("To buy rows until there is a verdict", compare(top_up=True, budget_tokens=tokens))]
    elif has_rows_to_add and not baseline.can_run and _has_too_few(baseline, hardest):
        reason = "The baseline has too few rows. Serve it again, add rows to its logs, and save them anew"
        advice = [Advice(reason, shell_command(["mrcr", "resume", "LOGS", *_more_rows(hardest)]))]
    else:
        reason = "There are too few rows to decide. Make a larger set, and run both sides on it"
        advice = [Advice(reason, _generate(hardest))]
    # It comes last, since a margin that is chosen after the result proves nothing.
    widest = math.ceil(100 * max(-result.low for result in undecided)) / 100
    reason = f"Only if you would have accepted a loss of {widest:g} before you saw these rows"
    return [*advice, Advice(reason, compare(margin=widest))]


def compare_command(baseline: Logs, candidate: Logs, flags: dict[str, object]) -> str:
    """A list stands for a flag that is repeated."""
    words = ["mrcr", "compare", *(without_home(listed_places(side)[0]) for side in (baseline, candidate))]
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, list) else [value]:
            if each is True:
                words.append(flag)
            elif each is not None and each is not False:
                words += [flag, as_typed(each)]
    return shell_command(words)


def _run_with_larger_window(candidate: Side) -> list[Advice]:
    if not candidate.can_run:
        return []
    reason = "Serve the candidate with the baseline's window, run this, and compare again"
    return [Advice(reason, _resume(candidate, "--overflow"))]


def _finish(side: Side, replaced: Side | None) -> list[Advice]:
    if not side.can_run:
        return []
    reason = f"To run the rows that the {side.role} lacks"
    if side is replaced:
        return [Advice(f"{reason}, serve its model again, and then run", _resume(side))]
    return [Advice(reason, _resume(side))]


def _run_uncut(side: Side) -> list[Advice]:
    if not (side.can_run and any(run.rows_maybe_cut for run in side.runs.values())):
        return []
    return [Advice(f"Serve the {side.role} with a window that its rows fit in, and run", _resume(side, "--overflow"))]


def _has_too_few(side: Side, result: NeedleComparison) -> bool:
    held = count_by_bin(map(bin_of_id, side.runs[result.needles].rows_with(Status.SCORED)))
    return any(rows > held.get(label, 0) for label, rows in (result.per_bin_needed or {}).items())


def _widen_in_turn(replaced: Side, served: Side, result: NeedleComparison) -> list[Advice]:
    rows = _more_rows(result)
    return [
        Advice(f"For more rows, run this while the {served.role} is served", _resume(served, *rows)),
        Advice(f"Then serve the {replaced.role} again, run this, and compare again", _resume(replaced, *rows)),
    ]


def _more_rows(result: NeedleComparison) -> list[str]:
    return ["-T", f"per_bin={max((result.per_bin_needed or {}).values())}"]


def _resume(side: Side, *flags: str) -> str:
    return shell_command(["mrcr", "resume", *side.places, *flags])


def _generous_tokens(result: NeedleComparison) -> float:
    """A budget that should be enough. A row averages three quarters of its bin's top, and this doubles that."""
    return sum(1.5 * rows * Bin.named(label).top for label, rows in (result.per_bin_needed or {}).items())


def _generate(result: NeedleComparison) -> str:
    bins = [Bin.named(change.bin) for change in result.bins]
    per_bin = 2 * (result.rows_needed or 10 * result.rows) // len(bins)
    per_bin = min(max(per_bin, FEWEST_GENERATED), MOST_GENERATED)
    flags = ["--needles", str(result.needles), "--bins", range_label(bins).replace(" ", ""), "--per-bin", str(per_bin)]
    return shell_command(["mrcr", "generate", "gate.parquet", *flags, "--questions-per-chat", str(QUESTIONS_PER_CHAT)])
