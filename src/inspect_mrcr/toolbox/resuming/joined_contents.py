"""What a run's one log holds: the samples that count, and a header that is true of them all."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any

from inspect_ai.log import EvalError, EvalLog, EvalSample, EvalSpec, read_eval_log, recompute_metrics
from inspect_ai.model import ModelUsage

from inspect_mrcr._util.log_archive import read_summaries
from inspect_mrcr._util.redaction import has_hidden_part
from inspect_mrcr.data.run_record import shares_by_bin
from inspect_mrcr.earlier_releases import without_count_of_unscored
from inspect_mrcr.log_schema import (
    FORMAT,
    OUTCOME_SCORER,
    RECORD_KEY,
    RESUME_KEY,
    SCORER,
    JoinRecord,
    ResumeRecord,
    by_row,
)
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.samples import bare_name, replaced_sample
from inspect_mrcr.toolbox.resuming.arguments import LIMITS
from inspect_mrcr.toolbox.resuming.joined_log import SampleCopy
from inspect_mrcr.toolbox.resuming.parts import Part
from inspect_mrcr.toolbox.resuming.run_source import latest_header, likely_folders_of, with_data_as_typed

# A resume may change these, and `eval-set` doesn't know a task by them.
_SENDING_CONFIG = ("max_connections", "max_retries", "max_transient_retries", "batch")


def joined_samples(part: Part) -> list[SampleCopy]:
    """The samples that count. Each gets its weight in the whole run, since metrics see only the samples."""

    @cache
    def summaries_in(location: str) -> dict[Key, dict[str, Any]]:
        return {(str(summary["id"]), summary["epoch"]): summary for summary in read_summaries(location)}

    shares = shares_by_bin(part.record, part.rows)
    own_copies = {_as_graded(result): result.log for log in reversed(part.replaces) for result in log.results}
    of_every_sample: dict[str, Any] = {"data": part.record.sha256[:12]}
    if _keeps_address_hidden(part):
        of_every_sample["address"] = part.run.settings.address
    samples = []
    for key, result in part.results.items():
        if result.status is Status.NOT_RUN:
            continue
        facts = shares[result.bin] | of_every_sample
        if result.is_top_up:
            facts["top_up"] = True
        location = own_copies.get(_as_graded(result), result.log)
        summary = summaries_in(location)[key]
        if result.batched != part.latest.is_batched:
            facts["batched"] = result.batched
        new = {name: value for name, value in facts.items() if summary["metadata"].get(name) != value}
        samples.append(SampleCopy(location, summary | {"metadata": summary["metadata"] | new}, new))
    return samples


def _as_graded(result: Result) -> object:
    """Copies of a sample with the same key are interchangeable, so the one in the run's own log is kept."""
    return result.key, result.request, result.outcome, tuple(result.scores.values())


def joined_header(part: Part, samples: list[SampleCopy]) -> EvalLog:
    header, latest = read_eval_log(part.base.location, header_only=True), latest_header(part.latest)
    spec = header.eval
    latest.eval.task_args = with_data_as_typed(latest.eval.task_args, part.base, likely_folders_of(part.run, spec))
    if not _keeps_address_hidden(part):
        spec.model_base_url = latest.eval.model_base_url
    for name in _SENDING_CONFIG:
        setattr(header.plan.config, name, getattr(latest.plan.config, name))
    if part.has_grown:
        _widen_command(header, latest.eval, part)

    spec.metadata = (spec.metadata or {}) | {RECORD_KEY: part.record.logged(), RESUME_KEY: _record(part, latest)}
    _use_latest_metrics(spec, latest.eval)
    _add_results(header, part, samples)
    _add_status(header, part)
    _add_history(header, part)
    _add_usage(header, part, samples)
    return header


def _keeps_address_hidden(part: Part) -> bool:
    """Whether the run's log hides a token in its address, which the resume's log must not give away."""
    address = part.run.settings.address or ""
    return has_hidden_part(address) and part.base.logged_settings.address in (None, address)


def _widen_command(header: EvalLog, latest: EvalSpec, part: Part) -> None:
    """Makes the header's command select all the rows, since `eval-retry` repeats it.

    With the first command left there, `eval-set` would retry the log on that command's rows alone, and delete it.
    """
    spec = header.eval
    if _is_a_larger_sample(spec, part):
        wider = {"per_bin": part.selections[0].per_bin}
    else:
        wider = {"per_bin": None, "max_row_tokens": None}
        wider |= {name: value for name, value in latest.task_args.items() if name in ("data", "bins", "max_words")}
        spec.config.limit, spec.config.sample_id = None, list[str | int](part.rows)
        spec.config.epochs = max(epoch for _, epoch in part.results)
        header.plan.steps[0].params_passed["widened"] = True  # so that it is no `eval-set` command's
    spec.task_args |= wider
    passed = spec.task_args_passed | wider
    spec.task_args_passed = {name: value for name, value in passed.items() if value is not None}
    spec.dataset.sample_ids, spec.dataset.samples = part.rows, len(part.rows)


def _is_a_larger_sample(spec: EvalSpec, part: Part) -> bool:
    """Whether the first command would have asked for just these rows, with a larger `per_bin`."""
    if spec.config.limit or spec.config.sample_id or part.run.top_up or part.run.epochs != (spec.config.epochs or 1):
        return False
    old, (new, *others) = part.base.selections[0], part.selections
    if others or isinstance(new.per_bin, dict) or not all(map(old.has, new.bins or ())):
        return False
    return replace(new, bins=old.bins, per_bin=old.per_bin) == old


def _record(part: Part, latest: EvalLog) -> dict[str, Any]:
    run = part.run
    kept = {(result.key, result.request) for result in part.results.values()}
    joined = JoinRecord(
        task_id=part.base.task_id,
        last_created=max(log.created for log in run.all_logs),
        package_versions=sorted({version for log in part.replaces for version in log.versions}),
        last_status=latest.status,
        was_killed=any(log.was_killed for log in part.replaces),
        replaced=[replaced_sample(result) for result in part.requests if (result.key, result.request) not in kept],
        task_args=latest.eval.task_args,
        model_args=latest.eval.model_args,
        limits={name: getattr(latest.eval.config, name) for name in LIMITS},
    )
    record = ResumeRecord(
        format=FORMAT,
        continues=sorted(run.task_ids - {part.base.task_id}),
        epochs=by_row(part.results),
        selections=[selection.as_json() for selection in part.selections],
        joined=joined,
    )
    if run.top_up:
        record.top_up_pool, record.top_up_against, record.top_up_created = run.top_up
    return record.model_dump(mode="json", exclude_defaults=True)


def _use_latest_metrics(spec: EvalSpec, latest: EvalSpec) -> None:
    """A resume may have had more metrics than the run's first log."""
    metrics = {bare_name(scorer.name): scorer.metrics for scorer in latest.scorers or []}
    for scorer in spec.scorers or []:
        scorer.metrics = metrics.get(bare_name(scorer.name), scorer.metrics)


def _add_results(header: EvalLog, part: Part, samples: list[SampleCopy]) -> None:
    scored = header.model_copy(deep=True, update={"results": None})
    try:
        _recompute(scored, part, samples)
    except LookupError:  # a metric or a reducer that only the user's own program has
        spec = scored.eval
        spec.scorers = [scorer for scorer in spec.scorers or [] if scorer.name.endswith((SCORER, OUTCOME_SCORER))]
        spec.metrics = spec.config.epochs_reducer = None
        _recompute(scored, part, samples)
    header.results, header.reductions = scored.results, scored.reductions
    header.total_samples = len(part.results)
    if header.results:
        header.results.total_samples = len(part.results)


def _recompute(log: EvalLog, part: Part, samples: list[SampleCopy]) -> None:
    """The summaries have all that a metric reads."""
    names = {scorer.score_name or bare_name(scorer.name) for scorer in log.eval.scorers or []}
    log.samples = [_as_scored(sample.summary, names, part) for sample in samples]
    recompute_metrics(log)


def _as_scored(summary: dict[str, Any], score_names: set[str], part: Part) -> EvalSample:
    sample = {name: summary[name] for name in ("id", "epoch", "input", "target", "metadata")}
    if part.results[str(summary["id"]), summary["epoch"]].status is not Status.INVALIDATED:
        sample["scores"] = {name: score for name, score in (summary.get("scores") or {}).items() if name in score_names}
    if summary.get("error"):
        sample["error"] = _error(summary["error"])
    return EvalSample(**sample)


def _add_status(header: EvalLog, part: Part) -> None:
    run, rows = part.run, set(part.rows)
    lacking = run.lacking & part.results.keys()
    header.status = "error" if lacking else "success"
    header.error = _error(f"Rows with no result: {len(lacking):,}. `mrcr resume` runs them.") if lacking else None
    header.invalidated = not run.rows_with(Status.INVALIDATED).isdisjoint(rows)
    header.eval.tags = without_count_of_unscored(header.eval.tags)


def _add_history(header: EvalLog, part: Part) -> None:
    """The edits to the tags and metadata of all its logs, and the time from the first to the last."""
    parts = [read_eval_log(log.location, header_only=True) for log in part.replaces]
    updates = {update.model_dump_json(): update for each in parts for update in each.log_updates or []}
    header.log_updates = list(updates.values()) or None
    header.recompute_tags_and_metadata()
    header.stats.started_at = min(each.stats.started_at or each.eval.created for each in parts)
    header.stats.completed_at = max(each.stats.completed_at or each.eval.created for each in parts)


def _add_usage(header: EvalLog, part: Part, samples: list[SampleCopy]) -> None:
    by_model: dict[str, ModelUsage] = defaultdict(ModelUsage)
    for result in part.requests:
        for usage in result.counted_attempts:
            by_model[usage.model] += _as_inspects_usage(usage)
    by_role: dict[str, ModelUsage] = defaultdict(ModelUsage)
    for sample in samples:
        for role, used in sample.summary.get("role_usage", {}).items():
            by_role[role] += ModelUsage(**used)
    header.stats.model_usage, header.stats.role_usage = dict(by_model), dict(by_role)


def _error(message: str) -> EvalError:
    return EvalError(message=message, traceback=message, traceback_ansi=message)


def _as_inspects_usage(usage: Usage) -> ModelUsage:
    return ModelUsage(
        input_tokens=usage.fresh,
        input_tokens_cache_read=usage.cache_read,
        input_tokens_cache_write=usage.cache_write,
        output_tokens=usage.output,
        reasoning_tokens=usage.reasoning,
        total_tokens=usage.prompt + usage.output,
        total_cost=usage.logged_cost,
    )
