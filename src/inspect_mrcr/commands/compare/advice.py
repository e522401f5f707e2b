"""The ways on from an undecided comparison, each with its command."""

import math
from dataclasses import dataclass

from inspect_mrcr._util.console import shell_command
from inspect_mrcr.commands.compare.budget import Budget
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.report.comparison import NeedleComparison
from inspect_mrcr.report.gate import Verdict
from inspect_mrcr.report.quoted_figures import range_label
from inspect_mrcr.rules.bins import Bin, M

MOST_GENERATED = 10_000


@dataclass(frozen=True)
class Advice:
    reason: str
    command: str
    adds_rows: bool = False


def advise(
    sides: list[list[str]],
    flags: dict[str, object],
    results: list[NeedleComparison],
    budget: Budget | None,
    is_short_of_budget: bool,
    candidate: Run,
) -> list[Advice]:
    def compare(*more: str, **changed: object) -> str:
        given = {name: value for name, value in (flags | changed).items() if value is not None}
        words = [word for name, value in given.items() for word in (f"--{name}", as_typed(value))]
        return shell_command(["mrcr", "compare", *(places[0] for places in sides), *words, *more])

    undecided = [result for result in results if result.verdict is Verdict.UNDECIDED]
    if not undecided:
        return []
    if budget and is_short_of_budget:
        flag = ["--budget", f"{2 * budget.limit:g}"] if budget.prices else ["--budget-tokens", f"{2 * budget.limit}"]
        return [Advice("The budget is spent. A larger one goes on from here", compare("--top-up", *flag), True)]
    if any(result.rows_lacking for result in undecided):
        if candidate.settings.is_imported or not candidate.logs:
            return []
        return [Advice("To run the rows that it lacks", shell_command(["mrcr", "resume", *sides[1]]), True)]
    if not budget and all(result.per_bin_needed for result in undecided):
        tokens = f"{math.ceil(sum(map(_generous_tokens, undecided)) / M)}m"
        return [Advice("To buy rows until there is a verdict", compare("--top-up", "--budget-tokens", tokens), True)]

    widest = math.ceil(100 * max(-result.low for result in undecided)) / 100
    hardest = max(undecided, key=lambda result: result.rows_needed or math.inf)
    return [
        Advice(f"There are too few rows to decide. These show that it is within {widest:g}", compare(margin=widest)),
        Advice("For more rows, make a larger set and run both sides on it with -T data=", _generate(hardest)),
    ]


def _generous_tokens(result: NeedleComparison) -> float:
    """A bin's rows average three quarters of its top, and repeated looks need more rows than one look does."""
    return sum(1.5 * rows * Bin.named(label).top for label, rows in (result.per_bin_needed or {}).items())


def _generate(result: NeedleComparison) -> str:
    bins = [Bin.named(change.bin) for change in result.bins]
    per_bin = min(MOST_GENERATED, 2 * (result.rows_needed or 10 * result.rows) // len(bins) + 1)
    flags = ["--needles", str(result.needles), "--bins", range_label(bins).replace(" ", ""), "--per-bin", str(per_bin)]
    return shell_command(["mrcr", "generate", "gate.parquet", *flags])
