"""A logged sample as a `Result`. It is read from its summary, and opened only where that leaves a doubt."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from inspect_ai.log import EvalLog, read_eval_log_sample
from inspect_ai.model import ModelUsage

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.log_schema import (
    IMPORTED_PROVIDER,
    NOT_OWN,
    SCORER,
    Attempts,
    ReplacedSample,
    SampleMetadata,
    ScoreMetadata,
    scores_by_metric,
)
from inspect_mrcr.rules.answerers import WEIGHT_VERSION, Answerer
from inspect_mrcr.rules.conversation import kind_asked_for
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.runtime.inspect_adapter.log_archive import was_cancelled
from inspect_mrcr.runtime.providers.reported_usage import counted_prompt_tokens, with_counts
from inspect_mrcr.runtime.providers.table import ServerKind, is_deployment, provider_of
from inspect_mrcr.toolbox.ledger.records import Result, Status

BULKY_FIELDS = {"messages", "events", "events_data", "attachments", "store"}
# `inspect score` can append a regrade under a numbered name.
_SCORER_NAME = re.compile(rf"{SCORER}\d*")


def bare_name(registry_name: str) -> str:
    """Without the package that it is from."""
    return registry_name.rpartition("/")[2]


def score_names(header: EvalLog, scorer: str) -> list[str]:
    """The names under which a log has the scores of this scorer of ours. Users may choose their own."""
    return [each.score_name or scorer for each in header.eval.scorers or [] if bare_name(each.name) == scorer]


def read_results(summaries: list[dict[str, Any]], location: str, header: EvalLog) -> list[Result]:
    names = score_names(header, SCORER)
    return [_read_result(summary, location, header, names) for summary in summaries if summary.get("completed")]


def _read_result(summary: dict[str, Any], location: str, header: EvalLog, names: list[str]) -> Result:
    sample = SampleMetadata(**_whole_metadata(summary, location))
    scores = summary.get("scores") or {}
    score_name = next((name for name in reversed(scores) if name in names or _SCORER_NAME.fullmatch(name)), "")
    grade = scores.get(score_name, {})
    result = Result(
        row=str(summary["id"]),
        epoch=summary["epoch"],
        status=_status(summary, grade),
        score_name=score_name,
        kind=kind_asked_for(_last_text(summary["input"])),
        asked=sample.asked_needle,
        depth=sample.depth,
        prompt_tokens=sample.prompt_tokens,
        answer_tokens=sample.answer_tokens,
        server=sample.server,
        window=sample.window,
        answerer=None if sample.answerer is None else up_to_date(sample.answerer, header.eval.model, sample.server),
        transcript=sample.transcript,
        gold=gold_of(summary["target"]),
        is_batched=bool(header.plan.config.batch) if sample.batched is None else sample.batched,
        is_top_up=sample.top_up,
        seconds=None if sample.batch_requests else summary.get("working_time"),  # such a row starts after its reply
        seconds_with_waits=summary.get("total_time") or 0,
        limit=summary.get("limit"),
        log=location,
        request=summary.get("uuid") or header.eval.eval_id,
        started=summary.get("started_at") or header.eval.created,
    )
    totals = {model: ModelUsage(**used) for model, used in summary.get("model_usage", {}).items()}
    if provider_of(header.eval.model) == IMPORTED_PROVIDER:
        totals = {header.eval.model: sample.imported_usage} if sample.imported_usage else {}
        result.seconds = sample.imported_seconds
    terms = Usage(header.eval.model, is_batched=result.is_batched)
    if not (result.is_batched and was_cancelled(summary)):  # a batch's reply counts where it is collected again
        result.attempts = attempts_of(sample, totals, terms, was_scored=result.status is Status.SCORED)
    if result.status not in (Status.SCORED, Status.OVERFLOW):
        return result
    if _came_from_cache(result, header):
        result.status = Status.NOT_OWN
        return result
    found = _found_in(grade)
    result.may_be_broken_off = found.is_from_first_release and not found.exact_match
    result.prompt_cut = bool(found.prompt_cut)
    if result.status is Status.SCORED:
        result.scores = scores_by_metric(_value_of(grade), found, result.asked)
        result.diagnosis = found.outcome
        result.returned = found.returned_needle
        result.needle_visible = found.needle_visible
        result.has_stray_opening = found.stray_opening
        result.used_tools = found.used_tools
    return result


def gold_of(target: object) -> str:
    """It starts with a letter, or a spreadsheet may make it a number."""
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


def up_to_date(answerer: Answerer, model: str, server: str | None) -> Answerer:
    """Up to release 0.4, two names that the user had chosen were stored as if they said which model answered."""
    if is_deployment(answerer.answered_by, model):
        answerer = replace(answerer, answered_by=None)
    if server == ServerKind.SGLANG and WEIGHT_VERSION not in (answerer.loaded_model or ""):
        answerer = replace(answerer, loaded_model=None)
    return answerer


def _whole_metadata(summary: dict[str, Any], location: str) -> dict[str, Any]:
    """A summary has a notice in place of a value that is too long for it."""
    if not isinstance(summary["metadata"].get("attempt_usage"), str):
        return dict(summary["metadata"])
    return read_eval_log_sample(location, summary["id"], summary["epoch"], exclude_fields=BULKY_FIELDS).metadata


def _status(summary: dict[str, Any], grade: dict[str, Any]) -> Status:
    reason = grade.get("reason")
    if reason == "excluded":
        return Status.EXCLUDED
    if summary.get("error"):
        return Status.FAILED
    if reason == NOT_OWN or summary.get("model_fallbacks"):
        return Status.NOT_OWN
    if grade and not math.isnan(_value_of(grade)):
        return Status.SCORED
    if grade.get("metadata"):
        return Status.OVERFLOW
    # Release 0.1 left a reply that crossed a token or cost limit without a grade.
    crossed_limit = summary.get("limit") in ("token", "cost") and summary.get("model_usage")
    if not grade or (reason == "no_response" and crossed_limit):
        return Status.UNGRADED
    return Status.FAILED


def _value_of(grade: dict[str, Any]) -> float:
    """`edit_score` may have left any of Inspect's values, such as `C` for correct."""
    if isinstance(grade["value"], float):
        return grade["value"]
    from inspect_ai.scorer import value_to_float

    return value_to_float()(grade["value"])


def _found_in(grade: dict[str, Any]) -> ScoreMetadata:
    """`edit_score` may have put the user's own notes in its place."""
    metadata = grade.get("metadata") or {}
    return ScoreMetadata(**metadata) if "outcome" in metadata else ScoreMetadata.of_only(Outcome.UNKNOWN)


def _came_from_cache(result: Result, header: EvalLog) -> bool:
    """Earlier releases scored such replies. They use no tokens, so only rows with no usage need a look."""
    if result.usage or not (header.plan.config.cache or header.eval.model_generate_config.cache):
        return False
    events = read_eval_log_sample(result.log, result.row, result.epoch).events
    return any(event.event == "model" and event.cache == "read" for event in events)


def attempts_of(sample: SampleMetadata, totals: dict[str, ModelUsage], terms: Usage, was_scored: bool) -> list[Usage]:
    """`totals` are Inspect's, by model, and `terms` are those of the run's own model."""
    attempts = sample.attempt_usage
    if attempts is None:
        attempts = list(_unmetered(sample, totals, terms, was_scored))
    attempts = [usage for usage in attempts if not usage.was_turned_away]
    return [_with_logged_cost(usage, totals.get(usage.model)) for usage in attempts]


def _unmetered(
    sample: SampleMetadata, totals: dict[str, ModelUsage], terms: Usage, was_scored: bool
) -> Iterator[Usage]:
    """Of an import, a task of the user's own, or a run of release 0.3 or before."""
    noted = sample.attempts or Attempts()

    def requests(count: int, is_answer: bool) -> Usage:
        sent = count * sample.prompt_tokens
        hour = noted.cache_lasts_an_hour
        return replace(terms, sent=sent, requests=count, is_answer=is_answer, cache_lasts_an_hour=hour)

    if was_scored or terms.model in totals:
        yield with_counts(requests(noted.answered or 1, is_answer=True), totals.get(terms.model))
    for model, counts in totals.items():
        if model != terms.model:
            yield with_counts(Usage(model, counted_prompt_tokens(counts)), counts)
    if noted.broken_off_usage:
        yield with_counts(requests(noted.broken_off, is_answer=False), noted.broken_off_usage)
    if noted.unknown:
        yield requests(noted.unknown, is_answer=False)


def _with_logged_cost(usage: Usage, total: ModelUsage | None) -> Usage:
    """Inspect logs one cost for the replies of a model that it saw. Each attempt is priced at that rate a token."""
    if total is None or total.total_cost is None or not usage.is_counted:
        return usage
    seen = with_counts(Usage(usage.model), total)
    if not seen.is_counted:
        return usage
    return replace(usage, logged_cost=total.total_cost * (usage.prompt + usage.output) / (seen.prompt + seen.output))
