"""Which of a run's logs are joined into which file."""

from dataclasses import dataclass, replace
from functools import cached_property

from inspect_mrcr.log_schema import RunRecord, by_row
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.rules.bins import Bin, Key, bin_of_id
from inspect_mrcr.toolbox.ledger.gathering import linked
from inspect_mrcr.toolbox.ledger.records import Log, Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.own_files import may_be_deleted, own_logs, starts_of


@dataclass(frozen=True)
class Part:
    """The bins of a run that go into one log. Unless it is a split sweep, they are all of them."""

    run: Run
    bins: set[Bin]
    base: Log
    """The log that the others are merged into."""
    replaces: list[Log]
    """All the logs that are merged, including the base."""

    @cached_property
    def results(self) -> dict[Key, Result]:
        return {key: self.run.results[key] for key in sorted(self.run.asked) if bin_of_id(key[0]) in self.bins}

    @cached_property
    def requests(self) -> list[Result]:
        """All that were sent, even those that failed or were replaced."""
        return [result for result in self.run.requests if result.bin in self.bins]

    @property
    def rows(self) -> list[str]:
        return list(by_row(self.results))

    @cached_property
    def latest(self) -> Log:
        """The log that says how the rows were last sent."""
        return max((log for log in self.replaces if not log.was_refused), key=lambda log: log.age, default=self.base)

    @property
    def has_grown(self) -> bool:
        return self.results.keys() != self.base.to_send

    @cached_property
    def selections(self) -> list[Selection]:
        if self.bins >= self.run.selected_bins:
            return self.run.selections
        own = [replace(each, bins=tuple(filter(each.has, sorted(self.bins)))) for each in self.run.selections]
        return [selection for selection in own if selection.bins]

    @cached_property
    def record(self) -> RunRecord:
        if not self.has_grown:
            return self.base.record
        lengths = self.run.unsent_lengths
        changes = {
            "selection": self.selections[-1].as_json(),
            "too_long": sorted(row for row in self.run.rows_with(Status.TOO_LONG) if bin_of_id(row) in self.bins),
            "out_of_range": {row: lengths[row] for row in sorted(self.run.out_of_range) if bin_of_id(row) in self.bins},
        }
        return self.latest.record.model_copy(update=changes)


def parts_to_join(run: Run) -> list[Part]:
    """A part that is one log already is left out."""
    logs, starts = own_logs(run), starts_of(run)
    groups = linked(starts, lambda one, other: one.task_id == other.task_id or bool(_bins(one) & _bins(other)))
    resumes = [log for log in logs if log not in starts and may_be_deleted(log, beside=starts)]
    parts = []
    for group in groups:
        bins = set().union(*map(_bins, group))
        if group is groups[-1]:  # it gets the bins that a resume has added
            bins |= set(run.in_source).difference(*map(_bins, starts))
        base = _latest_try(group)
        others = [log for log in group if log is not base and may_be_deleted(log, beside=[base])]
        added = [log for log in resumes if _bins(log) & bins]
        if added or any(log.task_id == base.task_id for log in others):
            parts.append(Part(run, bins, base, replaces=[base, *others, *added]))
    return parts


def _bins(log: Log) -> set[Bin]:
    return {bin_of_id(row) for row, _ in log.to_send}


def _latest_try(logs: list[Log]) -> Log:
    """The latest retry of the first log's task, as Inspect wrote it, and not a recovered or graded copy."""
    eval_id = next(log.eval_id for log in reversed(logs) if log.task_id == logs[0].task_id)
    return min((log for log in logs if log.eval_id == eval_id), key=lambda log: len(log.location))
