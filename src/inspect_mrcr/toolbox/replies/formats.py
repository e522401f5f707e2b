"""The result files of batch APIs and of other harnesses. Each format is recognised by the fields of its lines."""

from collections.abc import Callable
from dataclasses import dataclass

from inspect_mrcr._util.tables import Cells
from inspect_mrcr.scoring.saved import Saved, as_chat_completion, as_error, as_saved, is_response, saved_in_batch_line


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


def _has_response_or_error(cells: Cells) -> bool:
    response = cells.get("response")
    is_wrapped = isinstance(response, dict) and "status_code" in response
    return is_wrapped or is_response(response) or (not response and bool(cells.get("error") or cells.get("status")))


def _batch_line(cells: Cells) -> list[Saved]:
    return [saved_in_batch_line(cells)]


def _bedrock(cells: Cells) -> list[Saved]:
    error = cells.get("error")
    return [as_error(error, error.get("errorCode")) if error else as_saved(cells["modeloutput"])]


def _lm_eval(cells: Cells) -> list[Saved]:
    """The replies as the model gave them, since a task's filters may have mended what the official grade counts."""
    return [as_chat_completion(reply, "stop") for reply in cells["resps"][0]]


_FORMATS = (
    Format(lambda cells: "custom_id" in cells and isinstance(cells.get("result"), dict), _batch_line, id="custom_id"),
    Format(lambda cells: "custom_id" in cells and _has_response_or_error(cells), _batch_line, id="custom_id"),
    Format(lambda cells: "key" in cells and _has_response_or_error(cells), _batch_line, id="key"),
    Format(
        lambda cells: isinstance(cells.get("request"), dict) and _has_response_or_error(cells),
        _batch_line,
        question="request.contents.-1.parts.-1.text",
    ),
    Format(
        lambda cells: {"responses_create_params", "response"} <= cells.keys(),  # NeMo Gym's rollouts
        _batch_line,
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
