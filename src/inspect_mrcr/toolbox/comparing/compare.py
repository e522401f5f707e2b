"""`mrcr compare`: is a candidate within a margin of its baseline?"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import without_home
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options.values import Typed, as_typed, parse_choice, parse_list, parse_whole
from inspect_mrcr.providers.price_book import Prices, read_prices
from inspect_mrcr.toolbox.analysis.comparison import NeedleComparison, compare_rows, one_look_gate, sequential_gate
from inspect_mrcr.toolbox.analysis.gate import Gate, Verdict
from inspect_mrcr.toolbox.analysis.losses import mixture_of
from inspect_mrcr.toolbox.analysis.wrong_needles import default_metric
from inspect_mrcr.toolbox.comparing.addresses import AddressOptions, is_address, started
from inspect_mrcr.toolbox.comparing.advice import Advice, advise, compare_command
from inspect_mrcr.toolbox.comparing.budget import budget_of, spent_by_side
from inspect_mrcr.toolbox.comparing.pair import Pair
from inspect_mrcr.toolbox.comparing.sides import Side, read_side, refuse_one_model_for_both, replaced_side
from inspect_mrcr.toolbox.comparing.top_up import TopUpLoop
from inspect_mrcr.toolbox.ledger.omissions import unexpected_omissions
from inspect_mrcr.toolbox.ledger.places import Logs, tables_and_logs
from inspect_mrcr.toolbox.ledger.records import TopUp
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.spending import Spending
from inspect_mrcr.toolbox.report.wording import mixture_words
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.locks import locked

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
    """Counts that only the baseline has. Any of these prevents a pass."""
    bin_margin: float
    advice: list[Advice]
    """What to do next, if it is undecided."""
    gaps: list[str]
    """Logs that are damaged or absent. Any of these prevents a pass."""
    remarks: list[str]
    """Sentences on a side that was not topped up, that several models answered, or whose table lacks rows."""
    spent: dict[str, Spending] = field(default_factory=dict)
    """What all top-ups have taken, under `baseline` and `candidate`."""


def compare_runs(
    baseline: Logs,
    candidate: Logs,
    *,
    margin: float = MARGIN,
    bin_margin: float = BIN_MARGIN,
    figure: str | None = None,
    metric: str | None = None,
    needles: Typed = None,
    top_up: bool = False,
    budget: float | None = None,
    budget_tokens: Typed = None,
    budget_time: str | None = None,
    prices: Prices | None = None,
    model_cost_config: str | Path | None = None,
    force: bool = False,
    trust: bool = False,
    same_server: bool = False,
    model: str | Sequence[str] = (),
    data: str | Path | None = None,
    bins: Typed = None,
    log_dir: str | Path | None = None,
) -> Comparison:
    """Decide whether a candidate is within a margin of its baseline, on the rows that both ran.

    The arguments are those that `mrcr compare --help` explains, and `prices` is as for `plan_sweep`. It raises an
    `MrcrError` if a side can't be read, or the two can't be compared.
    """
    chosen_metric = metric and parse_choice("metric", metric.replace("_", "-"), METRICS)
    if not (0 <= margin < 1 and 0 <= bin_margin <= 1):
        raise MrcrError("A margin is not valid. Give a difference of scores from 0 to 1, such as 0.03.")
    gate = Gate(margin, bin_margin)
    price_book = read_prices(prices, model_cost_config)
    allowance = budget_of(top_up, budget, budget_tokens, budget_time, price_book)
    flags = _flags_to_repeat(gate, figure, chosen_metric, needles, prices, model_cost_config)
    flags |= {"force": force, "trust": trust, "same_server": same_server}
    wanted = [parse_whole("needles", count, 1) for count in parse_list(needles or "")]
    for_addresses = AddressOptions([model] if isinstance(model, str) else model, data, bins, log_dir)
    has_address = is_address(baseline) or is_address(candidate)
    _check_address_flags(has_address, top_up, for_addresses)
    reminder: AbstractContextManager[None] = nullcontext()
    if has_address:
        baseline, candidate = started(baseline, candidate, for_addresses, wanted, same_server)
        spending = {"top_up": True, "budget": budget, "budget_tokens": budget_tokens, "budget_time": budget_time}
        reminder = _saying_how_to_go_on(compare_command(baseline, candidate, flags | spending))

    folders_to_lock = tables_and_logs(baseline).logs + tables_and_logs(candidate).logs if top_up else []
    with reminder, locked(folders_to_lock):
        old, new = read_side(baseline, "baseline", top_up), read_side(candidate, "candidate", top_up)
        counts, not_run = _needle_counts(old, new, set(wanted or old.runs))
        runs = [(old.runs[count], new.runs[count]) for count in counts]
        metric = chosen_metric or default_metric([run for both in runs for run in both])
        if not force:
            refuse_one_model_for_both(runs)
        replaced = None if same_server else replaced_side(old, new)
        remarks, is_short_of_budget = [], False
        if allowance:
            remarks = [_stays_fixed(replaced)] if replaced else []
            notify(*remarks)
            fixed_side = replaced.role if replaced else None
            changes = Changes(force=force, trust=trust)
            pairs = [Pair(before, after, gate, figure, metric, fixed_side, changes) for before, after in runs]
            is_short_of_budget = TopUpLoop(pairs, allowance, price_book).run()
            results = [look for pair in pairs if (look := pair.look())]
            runs = [pair.both for pair in pairs]
            if not force:
                refuse_one_model_for_both(runs)  # a side may have had no reply until now
        else:
            results = [_one_look(before, after, gate, figure, metric) for before, after in runs]

    if not chosen_metric and metric != "official" and not _has_failed(results):
        # The right-needle share doesn't show a lost prefix or a poor copy.
        by_official_score = [_one_look(before, after, gate, figure, "official") for before, after in runs]
        if _has_failed(by_official_score):
            results, metric = by_official_score, "official"
    gaps = old.gaps + new.gaps
    verdict = _worst_verdict(results, is_whole=not (not_run or gaps))
    advice = []
    if verdict is Verdict.UNDECIDED and not gaps:
        advice = advise(old, new, replaced, flags, results, allowance, is_short_of_budget)
    return Comparison(
        verdict=verdict,
        margin=margin,
        metric=metric,
        baseline=old.runs[counts[0]].name,
        candidate=new.runs[counts[0]].name,
        by_needles=results,
        needles_not_run=not_run,
        bin_margin=bin_margin,
        advice=advice,
        gaps=gaps,
        remarks=remarks + _mixtures(runs, metric) + _omissions(runs),
        spent=spent_by_side(runs, price_book),
    )


def _check_address_flags(has_address: bool, top_up: bool, options: AddressOptions) -> None:
    if has_address and not top_up:
        raise MrcrError("An address has no rows yet. Add --top-up and a budget, such as --budget-time 2h.")
    given = [name for name, value in vars(options).items() if value]
    if given and not has_address:
        raise MrcrError(f"--{given[0].replace('_', '-')} is for a side that is an address. Leave it out.")


def _has_failed(results: list[NeedleComparison]) -> bool:
    return any(result.verdict is Verdict.FAIL for result in results)


def _worst_verdict(results: list[NeedleComparison], is_whole: bool) -> Verdict:
    verdicts = [result.verdict for result in results]
    if not is_whole:
        verdicts.append(Verdict.UNDECIDED)
    return max(verdicts, key=list(Verdict).index)


def _flags_to_repeat(
    gate: Gate,
    figure: str | None,
    metric: str | None,
    needles: Typed,
    prices: Prices | None,
    price_file: str | Path | None,
) -> dict[str, object]:
    """For the commands in the advice. A default is left out."""
    flags: dict[str, object] = {"figure": figure, "needles": needles and as_typed(needles)}
    if gate.margin != MARGIN:
        flags["margin"] = gate.margin
    if gate.bin_margin != BIN_MARGIN:
        flags["bin-margin"] = gate.bin_margin
    flags["metric"] = metric
    typed_prices = [f"{model}={as_typed(price)}".removeprefix("=") for model, price in (prices or {}).items()]
    return flags | {"price": typed_prices, "model_cost_config": price_file and without_home(str(price_file))}


@contextmanager
def _saying_how_to_go_on(command: str) -> Iterator[None]:
    """Prints the command that continues this comparison. The one that was typed would start from nothing."""
    go_on = f"An address always starts a new run. To go on with this one:\n\n    {printable(command)}"
    notify(f"If this is stopped, go on with: {command}")
    try:
        yield
    except MrcrError as error:
        raise MrcrError(f"{error.message}\n{go_on}") from error
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(go_on)
        raise


def _mixtures(runs: list[tuple[Run, Run]], metric: str) -> list[str]:
    shares = {run: mixture_of(run, metric) for both in runs for run in both}
    return [mixture_words(run, own) for run, own in shares.items() if own]


def _omissions(runs: list[tuple[Run, Run]]) -> list[str]:
    return [omission for both in runs for run in both for omission in unexpected_omissions(run)]


def _needle_counts(old: Side, new: Side, wanted: set[int]) -> tuple[list[int], list[int]]:
    """Those to compare, and those that the candidate has not run."""
    counts = sorted(wanted & new.runs.keys())
    if not counts or wanted - old.runs.keys():
        raise MrcrError(
            f"The baseline has the needle counts {sorted(old.runs)} and the candidate {sorted(new.runs)}. Run the same."
        )
    return counts, sorted(wanted - new.runs.keys())


def _stays_fixed(side: Side) -> str:
    return (
        f"The {side.role} stays fixed, because the other side ran later at the same address and might answer in its "
        f"place. Only that side is topped up, within the {side.role}'s rows. If the server still serves both, add "
        "--same-server."
    )


def _one_look(baseline: Run, candidate: Run, gate: Gate, figure: str | None, metric: str) -> NeedleComparison:
    """Compares without buying rows. After a top-up it uses the top-up's interval, to give the same verdict."""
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
    """Whether the baseline was topped up against this candidate. A top-up against another doesn't count."""
    if not (top_up.against and candidate.logs):
        return True
    return any(top_up.against in (log.task_id, *log.continues) for log in candidate.logs)
