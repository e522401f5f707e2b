"""Has Inspect retry a run's files, with `eval_set`.

That retries a log only if it has the header that the task would give it, and would take any other log in its folder
for one of its own. So it gets a new folder, with a copy of the results to keep under just that header.
"""

import tempfile
import uuid
from asyncio import CancelledError
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from inspect_ai import Task, eval_set, task_with
from inspect_ai.log import EvalLog, EvalStats, write_eval_log
from inspect_ai.model import GenerateConfig, ModelCost, ModelUsage
from inspect_ai.util import DisplayType, display_type

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import replacing_anywhere, writing_errors
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr._util.log_archive import SampleCopy, as_archive, copy_samples, read_summaries
from inspect_mrcr._util.patches import environment_with
from inspect_mrcr.data.run_record import record_in_samples, shares_by_bin
from inspect_mrcr.log_schema import RECORD_KEY, RunRecord
from inspect_mrcr.providers.table import was_batched
from inspect_mrcr.scoring.faults import NEED_FORCE
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.places import nearest_plain_folder
from inspect_mrcr.toolbox.ledger.records import Log
from inspect_mrcr.toolbox.ledger.retry_notes import RETRY_FOLDER, note_retry
from inspect_mrcr.toolbox.resuming.header import resume_record
from inspect_mrcr.toolbox.resuming.one_log import NOTHING_LOST
from inspect_mrcr.toolbox.resuming.parts import Part, spare_logs
from inspect_mrcr.toolbox.resuming.plan import Retry
from inspect_mrcr.toolbox.resuming.same_model import stop_at_another_model
from inspect_mrcr.toolbox.resuming.task import refuse_if_changed, starting_header
from inspect_mrcr.trust.own_runs import marked_as_running

# A retry's logs are told apart by the ids in their names.
_FILE_PATTERN = "INSPECT_EVAL_LOG_FILE_PATTERN"


def run_retries(
    retries: Sequence[Retry], display: DisplayType | None = None, log_buffer: int | None = None
) -> list[Log | None]:
    """Runs them all at the same time, and returns the log of each. One that was stopped early may have none."""
    name, shown = f"{RETRY_FOLDER}{uuid.uuid4().hex[:8]}", display or display_type()
    folder = f"{nearest_plain_folder(retries[0].part.home)}/{name}"

    def closed_log(retry: Retry) -> Log | None:
        logs, _ = read_logs(retry.part.base.location)
        return next((log for log in logs if f"/{name}/" in log.location and not log.is_open), None)

    with errors_of_inspect(), marked_as_running(name), environment_with({_FILE_PATTERN: "{task}_{id}"}):
        tasks = [_with_its_model(retry, place) for place, retry in enumerate(retries)]
        prices = {model: cost for retry in retries for model, cost in _prices(retry)}
        arguments: dict[str, Any] = {"model": None, "model_cost_config": prices or None}
        for place, (retry, task) in enumerate(zip(retries, tasks, strict=True)):
            header = starting_header(task, **arguments)
            if header.eval.task_id not in header.location:  # in VS Code, `.env` overrides the environment
                raise MrcrError(f"Add {{id}} to {_FILE_PATTERN} in your .env file, and run this again.")
            refuse_if_changed(retry.part, header)
            header.status, header.eval.task_id = "error", retry.part.base.task_id
            header.eval.eval_set_id = name  # by which a retry's log is known, even if it is moved
            task.metadata = (task.metadata or {}) | resume_record(retry, header, disowned=[])
            note_retry(retry.part.base.location, folder, retry.part.base.task_id)
            _write_seed(retry, header, f"{folder}/seed-{place}.eval")
        eval_set(
            tasks,
            folder,
            eval_set_id=name,
            retry_attempts=1,
            retry_immediate=False,
            retry_cleanup=False,
            max_tasks=len(tasks),
            display=shown,
            log_format="eval",
            log_buffer=log_buffer,
            log_model_api=retries[0].part.last_header.eval.config.log_model_api,
            **arguments,
        )
        logs = list(map(closed_log, retries))
        if None in logs:
            raise MrcrError(f"Inspect could not finish its log in {folder}. Free some space, and run this again.")
        return logs
    return list(map(closed_log, retries))  # after Ctrl-C or SIGTERM


@contextmanager
def errors_of_inspect() -> Iterator[None]:
    """After Ctrl-C or SIGTERM, the logs show what became of the run."""
    try:
        yield
    except (KeyboardInterrupt, CancelledError):
        return
    except MrcrError:
        raise
    except Exception as error:  # a missing key or package, or a full disk
        raise MrcrError(f"Inspect could not run it: {getattr(error, 'message', error)}") from error


def refusal_of(retry: Retry) -> str | None:
    """What to tell the user, if it met another model or a lost batch. Only `--force` goes on from there."""
    guard, run = retry.steering.guard, retry.steering.run
    if guard and (change := guard.change_of_model):
        return (
            f"Stopped {retry.part.run.name}. {change} None of the new model's replies count. Serve the earlier model "
            "again, or start a new run. If they are the same model, or you want the two in one score, add --force."
        )
    faults = run.faults.values() if run else []
    return next((fault.message for fault in faults if fault.kind in NEED_FORCE), None)


def _with_its_model(retry: Retry, place: int) -> Task:
    assert retry.task
    model: Any = retry.model.load()
    # Inspect has one limit on connections for all the models with one key, and two servers often have one.
    model.api.connection_key = partial(str, f"{model.api.connection_key()} {place}")
    if retry.steering.expects and not retry.watch:
        stop_at_another_model(model, retry.steering, bool(retry.model.config.batch))
    # What the model is asked comes from the log alone, since the user may have taken out a setting of the task's.
    sending = GenerateConfig(max_retries=retry.task.config.max_retries, cache_prompt=retry.task.config.cache_prompt)
    return task_with(retry.task, model=model, config=sending.merge(retry.model.config))


def _prices(retry: Retry) -> Iterator[tuple[str, ModelCost]]:
    """For a limit on cost. Inspect's own prices have no tiers."""
    price = retry.changes.prices.price_of(retry.model.name, retry.model.address)
    if price and retry.task and retry.task.cost_limit:
        tier = price.tiers[0]
        cache = {"input_cache_read": tier.cache_read, "input_cache_write": tier.cache_write}
        yield retry.model.name, ModelCost(input=tier.input, output=tier.output, **cache)


def _write_seed(retry: Retry, header: EvalLog, location: str) -> None:
    header.stats = _stats_so_far(retry.part)
    with writing_errors(location, NOTHING_LOST), tempfile.TemporaryDirectory() as folder:
        samples = list(_kept_samples(retry, header, folder))
        with replacing_anywhere(location) as scratch:
            copy_samples(samples, scratch)
            write_eval_log(header, scratch, format="eval", header_only=True)


def _kept_samples(retry: Retry, header: EvalLog, scratch: str) -> Iterator[SampleCopy]:
    """Each is told its share of the run as it is now, since the rows that are added may all go unscored."""
    base, logged = retry.part.base, (header.eval.metadata or {}).get(RECORD_KEY)
    record = RunRecord(**logged) if logged else base.record
    shares = shares_by_bin(record, {row for row, _ in retry.asked}, retry.steering.shard)
    of_run: dict[str, Any] = {"data": record.sha256[:12]}
    if base.is_of_users_task:
        of_run["selection_id"] = record_in_samples(base.record)["selection_id"]
    # Where copies of a sample have the same grade, the one in the run's own logs is kept.
    own = {result.grade: result for log in [*spare_logs(retry.part.run), retry.part.closed] for result in log.results}
    results = [retry.part.run.results[key] for key in sorted(retry.kept)]
    results = [own.get(result.grade, result) for result in results]
    for of_one_log in grouped(results, lambda result: result.log):
        location = as_archive(of_one_log[0].log, scratch)
        summaries = {(str(summary["id"]), summary["epoch"]): summary for summary in read_summaries(location)}
        for result in of_one_log:
            facts = shares[result.bin] | of_run | {"top_up": result.is_top_up, "batched": result.batched}
            implied = {"top_up": False, "batched": was_batched(header), "rows_drawn": facts["rows_drawn"]}
            known = implied | summaries[result.key]["metadata"]
            news = {name: value for name, value in facts.items() if known.get(name) != value}
            changes: dict[str, Any] = {"metadata": news} if news else {}
            if summaries[result.key].get("error"):  # it needn't be sent again, but Inspect would do so
                changes["error"] = None
            yield SampleCopy(location, summaries[result.key], changes)


def _stats_so_far(part: Part) -> EvalStats:
    """Inspect adds to these."""
    totals: dict[str, ModelUsage] = defaultdict(ModelUsage)
    for usage in (usage for result in part.requests for usage in result.counted_attempts):
        totals[usage.model] += ModelUsage(
            input_tokens=usage.fresh,
            input_tokens_cache_read=usage.cache_read,
            input_tokens_cache_write=usage.cache_write,
            output_tokens=usage.output,
            reasoning_tokens=usage.reasoning,
            total_tokens=usage.prompt + usage.output,
            total_cost=usage.logged_cost,
        )
    return EvalStats(model_usage=dict(totals), role_usage=part.last_header.stats.role_usage)
