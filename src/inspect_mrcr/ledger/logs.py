"""Reads logs from their headers and summaries. A sample is opened only where those leave a doubt."""

import math
import re
from collections import defaultdict
from typing import Any

from inspect_ai.log import EvalLog, read_eval_log, read_eval_log_sample, read_eval_log_samples
from inspect_ai.model import ModelUsage

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.memory import collector_paused
from inspect_mrcr.ledger.log_files import Logs, find_logs
from inspect_mrcr.ledger.records import Key, Log, Result, Skipped, Status, TopUp
from inspect_mrcr.ledger.settings import settings_of
from inspect_mrcr.ledger.usage import attempts_of
from inspect_mrcr.log_schema import (
    FORMAT,
    IMPORTED_PROVIDER,
    METRICS,
    NOT_OWN,
    PACKAGE,
    RECORD_KEY,
    RESUME_KEY,
    SCORER,
    ResumeRecord,
    RunRecord,
    SampleMetadata,
    ScoreMetadata,
    fact_in,
)
from inspect_mrcr.rules.answerers import is_another_model
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.runtime.inspect_adapter.log_archive import read_summaries
from inspect_mrcr.runtime.providers.table import provider_of

BULKY_FIELDS = {"messages", "events", "events_data", "attachments", "store"}
# `inspect score` can append a regrade under a numbered name.
_SCORER_NAME = re.compile(rf"{SCORER}\d*")


def read_logs(places: Logs) -> tuple[list[Log], list[Skipped]]:
    """The MRCR logs in these files, folders and bucket URLs, oldest first, and the files that were passed over."""
    with collector_paused():
        found = [_read_or_skip(location) for location in find_logs(places)]
    logs = [log for log in found if isinstance(log, Log)]
    logs.sort(key=lambda log: log.age)
    _date_disputed_copies(logs)
    return logs, [skipped for skipped in found if isinstance(skipped, Skipped)]


def _read_or_skip(location: str) -> Log | Skipped:
    try:
        header = read_eval_log(location, header_only=True)
        record = (header.eval.metadata or {}).get(RECORD_KEY)
        if isinstance(record, dict) and "format" in record:
            return _read(location, header, _checked(record), read_summaries(location))
        if _has_our_scorer(header):
            return _read_users_task(location, header)
        return Skipped(location, "it is not a log of this package's tasks.", may_hold_results=False)
    except MrcrError as error:
        return Skipped(location, error.message)
    except Exception as error:  # a damaged file fails in zip, zstd, JSON or validation code
        return Skipped(location, f"it can't be read as an Inspect log ({type(error).__name__}).", is_damaged=True)


def _checked(record: dict[str, Any]) -> RunRecord:
    check_format(record["format"], FORMAT, "it")
    return RunRecord(**record)


def _has_our_scorer(header: EvalLog) -> bool:
    return any(scorer.name.rpartition("/")[2] == SCORER for scorer in header.eval.scorers or [])


def _read_users_task(location: str, header: EvalLog) -> Log | Skipped:
    """Its record is on its samples, and not in its header."""
    summaries = read_summaries(location)
    if reason := _why_not_one_selection(summaries):
        return Skipped(location, reason, may_hold_results=False)
    first = read_eval_log_sample(location, summaries[0]["id"], summaries[0]["epoch"], exclude_fields=BULKY_FIELDS)
    return _read(location, header, _checked(first.metadata[RECORD_KEY]), summaries)


def _why_not_one_selection(summaries: list[dict[str, Any]]) -> str | None:
    """The log of a user's own task can be read if all its samples are from one call of `mrcr_samples`."""
    selections = {fact_in(summary["metadata"], "selection_id", str) for summary in summaries}
    if not selections:
        return "it holds no samples."
    if None in selections:
        return "its samples don't say which set they are from. Use mrcr_samples(), or import it with `mrcr grade`."
    if len(selections) > 1:
        return "it joins several calls of mrcr_samples(). Give each its own Task, or import each with `mrcr grade`."
    return None


def _read(location: str, header: EvalLog, record: RunRecord, summaries: list[dict[str, Any]]) -> Log:
    spec = header.eval
    if header.status == "success" and not summaries:
        raise MrcrError("it holds no samples. Run without --no-log-samples.")
    results = [_result(summary, location, header) for summary in summaries if summary.get("completed")]
    if header.invalidated:
        _mark_invalidated(results, location)
    address = next((summary["metadata"]["address"] for summary in summaries if "address" in summary["metadata"]), None)
    resume = _resume_record(header)
    return Log(
        location=location,
        task_id=spec.task_id,
        eval_id=spec.eval_id,
        created=spec.created,
        version=spec.packages.get(PACKAGE) or record.package_version,
        is_open=header.status == "started",
        record=record,
        typed_data=str(spec.task_args.get("data")),
        settings=settings_of(header, record, address),
        selections=resume.selections or [record.selection],
        to_send=_keys(resume.epochs),
        unanswered=_keys(resume.unanswered),
        continues=resume.continues,
        run_asked=_keys(resume.asked),
        top_up=TopUp(resume.top_up_pool, resume.top_up_against, spec.created) if resume.top_up_pool else None,
        results=results,
        was_refused=_was_refused(header, resume, results),
    )


def _resume_record(header: EvalLog) -> ResumeRecord:
    """An ordinary log has none. It continues nothing, and sends every epoch of its rows."""
    if logged := (header.eval.metadata or {}).get(RESUME_KEY):
        check_format(logged.get("format"), FORMAT, "it")
        return ResumeRecord(**logged)
    epochs = list(range(1, (header.eval.config.epochs or 1) + 1))
    rows = map(str, header.eval.dataset.sample_ids or [])
    return ResumeRecord(format=FORMAT, continues=[], epochs=dict.fromkeys(rows, epochs))


def _keys(epochs_by_row: dict[str, list[int]]) -> set[Key]:
    return {(row, epoch) for row, epochs in epochs_by_row.items() for epoch in epochs}


def _result(summary: dict[str, Any], location: str, header: EvalLog) -> Result:
    sample = SampleMetadata(**_whole_metadata(summary, location))
    grades = [score for name, score in (summary.get("scores") or {}).items() if _SCORER_NAME.fullmatch(name)]
    grade = grades[-1] if grades else {}
    result = Result(
        row=str(summary["id"]),
        epoch=summary["epoch"],
        status=_status(summary, grade),
        asked=sample.asked_needle,
        depth=sample.depth,
        prompt_tokens=sample.prompt_tokens,
        answer_tokens=sample.answer_tokens,
        server=sample.server,
        window=sample.window,
        answerer=sample.answerer,
        transcript=sample.transcript,
        gold="g" + text_sha256(str(summary["target"]))[:7],  # with a letter, or a spreadsheet may make it a number
        is_batched=bool(header.plan.config.batch),
        seconds=summary.get("working_time"),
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
    result.attempts = attempts_of(sample, totals, terms, was_scored=result.status is Status.SCORED)
    if result.status not in (Status.SCORED, Status.OVERFLOW):
        return result
    if _came_from_cache(result, header):
        result.status = Status.NOT_OWN
        return result
    found = ScoreMetadata(**grade["metadata"])
    result.is_unrefereed = found.is_from_first_release and not found.exact_match
    result.prompt_cut = bool(found.prompt_cut)
    if result.status is Status.SCORED:
        result.scores = {name: float(metric.read(grade["value"], found)) for name, metric in METRICS.items()}
        result.diagnosis = found.outcome
        result.returned = found.returned_needle
        result.needle_visible = found.needle_visible
        result.has_stray_opening = found.stray_opening
        result.used_tools = found.used_tools
    return result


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
    if grade.get("metadata"):
        return Status.OVERFLOW if math.isnan(grade["value"]) else Status.SCORED
    # Release 0.1 left a reply that crossed a token or cost limit without a grade.
    crossed_limit = summary.get("limit") in ("token", "cost") and summary.get("model_usage")
    if not grade or (reason == "no_response" and crossed_limit):
        return Status.UNGRADED
    return Status.FAILED


def _came_from_cache(result: Result, header: EvalLog) -> bool:
    """Earlier releases scored such replies. They use no tokens, so only rows with no usage need a look."""
    if result.usage or not (header.plan.config.cache or header.eval.model_generate_config.cache):
        return False
    events = read_eval_log_sample(result.log, result.row, result.epoch).events
    return any(event.event == "model" and event.cache == "read" for event in events)


def _mark_invalidated(results: list[Result], location: str) -> None:
    samples = read_eval_log_samples(location, all_samples_required=False, exclude_fields=BULKY_FIELDS)
    invalidated = {(str(sample.id), sample.epoch) for sample in samples if sample.invalidation}
    for result in results:
        if result.key in invalidated:
            result.status, result.scores, result.diagnosis = Status.INVALIDATED, {}, None


def _was_refused(header: EvalLog, resume: ResumeRecord, results: list[Result]) -> bool:
    if not resume.expects or any(result.status is Status.SCORED for result in results):
        return False
    if not results:
        return header.status == "error"
    return any(result.answerer and is_another_model(result.answerer, resume.expects) for result in results)


def _date_disputed_copies(logs: list[Log]) -> None:
    """Where two copies of a sample were graded differently, their events show which grade is the later."""
    copies: dict[tuple[Key, str, str], list[Result]] = defaultdict(list)
    for log in logs:
        for result in log.results:
            if result.status is not Status.UNGRADED:
                copies[result.key, result.request, log.task_id].append(result)
    for first, *others in copies.values():
        if any(other.outcome != first.outcome or other.scores != first.scores for other in others):
            for result in (first, *others):
                events = read_eval_log_sample(result.log, result.row, result.epoch).events
                result.edited = max((event.timestamp.isoformat() for event in events), default="")
