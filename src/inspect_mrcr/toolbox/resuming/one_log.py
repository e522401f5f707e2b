"""Puts a retry's log in the place of the run's own, under the same name and the same command.

That file is replaced first, and the other logs are deleted after it. The ledger counts copies of a sample once, so
wherever this is stopped, the logs that are left hold the same results.
"""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from fsspec.core import url_to_fs
from inspect_ai.log import EvalError, EvalLog, read_eval_log, write_eval_log, write_log_dir_manifest

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.files import remove_abandoned, replacing_anywhere, writing_errors
from inspect_mrcr._util.log_archive import SampleCopy, copy_samples, read_summaries
from inspect_mrcr._util.redaction import has_hidden_part
from inspect_mrcr.data.run_record import record_in_samples, shares_by_bin
from inspect_mrcr.earlier_releases import without_count_of_unscored
from inspect_mrcr.log_schema import FORMAT, RECORD_KEY, RESUME_KEY, JoinRecord, ResumeRecord, RunRecord, by_row
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.rules.bins import Key, bin_of_id
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.places import delete, forget_retries
from inspect_mrcr.toolbox.ledger.records import Log, Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.samples import replaced_sample
from inspect_mrcr.toolbox.resuming.changes import SENDING
from inspect_mrcr.toolbox.resuming.parts import Part, is_superseded, parts_of, spare_logs
from inspect_mrcr.toolbox.resuming.plan import Retry
from inspect_mrcr.toolbox.resuming.task import LIMITS

# A resume may change these, and `eval-set` doesn't know a task by them.
_SENDING_CONFIG = ("max_connections", "max_retries", "max_transient_retries", "batch")
_NOTHING_LOST = "No row is lost, and `mrcr report` reads them all. Free some space, and run `mrcr resume` again."


def keep(run: Run, retry: Retry, retried: Log) -> Run:
    """Returns the run as its logs then have it. `run` already has the retry's log."""
    [part] = [part for part in parts_of(run) if part.base.location == retry.part.base.location]
    if retried.was_refused and retry.part.is_scattered:  # then no log has the metrics of its rows
        return run
    header, new = (read_eval_log(log.location, header_only=True) for log in (part.base, retried))
    header.stats = new.stats.model_copy(update={"started_at": header.stats.started_at or header.eval.created})
    record, task_args = part.base.record, part.first_header.eval.task_args
    if retried.was_refused:  # it adds nothing but its bill
        new = part.last_header
    else:
        task_args = task_args | retry.changes.task_args_among("data", *SENDING)
        _take_over(header, new, part)
    if part.keys != part.base.to_send and not retried.was_refused:
        record = _widened_record(part, retried.record)
        _widen_command(header, part, task_args, retry)
    header.eval.metadata = (header.eval.metadata or {}) | {RESUME_KEY: _resume_record(part, new, task_args).logged()}
    if not part.base.is_of_users_task:
        header.eval.metadata[RECORD_KEY] = record.logged()
    header.recompute_tags_and_metadata()

    write_part(part, part.keys, part.rows, record, header, part.base.location)
    notify(f"{run.name} is now one log of {len(part.rows):,} rows: {part.base.location}")
    if part.base.merged_into:
        notify(f"To bring its merged log up to date, run `inspect log merge-shards` on {part.base.merged_into}.")
    logs = [log for log in run.all_logs if log is not part.base]
    logs += [log for log in read_logs(part.base.location)[0] if log.location == part.base.location]
    return tidied(Run.of(sorted(logs, key=lambda log: log.age)).named_as(run))


def tidied(run: Run) -> Run:
    """Deletes the logs that the run's own files have superseded."""
    spare = [log for log in spare_logs(run) if is_superseded(log, run)]
    for log in spare:
        delete(log.location)
    for part in parts_of(run):
        forget_retries(part.base.location)
        system, path = url_to_fs(f"{part.home}/logs.json")  # `eval-set` keeps a list of its logs there
        if spare and system.exists(path):
            write_log_dir_manifest(part.home)
    return Run.of([log for log in run.all_logs if log not in spare]).named_as(run) if spare else run


def write_part(part: Part, keys: set[Key], rows: set[str], record: RunRecord, header: EvalLog, location: str) -> None:
    """Writes a log of the results that count for these keys, in a run of these rows."""
    shares = shares_by_bin(record, rows, part.base.task_id if part.base.merged_into else None)
    of_run: dict[str, Any] = {"data": record.sha256[:12]}
    if part.base.is_of_users_task:
        of_run["selection_id"] = record_in_samples(part.base.record)["selection_id"]
    if _hides_address(part):
        of_run["address"] = part.own.settings.address

    with writing_errors(location, _NOTHING_LOST), tempfile.TemporaryDirectory() as folder:

        @cache
        def opened(log: str) -> tuple[str, dict[Key, dict[str, Any]]]:
            if log.endswith(".json"):
                whole, log = read_eval_log(log), f"{tempfile.mkdtemp(dir=folder)}/converted.eval"
                write_eval_log(whole, log)
            return log, {(str(summary["id"]), summary["epoch"]): summary for summary in read_summaries(log)}

        samples, own_copies = [], {_as_graded(result): result.log for result in part.base.results}
        for result in (part.run.results[key] for key in sorted(keys)):
            if result.status is not Status.NOT_RUN:
                source, summaries = opened(own_copies.get(_as_graded(result), result.log))
                facts = shares[result.bin] | of_run | {"top_up": result.is_top_up, "batched": result.batched}
                samples.append(SampleCopy(source, summaries[result.key], _news(facts, summaries[result.key], header)))
        _replace(location, samples, header)


def _as_graded(result: Result) -> object:
    """Copies of a sample with the same grade are interchangeable, so the one in the run's own file is kept."""
    return result.key, result.request, result.outcome, tuple(result.scores.values())


def _news(facts: dict[str, Any], summary: dict[str, Any], header: EvalLog) -> dict[str, Any]:
    """Those that a sample doesn't have already. A sample with none is copied much faster."""
    implied = {"top_up": False, "batched": bool(header.plan.config.batch), "rows_drawn": facts["rows_drawn"]}
    known = implied | summary["metadata"]
    return {name: value for name, value in facts.items() if known.get(name) != value}


def _replace(location: str, samples: list[SampleCopy], header: EvalLog) -> None:
    if "://" not in location:
        remove_abandoned(Path(location))
    with replacing_anywhere(location) as scratch:
        copy_samples(samples, header, scratch)
        if location.endswith(".json"):
            write_eval_log(read_eval_log(scratch, format="eval"), scratch, format="json")
        with suppress(OSError):
            shutil.copymode(location, scratch)


def _take_over(header: EvalLog, new: EvalLog, part: Part) -> None:
    """The header keeps the first command, since `eval-set` knows a log by it, and gets what the retry has found."""
    header.results, header.reductions, header.eval.scorers = new.results, new.reductions, new.eval.scorers
    header.total_samples = len(part.keys)
    if header.results:
        header.results.total_samples, header.results.early_stopping = len(part.keys), None
    for name in _SENDING_CONFIG:
        setattr(header.plan.config, name, getattr(new.plan.config, name))
    if not _hides_address(part):
        header.eval.model_base_url = new.eval.model_base_url

    lacking = part.run.lacking & part.keys
    message = f"Rows with no result: {len(lacking):,}. `mrcr resume` runs them."
    header.status = "error" if lacking else "success"
    header.error = EvalError(message=message, traceback=message, traceback_ansi=message) if lacking else None
    header.invalidated = bool(part.run.keys_with(Status.INVALIDATED) & part.keys)
    header.eval.tags = without_count_of_unscored(header.eval.tags)


def _hides_address(part: Part) -> bool:
    """Whether the run's log hides a token in its address, which the retry's log must not give away."""
    address = part.own.settings.address or ""
    return has_hidden_part(address) and part.base.logged_settings.address in (None, address)


def _selections(part: Part) -> list[Selection]:
    bins = sorted(set(map(bin_of_id, part.rows)))
    if len(parts_of(part.run)) == 1 or part.base.merged_into:
        return part.run.selections
    own = [replace(each, bins=tuple(filter(each.has, bins))) for each in part.run.selections]
    return [selection for selection in own if selection.bins]


def _widened_record(part: Part, of_run: RunRecord) -> RunRecord:
    selections = _selections(part)

    def is_own(row: str) -> bool:
        return any(selection.has(bin_of_id(row)) for selection in selections)

    lengths = {row: part.run.unsent_lengths[row] for row in sorted(part.run.out_of_range) if is_own(row)}
    own = {"too_long": list(filter(is_own, of_run.too_long)), "out_of_range": lengths}
    return of_run.model_copy(update=own | {"selection": selections[-1].as_json()})


def _widen_command(header: EvalLog, part: Part, task_args: dict[str, Any], retry: Retry) -> None:
    """Makes the header's command select all the rows, since `eval-retry` repeats it.

    With the first command left there, `eval-set` would retry the log on that command's rows alone, and delete it.
    """
    spec, rows, wider = header.eval, sorted(part.rows), dict[str, Any]()
    if _is_a_larger_sample(header, part):
        wider["per_bin"] = _selections(part)[0].per_bin
    else:
        spec.config.limit, spec.config.sample_id = None, list[str | int](rows)
        spec.config.epochs = max(epoch for _, epoch in part.keys)
        header.plan.steps[0].params_passed["widened"] = True  # so that it is no `eval-set` command's
        if retry.source:
            wider = {name: value for name, value in retry.source.options.items() if name in ("bins", "max_words")}
            wider |= {"per_bin": None, "max_row_tokens": None, "data": task_args.get("data")}
    spec.task_args |= wider
    spec.task_args_passed = {
        name: value for name, value in (spec.task_args_passed | wider).items() if value is not None
    }
    spec.dataset.sample_ids, spec.dataset.samples = rows, len(rows)


def _is_a_larger_sample(header: EvalLog, part: Part) -> bool:
    """Whether the first command would have asked for just these rows, with a larger `per_bin`."""
    config = header.eval.config
    if config.limit or config.sample_id or part.run.top_up or part.run.epochs != (config.epochs or 1):
        return False
    old, (new, *others) = part.base.selections[0], _selections(part)
    if others or isinstance(new.per_bin, dict) or not all(map(old.has, new.bins or ())):
        return False
    return replace(new, bins=old.bins, per_bin=old.per_bin) == old


def _resume_record(part: Part, new: EvalLog, task_args: dict[str, Any]) -> ResumeRecord:
    run, rows = part.run, part.rows
    counted = {(result.key, result.request) for result in run.results.values()}
    is_only_part = len(parts_of(run)) == 1
    replaced = [result for result in run.requests if (result.key, result.request) not in counted]
    joined = JoinRecord(
        task_id=part.base.task_id,
        last_created=max(log.created for log in run.all_logs),
        package_versions=run.versions,
        last_status=new.status,
        was_killed=any(log.was_killed for log in part.own.logs),
        replaced=[replaced_sample(each) for each in replaced if each.row in rows or is_only_part],
        task_args=task_args,
        model_args=new.eval.model_args,
        limits={name: getattr(new.eval.config, name) for name in LIMITS},
    )
    record = ResumeRecord(
        format=FORMAT,
        continues=sorted(run.task_ids - {part.base.task_id}),
        epochs=by_row(part.keys),
        selections=[selection.as_json() for selection in _selections(part)],
        joined=joined,
    )
    if run.keys_with(Status.SCORED):
        record.joins_turns = "merge_user_turns" in run.settings.generation
    if run.top_up:
        record.top_up_pool, record.top_up_against, record.top_up_created = run.top_up
    return record
