"""`mrcr compare`: is a candidate within a margin of its baseline?"""

from dataclasses import dataclass, field
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.analysis.comparison import NeedleComparison, compare_rows, one_look_gate, sequential_gate
from inspect_mrcr.analysis.gate import Gate, Verdict
from inspect_mrcr.analysis.losses import mixture_of
from inspect_mrcr.commands.compare.advice import Advice, advise
from inspect_mrcr.commands.compare.budget import budget_of
from inspect_mrcr.commands.compare.pair import Buying, Pair
from inspect_mrcr.commands.compare.sides import Side, log_places, read_side, refuse_one_model_for_both, replaced_side
from inspect_mrcr.commands.compare.spent import spent_by_side
from inspect_mrcr.commands.compare.top_up import TopUpLoop
from inspect_mrcr.commands.resume.folders import locked
from inspect_mrcr.ledger.log_files import Logs
from inspect_mrcr.ledger.records import TopUp
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.ledger.spending import Spending
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options.values import Typed, parse_choice, parse_list, parse_whole
from inspect_mrcr.report.answerers import mixture_words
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
    gaps: list[str]
    """Each names a log that is damaged or absent, so the candidate can't pass."""
    remarks: list[str]
    """A side that stayed fixed, or that several models or hosts answered."""
    spent: dict[str, Spending] = field(default_factory=dict)
    """What all top-ups have taken, under `baseline` and `candidate`."""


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
    budget_time: str | None = None,
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
    force: bool = False,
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
        budget_tokens: The same, in prompt tokens sent.
        budget_time: The same, in time, such as `30m`. The two sides run in turn.
        prices: As for `plan_sweep`.
        model_cost_config: As for `plan_sweep`.
        force: Go on although one model seems to have answered both sides, or a side's model has changed.

    Raises:
        MrcrError: A side could not be read, or the two can't be compared.
    """
    metric = parse_choice("metric", metric.replace("_", "-"), METRICS)
    if not (0 <= margin < 1 and 0 <= bin_margin <= 1):
        raise MrcrError("A margin is not valid. Give a difference of scores from 0 to 1, such as 0.03.")
    gate = Gate(margin, bin_margin)
    price_book = read_prices(prices, model_cost_config)
    allowance = budget_of(top_up, budget, budget_tokens, budget_time, price_book)

    with locked(log_places(baseline) + log_places(candidate) if top_up else []) as locks:
        old, new = read_side(baseline, "baseline", top_up), read_side(candidate, "candidate", top_up)
        counts, not_run = _needle_counts(old, new, needles)
        runs = [(old.runs[count], new.runs[count]) for count in counts]
        if not force:
            refuse_one_model_for_both(runs)
        replaced = replaced_side(old, new)
        remarks, is_short_of_budget = [], False
        if allowance:
            remarks = [_stays_fixed(replaced)] if replaced else []
            notify(*remarks)
            buying = Buying(locks, replaced.role if replaced else None, force)
            pairs = [Pair(before, after, gate, figure, metric, buying) for before, after in runs]
            is_short_of_budget = TopUpLoop(pairs, allowance, price_book).run()
            results = [look for pair in pairs if (look := pair.look())]
            runs = [(pair.runs["baseline"], pair.runs["candidate"]) for pair in pairs]
            if not force:
                refuse_one_model_for_both(runs)  # a side may have had no reply until now
        else:
            results = [_one_look(before, after, gate, figure, metric) for before, after in runs]

    remarks += [mixture_words(run, shares) for both in runs for run in both if (shares := mixture_of(run, metric))]
    gaps = old.gaps + new.gaps
    verdicts = [result.verdict for result in results]
    if not_run or gaps:
        verdicts.append(Verdict.UNDECIDED)
    verdict = max(verdicts, key=list(Verdict).index)
    flags: dict[str, object] = {"figure": figure, "needles": needles}
    if margin != MARGIN:
        flags["margin"] = margin
    if bin_margin != BIN_MARGIN:
        flags["bin-margin"] = bin_margin
    if metric != "official":
        flags["metric"] = metric
    if force:
        flags["force"] = True
    advice = []
    if verdict is Verdict.UNDECIDED and not gaps:
        advice = advise(old, new, replaced, flags, results, allowance, is_short_of_budget)
    command = next((each.command for each in advice if each.adds_rows), None)
    names = old.runs[counts[0]].name, new.runs[counts[0]].name
    spent = spent_by_side(runs, price_book)
    return Comparison(
        verdict, margin, metric, *names, results, not_run, command, bin_margin, advice, gaps, remarks, spent
    )


def _needle_counts(old: Side, new: Side, needles: Typed) -> tuple[list[int], list[int]]:
    """Those to compare, and those that the candidate has not run."""
    wanted = {parse_whole("needles", count, 1) for count in parse_list(needles or "")} or set(old.runs)
    counts = sorted(wanted & new.runs.keys())
    if not counts or wanted - old.runs.keys():
        raise MrcrError(
            f"The baseline has the needle counts {sorted(old.runs)} and the candidate {sorted(new.runs)}. Run the same."
        )
    return counts, sorted(wanted - new.runs.keys())


def _stays_fixed(side: Side) -> str:
    return (
        f"The {side.role} stays fixed, because the other side ran later at the same address and would answer in its "
        f"place. Only that side is topped up, within the {side.role}'s rows."
    )


def _one_look(baseline: Run, candidate: Run, gate: Gate, figure: str | None, metric: str) -> NeedleComparison:
    """After a top-up this is one look among many, so it must give the top-up's verdict."""
    top_ups = [candidate.top_up] if candidate.top_up else []
    if baseline.top_up and _may_be_against(baseline.top_up, candidate):
        top_ups.append(baseline.top_up)
    if top_ups:
        latest = max(top_ups, key=lambda top_up: top_up.created)
        gate = sequential_gate(gate, latest.pool, baseline, candidate)
    else:
        gate = one_look_gate(gate, baseline)
    return compare_rows(baseline, candidate, gate, figure, metric)


def _may_be_against(top_up: TopUp, candidate: Run) -> bool:
    """A baseline serves many candidates, and the looks at one of them don't count against the next."""
    if not (top_up.against and candidate.logs):
        return True
    return any(top_up.against in (log.task_id, *log.continues) for log in candidate.logs)
