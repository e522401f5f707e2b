"""A run is an Inspect task id, with the logs that continue or regrade it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.ledger.counting import counted_results
from inspect_mrcr.ledger.log_files import Logs, folder_of, listed_places
from inspect_mrcr.ledger.logs import read_logs
from inspect_mrcr.ledger.names import name_settings
from inspect_mrcr.ledger.records import LACKING, Key, Log, Result, Settings, Skipped, Status
from inspect_mrcr.options import Selection
from inspect_mrcr.rules.bins import Bin, bin_of_id


@dataclass(eq=False)
class Run:
    settings: Settings
    results: dict[Key, Result]
    """The result that counts, for each epoch of each row that was selected."""
    in_source: dict[Bin, int]
    """How many rows the set has in each bin."""
    logs: list[Log] = field(default_factory=list)
    """They are in the order of their age. A saved table has none."""
    name: str = ""
    short_name: str = ""

    @classmethod
    def of(cls, logs: list[Log]) -> "Run":
        in_source = {Bin.named(label): rows for log in logs for label, rows in log.record.source_rows.items()}
        return cls(logs[-1].settings, counted_results(logs), in_source, logs)

    def keys_with(self, *statuses: Status) -> set[Key]:
        return {key for key, result in self.results.items() if result.status in statuses}

    def rows_with(self, *statuses: Status) -> set[str]:
        return {row for row, _ in self.keys_with(*statuses)}

    @property
    def asked(self) -> set[Key]:
        return self.results.keys() - self.keys_with(Status.TOO_LONG)

    @property
    def lacking(self) -> set[Key]:
        return self.keys_with(*LACKING)

    @property
    def requests(self) -> list[Result]:
        """Everything that was sent, with what failed or was replaced. Copies of one sample count once."""
        return list({(result.key, result.request): result for log in self.logs for result in log.results}.values())

    @property
    def epochs(self) -> int:
        return max((epoch for _, epoch in self.results), default=1)

    @property
    def files(self) -> dict[str, str]:
        return {name: sha256 for log in self.logs for name, sha256 in log.record.files.items()}

    @property
    def selections(self) -> list[dict[str, Any]]:
        """How its rows were chosen. A resume's selections cover all those before it."""
        last_resume = max((place for place, log in enumerate(self.logs) if log.continues), default=0)
        return [selection for log in self.logs[last_resume:] for selection in log.selections]

    def selection_of(self, bin: Bin) -> Selection | None:
        return next((each for each in map(Selection.from_json, self.selections) if each.has(bin)), None)

    @property
    def server(self) -> str | None:
        return self._latest().server

    @property
    def window(self) -> int | None:
        """The window that its server last said that it serves."""
        return self._latest().window

    def _latest(self) -> Result:
        return max(self.results.values(), key=lambda result: result.started, default=Result("", 1, Status.NOT_RUN))

    @cached_property
    def out_of_range(self) -> set[str]:
        """The rows that `bins` leaves out of a bin that it covers in part."""
        selections = list(map(Selection.from_json, self.selections))
        lengths = {row: length for log in self.logs for row, length in log.record.out_of_range.items()}
        return {
            row
            for row, length in lengths.items()
            if not any(selection.covers(bin_of_id(row), length) for selection in selections)
        }

    def remarks(self) -> Iterator[str]:
        results = self.results.values()
        for location in sorted({result.log for result in results if result.status is Status.UNGRADED}):
            yield f"{location} has replies with no grade, as after --no-score. `mrcr resume` grades them for nothing."
        if not any(log.continues for log in self.logs):
            for location in sorted({result.log for result in results if result.is_unrefereed}):
                yield (
                    f"{location} was graded by release 0.1, which scored replies that a server broke off. "
                    "Regrading with `inspect score` takes any out, and `mrcr resume` runs them again."
                )


@dataclass(frozen=True)
class Ledger:
    groups: list[list[Run]]
    """The runs of one group can be compared with each other."""
    skipped: list[Skipped]

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group]

    @property
    def notes(self) -> list[str]:
        return [*map(str, self.skipped), *(remark for run in self.runs for remark in run.remarks())]


def read_ledger(places: Logs) -> Ledger:
    logs, skipped = read_logs(places)
    if not logs:
        cause = f"No MRCR logs in {', '.join(listed_places(places))}. Give the --log-dir of a run, or its .eval files."
        raise MrcrError("\n".join([*map(str, skipped), cause]))
    groups = _comparable_groups(_gather_runs(logs))
    for group in groups:
        names = name_settings([run.settings for run in group])
        for run, name in zip(group, names, strict=True):
            run.name, run.short_name = name
    return Ledger(groups, skipped)


def _gather_runs(logs: list[Log]) -> list[Run]:
    runs: list[Run] = []
    for log in logs:
        task_ids = {log.task_id, *log.continues}
        earlier = [run for run in runs if any(other.task_id in task_ids for other in run.logs)]
        earlier = earlier or _continued_by_hand(log, runs)
        joined = Run.of(sorted([log, *(other for run in earlier for other in run.logs)], key=logs.index))
        place = runs.index(earlier[0]) if earlier else len(runs)
        runs = [run for run in runs if run not in earlier]
        runs.insert(place, joined)
    return runs


def _continued_by_hand(log: Log, runs: list[Run]) -> list[Run]:
    """A log continues a run if it has the same settings, and asks for nothing that the run has a score for.

    That is a second try after a false start, a run of the failed rows, or another part of a split sweep.
    """
    fitting = [
        run
        for run in runs
        if run.settings == log.settings
        and _agree(run.files, log.record.files)
        and not log.to_send & run.keys_with(Status.SCORED, Status.UNGRADED)
    ]
    if len(fitting) > 1:
        fitting = [run for run in fitting if folder_of(run.logs[0].location) == folder_of(log.location)]
    return fitting if len(fitting) == 1 else []


def _comparable_groups(runs: list[Run]) -> list[list[Run]]:
    by_measurement: dict[object, list[list[Run]]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.settings.measurement):
        groups = by_measurement[run.settings.measurement]
        home = next((group for group in groups if all(_agree(run.files, other.files) for other in group)), None)
        if home:
            home.append(run)
        else:
            groups.append([run])
    return [group for groups in by_measurement.values() for group in groups]


def _agree(files: dict[str, str], others: dict[str, str]) -> bool:
    """DeepMind's bands have no published checksums, so two copies of one may differ."""
    return all(files[name] == others[name] for name in files.keys() & others.keys())


def runs_called(name: str, runs: list[Run], flag: str) -> list[Run]:
    """By their full name, or else by a model, a label or any part of a name. Each group may have one such run."""
    found = (
        [run for run in runs if run.name == name]
        or [run for run in runs if name in (run.settings.model, run.settings.label, run.short_name)]
        or [run for run in runs if name.casefold() in run.name.casefold()]
    )
    names = "; ".join(dict.fromkeys(run.name for run in found or runs))
    if not found:
        raise MrcrError(f"No line is called {name}. Give {flag} one of: {names}")
    models = {(run.settings.model, run.settings.label) for run in found}
    measurements = {run.settings.measurement for run in found}
    if len(models) > 1 or len(measurements) < len(found):
        raise MrcrError(f"{name} fits several lines. Give {flag} one of: {names}")
    return found
