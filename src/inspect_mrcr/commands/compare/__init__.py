"""`mrcr compare`: is a candidate within a margin of its baseline?"""

import os
from dataclasses import dataclass
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import TABLE_SUFFIXES
from inspect_mrcr.commands.compare.advice import Advice, advise
from inspect_mrcr.commands.compare.budget import Budget
from inspect_mrcr.commands.compare.top_up import Pair
from inspect_mrcr.commands.compare.top_up import top_up as top_up_pairs
from inspect_mrcr.commands.resume.folders import locked, salvaged_runs
from inspect_mrcr.commands.resume.salvage import Salvage
from inspect_mrcr.ledger.log_files import Logs, listed_places
from inspect_mrcr.ledger.row_table import read_row_table
from inspect_mrcr.ledger.runs import Run, read_ledger
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options.values import Typed, parse_choice, parse_list, parse_size, parse_whole
from inspect_mrcr.report.comparison import NeedleComparison, compare_rows, sequential_gate
from inspect_mrcr.report.gate import Gate, Verdict
from inspect_mrcr.runtime.providers.prices import Prices, read_prices

EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.UNDECIDED: 3}
MARGIN, BIN_MARGIN = 0.03, 0.15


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
    """If it is undecided, this command adds the rows that are needed."""
    bin_margin: float
    advice: list[Advice]
    """If it is undecided, these are the ways on."""


def compare_runs(
    baseline: Logs,
    candidate: Logs,
    *,
    margin: float = MARGIN,
    bin_margin: float = BIN_MARGIN,
    figure: str | None = None,
    metric: str = "official",
    needles: Typed = None,
    top_up: bool = False,
    budget: float | None = None,
    budget_tokens: Typed = None,
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
) -> Comparison:
    """Compare two lines on the rows that both ran.

    Args:
        baseline: The logs of one line, or a per-row table that `mrcr report --rows` printed.
        candidate: The same.
        margin: How far the candidate's figure may fall.
        bin_margin: How far any one bin may fall. 1 turns that check off.
        figure: By default the area over the bins that both ran, or their only bin.
        metric: As for `report_table`.
        needles: Only these counts.
        top_up: Run more rows until there is a verdict, or the budget is spent.
        budget: The dollars that top-ups may spend on each side, earlier calls included.
        budget_tokens: The same, in prompt tokens.
        prices: As for `plan_sweep`.
        model_cost_config: As for `plan_sweep`.

    Raises:
        MrcrError: A side could not be read, or the two can't be compared.
    """
    metric = parse_choice("metric", metric.replace("_", "-"), METRICS)
    if not (0 <= margin < 1 and 0 <= bin_margin <= 1):
        raise MrcrError("A margin is not valid. Give a difference of scores from 0 to 1, such as 0.03.")
    gate = Gate(margin, bin_margin)
    allowance = _budget(top_up, budget, budget_tokens, prices, model_cost_config)
    live_places = [place for side in (baseline, candidate) if not _row_table_in(side) for place in listed_places(side)]

    with locked(live_places if top_up else []):
        old, new = _read_side(baseline, "baseline", top_up), _read_side(candidate, "candidate", top_up)
        wanted = {parse_whole("needles", count, 1) for count in parse_list(needles or "")} or set(old)
        counts = sorted(wanted & new.keys())
        if not counts or wanted - old.keys():
            raise MrcrError(
                f"The baseline has the needle counts {sorted(old)} and the candidate {sorted(new)}. Run the same."
            )
        is_short_of_budget = False
        if allowance:
            pairs = [Pair(old[count], new[count], gate, figure, metric) for count in counts]
            is_short_of_budget = top_up_pairs(pairs, allowance)
            results = [look for pair in pairs if (look := pair.look())]
        else:
            results = [_one_look(old[count], new[count], gate, figure, metric) for count in counts]

    not_run = sorted(wanted - new.keys())
    verdicts = [result.verdict for result in results] + [Verdict.UNDECIDED] * len(not_run)
    verdict = max(verdicts, key=list(Verdict).index)
    flags: dict[str, object] = {"figure": figure, "needles": needles}
    if margin != MARGIN:
        flags["margin"] = margin
    if bin_margin != BIN_MARGIN:
        flags["bin-margin"] = bin_margin
    if metric != "official":
        flags["metric"] = metric
    advice = []
    if verdict is Verdict.UNDECIDED:
        sides = [listed_places(side) for side in (baseline, candidate)]
        advice = advise(sides, flags, results, allowance, is_short_of_budget, new[counts[0]])
    command = next((each.command for each in advice if each.adds_rows), None)
    names = old[counts[0]].name, new[counts[0]].name
    return Comparison(verdict, margin, metric, *names, results, not_run, command, bin_margin, advice)


def _one_look(baseline: Run, candidate: Run, gate: Gate, figure: str | None, metric: str) -> NeedleComparison:
    """After a top-up this is one look among many, so it must give the top-up's verdict."""
    if pools := [log.top_up_pool for log in candidate.logs if log.top_up_pool]:
        gate = sequential_gate(gate, pools[-1], baseline, candidate)
    return compare_rows(baseline, candidate, gate, figure, metric)


def _budget(
    top_up: bool, budget: float | None, budget_tokens: Typed, prices: Prices | None, cost_file: str | Path | None
) -> Budget | None:
    tokens = parse_size("budget_tokens", budget_tokens)
    budgets = [limit for limit in (budget, tokens) if limit is not None]
    if not top_up:
        if budgets:
            raise MrcrError("A budget is for --top-up. Add that, or leave the budget out.")
        return None
    if len(budgets) != 1 or not budgets[0] > 0:
        raise MrcrError("--top-up buys rows, so it needs one budget: --budget-tokens 20m, or --budget DOLLARS.")
    return Budget(budgets[0], None if tokens else read_prices(prices, cost_file))


def _row_table_in(side: Logs) -> Path | None:
    places = listed_places(side)
    path = Path(os.path.expanduser(places[0]))  # noqa: PTH111 - `Path` raises for an unknown user
    if len(places) > 1 or not path.is_file():
        return None
    if path.suffix.lower() == ".json":  # a log is an object, and a table a list
        with path.open("rb") as file:
            return None if file.read(100).lstrip().startswith(b"{") else path
    return path if path.suffix.lower() in TABLE_SUFFIXES else None


def _read_side(side: Logs, name: str, to_top_up: bool) -> dict[int, Run]:
    """The side's one run of each needle count."""
    if path := _row_table_in(side):
        runs = read_row_table(path)
    elif to_top_up:
        salvage = Salvage(None)
        runs = salvaged_runs(side, salvage)
        if salvage.doubts:
            raise MrcrError(
                " ".join([*salvage.doubts, "Nothing was sent. Move such logs away, or wait for their runs."])
            )
    else:
        ledger = read_ledger(side)
        notify(*ledger.notes)
        runs = ledger.runs
    by_needles = {run.settings.measurement.needles: run for run in runs}
    if len(by_needles) < len(runs):
        names = "; ".join(f"{run.name} on {run.settings.measurement.dataset}" for run in runs)
        raise MrcrError(f"The {name} holds several runs ({names}). Give the logs or rows of one.")
    return by_needles
