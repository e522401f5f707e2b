"""The result files of batch APIs and of other harnesses. Each format is recognised by the fields of its lines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inspect_mrcr._util.tables import Cells
from inspect_mrcr.scoring.errors import Rejection
from inspect_mrcr.toolbox.replies.responses import Saved, as_chat_completion, is_response


@dataclass(frozen=True)
class Format:
    fits: Callable[[Cells], bool]
    responses: Callable[[Cells], list[Saved]]
    """The responses in a line, one for each epoch."""
    id: str | None = None
    prefix: str | None = None
    gold: str | None = None
    question: str | None = None
    """This and the three above are the paths of the fields that say which row a line is about."""
    repeat: str | None = None
    """The field that counts epochs from 0, if each has a line."""


def format_of(cells: Cells) -> Format | None:
    return next((each for each in _FORMATS if each.fits(cells)), None)


def _error(error: Any, status: object = None) -> Rejection:
    status = status or (error.get("code") if isinstance(error, dict) else None)
    # Google's errors may carry a gRPC code, which is no HTTP status.
    return Rejection(status if isinstance(status, int) and status >= 400 else None, error)


def _has_response_or_error(cells: Cells) -> bool:
    response = cells.get("response")
    is_wrapped = isinstance(response, dict) and "status_code" in response
    return is_wrapped or is_response(response) or (not response and bool(cells.get("error") or cells.get("status")))


def _response_or_error(cells: Cells) -> list[Saved]:
    """OpenAI and vLLM wrap the body with its status. Gemini and Vertex give it bare, and Vertex's error is `status`."""
    response = cells.get("response") or {}
    body, status = response.get("body", response), response.get("status_code")
    if error := cells.get("error") or (not body and cells.get("status")):
        return [_error(error, status)]
    return [_error(body, status) if str(status or 200) != "200" else _bare(body)]


def _bare(body: Any) -> Saved:
    """A server may send its error with a 200."""
    is_error = isinstance(body, dict) and body.get("error") and not is_response(body)
    return _error(body["error"]) if is_error else body or {}


def _anthropic(cells: Cells) -> list[Saved]:
    result = cells["result"]
    return [result["message"] if result["type"] == "succeeded" else _error(result.get("error") or result["type"])]


def _bedrock(cells: Cells) -> list[Saved]:
    error = cells.get("error")
    return [_error(error, error.get("errorCode")) if error else _bare(cells["modeloutput"])]


def _lm_eval(cells: Cells) -> list[Saved]:
    """The replies as the model gave them, since a task's filters may have mended what the official grade counts."""
    return [as_chat_completion(reply, "stop") for reply in cells["resps"][0]]


_FORMATS = (
    Format(lambda cells: "custom_id" in cells and isinstance(cells.get("result"), dict), _anthropic, id="custom_id"),
    Format(lambda cells: "custom_id" in cells and _has_response_or_error(cells), _response_or_error, id="custom_id"),
    Format(lambda cells: "key" in cells and _has_response_or_error(cells), _response_or_error, id="key"),
    Format(
        lambda cells: isinstance(cells.get("request"), dict) and _has_response_or_error(cells),
        _response_or_error,
        question="request.contents.-1.parts.-1.text",
    ),
    Format(
        lambda cells: {"responses_create_params", "response"} <= cells.keys(),  # NeMo Gym's rollouts
        _response_or_error,
        prefix="random_string_to_prepend",
        gold="expected_answer",
        repeat="_ng_rollout_index",
    ),
    Format(lambda cells: {"recordid", "modelinput"} <= cells.keys(), _bedrock, id="recordid"),
    Format(
        lambda cells: {"doc_id", "doc", "resps"} <= cells.keys(),
        _lm_eval,
        prefix="doc.random_string_to_prepend",
        gold="target",
    ),
)
