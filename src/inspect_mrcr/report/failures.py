"""How a model fails, in a sentence."""

from collections import Counter

from inspect_mrcr.analysis.table import Line
from inspect_mrcr.ledger.records import Result, Status
from inspect_mrcr.rules.outcomes import Outcome

# The right needle counts as a miss if it scores less than this.
BAD_COPY = 0.5
# Wrong needles have a pattern if this share of them fits it. With four needles, half are neighbours by chance.
PATTERN_SHARE = 0.7
_WAYS = {
    Outcome.RIGHT_NEEDLE: "copying the right needle badly",
    Outcome.DISTRACTOR: "returning a writing that is no needle",
    Outcome.OTHER: "writing something that is not in the chat",
    Outcome.MISSING_PREFIX: "not starting with the prefix",
    Outcome.LOOP: "running into a loop",
    Outcome.OUTPUT_CUT: "being cut off before the end of its reply",
    Outcome.EMPTY_REPLY: "giving an empty reply",
    Outcome.REFUSED: "refusing",
}


def how_it_fails(line: Line) -> str | None:
    scored = [result for result in line.whole.results if result.status is Status.SCORED]
    misses = list(filter(_is_miss, scored))
    if not misses:
        return None
    wrong_needles = [result for result in misses if result.diagnosis is Outcome.WRONG_NEEDLE]
    words = _WAYS | {Outcome.WRONG_NEEDLE: _wrong_needle_words(wrong_needles, line.run.settings.measurement.needles)}
    ways = sorted(words[result.diagnosis] for result in misses if result.diagnosis)  # so that ties have one order
    (way, count), *others = Counter(ways).most_common()
    if not others:
        how = f"by {way}"
    elif 3 * count >= 2 * len(misses):
        how = f"mostly by {way}"
    else:
        how = f"most often by {way} ({count:,}) or by {others[0][0]} ({others[0][1]:,})"
    return f"{line.name} misses {len(misses):,} of {len(scored):,} {line.unit}, {how}."


def _is_miss(result: Result) -> bool:
    if result.diagnosis is Outcome.RIGHT_NEEDLE:
        return result.scores["official"] < BAD_COPY
    return result.diagnosis not in (None, Outcome.UNKNOWN)


def _wrong_needle_words(results: list[Result], needles: int) -> str:
    if needles == 2:
        return "returning the other needle"
    offsets = Counter(result.returned - result.asked for result in results if result.returned and result.asked)
    enough = max(3, PATTERN_SHARE * len(results))
    if offsets[1] >= enough:
        return "returning the needle just after the right one"
    if offsets[-1] >= enough:
        return "returning the needle just before the right one"
    if offsets[1] + offsets[-1] >= enough and needles > 3:
        return "returning a needle next to the right one"
    return "returning another of the needles"
