"""A run is an Inspect task id, with the logs that continue or regrade it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from inspect_mrcr._util.files import folder_of, joint_sha256
from inspect_mrcr.options.selection import Selection, selection_for
from inspect_mrcr.rules.answerers import Answerer, is_another_model
from inspect_mrcr.rules.bins import Bin, Key, bin_of_id
from inspect_mrcr.toolbox.ledger.counting import counted_results, with_marks_reviewed
from inspect_mrcr.toolbox.ledger.records import LACKING, Log, Result, SavedTable, Settings, Status, TopUp

_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(eq=False)
class Run:
    settings: Settings
    results: dict[Key, Result]
    """The result that counts, for each epoch of each row that was selected."""
    in_source: dict[Bin, int]
    """How many rows the set has in each bin."""
    logs: list[Log] = field(default_factory=list)
    """Oldest first. A saved table has none."""
    refused: list[Log] = field(default_factory=list)
    """The resumes that stopped because another model answered. They count only for the cost."""
    top_up: TopUp | None = None
    """The latest top-up that bought rows for it."""
    saved: SavedTable | None = None
    """The table that it was read from. If its logs were given too, those count instead."""
    selections: list[Selection] = field(default_factory=list)
    """The options that chose its rows. Different bins may have different ones."""
    rows_outside: Counter[Bin] = field(default_factory=Counter)
    """How many rows `bins` leaves out of each bin that it covers only in part."""
    sha256: str | None = None
    commit: str | None = None
    """Both of its data."""
    versions: list[str] = field(default_factory=list)
    """Those of this package that ran it."""
    # `names.py` gives these.
    name: str = ""
    short_name: str = ""
    short_model: str = ""
    series: str = ""
    """A short name that it shares with the other runs of the same model and settings."""
    date_name: str = ""
    """The date that tells it from those runs."""

    @classmethod
    def of(cls, logs: list[Log]) -> "Run":
        refused = [log for log in logs if log.was_refused]
        if len(refused) == len(logs):
            refused = []
        logs = [log for log in logs if log not in refused]
        run = cls(
            settings=_latest_with_address(logs).settings,
            results=with_marks_reviewed(counted_results(logs)),
            in_source={Bin.named(label): rows for log in logs for label, rows in log.record.source_rows.items()},
            logs=logs,
            refused=refused,
            top_up=_latest_top_up(logs),
            selections=_selections(logs),
            sha256=joint_sha256(sorted({log.record.sha256 for log in logs})),
            commit=logs[0].record.commit,
            versions=sorted({version for log in logs for version in log.versions}),
        )
        run.rows_outside = Counter(map(bin_of_id, run.out_of_range))
        return run

    def with_logs(self, logs: list[Log]) -> "Run":
        if not logs:
            return self
        return Run.of(sorted(self.all_logs + logs, key=lambda log: log.age)).named_as(self)

    def named_as(self, other: "Run") -> "Run":
        return replace(self, name=other.name, short_name=other.short_name)

    @property
    def logged_settings(self) -> Settings:
        """Its settings before cleaning, which are only for sending more rows. A saved table has none such."""
        return _latest_with_address(self.logs).logged_settings if self.logs else self.settings

    def keys_with(self, *statuses: Status) -> set[Key]:
        return {key for key, result in self.results.items() if result.status in statuses}

    def rows_with(self, *statuses: Status) -> set[str]:
        return {row for row, _ in self.keys_with(*statuses)}

    @property
    def rows(self) -> set[str]:
        return {row for row, _ in self.results}

    @property
    def shares_chats(self) -> bool:
        return any(result.transcript for result in self.results.values())

    @property
    def has_replies(self) -> bool:
        return any(result.texts for result in self.results.values())

    @property
    def rows_maybe_cut(self) -> set[str]:
        return {row for (row, _), result in self.results.items() if result.prompt_cut}

    @cached_property
    def asked(self) -> set[Key]:
        return self.results.keys() - self.keys_with(Status.TOO_LONG)

    @property
    def asked_rows(self) -> set[str]:
        return {row for row, _ in self.asked}

    @cached_property
    def sent(self) -> set[Key]:
        """The rows that it set out to get replies to. For an import, those are only what its file had."""
        return {key for log in self.logs for key in log.to_send | log.run_asked}

    @property
    def lacking(self) -> set[Key]:
        return self.keys_with(*LACKING)

    @property
    def requests(self) -> list[Result]:
        """Everything that was sent, with what failed or was replaced. Copies of one sample count once."""
        if not self.logs:
            return list(self.results.values())
        copies = [result for log in self.all_logs for result in (*log.replaced, *log.results)]
        return list({(result.key, result.request): result for result in copies}.values())

    @property
    def top_up_requests(self) -> list[Result]:
        return [result for result in self.requests if result.is_top_up]

    @property
    def all_logs(self) -> list[Log]:
        return sorted([*self.logs, *self.refused], key=lambda log: log.age)

    @property
    def epochs(self) -> int:
        return max((epoch for _, epoch in self.results), default=1)

    @property
    def files(self) -> dict[str, str]:
        return {name: sha256 for log in self.logs for name, sha256 in log.record.files.items()}

    def has_same_files(self, other: "Run") -> bool:
        """DeepMind's bands have no published checksums, so two copies of one may differ."""
        own, theirs = self.files, other.files
        return all(own[name] == theirs[name] for name in own.keys() & theirs.keys())

    @cached_property
    def answerers(self) -> set[Answerer]:
        """Those who gave its scored replies, as far as that is recorded."""
        scored = [result for result in self.results.values() if result.status is Status.SCORED]
        return {result.answerer for result in scored if result.answerer}

    def has_another_model_than(self, earlier: "Run") -> bool:
        return any(is_another_model(answerer, earlier.answerers) for answerer in self.answerers)

    @property
    def has_settings(self) -> bool:
        return bool(self.logs or (self.saved and self.saved.has_settings))

    @cached_property
    def started(self) -> datetime | None:
        """In UTC. None for a table that has no times."""
        times = [result.started for result in self.results.values() if result.started]
        times = times or [log.created for log in self.logs]
        return min(map(datetime.fromisoformat, times)).astimezone(UTC) if times else None

    @property
    def date(self) -> str | None:
        return self.started.date().isoformat() if self.started else None

    @cached_property
    def last_ran(self) -> datetime:
        times = [result.started for result in self.results.values()]
        times += [log.created for log in self.logs if not log.continues]
        return max((datetime.fromisoformat(time) for time in times if time), default=_NEVER)

    @property
    def is_of_our_task(self) -> bool:
        return bool(self.logs) and not self.settings.is_imported and self.logs[0].is_of_our_task

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys(folder_of(log.location) for log in self.all_logs))

    @property
    def is_import_of_every_row(self) -> bool:
        """It was imported with no `per_bin`, so a row of its bins that it doesn't have is missing."""
        return self.settings.is_imported and not any(selection.per_bin for selection in self.selections)

    @property
    def task_ids(self) -> set[str]:
        """Those of all its logs, even the ones that were merged into another or were not found."""
        return {task_id for log in self.all_logs for task_id in (log.task_id, *log.continues)}

    @property
    def absent_logs(self) -> list[str]:
        """The task ids of the logs that it continues, and that were not found."""
        joined = {task_id for log in self.logs if log.joined for task_id in log.continues}
        return sorted(self.task_ids - joined - {log.task_id for log in self.all_logs})

    @cached_property
    def has_unknown_rows(self) -> bool:
        """Some of its logs are absent, and none of the others lists the rows of the whole run."""
        if self.saved and not self.logs:
            return self.saved.has_unknown_rows
        if not self.absent_logs or any(log.run_asked for log in self.logs):
            return False
        return bool(self.top_up) or self.rows_short_of_selection > 0

    @property
    def was_limited(self) -> bool:
        """Whether `--limit` or `--sample-id` left out rows that its options select."""
        return self.rows_short_of_selection > 0 and not self.has_unknown_rows

    @property
    def rows_short_of_selection(self) -> int:
        taken: Counter[Bin] = Counter()
        for bin, in_range in (Counter(self.in_source) - self.rows_outside).items():
            if selection := self.selection_of(bin):
                taken[bin] = min(in_range, selection.size_of(bin) or in_range)
        return (taken - Counter(map(bin_of_id, self.rows))).total()

    @property
    def gap(self) -> str | None:
        """A sentence on what is missing, if some of its earlier logs were not found."""
        if self.has_unknown_rows and not self.logs:
            return f"{self.short_name} is only a part of a run. Save its table again, from all of its logs."
        if not (absent := set(self.absent_logs)):
            return None
        asked_since = {key for log in self.logs if absent & set(log.continues) for key in log.to_send}
        not_here = self.lacking - asked_since
        if not (not_here or self.has_unknown_rows):
            return None
        rows = "some of its rows" if self.has_unknown_rows else f"{len(not_here):,} of its {len(self.asked):,} rows"
        return (
            f"{self.short_name} is only a part of a run: {rows} are in earlier logs that are not here. Put the logs "
            f"with {' or '.join(self.absent_logs)} in their names beside it."
        )

    def selection_of(self, bin: Bin) -> Selection | None:
        return selection_for(bin, self.selections)

    @property
    def selected_bins(self) -> set[Bin]:
        return {bin for bin in self.in_source if self.selection_of(bin)}

    @property
    def server(self) -> str | None:
        return self._latest().server

    @property
    def window(self) -> int | None:
        """The window that its server last said that it serves."""
        return self._latest().window

    @cached_property
    def token_ratio(self) -> float | None:
        """The server's count of a prompt's tokens, over ours."""
        counted = [result for result in self.results.values() if result.status is Status.SCORED and result.usage]
        ours = sum(result.prompt_tokens * usage.requests for result in counted for usage in result.usage)
        return sum(usage.prompt for result in counted for usage in result.usage) / ours if ours else None

    def _latest(self) -> Result:
        return max(self.results.values(), key=lambda result: result.started, default=Result("", 1, Status.NOT_RUN))

    @property
    def unsent_lengths(self) -> dict[str, int]:
        """The lengths of the rows that any of its logs left out as outside `bins`."""
        return {row: length for log in self.logs for row, length in log.record.out_of_range.items()}

    @cached_property
    def out_of_range(self) -> set[str]:
        """The rows that `bins` leaves out of a bin that it covers in part."""
        return {
            row
            for row, length in self.unsent_lengths.items()
            if not any(selection.covers(bin_of_id(row), length) for selection in self.selections)
        }


def _latest_with_address(logs: list[Log]) -> Log:
    return next((log for log in reversed(logs) if log.shows_address), logs[-1])


def _latest_top_up(logs: list[Log]) -> TopUp | None:
    if not (top_ups := [log.top_up for log in logs if log.top_up]):
        return None
    if len({top_up.against for top_up in top_ups}) > 1:
        return top_ups[-1]._replace(against=None)
    return top_ups[-1]


def _selections(logs: list[Log]) -> list[Selection]:
    """A resume's selections take the place of those before it for the same bins."""
    rows = {row for log in logs for row, _ in log.to_send} | {row for log in logs for row in log.record.too_long}
    bins = sorted(set(map(bin_of_id, rows)))
    selections: list[Selection] = []
    for log in logs:
        if log.continues or log.joined:
            selections = [rest for old in selections if (rest := _rest_of(old, log.selections, bins))]
        selections += [selection for selection in log.selections if selection not in selections]
    return selections


def _rest_of(old: Selection, newer: list[Selection], bins: list[Bin]) -> Selection | None:
    """The old selection, for those of the run's bins that the newer ones don't have."""
    if not any(map(old.shares_a_bin_with, newer)):
        return old
    left = tuple(bin for bin in bins if old.has(bin) and not selection_for(bin, newer))
    return replace(old, bins=left) if left else None
