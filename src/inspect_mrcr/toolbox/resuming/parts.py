"""Which file keeps each of a run's rows. There is one, unless the run is in shards or was split by length."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from inspect_ai.log import EvalLog, read_eval_log

from inspect_mrcr._util.files import folder_of
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.earlier_releases import folders_in
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.rules.bins import Bin, Key, bin_of_id
from inspect_mrcr.toolbox.ledger.places import find_logs
from inspect_mrcr.toolbox.ledger.records import Log, Result
from inspect_mrcr.toolbox.ledger.retry_notes import retry_folder_of
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.trust.own_runs import own_run


@dataclass(frozen=True)
class Part:
    run: Run
    base: Log
    """The file that keeps it."""
    keys: set[Key]
    selections: list[Selection]

    @property
    def home(self) -> str:
        return folder_of(self.base.location)

    @property
    def rows(self) -> set[str]:
        return {row for row, _ in self.keys}

    @property
    def bins(self) -> set[Bin] | None:
        """Those that it selects. None stands for all the bins of the set."""
        if any(selection.bins is None for selection in self.selections):
            return None
        return {bin for selection in self.selections for bin in selection.bins or ()} | set(map(bin_of_id, self.rows))

    @property
    def requests(self) -> list[Result]:
        """All that were sent for it, even those that failed or were replaced."""
        of_other_parts = self.run.asked - self.keys
        return [result for result in self.run.requests if result.key not in of_other_parts]

    @cached_property
    def own(self) -> Run:
        """What its own logs say, since each shard may have had a server of its own."""
        return Run.of([log for log in self.run.logs if log.task_id == self.base.task_id or log.is_resume])

    @cached_property
    def closed(self) -> Log:
        """Its file, or after a kill the recovered copy, which is the one that the user may have scored or edited."""
        if not self.base.is_open:
            return self.base
        copies = [log for log in self.other_logs if log.eval_id == self.base.eval_id and not log.is_open]
        return copies[-1] if copies else self.base

    @cached_property
    def first_header(self) -> EvalLog:
        """It names the task, the solver and the scorers."""
        return _as_last_sent(self.closed)

    @cached_property
    def last_header(self) -> EvalLog:
        """It has the model's settings, which a resume that was killed may have changed."""
        return _as_last_sent(self.own.logs[-1])

    @property
    def task_args(self) -> dict[str, Any]:
        """As the user last typed them."""
        return (self.last_header if self.own.logs[-1].joined else self.first_header).eval.task_args

    @cached_property
    def likely_folders(self) -> list[Path]:
        """What a relative path in its log may be relative to. Only the user's own runs are known, and logs move."""
        task_ids = [self.base.task_id, *sorted(self.run.task_ids)]
        known = [folder for task_id in task_ids for folder in own_run(task_id).folders]
        known += folders_in(self.first_header.eval.metadata)
        above_log = [] if "://" in self.home else Path(self.base.location).parents
        return list(dict.fromkeys([*map(Path, known), Path.cwd(), *above_log]))

    @cached_property
    def other_logs(self) -> list[Log]:
        """Those that have something of it that its file lacks."""
        return [log for log in spare_logs(self.run) if log.to_send & self.keys and not is_superseded(log, self.run)]

    @property
    def is_scattered(self) -> bool:
        return self.base.is_open or bool(self.other_logs)


def parts_of(run: Run, more: Collection[Key] = ()) -> list[Part]:
    """A new row goes to the last file that has its bin, or else to the last file. So does a row that is too long."""
    bases, to_have = _bases(run), {*run.asked, *more}
    by_row = {row: place for place, base in enumerate(bases) for row, _ in base.to_send}
    by_bin = {bin_of_id(row): place for place, base in enumerate(bases) for row in base.record.too_long}
    by_bin |= {bin_of_id(row): place for row, place in by_row.items()}
    keys: dict[int, set[Key]] = defaultdict(set)
    for row, epoch in {*run.results, *more}:
        keys[by_row.get(row, by_bin.get(bin_of_id(row), len(bases) - 1))].add((row, epoch))
    parts = []
    for place in sorted(keys):
        own, bins = run.selections, sorted({bin_of_id(row) for row, _ in keys[place]})
        if len(bases) > 1 and not bases[place].merged_into:
            own = [replace(each, bins=tuple(filter(each.has, bins))) for each in own if any(map(each.has, bins))]
        parts.append(Part(run, bases[place], keys[place] & to_have, own))
    return parts


def _as_last_sent(log: Log) -> EvalLog:
    header = read_eval_log(log.location, header_only=True)
    if log.joined:
        header.eval.task_args, header.eval.model_args = log.joined.task_args, log.joined.model_args
        header.eval.config = header.eval.config.model_copy(update=log.joined.limits)
    return header


def _bases(run: Run) -> list[Log]:
    """The latest try of each task that a user started. If they are lost, the first resume takes their place."""
    originals = [log for log in _originals(run) if not retry_folder_of(log.location)] or run.logs
    starts = [log for log in originals if not log.is_resume] or originals[:1]
    starts = [log for log in starts if log.merged_into] or starts  # shards are merged again by Inspect
    return [tries[-1] for tries in grouped(starts, lambda log: log.task_id)]


def _originals(run: Run) -> list[Log]:
    """The files that Inspect wrote for the user. A copy has another name or a deeper folder, or is of our retry."""
    started = {log.task_id for log in run.all_logs if not log.is_retry}
    logs = [log for log in run.all_logs if not (log.is_retry and log.task_id in started)]
    copies = grouped(logs, lambda log: log.eval_id)
    return [min(each, key=lambda log: (not _is_named_by_inspect(log), len(log.location))) for each in copies]


def spare_logs(run: Run) -> list[Log]:
    """The logs that may be deleted once the run's own files have all that they hold. A user's copy is never one."""
    bases = _bases(run)
    noted, folders = find_logs([base.location for base in bases]), {folder_of(base.location) for base in bases}
    stems = {_stem(log) for log in _originals(run) if _is_named_by_inspect(log) or log in bases}
    beside = [log for log in run.all_logs if _stem(log) in stems and folder_of(log.location) in folders]
    logs = [log for log in run.all_logs if (log in beside or log.location in noted) and log not in bases]
    return [log for log in logs if log.is_resume or any(log.task_id == base.task_id for base in bases)]


def is_superseded(log: Log, run: Run) -> bool:
    if log.is_open and all(other.is_open for other in run.all_logs if other.eval_id == log.eval_id):
        return False  # its last rows may still be in Inspect's live buffer
    bases = _bases(run)
    if any(base.is_open and base.eval_id == log.eval_id for base in bases):
        return False  # it is the recovered copy
    requests = {(result.key, result.request) for base in bases for result in (*base.results, *base.replaced)}
    asks_no_more = log.was_refused or log.to_send <= {key for base in bases for key in base.to_send}
    return asks_no_more and all((result.key, result.request) in requests for result in log.results)


def _stem(log: Log) -> str:
    """What a file has in common with the copies that were made to recover it."""
    return re.sub("(?:-recovered|-graded|-mended)+$", "", log.location.rpartition(".")[0])


def _is_named_by_inspect(log: Log) -> bool:
    return log.task_id in log.location.rpartition("/")[2]
