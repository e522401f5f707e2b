"""What costs a scored reply its points, short of a wrong choice. A live run and the report both read this table."""

from collections.abc import Callable
from typing import NamedTuple

from inspect_mrcr.rules.outcomes import Outcome, is_the_right_needle


class ScoredReply(NamedTuple):
    outcome: Outcome | None
    ratio: float | None
    asked_needle: int | None
    returned_needle: int | None
    has_stray_opening: bool | None
    """None in a log from release 0.3 or before."""


class Problem(NamedTuple):
    sign: Callable[[ScoredReply], bool]
    name: str
    """With a place for the models that have it."""
    cure: str

    def words(self, models: str = "this model") -> str:
        return f"{self.name.format(models)}. {self.cure}"


def _is_right_but_for_the_prefix(reply: ScoredReply) -> bool:
    is_right = is_the_right_needle(reply.asked_needle, reply.returned_needle)
    return reply.outcome is Outcome.MISSING_PREFIX and is_right and not reply.ratio


LOOPS = Problem(
    lambda reply: reply.outcome is Outcome.LOOP,
    "Replies ran into a loop for {}",
    "They are scored as they stand. The usual causes are a damaged quantisation, a wrong chat template, and "
    "temperature 0 for a model that is meant to be sampled.",
)
STRAY_OPENINGS = Problem(
    lambda reply: _is_right_but_for_the_prefix(reply) and reply.has_stray_opening is True,
    "Right answers scored 0 for whitespace or reasoning before the prefix, for {}",
    "Check the server's reasoning parser and chat template. `mrcr report LOGS --metric lenient` shows the cost.",
)
OWN_OPENINGS = Problem(
    lambda reply: _is_right_but_for_the_prefix(reply) and reply.has_stray_opening is False,
    "Right answers scored 0 because the model's own words, and not the prefix, came first, for {}",
    "`mrcr report LOGS --metric lenient` forgives that.",
)
UNKNOWN_OPENINGS = Problem(
    lambda reply: _is_right_but_for_the_prefix(reply) and reply.has_stray_opening is None,
    "Right answers scored 0 for not starting with the prefix, for {}",
    "`inspect view` shows what they start with, and `mrcr report LOGS --metric lenient` what that costs.",
)
CUT_REPLIES = Problem(
    lambda reply: reply.outcome is Outcome.OUTPUT_CUT,
    "The output cap or the window cut off replies of {}",
    "Start a new run with a higher --max-tokens, or on a larger window.",
)
EMPTY_REPLIES = Problem(
    lambda reply: reply.outcome is Outcome.EMPTY_REPLY,
    "Replies were empty for {}",
    "Check the server's reasoning parser and chat template.",
)
REFUSALS = Problem(
    lambda reply: reply.outcome is Outcome.REFUSED,
    "The model or a filter refused rows for {}",
    "See why with `inspect view`.",
)
PROBLEMS = (LOOPS, STRAY_OPENINGS, OWN_OPENINGS, UNKNOWN_OPENINGS, CUT_REPLIES, EMPTY_REPLIES, REFUSALS)


def problems_of(reply: ScoredReply) -> list[Problem]:
    return [problem for problem in PROBLEMS if problem.sign(reply)]
