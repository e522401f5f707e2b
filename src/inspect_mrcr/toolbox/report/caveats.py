"""What could change a table's answer, each with its cure."""

from collections.abc import Iterator

from inspect_mrcr.toolbox.analysis.losses import PROMPT_CUT, AffectedRun, Losses
from inspect_mrcr.toolbox.analysis.study import Findings
from inspect_mrcr.toolbox.analysis.table import Line
from inspect_mrcr.toolbox.ledger.omissions import unexpected_omissions
from inspect_mrcr.toolbox.ledger.records import LACKING, LoggedMean, Status
from inspect_mrcr.toolbox.report.wording import listed, mixture_words, names_of, not_mrcr_remarks

# A fault of the set-up that costs fewer of a model's rows than this can't move its score by much.
SMALL_SHARE = 0.02
_RESUME = "`mrcr resume LOGS` runs them."
_CAUSES_AND_CURES: dict[str, tuple[str, str]] = {
    Status.OVERFLOW: (
        "Rows were too long for the window of {lines}, and {fate}",
        "On a larger window, `mrcr resume LOGS --overflow` runs them.",
    ),
    PROMPT_CUT: (
        "The server probably cut the prompts of {lines}",
        "Raise its window, and run `mrcr resume LOGS --overflow`.",
    ),
    Status.FAILED: ("Rows failed or have not run yet for {lines}", _RESUME),
    Status.UNGRADED: ("Replies have no grade of ours yet for {lines}", "`mrcr resume LOGS` grades them for nothing."),
    Status.NOT_OWN: ("Inspect's cache or another model answered in place of {lines}", _RESUME),
    Status.INVALIDATED: ("Results were invalidated for {lines}", _RESUME),
    Status.EXCLUDED: ("Rows were excluded from the log of {lines}", "They stay out."),
}


def caveats(findings: Findings) -> Iterator[str]:
    """All of them but those about lost rows, which `loss_caveats` gives."""
    table = findings.table
    lines = sorted(table.lines, key=lambda line: line.name)  # so that a study's tables word a shared caveat alike
    yield from filter(None, (line.run.gap for line in table.lines))
    yield from (omission for line in lines for omission in unexpected_omissions(line.run))
    yield from (mixture_words(line.run, shares) for line, shares in findings.mixtures.items())
    yield from (_other_mean_words(line, *means) for line, means in findings.differing_means.items())
    if table.has_near_identical_needles:
        advice = "That is why this shows" if table.metric == "right-needle" else "Add --metric right-needle to see"
        yield f"The needles are near-identical, so even a wrong one scores highly. {advice} the right-needle share."
    if table.headline.is_shared:
        yield "Some bins were run only in part, so the ranking covers just the rows in every model's range."
    if any(line.headline.estimate.is_over_questions for line in table.lines):
        yield "There are too few chats to show how much chats differ, so the intervals may be too narrow."
    if with_tools := [line for line in lines if line.used_tools]:
        yield f"{names_of(with_tools)} had tools, which makes this a much easier task than recall from the chat itself."
    if joined := [line for line in lines if line.run.settings.has_joined_turns]:
        yield f"The two opening user messages were joined into one for {names_of(joined)}, which can change a score."
    if imported := [line for line in lines if line.run.settings.is_imported]:
        yield f"The replies of {names_of(imported)} were made elsewhere, so their prompts and settings are unverified."
    if ceiling := findings.ceiling:
        yield (
            f"A top score may be about {ceiling.score:.2f}. The official answer looks unfair in {len(ceiling.rows)} of "
            f"these rows, such as {ceiling.rows[0]}, and they stay in every score."
        )
    yield from _cost_caveats(lines)
    if remarks := " ".join(not_mrcr_remarks(table)):
        yield remarks


def _other_mean_words(line: Line, logged: LoggedMean, ours: float) -> str:
    if logged.reducer in (None, "mean"):
        cause = "This report reads each row's score as it is now, and some were edited, regraded or invalidated."
    else:
        cause = f"This report averages each row's epochs, and its log has the reducer {logged.reducer}."
    return f"Inspect shows a mean of {logged.value:.3f} for {line.name}, and ours is {ours:.3f}. {cause}"


def loss_caveats(losses: Losses, overflow_is_zero: bool, include_small: bool) -> Iterator[str]:
    for kind, affected in losses.items():
        if isinstance(kind, str):
            yield from _loss_words(kind, affected, overflow_is_zero)
        elif shown := [each for each in affected if include_small or each.replies > SMALL_SHARE * each.asked]:
            yield kind.words(_with_counts(shown))


def _loss_words(loss: str, affected: list[AffectedRun], overflow_is_zero: bool) -> Iterator[str]:
    if loss in LACKING:  # a run's gap says to find its other logs first
        affected = [each for each in affected if not all(line.run.gap for line in each.lines)]
    if not affected:
        return
    cause, cure = _CAUSES_AND_CURES[loss]
    if loss is not Status.EXCLUDED and all(each.lines[0].run.settings.is_imported for each in affected):
        cure = "Get new replies to those rows, and grade the file again."
    fate = "count as 0" if overflow_is_zero else "have no score"
    yield f"{cause.format(lines=_with_counts(affected), fate=fate)}. {cure}"


def _with_counts(affected: list[AffectedRun]) -> str:
    return listed([f"{each.lines[0].name} ({each.replies:,} of {each.asked:,})" for each in affected])


def _cost_caveats(lines: list[Line]) -> Iterator[str]:
    if unpriced := [line for line in lines if line.bill.lacks_a_price and not line.is_reference]:
        models = listed(list(dict.fromkeys(line.run.short_model for line in unpriced)))
        yield f"No price is known for {models}. `--price [MODEL=]IN,OUT` adds the cost, as it does in `mrcr plan`."
    priced = [line for line in lines if line.bill.dollars() > 0]
    for line in priced:
        if tiers := [price.unpriced_tier for price in line.bill.prices.values() if price.unpriced_tier]:
            yield (
                f"{line.name} was answered at the service tier {listed(tiers)}, which has no list price, so its cost "
                "is at the standard rates. Give the right ones with --price."
            )
    if incomplete := [line for line in priced if any(_uncounted_words([line]))]:
        yield f"The cost of {names_of(incomplete)} leaves out {listed(list(_uncounted_words(incomplete)))}."


def _uncounted_words(lines: list[Line]) -> Iterator[str]:
    if attempts := sum(line.bill.uncounted_attempts for line in lines):
        yield f"attempts that timed out or broke off with no token count ({attempts:,})"
    if replies := sum(line.bill.uncounted_replies for line in lines):
        yield f"replies that came with no token count ({replies:,})"
    if any(log.was_killed for line in lines for log in line.run.logs):
        yield "any replies that were lost when its run was killed"
