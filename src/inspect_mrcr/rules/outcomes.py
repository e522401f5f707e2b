"""How a request ends, what its reply turns out to be, and the cure for each problem of the set-up that this shows."""

from enum import StrEnum
from typing import NamedTuple


class Ending(StrEnum):
    """How the server says that a request ended, if it gave a result at all."""

    FINISHED = "finished"
    CUT = "cut"
    LOOP = "loop"  # the server stopped it for repeating itself
    REFUSED = "refused"
    OVERFLOW = "overflow"


class Outcome(StrEnum):
    """A row's outcome is the first of these that holds."""

    CONTEXT_OVERFLOW = "context_overflow"
    REFUSED = "refused"
    LOOP = "loop"
    OUTPUT_CUT = "output_cut"
    EMPTY_REPLY = "empty_reply"
    MISSING_PREFIX = "missing_prefix"
    UNKNOWN = "unknown"
    RIGHT_NEEDLE = "right_needle"
    WRONG_NEEDLE = "wrong_needle"
    DISTRACTOR = "distractor"
    OTHER = "other"


def is_the_right_needle(asked: int | None, returned: int | None) -> bool:
    """It is, even if something else is wrong with the reply, such as a missing prefix or a cut."""
    return asked is not None and returned == asked


class Problem(NamedTuple):
    """Something that costs a scored reply its points, other than choosing the wrong writing."""

    name: str
    """The `{}` in it is for the models that have the problem."""
    cure: str

    def words(self, models: str = "this model") -> str:
        return f"{self.name.format(models)}. {self.cure}"


LOOPS = Problem(
    "Replies ran into a loop for {}",
    "They are scored as they stand. The usual causes are a damaged quantisation, a wrong chat template, and "
    "temperature 0 for a model that is meant to be sampled.",
)
STRAY_OPENINGS = Problem(
    "Right answers scored 0 for whitespace or reasoning before the prefix, for {}",
    "Check the server's reasoning parser and chat template. `mrcr report LOGS --metric lenient` shows the cost.",
)
OWN_OPENINGS = Problem(
    "Right answers scored 0 because the model's own words, and not the prefix, came first, for {}",
    "`mrcr report LOGS --metric lenient` forgives that.",
)
UNKNOWN_OPENINGS = Problem(
    "Right answers scored 0 for not starting with the prefix, for {}",
    "`inspect view` shows what they start with, and `mrcr report LOGS --metric lenient` what that costs.",
)
CUT_REPLIES = Problem(
    "The output cap or the window cut off replies of {}",
    "Start a new run with a higher --max-tokens, or on a larger window.",
)
EMPTY_REPLIES = Problem(
    "Replies were empty for {}",
    "Check the server's reasoning parser and chat template.",
)
REFUSALS = Problem(
    "The model or a filter refused rows for {}",
    "See why with `inspect view`.",
)


PROBLEMS = (LOOPS, STRAY_OPENINGS, OWN_OPENINGS, UNKNOWN_OPENINGS, CUT_REPLIES, EMPTY_REPLIES, REFUSALS)
_BY_OUTCOME: dict[Outcome | None, Problem] = {
    Outcome.LOOP: LOOPS,
    Outcome.OUTPUT_CUT: CUT_REPLIES,
    Outcome.EMPTY_REPLY: EMPTY_REPLIES,
    Outcome.REFUSED: REFUSALS,
}
_BY_STRAY_OPENING = {True: STRAY_OPENINGS, False: OWN_OPENINGS, None: UNKNOWN_OPENINGS}


def problem_of(outcome: Outcome | None, scores: dict[str, float], stray_opening: bool | None) -> Problem | None:
    """`scores` are by metric. A missing prefix is a problem only if it is all that cost the reply its score."""
    if outcome is Outcome.MISSING_PREFIX and scores.get("right-needle") and not scores.get("official"):
        return _BY_STRAY_OPENING[stray_opening]
    return _BY_OUTCOME.get(outcome)
