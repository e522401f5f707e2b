"""What could change a table's answer, each with its cure."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from inspect_mrcr.analysis.table import Table
from inspect_mrcr.ledger.records import Result, Status
from inspect_mrcr.report.answerers import mixed_answerers
from inspect_mrcr.report.wording import listed, not_mrcr_remarks
from inspect_mrcr.rules.problems import PROBLEMS, Problem, ScoredReply

# A fault of the set-up that costs fewer of a model's rows than this can't move its score by much.
SMALL_SHARE = 0.02


class Loss(NamedTuple):
    cause: str
    cure: str
    hits: Callable[[Result], object]
    costs_rank: bool = True
    """Otherwise the rows are scored, and it costs only points."""


def _loss_of(problem: Problem) -> Loss:
    def hits(result: Result) -> bool:
        return problem.sign(ScoredReply(result.diagnosis, result.scores.get("official"), result.asked, result.returned))

    return Loss(problem.name, problem.cure, hits, costs_rank=False)


_RESUME = "`mrcr resume LOGS` runs them."
_LOSSES = (
    Loss(
        "Rows were too long for the window of {}, and have no score",
        "On a larger window, `mrcr resume LOGS --overflow` runs them.",
        lambda result: result.status is Status.OVERFLOW,
    ),
    Loss(
        "The server probably cut the prompts of {}",
        "Raise its window, and run `mrcr resume LOGS --overflow`.",
        lambda result: result.prompt_cut,
    ),
    Loss(
        "Rows failed or have not run yet for {}",
        _RESUME,
        lambda result: result.status in (Status.FAILED, Status.NOT_RUN, Status.UNGRADED),
    ),
    Loss(
        "Inspect's cache or another model answered in place of {}",
        _RESUME,
        lambda result: result.status is Status.NOT_OWN,
    ),
    Loss("Results were invalidated for {}", _RESUME, lambda result: result.status is Status.INVALIDATED),
    Loss("Rows were excluded from the log of {}", "They stay out.", lambda result: result.status is Status.EXCLUDED),
    *map(_loss_of, PROBLEMS),
)


def caveats(table: Table, include_small: bool) -> Iterator[str]:
    yield from filter(None, (line.run.gap for line in table.lines))
    yield from filter(None, (mixed_answerers(line.run, table.metric) for line in table.lines))
    for loss in _LOSSES:
        yield from _loss_words(table, loss, include_small)
    if table.has_near_identical_needles:
        advice = "That is why this shows" if table.metric == "right-needle" else "Add --metric right-needle to see"
        yield f"The needles are near-identical, so even a wrong one scores highly. {advice} the right-needle share."
    if table.headline.is_shared:
        yield "Some bins were run only in part, so the headline covers just the rows in every model's range."
    if any(table.headline_of(line).estimate.is_over_questions for line in table.lines):
        yield "There are too few chats to show how much chats differ, so the intervals may be too narrow."
    if with_tools := [line.name for line in table.lines if line.used_tools]:
        yield f"{listed(with_tools)} had tools, which makes this a much easier task than recall from the chat itself."
    if imported := [line.name for line in table.lines if line.run.settings.is_imported]:
        yield f"The replies of {listed(imported)} were made elsewhere, so their prompts and settings are unverified."
    yield from _cost_caveats(table)
    if remarks := " ".join(not_mrcr_remarks(table)):
        yield remarks


def _loss_words(table: Table, loss: Loss, include_small: bool) -> Iterator[str]:
    counts = {line: sum(bool(loss.hits(result)) for result in line.whole.results) for line in table.lines}
    least_share = 0 if loss.costs_rank or include_small else SMALL_SHARE
    hit = [line for line, count in counts.items() if count and count > least_share * len(line.run.asked)]
    if loss.cure == _RESUME:
        hit = [line for line in hit if not line.run.gap]  # which says to find its other logs first
    if not hit:
        return
    hit.sort(key=lambda line: -counts[line])
    cause, cure = loss.cause, loss.cure
    if table.options.overflow_is_zero:
        cause = cause.replace("have no score", "count as 0")
    if "mrcr resume" in cure and all(line.run.settings.is_imported for line in hit):
        cure = "Get new replies to those rows, and grade the file again."
    names = listed([f"{line.name} ({counts[line]:,} of {len(line.run.asked):,})" for line in hit])
    yield f"{cause.format(names)}. {cure}"


def _cost_caveats(table: Table) -> Iterator[str]:
    priced = [line for line in table.lines if line.bill.dollars() > 0]
    if doubted := [line.name for line in priced if any(price.doubt for price in line.bill.prices.values())]:
        yield f"The list price of {listed(doubted)} has changed lately. Check it, and give your own with --price."
    for line in priced:
        if tiers := [price.unpriced_tier for price in line.bill.prices.values() if price.unpriced_tier]:
            yield (
                f"{line.name} was answered at the service tier {listed(tiers)}, which has no list price, so its cost "
                "is at the standard rates. Give the right ones with --price."
            )
    if incomplete := [line for line in priced if list(line.bill.uncounted())]:
        kinds = list(dict.fromkeys(kind for line in incomplete for kind in line.bill.uncounted()))
        yield f"The cost of {listed([line.name for line in incomplete])} leaves out {listed(kinds)}."
