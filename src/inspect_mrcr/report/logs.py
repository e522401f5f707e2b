"""Finds logs, and reads their headers and summaries: never a conversation."""

import math
import multiprocessing
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from fsspec.core import url_to_fs
from inspect_ai.log import EvalLog, EvalSampleSummary, read_eval_log, read_eval_log_sample_summaries

from inspect_mrcr.data.memory import collector_paused
from inspect_mrcr.data.model_facts import counted_prompt_tokens
from inspect_mrcr.data.record import RECORD_FORMAT, RECORD_KEY, SCORER, RunRecord
from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.outcomes import Outcome

ERROR = "error"
"""Stands beside the outcomes, for an attempt that got no reply."""
UNGRADED = "ungraded"
"""For a reply of a run with `--no-score`."""
METRICS = ("official", "lenient", "exact", "right-needle", "strict")
MANY_LOGS, MOST_READERS = 8, 4

# Settings that change how requests are sent, and not what a model answers.
_TRANSPORT = {
    "max_retries", "timeout", "attempt_timeout", "stream_idle_timeout", "max_connections", "adaptive_connections",
    "batch", "cache", "cache_prompt", "extra_headers",
}  # fmt: skip
# What `eval-set` and the viewer keep beside logs.
_NOT_LOGS = ("logs.json", "listing.json", "eval-set.json")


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
    is_unrefereed: bool
    """Graded by a release that took a reply that the server broke off for an answer."""
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Log:
    location: str
    task_id: str
    """A retry keeps the id of the log that it resumes."""
    written: tuple[str, str]
    finished: bool
    task_version: str
    record: RunRecord
    model: str
    settings: dict[str, Any]
    epochs: int
    selected: list[str]
    attempts: list[Attempt]


def read_logs(places: Sequence[str | Path], notes: list[str]) -> list[Log]:
    """The MRCR logs in these files, folders and bucket URLs, oldest first. Others are named in `notes`."""
    files = {location: modified for place in places for location, modified in _find(str(place)).items()}
    with collector_paused():
        results = _read_all(files)
    logs = [result for result in results if isinstance(result, Log)]
    notes += [result for result in results if isinstance(result, str)]
    if not logs:
        where = ", ".join(map(str, places))
        raise MrcrError(
            "\n".join([*notes, f"No MRCR logs in {where}. Give the --log-dir of a run, or its .eval files."])
        )
    notes += [note for log in logs for note in _remarks(log)]
    return sorted(logs, key=lambda log: log.written)


def _remarks(log: Log) -> Iterator[str]:
    if any(attempt.outcome == UNGRADED for attempt in log.attempts):
        yield f"{log.location} was run with --no-score, so its replies are in no figure. Grade it with `inspect score`."
    if any(attempt.is_unrefereed for attempt in log.attempts):
        yield (
            f"{log.location} was graded by release 0.1, which scored replies that a server broke off. "
            "Regrade it with `inspect score` to take any out."
        )


def _read_all(files: dict[str, str]) -> list[Log | str]:
    """Inspect's validation of summaries is most of a report's time, so many logs are read on several cores."""
    # Only a fork starts quickly enough, and it isn't safe with other threads or a bucket's client.
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and not any("://" in name for name in files)
    if len(files) < MANY_LOGS or not can_fork or multiprocessing.current_process().daemon:
        return list(map(_read_or_skip, files, files.values()))
    with ProcessPoolExecutor(min(MOST_READERS, os.cpu_count() or 1), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(_read_or_skip, files, files.values()))


def _read_or_skip(location: str, modified: str) -> Log | str:
    try:
        return _read(location, modified)
    except MrcrError as error:
        return f"Skipped {location}: {error.message}"
    except Exception as error:  # a damaged file fails in zip, zstd, JSON or validation code
        return f"Skipped {location}: it can't be read as an Inspect log ({type(error).__name__})."


def _find(place: str) -> dict[str, str]:
    """Each log's location, and when it was last changed."""
    try:
        system, path = url_to_fs(place)
        system.invalidate_cache()
        found = system.find(path, detail=True) if system.isdir(path) else {path: system.info(path)}
    except FileNotFoundError as error:
        raise MrcrError(f"There is no file or folder at {place}. Give the --log-dir of a run.") from error
    except Exception as error:  # each bucket's client has errors of its own
        raise MrcrError(f"Could not list {place}: {str(error)[:200]}. Check the address and credentials.") from error
    return {
        (name if "file" in system.protocol else system.unstrip_protocol(name)): str(
            info.get("mtime") or info.get("LastModified") or ""
        )
        for name, info in sorted(found.items())
        if name == path
        or (name.endswith((".eval", ".json")) and not name.endswith(_NOT_LOGS) and "/." not in name[len(path) :])
    }


def _read(location: str, modified: str) -> Log:
    header = read_eval_log(location, header_only=True)
    spec = header.eval
    record = (spec.metadata or {}).get(RECORD_KEY)
    if not isinstance(record, dict) or "format" not in record:
        raise MrcrError("it is not a log of this package's tasks.")
    if record["format"] > RECORD_FORMAT:
        raise MrcrError("it was written by a later release. Upgrade inspect-mrcr.")
    summaries = read_eval_log_sample_summaries(location)
    if header.status == "success" and not summaries:
        raise MrcrError("it holds no samples. Run without --no-log-samples.")
    return Log(
        location=location,
        task_id=spec.task_id,
        written=(spec.created, modified),
        finished=header.status == "success",
        task_version=str(spec.task_version),
        record=cast(RunRecord, record),
        model=spec.model,
        settings=_settings(header, record),
        epochs=spec.config.epochs or 1,
        selected=[str(row) for row in spec.dataset.sample_ids or []],
        attempts=[_attempt(summary) for summary in summaries if summary.completed],
    )


def _settings(header: EvalLog, record: dict[str, Any]) -> dict[str, Any]:
    config = header.eval.model_generate_config.merge(header.plan.config)
    settings = config.model_dump(exclude_none=True, exclude=_TRANSPORT)
    if record["merge_user_turns"]:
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
    # The plan lists a chain's steps, which needn't show the arguments of the solver that made the chain.
    outer = re.split("[/@]", header.eval.solver or "")[-1]
    if header.eval.solver_args and outer not in ("chain", *dict(steps)):
        steps.insert(0, (outer, header.eval.solver_args))
    described = []
    for name, params in steps:
        arguments = ", ".join(f"{key}={value!r}" for key, value in params.items() if value not in (None, {}))
        described.append(f"{name}({arguments})" if arguments else name)
    plain = ("load_conversation", "guarded_generate", "generate(tool_calls='loop')")
    return [step for step in described if step.partition("(")[0] != plain[0] and step not in (*plain, "generate")]


def _attempt(summary: EvalSampleSummary) -> Attempt:
    # `inspect score` can append a regrade under a numbered name, and the latest one counts.
    grades = [score for name, score in (summary.scores or {}).items() if re.fullmatch(rf"{SCORER}\d*", name)]
    found = (grades[-1].metadata or {}) if grades and not summary.error else {}
    outcome, scores = found.get("outcome", ERROR if summary.error or grades else UNGRADED), None
    if found and not math.isnan(ratio := grades[-1].as_float()):
        values = (
            ratio,
            found["lenient"],
            found["exact_match"],
            outcome == Outcome.RIGHT_NEEDLE,
            found.get("strict", ratio),
        )
        scores = dict(zip(METRICS, map(float, values), strict=True))
    usage = summary.model_usage.values()
    return Attempt(
        row=str(summary.id),
        epoch=summary.epoch,
        outcome=outcome,
        scores=scores,
        asked=summary.metadata.get("asked_needle"),
        returned=found.get("returned_needle"),
        depth=summary.metadata.get("depth"),
        cluster=summary.metadata.get("transcript", str(summary.id)),
        prompt_cut=bool(found.get("prompt_cut")),
        needle_visible=found.get("needle_visible"),
        is_unrefereed=bool(found) and "needle_visible" not in found and not found["exact_match"],
        input_tokens=sum(map(counted_prompt_tokens, usage)),
        output_tokens=sum(u.output_tokens for u in usage),
    )
