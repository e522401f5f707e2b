"""What a table shows, in sentences."""

from collections.abc import Iterator, Sequence

from inspect_mrcr.ledger.records import Status
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.statistics import Estimate
from inspect_mrcr.report.table import Line, Table
from inspect_mrcr.rules.outcomes import Outcome

MOST_NAMED = 4


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def with_interval(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.mean:{sign}.3f} (95% interval {estimate.low:{sign}.3f} to {estimate.high:{sign}.3f})"


def finding(table: Table) -> str:
    ranked = [line for line in table.lines if line.rank]
    if not ranked and (len(table.lines) > 1 or table.lines[0].values[table.headline.name].is_blank):
        return "No model completed a figure, so none is ranked."
    leader = table.lines[0]
    value = leader.values[table.headline.name]
    title = value.figure.title
    what = {"bin": f"the {title} bin", "area": f"the {title}", "mean": f"the mean over {value.range}"}
    figure = what[value.figure.kind] + (
        "" if table.metric == "official" else f" ({METRICS[table.metric].title.lower()})"
    )
    name, score = leader.name, with_interval(value.estimate)
    if len(ranked) < 2:
        others = " No other model completed that figure." if len(table.lines) > 1 else ""
        return f"{name} scores {score} on {figure}.{others}"
    if tied := [line.name for line in ranked[1:] if line.shared_rank == 1]:
        return f"{name} has the top score on {figure}, {score}, but {listed(tied)} can't be told apart from it."
    return f"{name} leads on {figure} with {score}, clearly ahead of {ranked[1].name}."


def set_up_losses(table: Table) -> Iterator[str]:
    """What cost a line points or rows, other than its recall: a sentence for each cause, the worst hit first."""
    losses = {line: _losses(line) for line in table.lines}
    for cause in losses[table.lines[0]]:
        hit = sorted((line for line in table.lines if losses[line][cause]), key=lambda line: -losses[line][cause])
        if hit:
            shares = [f"{line.name} ({losses[line][cause]:,} of {len(line.run.asked):,} rows)" for line in hit]
            yield f"{cause}: {listed(shares)}."


def _losses(line: Line) -> dict[str, int]:
    outcomes = line.whole.outcomes
    without_prefix = [result for result in line.whole.results if result.diagnosis is Outcome.MISSING_PREFIX]
    right = [result for result in without_prefix if result.asked and result.returned == result.asked]
    return {
        "Right, but scored 0 for not starting with the prefix": sum(not result.scores["official"] for result in right),
        "Cut off by the output cap": outcomes[Outcome.OUTPUT_CUT],
        "Refused": outcomes[Outcome.REFUSED],
        "Empty replies": outcomes[Outcome.EMPTY_REPLY],
        "Prompt cut by the server": line.whole.prompt_cut,
        "Too long for the window": outcomes[Status.OVERFLOW],
        "Failed": outcomes[Status.FAILED],
        "Answered by Inspect's cache or a fallback model, and so unscored": outcomes[Status.NOT_OWN],
        "Invalidated": outcomes[Status.INVALIDATED],
        "Excluded by hand": outcomes[Status.EXCLUDED],
    }
