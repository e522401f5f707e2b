"""Reads a log from its header and its samples' summaries."""

from collections import defaultdict
from typing import Any

from inspect_ai.log import EvalLog, read_eval_log, read_eval_log_sample, read_eval_log_samples

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.log_archive import BULKY_FIELDS, read_summaries
from inspect_mrcr.earlier_releases import joined_turns_unasked
from inspect_mrcr.log_schema import (
    FORMAT,
    NO_MODEL,
    PACKAGE,
    RECORD_KEY,
    SCORER,
    ResumeRecord,
    RunRecord,
    fact_in,
    resume_record_in,
)
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.providers.table import JOINED_BY_API, provider_of, was_batched
from inspect_mrcr.rules.answerers import is_another_model
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.ledger.places import Logs, find_logs
from inspect_mrcr.toolbox.ledger.records import Log, LoggedMean, Result, Skipped, Status, TopUp
from inspect_mrcr.toolbox.ledger.retry_notes import NOTE, RETRY_FOLDER
from inspect_mrcr.toolbox.ledger.samples import read_results, replaced_result, score_names
from inspect_mrcr.toolbox.ledger.settings import settings_of
from inspect_mrcr.trust.demands import is_our_task


def read_logs(places: Logs) -> tuple[list[Log], list[Skipped]]:
    """The MRCR logs in these files, folders and bucket URLs, oldest first, and the files that were passed over."""
    found = [_read_or_skip(location) for location in find_logs(places)]
    logs = [log for log in found if isinstance(log, Log)]
    logs.sort(key=lambda log: log.age)
    _date_disputed_copies(logs)
    task_ids = {log.task_id for log in logs}
    return logs, [each for each in found if isinstance(each, Skipped) and each.task_id not in task_ids]


def _read_or_skip(location: str) -> Log | Skipped:
    if location.endswith(NOTE):
        return Skipped(location, "the folder of the retry that it names is gone. Put that back, or delete this file.")
    try:
        header = read_eval_log(location, header_only=True)
        record = (header.eval.metadata or {}).get(RECORD_KEY)
        if header.eval.model == NO_MODEL and not header.results:
            return Skipped(location, "its command had no --model.", may_hold_results=False)
        if isinstance(record, dict) and "format" in record:
            return _read(location, header, _checked(record), read_summaries(location))
        if score_names(header, SCORER):
            return _read_users_task(location, header)
        return Skipped(location, "it is of another task.", may_hold_results=False, other_task=header.eval.task)
    except MrcrError as error:
        return Skipped(location, error.message)
    except Exception as error:  # a damaged file fails in zip, zstd, JSON or validation code
        return Skipped(location, f"it can't be read as an Inspect log ({type(error).__name__}).", is_damaged=True)


def _checked(record: dict[str, Any]) -> RunRecord:
    check_format(record["format"], FORMAT, "it")
    return RunRecord(**record)


def _read_users_task(location: str, header: EvalLog) -> Log | Skipped:
    """A task of the user's own has our record on its samples, and not in its header."""
    summaries = read_summaries(location)
    if header.status == "started" and not summaries:
        cure = "If its run was killed, get its rows with `inspect log recover --overwrite`, or delete it."
        return Skipped(location, f"it has logged no row yet. {cure}", task_id=header.eval.task_id)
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
    results = read_results(summaries, location, header)
    if header.invalidated:
        _mark_invalidated(results, location)
    address = next((summary["metadata"]["address"] for summary in summaries if "address" in summary["metadata"]), None)
    resume = _resume_record(header)
    joined, top_up = resume.joined, None
    if resume.top_up_pool:
        top_up = TopUp(resume.top_up_pool, resume.top_up_against, resume.top_up_created or spec.created)
    if top_up and not joined:
        for result in results:
            result.is_top_up = True
    version = spec.packages.get(PACKAGE) or record.package_version
    return Log(
        location=location,
        task_id=spec.task_id,
        eval_id=spec.eval_id,
        is_retry=(spec.eval_set_id or "").startswith(RETRY_FOLDER),
        created=max(spec.created, joined.last_created) if joined else spec.created,
        versions=list(filter(None, [version, *(joined.package_versions if joined else [])])),
        is_open=header.status == "started" and not spec.shards,
        record=record,
        typed_data=str(spec.task_args.get("data")),
        logged_settings=settings_of(header, record, address, _joins_turns(header, record, resume, summaries)),
        selections=[Selection.from_json(logged) for logged in resume.selections or [record.selection]],
        to_send=_keys(resume.epochs),
        unanswered=_keys(resume.unanswered),
        continues=resume.continues,
        run_asked=_keys(resume.asked),
        top_up=top_up,
        results=results,
        was_refused=_was_refused(header, resume, results),
        is_batched=was_batched(header),
        was_stopped=not {header.status, joined and joined.last_status}.isdisjoint(["started", "cancelled"]),
        joined=joined,
        replaced=[replaced_result(sample) for sample in joined.replaced] if joined else [],
        logged_mean=_logged_mean(header),
        error=header.error.message if header.error else None,
        is_of_our_task=is_our_task(spec),
    )


def _joins_turns(header: EvalLog, record: RunRecord, resume: ResumeRecord, summaries: list[dict[str, Any]]) -> bool:
    """Whether the opening user messages were joined. Where the API leaves no choice, that is no setting of the run."""
    model = header.eval.model
    if record.merge_user_turns or provider_of(model) in JOINED_BY_API:
        return record.merge_user_turns
    if resume.joins_turns is not None:
        return resume.joins_turns
    if recorded := [each["metadata"]["joined_turns"] for each in summaries if "joined_turns" in each["metadata"]]:
        return any(recorded)
    is_unguarded = RECORD_KEY not in (header.eval.metadata or {})  # a task of the user's own
    return joined_turns_unasked(model, record.protocol, "" if is_unguarded else record.package_version or "")


def _logged_mean(header: EvalLog) -> LoggedMean | None:
    names = score_names(header, SCORER)
    for score in header.results.scores if header.results else []:
        if score.name in names and "mean" in score.metrics:
            return LoggedMean(score.metrics["mean"].value, score.reducer)
    return None


def _resume_record(header: EvalLog) -> ResumeRecord:
    """The log's record. An ordinary log gets one that continues nothing, and has every epoch of its rows."""
    if record := resume_record_in(header.eval.metadata, header.eval.task_id):
        return record
    epochs = list(range(1, (header.eval.config.epochs or 1) + 1))
    rows = map(str, header.eval.dataset.sample_ids or [])
    return ResumeRecord(format=FORMAT, continues=[], epochs=dict.fromkeys(rows, epochs))


def _keys(epochs_by_row: dict[str, list[int]]) -> set[Key]:
    return {(row, epoch) for row, epochs in epochs_by_row.items() for epoch in epochs}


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
    """Where two copies of a sample were graded differently, finds out when each was graded."""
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
