"""What a provider returned or raised, read as a `Reply` or a `Rejection`, and the output that is logged for it."""

import re
from dataclasses import replace
from typing import Any

from inspect_ai.model import ModelOutput, StopReason

from inspect_mrcr.inspect_adapter.attempts import Received
from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.classify import Rejection, Reply, quote
from inspect_mrcr.scoring.responses import read_output, reply_text

# How the clients and Inspect's providers speak of a response that began and did not end.
_CUT_OFF = re.compile(r"Stream(?:ing|Ended)?Error|peer closed connection|payload is not completed")


_STOP_REASONS: dict[Ending, StopReason] = {
    Ending.OVERFLOW: "model_length",
    Ending.REFUSED: "content_filter",
    Ending.LOOP: "unknown",
}


# By gRPC's own table. Its other codes blame the request.
_STATUS_OF_GRPC_CODE = {
    "UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "RESOURCE_EXHAUSTED": 429, "INTERNAL": 500,
    "UNKNOWN": 500, "DATA_LOSS": 500, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504,
}  # fmt: skip


def read_response(received: Received) -> Reply | Rejection:
    if isinstance(received.output, ModelOutput):
        return read_output(received.output, received.call)
    rejection = read_error(received.output)
    cause = received.output.__cause__ or received.output.__context__
    was_cut_off = rejection.status is None and _CUT_OFF.search(f"{rejection.body} {cause}")
    return replace(rejection, is_mid_reply=received.arrived.has_output or bool(was_cut_off))


def read_error(error: Any) -> Rejection:
    """Each client library keeps the status and the server's words in a place of its own."""
    if callable(getattr(error, "code", None)):  # xAI's, which speaks gRPC
        return Rejection(_STATUS_OF_GRPC_CODE.get(error.code().name, 400), {"message": error.details()})
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:  # botocore's. SageMaker passes on its container's status.
        status = response.get("OriginalStatusCode") or response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return Rejection(status, response["Error"])
    # Google's has `code` and `details` where the others have `status_code` and `body`.
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    body = getattr(error, "body", None) or getattr(error, "details", None) or response
    if body is response and isinstance(body, dict):  # OpenRouter's, for an error that came with a 200
        status = status or body.get("code")
    if not isinstance(body, str | dict | list):
        body = f"{type(error).__name__}: {error}"
    return Rejection(status if isinstance(status, int) else None, body)


def output_with_ending(
    model: str, output: ModelOutput | Exception, response: Reply | Rejection, ending: Ending
) -> ModelOutput:
    if isinstance(output, Exception) or isinstance(response, Rejection) or ending is Ending.OVERFLOW:
        # This is the form in which Inspect's providers give the overflows and refusals that they recognise.
        usage = None if isinstance(output, Exception) else output.usage
        words = "" if ending is Ending.LOOP else quote(response)
        output = ModelOutput.from_content(model, words, _STOP_REASONS[ending])
        output.usage = usage
    output.completion = reply_text(output)
    output.metadata = {**(output.metadata or {}), ENDING_KEY: ending.value}
    return output


def output_of(response: Received) -> ModelOutput | None:
    return response.output if isinstance(response.output, ModelOutput) else None
