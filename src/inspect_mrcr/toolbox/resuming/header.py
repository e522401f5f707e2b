"""What a retry's header must say that Inspect doesn't know: the run's records, and the command that it began with."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from inspect_ai.log import EvalError, EvalLog, EvalSpec, read_eval_log

from inspect_mrcr.data.selection import draw
from inspect_mrcr.earlier_releases import without_count_of_unscored
from inspect_mrcr.log_schema import FORMAT, RESUME_KEY, JoinRecord, ResumeRecord, by_row
from inspect_mrcr.options.selection import parse_selection
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.samples import replaced_sample
from inspect_mrcr.toolbox.resuming.plan import Retry
from inspect_mrcr.toolbox.resuming.source import whole_bins
from inspect_mrcr.toolbox.resuming.task import LIMITS

# A resume may change these, and `eval-set` doesn't know a task by them.
_SENDING_CONFIG = ("max_connections", "max_retries", "max_transient_retries", "batch")


def resume_record(retry: Retry, sent: EvalLog, disowned: list[Result]) -> dict[str, Any]:
    """`sent` is the retry's header. Of its own results, those in `disowned` count only for the cost."""
    part, run = retry.part, retry.part.run
    kept = {(key, run.results[key].request) for key in retry.kept}
    replaced = [result for result in part.requests if (result.key, result.request) not in kept]
    joined = JoinRecord(
        task_id=part.base.task_id,
        last_created=datetime.now(UTC).isoformat(),
        package_versions=run.versions,
        last_status=sent.status,
        was_killed=any(log.was_killed for log in part.own.logs),
        replaced=list(map(replaced_sample, replaced + disowned)),
        task_args=json.loads(json.dumps(retry.task_args, default=str)),
        model_args=sent.eval.model_args,
        limits={name: getattr(sent.eval.config, name) for name in LIMITS},
    )
    record = ResumeRecord(
        format=FORMAT,
        continues=sorted(run.task_ids - {part.base.task_id}),
        epochs=by_row(retry.asked),
        selections=[selection.as_json() for selection in part.selections],
        joined=joined,
    )
    if run.keys_with(Status.SCORED, Status.UNGRADED):
        record.joins_turns = "merge_user_turns" in run.settings.generation
    if top_up := retry.top_up or run.top_up:
        record.top_up_pool, record.top_up_against, record.top_up_created = top_up
    return {RESUME_KEY: record.logged()}


def as_first_command(retry: Retry, sent: EvalLog, lacking: int) -> EvalLog:
    """The run's own header, since `eval-set` knows a log by it, with what the retry has found."""
    header, asked = read_eval_log(retry.part.closed.location, header_only=True), retry.asked
    header.results, header.eval.scorers, header.total_samples = sent.results, sent.eval.scorers, len(asked)
    if header.results:
        header.results.total_samples, header.results.early_stopping = len(asked), None
    header.stats = sent.stats.model_copy(update={"started_at": header.stats.started_at or header.eval.created})
    for name in _SENDING_CONFIG:
        setattr(header.plan.config, name, getattr(sent.plan.config, name))
    if not retry.steering.address:
        header.eval.model_base_url = sent.eval.model_base_url

    message = f"Rows with no result: {lacking:,}. `mrcr resume` runs them."
    header.status, header.invalidated = "error" if lacking else "success", False
    header.error = EvalError(message=message, traceback=message, traceback_ansi=message) if lacking else None
    header.eval.metadata = (header.eval.metadata or {}) | (sent.eval.metadata or {})
    header.eval.tags = without_count_of_unscored(header.eval.tags)
    header.recompute_tags_and_metadata()
    if asked != retry.part.base.to_send:
        _widen_command(header, retry)
    return header


def _widen_command(header: EvalLog, retry: Retry) -> None:
    """Makes the header's command select all the rows, since `eval-retry` repeats it.

    With the first command left there, `eval-set` would retry the log on that command's rows alone, and delete it.
    """
    spec, rows, epochs = header.eval, list(by_row(retry.asked)), max(epoch for _, epoch in retry.asked)
    wider: dict[str, Any] = {}
    if epochs == (spec.config.epochs or 1) and _is_a_larger_sample(spec, retry):
        wider = {"per_bin": retry.part.selections[0].per_bin}
    else:
        spec.config.limit, spec.config.sample_id, spec.config.epochs = None, [*rows], epochs
        header.plan.steps[0].params_passed["widened"] = True  # so that it is no `eval-set` command's
        if retry.source:
            wider = whole_bins(retry.part.bins, retry.source.options.protocol) | {"data": retry.task_args.get("data")}
    spec.task_args |= wider
    passed = spec.task_args_passed | wider
    spec.task_args_passed = {name: value for name, value in passed.items() if value is not None}
    spec.dataset.sample_ids, spec.dataset.samples = rows, len(rows)


def _is_a_larger_sample(spec: EvalSpec, retry: Retry) -> bool:
    """Whether the header's command would ask for just these rows, if it had the run's `per_bin`."""
    if spec.config.limit or spec.config.sample_id or not retry.source:
        return False
    given = {name: value for name, value in spec.task_args.items() if value is not None}
    logged, per_bin = parse_selection(given, retry.source.options.protocol), retry.part.selections[0].per_bin
    if isinstance(logged.per_bin, dict) or isinstance(per_bin, dict):  # those choose the bins too
        return False
    drawn, _ = draw(retry.source.in_source, replace(logged, per_bin=per_bin))
    return {entry.id for entry in drawn} == {row for row, _ in retry.asked}
