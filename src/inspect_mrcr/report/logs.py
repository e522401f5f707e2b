"""Reads logs' headers and summaries: never a conversation."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from inspect_ai.log import EvalLog, EvalSampleSummary, read_eval_log, read_eval_log_sample_summaries
from inspect_ai.model import ModelUsage

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr._util.memory import collector_paused
from inspect_mrcr._util.parallel import map_on_cores
from inspect_mrcr.log_schema import (
    IMPORTED_PROVIDER,
    METRICS,
    RECORD_FORMAT,
    RECORD_KEY,
    RESUME_FORMAT,
    RESUME_KEY,
    SCORER,
    ResumeRecord,
    RunRecord,
    SampleMetadata,
    ScoreMetadata,
)
from inspect_mrcr.report.log_files import Logs, find_logs, listed_places

ERROR = "error"
"""Stands beside the outcomes, for an attempt that got no reply."""
UNGRADED = "ungraded"
"""For a reply that has no grade yet, as in a run with `--no-score`."""

# Settings that change how requests are sent, and not what a model answers.
_TRANSPORT = {
    "max_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections", "adaptive_connections",
    "batch", "cache", "cache_prompt", "extra_headers",
}  # fmt: skip
_PLAIN_STEPS = ("guarded_generate", "generate", "generate(tool_calls='loop')")


class Usage(NamedTuple):
    """One model's tokens."""

    model: str
    fresh: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int
    """A part of the output."""
    logged_cost: float | None


class Attempt(NamedTuple):
    """One epoch of one row."""

    row: str
    epoch: int
    outcome: str
    scores: dict[str, float] | None
    """By metric, or None if unscored."""
    asked: int | None
    returned: int | None
    depth: float | None
    cluster: str
    prompt_cut: bool
    needle_visible: bool | None
    used_tools: bool
    is_unrefereed: bool
    """Graded by a release that took a reply that the server broke off for an answer."""
    log: str
    limit: str | None
    """The one of Inspect's limits that it ran into."""
    usage: tuple[Usage, ...]
    is_batched: bool
    seconds: float | None
    gold: str
    """A short hash of the right answer."""


@dataclass(frozen=True)
class Log:
    location: str
    task_id: str
    """A retry keeps the id of the log that it resumes."""
    eval_id: str
    """A regraded or recovered copy keeps this too."""
    written: tuple[str, float]
    is_open: bool
    """Its run is going, or was killed."""
    task_version: str
    record: RunRecord
    model: str
    settings: dict[str, Any]
    wanted: set[tuple[str, int]]
    """The rows and epochs that it set out to run."""
    continues: list[str]
    """If `mrcr resume` wrote it, the task ids of its line's earlier logs."""
    attempts: list[Attempt]


def read_logs(places: Logs, notes: list[str]) -> list[Log]:
    """The MRCR logs in these files, folders and bucket URLs, oldest first. Others are named in `notes`."""
    files = find_logs(places)
    with collector_paused():
        # Inspect's validation of summaries is most of a report's time. A bucket's client has a thread, so isn't forked.
        results = map_on_cores(_read_or_skip, list(files.items()))
    logs = [result for result in results if isinstance(result, Log)]
    notes += [result for result in results if isinstance(result, str)]
    if not logs:
        where = ", ".join(listed_places(places))
        raise MrcrError(
            "\n".join([*notes, f"No MRCR logs in {where}. Give the --log-dir of a run, or its .eval files."])
        )
    return sorted(logs, key=lambda log: (log.written[0], len(log.continues), log.written[1]))


def _read_or_skip(file: tuple[str, float]) -> Log | str:
    location, modified = file
    try:
        return _read(location, modified)
    except MrcrError as error:
        return f"Skipped {location}: {error.message}"
    except Exception as error:  # a damaged file fails in zip, zstd, JSON or validation code
        return f"Skipped {location}: it can't be read as an Inspect log ({type(error).__name__})."


def _read(location: str, modified: float) -> Log:
    header = read_eval_log(location, header_only=True)
    spec = header.eval
    record = (spec.metadata or {}).get(RECORD_KEY)
    if not isinstance(record, dict) or "format" not in record:
        raise MrcrError("it is not a log of this package's tasks.")
    check_format(record["format"], RECORD_FORMAT, "it")
    record = RunRecord(**record)
    summaries = read_eval_log_sample_summaries(location)
    if header.status == "success" and not summaries:
        raise MrcrError("it holds no samples. Run without --no-log-samples.")
    resume = None
    epochs_by_row = {str(row): list(range(1, (spec.config.epochs or 1) + 1)) for row in spec.dataset.sample_ids or []}
    if logged := (spec.metadata or {}).get(RESUME_KEY):
        check_format(logged.get("format"), RESUME_FORMAT, "it")
        resume = ResumeRecord(**logged)
        rows = resume.epochs | resume.unanswered
        epochs_by_row = {row: resume.epochs.get(row, []) + resume.unanswered.get(row, []) for row in rows}
    return Log(
        location=location,
        task_id=spec.task_id,
        eval_id=spec.eval_id,
        written=(spec.created, modified),
        is_open=header.status == "started",
        task_version=str(spec.task_version),
        record=record,
        model=spec.model,
        settings=_settings(header, record),
        wanted={(row, epoch) for row, epochs in epochs_by_row.items() for epoch in epochs},
        continues=resume.continues if resume else [],
        attempts=[
            _attempt(summary, location, bool(header.plan.config.batch)) for summary in summaries if summary.completed
        ],
    )


def _settings(header: EvalLog, record: RunRecord) -> dict[str, Any]:
    if header.eval.model.startswith(f"{IMPORTED_PROVIDER}/"):
        return {}  # the task's own would be a claim that nobody has made
    config = header.eval.model_generate_config.merge(header.plan.config)
    settings = config.model_dump(exclude_none=True, exclude=_TRANSPORT)
    if record.merge_user_turns:
        settings["merge_user_turns"] = True
    if solvers := _solvers(header):
        settings["solver"] = "+".join(solvers)
    for role, config_of_role in (header.eval.model_roles or {}).items():
        models = config_of_role if isinstance(config_of_role, list) else [config_of_role]
        settings[f"role_{role}"] = ",".join(model.model for model in models)
    return settings


def _solvers(header: EvalLog) -> list[str]:
    """Each step that is not the task's own, with its arguments."""
    steps = [(step.solver.rpartition("/")[2], step.params) for step in header.plan.steps]
    steps = [(name, params) for name, params in steps if name != "load_conversation"]
    # The plan lists a chain's steps, which needn't show the arguments of the solver that made the chain.
    outer = re.split("[/@]", header.eval.solver or "")[-1]
    if header.eval.solver_args and outer not in ("chain", *dict(steps)):
        steps.insert(0, (outer, header.eval.solver_args))
    described = []
    for name, params in steps:
        arguments = ", ".join(f"{key}={value!r}" for key, value in params.items() if value not in (None, {}))
        described.append(f"{name}({arguments})" if arguments else name)
    return [step for step in described if step not in _PLAIN_STEPS]


def _attempt(summary: EvalSampleSummary, location: str, is_batched: bool) -> Attempt:
    # `inspect score` can append a regrade under a numbered name, and the latest one counts.
    grades = [score for name, score in (summary.scores or {}).items() if re.fullmatch(rf"{SCORER}\d*", name)]
    found = ScoreMetadata(**grades[-1].metadata) if grades and grades[-1].metadata and not summary.error else None
    scores = None
    if found and not math.isnan(ratio := grades[-1].as_float()):
        scores = {name: float(metric.read(ratio, found) or 0) for name, metric in METRICS.items()}
    sample, usage = SampleMetadata(**summary.metadata), summary.model_usage.values()
    # The first release left a reply that crossed a token or cost limit without a grade.
    crossed_limit = (
        bool(grades) and grades[-1].reason == "no_response" and summary.limit in ("token", "cost") and bool(usage)
    )
    if found:
        outcome = found.outcome.value
    else:
        outcome = UNGRADED if not summary.error and (crossed_limit or not grades) else ERROR
    return Attempt(
        row=str(summary.id),
        epoch=summary.epoch,
        outcome=outcome,
        scores=scores,
        asked=sample.asked_needle,
        returned=found.returned_needle if found else None,
        depth=sample.depth,
        cluster=sample.transcript or str(summary.id),
        prompt_cut=bool(found and found.prompt_cut),
        needle_visible=found.needle_visible if found else None,
        used_tools=bool(found and found.used_tools),
        is_unrefereed=bool(found and found.is_from_first_release and not found.exact_match),
        log=location,
        limit=summary.limit,
        usage=tuple(_usage(model, used) for model, used in summary.model_usage.items()),
        is_batched=is_batched,
        seconds=summary.working_time,
        gold="g" + text_sha256(str(summary.target))[:7],  # with a letter, so that no spreadsheet takes it for a number
    )


def _usage(model: str, used: ModelUsage) -> Usage:
    cached = used.input_tokens_cache_read or 0, used.input_tokens_cache_write or 0
    return Usage(model, used.input_tokens, *cached, used.output_tokens, used.reasoning_tokens or 0, used.total_cost)
