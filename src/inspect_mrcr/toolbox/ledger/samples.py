"""A logged sample as a `Result`. It is read from its summary, and opened only where that leaves a doubt."""

import math
import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

from inspect_ai.log import EvalLog, read_eval_log_sample
from inspect_ai.model import ModelUsage

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.log_archive import BULKY_FIELDS, starts_scoring, was_cancelled
from inspect_mrcr.earlier_releases import upgrade_summary
from inspect_mrcr.log_schema import (
    IMPORTED_PROVIDER,
    NOT_OWN,
    OUTCOME_SCORER,
    SCORER,
    ReplacedSample,
    SampleMetadata,
    ScoreMetadata,
    scores_by_metric,
)
from inspect_mrcr.providers.reported_usage import totals_in, usage_from_totals, with_counts
from inspect_mrcr.providers.table import provider_of, was_batched
from inspect_mrcr.rules.conversation import kind_asked_for
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.ledger.records import Result, Status

# `inspect score` can append a regrade under a numbered name.
_SCORER_NAME = re.compile(rf"{SCORER}\d*")


def bare_name(registry_name: str) -> str:
    """Without the package that it is from."""
    return registry_name.rpartition("/")[2]


def score_names(header: EvalLog, scorer: str) -> list[str]:
    """The names under which a log has the scores of this scorer of ours. Users may choose their own."""
    return [each.score_name or scorer for each in header.eval.scorers or [] if bare_name(each.name) == scorer]


def users_scorers(header: EvalLog) -> list[str]:
    return [each.name for each in header.eval.scorers or [] if bare_name(each.name) not in (SCORER, OUTCOME_SCORER)]


def read_results(summaries: list[dict[str, Any]], location: str, header: EvalLog) -> list[Result]:
    names = score_names(header, SCORER)
    return [_read_result(summary, location, header, names) for summary in summaries if summary.get("completed")]


def _read_result(summary: dict[str, Any], location: str, header: EvalLog, names: list[str]) -> Result:
    scores = summary.get("scores") or {}
    score_name = next((name for name in reversed(scores) if name in names or _SCORER_NAME.fullmatch(name)), "")
    summary |= {"scores": scores, "metadata": _whole_metadata(summary, location)}
    upgrade_summary(summary, score_name, location, header)

    sample, grade = SampleMetadata(**summary["metadata"]), scores.get(score_name, {})
    has_scorer_error = _failed_only_in_another_scorer(summary, grade, location, header)
    result = Result(
        row=str(summary["id"]),
        epoch=summary["epoch"],
        status=_status(summary, grade, has_scorer_error),
        has_scorer_error=has_scorer_error,
        score_name=score_name,
        kind=kind_asked_for(_last_text(summary["input"])),
        asked_needle=sample.asked_needle,
        depth=sample.depth,
        prompt_tokens=sample.prompt_tokens,
        answer_tokens=sample.answer_tokens,
        server=sample.server,
        window=sample.window,
        answerer=sample.answerer,
        transcript=sample.transcript,
        gold=gold_of(summary["target"]),
        batched=was_batched(header) if sample.batched is None else sample.batched,
        is_top_up=sample.top_up,
        seconds=None if sample.batch_requests else summary.get("working_time"),  # such a row starts after its reply
        seconds_with_waits=summary.get("total_time") or 0,
        log=location,
        request=summary.get("uuid") or header.eval.eval_id,
        started=summary.get("started_at") or header.eval.created,
    )

    totals = totals_in(summary)
    if provider_of(header.eval.model) == IMPORTED_PROVIDER:
        totals = {header.eval.model: sample.imported_usage} if sample.imported_usage else {}
        result.seconds = sample.imported_seconds
    is_collected_again = result.batched and was_cancelled(summary) and not has_scorer_error
    if not is_collected_again:  # a batch's reply counts only there
        result.attempts = _attempts(sample, result, totals, header.eval.model)
    if result.status not in (Status.SCORED, Status.OVERFLOW):
        return result

    found = _found_in(grade)
    result.prompt_cut = bool(found.prompt_cut)
    if result.status is Status.SCORED:
        result.scores = scores_by_metric(_value_of(grade), found, result.asked_needle)
        result.diagnosis = found.outcome
        result.returned_needle = found.returned_needle
        result.needle_visible = found.needle_visible
        result.stray_opening = found.stray_opening
        result.used_tools = found.used_tools
    return result


def gold_of(target: object) -> str:
    """A short hash of the right answer. It starts with a letter, so that no spreadsheet takes it for a number."""
    return "g" + text_sha256(str(target))[:7]


def _last_text(sample_input: str | list[dict[str, Any]]) -> str:
    return sample_input if isinstance(sample_input, str) else str(sample_input[-1]["content"])


def replaced_sample(result: Result) -> ReplacedSample:
    return ReplacedSample(
        id=result.row,
        epoch=result.epoch,
        uuid=result.request,
        started_at=result.started,
        total_time=result.seconds_with_waits,
        prompt_tokens=result.prompt_tokens,
        attempt_usage=result.attempts,
        top_up=result.is_top_up,
    )


def replaced_result(sample: ReplacedSample) -> Result:
    return Result(
        row=sample.id,
        epoch=sample.epoch,
        status=Status.FAILED,
        request=sample.uuid,
        started=sample.started_at,
        seconds_with_waits=sample.total_time,
        prompt_tokens=sample.prompt_tokens,
        attempts=sample.attempt_usage,
        is_top_up=sample.top_up,
    )


def _whole_metadata(summary: dict[str, Any], location: str) -> dict[str, Any]:
    """Opens the sample if need be, since a summary has only a notice in place of a long value."""
    if not isinstance(summary["metadata"].get("attempt_usage"), str):
        return dict(summary["metadata"])
    return read_eval_log_sample(location, summary["id"], summary["epoch"], exclude_fields=BULKY_FIELDS).metadata


def _failed_only_in_another_scorer(
    summary: dict[str, Any], grade: dict[str, Any], location: str, header: EvalLog
) -> bool:
    """Inspect fails a sample when any scorer raises an error or is stopped, but its reply is whole and paid for."""
    if not summary.get("error") or summary["error"].startswith("NoAnswerError"):
        return False
    if was_cancelled(summary) and not _may_have_the_only_reply(summary):
        return False
    if not (grade.get("metadata") or users_scorers(header)):
        return False
    events = read_eval_log_sample(location, summary["id"], summary["epoch"], exclude_fields={"messages"}).events
    before_the_error = takewhile(lambda event: event.event != "error", events)
    return any(map(starts_scoring, before_the_error))


def _may_have_the_only_reply(summary: dict[str, Any]) -> bool:
    """A sample that a kill cut short has no end, and its output may be a judge's. Our batches keep their replies."""
    was_answered = summary.get("completed_at") and summary.get("model_usage")
    return bool(was_answered) and not summary["metadata"].get("batch_requests")


def _status(summary: dict[str, Any], grade: dict[str, Any], has_scorer_error: bool) -> Status:
    reason = grade.get("reason")
    if reason == "excluded":
        return Status.EXCLUDED
    if summary.get("error") and not has_scorer_error:
        return Status.FAILED
    if reason == NOT_OWN or summary.get("model_fallbacks"):
        return Status.NOT_OWN
    if grade and not math.isnan(_value_of(grade)):
        return Status.SCORED
    if grade.get("metadata"):
        return Status.OVERFLOW
    return Status.FAILED if grade else Status.UNGRADED


def _value_of(grade: dict[str, Any]) -> float:
    """`edit_score` may have left any of Inspect's values, such as `C` for correct."""
    if isinstance(grade["value"], float):
        return grade["value"]
    from inspect_ai.scorer import value_to_float

    return value_to_float()(grade["value"])


def _found_in(grade: dict[str, Any]) -> ScoreMetadata:
    """The score's metadata, unless `edit_score` has put the user's own notes in its place."""
    metadata = grade.get("metadata") or {}
    return ScoreMetadata(**metadata) if "outcome" in metadata else ScoreMetadata.of(Outcome.UNKNOWN)


def _attempts(sample: SampleMetadata, result: Result, totals: dict[str, ModelUsage], model: str) -> list[Usage]:
    attempts = sample.attempt_usage
    if attempts is None:  # as in an import, or a task of the user's own
        request = Usage(model, sample.prompt_tokens, is_batched=result.batched)
        attempts = list(usage_from_totals(totals, request, was_answered=result.status is Status.SCORED))
    return [_with_logged_cost(usage, totals.get(usage.model)) for usage in attempts if not usage.was_turned_away]


def _with_logged_cost(usage: Usage, total: ModelUsage | None) -> Usage:
    """Inspect logs one cost for the replies of a model that it saw. Each attempt is priced at that rate a token."""
    if total is None or total.total_cost is None or not usage.is_counted:
        return usage
    seen = with_counts(Usage(usage.model), total)
    if not seen.is_counted:
        return usage
    return replace(usage, logged_cost=total.total_cost * (usage.prompt + usage.output) / (seen.prompt + seen.output))
