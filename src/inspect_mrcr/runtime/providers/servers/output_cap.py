"""A cap on the output of the user's own server, where a loop would otherwise run to the end of the window.

It goes on the request and is no setting of the run, so runs with and without it resume and compare as one.
"""

from dataclasses import replace

from inspect_ai.model import GenerateConfig, ModelOutput

from inspect_mrcr.log_schema import DEFAULT_CAP_KEY
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.runtime.faults import OTHER, OUTPUT_CAP_REFUSED, SETTING_REFUSED, Fault
from inspect_mrcr.runtime.inspect_adapter.attempts import Attempt, Response, output_and_call
from inspect_mrcr.runtime.judge import Rejection, Reply, judge
from inspect_mrcr.runtime.responses import read_error, read_response

# Room for long reasoning, and at 25 tokens a second it still ends within a client's half hour.
DEFAULT_OUTPUT_CAP = 40_960
MOST_CHARACTERS_PER_TOKEN = 6


def window_ends_sooner(attempt: Attempt, window: int | None) -> bool:
    return window is not None and window - attempt.characters // MOST_CHARACTERS_PER_TOKEN <= DEFAULT_OUTPUT_CAP


async def send_with_cap(attempt: Attempt) -> Response:
    """Many servers refuse a request if the prompt and the cap don't fit together. Then the window is the cap."""
    capped = replace(attempt, config=attempt.config.merge(GenerateConfig(max_tokens=DEFAULT_OUTPUT_CAP)))
    try:
        response = await capped.send()
    except Exception as error:
        if not _may_be_for_the_cap(read_error(error)):
            raise
        return await attempt.send()
    output, call = output_and_call(response)
    if _may_be_for_the_cap(read_response(output, call)):
        return await attempt.send()
    if isinstance(output, ModelOutput):
        output.metadata = {**(output.metadata or {}), DEFAULT_CAP_KEY: DEFAULT_OUTPUT_CAP}
    return response


def _may_be_for_the_cap(response: Reply | Rejection) -> bool:
    verdict = judge(response)
    if isinstance(verdict, Fault):
        return verdict.kind in (OUTPUT_CAP_REFUSED, SETTING_REFUSED, OTHER)
    return verdict is Ending.OVERFLOW
