"""What a table shows, in sentences."""

from collections.abc import Iterator, Sequence

from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.logs import ERROR
from inspect_mrcr.report.statistics import Estimate
from inspect_mrcr.report.tidy import LineResults, TidyTable
from inspect_mrcr.rules.outcomes import Outcome

MOST_NAMED = 4


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def with_interval(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.mean:{sign}.3f} (95% interval {estimate.low:{sign}.3f} to {estimate.high:{sign}.3f})"


def finding(table: TidyTable) -> str:
    ranked = [line for line in table.lines if line.rank]
    if not ranked and (len(table.lines) > 1 or table.lines[0].whole.is_blank):
        return "No model completed a figure, so none is ranked."
    leader = table.lines[0]
    result = leader.results[table.headline.name]
    title = result.figure.title
    what = {"bin": f"the {title} bin", "area": f"the {title}", "mean": f"the mean over {result.range}"}
    figure = what[result.figure.kind] + (
        "" if table.metric == "official" else f" ({METRICS[table.metric].title.lower()})"
    )
    name, score = leader.line.short_name, with_interval(result.estimate)
    if len(ranked) < 2:
        others = " No other model completed that figure." if len(table.lines) > 1 else ""
        return f"{name} scores {score} on {figure}.{others}"
    if tied := [line.line.short_name for line in ranked[1:] if line.shared_rank == 1]:
        return f"{name} has the top score on {figure}, {score}, but {listed(tied)} can't be told apart from it."
    return f"{name} leads on {figure} with {score}, clearly ahead of {ranked[1].line.short_name}."


def set_up_losses(table: TidyTable) -> Iterator[str]:
    """What cost a line points or rows, other than its recall: a sentence for each cause, the worst hit first."""
    counts = [(line, _losses(line)) for line in table.lines]
    for cause in counts[0][1]:
        hit = sorted(((line, losses[cause]) for line, losses in counts if losses[cause]), key=lambda pair: -pair[1])
        if hit:
            yield f"{cause}: {listed([f'{x.line.short_name} ({n:,} of {len(x.line.wanted):,} rows)' for x, n in hit])}."


def _losses(line: LineResults) -> dict[str, int]:
    outcomes = line.whole.outcomes
    gated = sum(
        attempt.outcome == Outcome.MISSING_PREFIX
        and attempt.returned == attempt.asked
        and not attempt.scores["official"]
        for attempt in line.line.attempts.values()
        if attempt.scores and attempt.asked
    )
    return {
        "Right, but scored 0 for not starting with the prefix": gated,
        "Cut off by the output cap": outcomes[Outcome.OUTPUT_CUT],
        "Refused": outcomes[Outcome.REFUSED],
        "Empty replies": outcomes[Outcome.EMPTY_REPLY],
        "Prompt cut by the server": line.whole.prompt_cut,
        "Too long for the window": outcomes[Outcome.CONTEXT_OVERFLOW],
        "Failed": outcomes[ERROR],
    }
