"""The runs in some logs and saved tables, in groups that can be compared."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.toolbox.ledger.gathering import gather_runs, loose_parts
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.names import name_runs
from inspect_mrcr.toolbox.ledger.places import Logs, listed_places, tables_and_logs
from inspect_mrcr.toolbox.ledger.records import Result, Skipped, Status, skipped_lines
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.spending import start_of
from inspect_mrcr.toolbox.ledger.table_reader import read_row_table


@dataclass(frozen=True)
class Ledger:
    groups: list[list[Run]]
    """The runs of one group can be compared with each other."""
    skipped: list[Skipped]
    false_starts: Sequence[Run] = ()

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group]

    @property
    def passed_over(self) -> list[str]:
        return skipped_lines(self.skipped) + [_set_aside(run.logs[-1].location) for run in self.false_starts]

    @cached_property
    def notes(self) -> list[str]:
        notes = self.passed_over
        logged = [run for run in self.runs if run.logs]
        if loose := loose_parts(sorted(logged, key=lambda run: run.logs[0].age)):
            notes.append(
                f"{len(loose):,} runs, starting with {loose[0].name}, could be joined in several ways, and so are "
                "kept apart. Put the logs that belong together in a folder of their own."
            )
        return notes

    @property
    def unread(self) -> list[Skipped]:
        """The files that may hold rows of which no run knows."""
        return [each for each in self.skipped if each.may_hold_results]


def _set_aside(location: str) -> str:
    return (
        f"Set aside {location}: it scored nothing, and the model was run again. "
        "To finish it all the same, give that file alone to `mrcr resume`."
    )


def read_ledger(places: Logs, bystanders: Collection[str] = ()) -> Ledger:
    """`bystanders` are logs that are read only because they may belong to the same runs."""
    tables, log_places = tables_and_logs(places)
    logs, skipped = read_logs([*log_places, *bystanders])
    runs, false_starts = gather_runs(logs, bystanders)
    for saved in (run for path in tables for run in read_row_table(path)):
        if original := next((run for run in runs if _was_saved_from(saved, run)), None):
            original.saved = original.saved or saved.saved
        else:
            runs.append(saved)
    if not runs:
        cause = f"No MRCR logs in {', '.join(listed_places(places))}."
        cure = "Give the --log-dir of a run, its .eval files, or a table that `mrcr report --rows` saved."
        raise MrcrError("\n".join([*skipped_lines(skipped), f"{cause} {cure}"]))
    groups = _comparable_groups(runs)
    name_runs(groups)
    return Ledger(groups, skipped, false_starts)


def _was_saved_from(saved: Run, run: Run) -> bool:
    """Whether the table holds this run. Their times decide, since two runs may well have the same scores."""
    own, theirs = saved.settings, run.settings
    if (own.measurement, own.model) != (theirs.measurement, theirs.model):
        return False
    answered = saved.keys_with(Status.SCORED) or saved.keys_with(Status.OVERFLOW)
    if not answered:
        return own.label == theirs.label and saved.lacking == run.lacking == run.results.keys()
    return all(_are_one_reply(saved.results[key], run.results.get(key)) for key in answered)


def _are_one_reply(saved: Result, other: Result | None) -> bool:
    if other is None or saved.outcome != other.outcome:
        return False
    if saved.started and other.started:
        return start_of(saved) == start_of(other)
    return saved.seconds is not None and saved.seconds == other.seconds


def _comparable_groups(runs: list[Run]) -> list[list[Run]]:
    in_order = sorted(runs, key=lambda run: run.settings.measurement)
    return [group for alike in grouped(in_order, lambda run: run.settings.measurement) for group in _by_set(alike)]


def _by_set(runs: list[Run]) -> list[list[Run]]:
    """Splits runs whose copies of a set differ. Logs have its files' checksums, and tables its answers' hashes."""
    groups: list[tuple[list[Run], dict[str, str]]] = []
    for run in runs:
        own = run.files | {result.row: result.gold for result in run.results.values() if result.gold}
        for group, checksums in groups:
            if all(checksums.get(name, checksum) == checksum for name, checksum in own.items()):
                group.append(run)
                checksums |= own
                break
        else:
            groups.append(([run], own))
    return [group for group, _ in groups]
