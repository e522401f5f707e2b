"""The runs in some files and folders, in groups that can be compared."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.ledger.joining import gather_runs, loose_parts
from inspect_mrcr.ledger.log_files import Logs, listed_places, mended_copy_of
from inspect_mrcr.ledger.logs import read_logs
from inspect_mrcr.ledger.names import name_settings
from inspect_mrcr.ledger.records import Skipped
from inspect_mrcr.ledger.runs import Run


@dataclass(frozen=True)
class Ledger:
    groups: list[list[Run]]
    """The runs of one group can be compared with each other."""
    skipped: list[Skipped]

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group]

    @cached_property
    def notes(self) -> list[str]:
        notes = [*map(str, self.skipped), *(remark for run in self.runs for remark in run.remarks())]
        if loose := loose_parts(sorted(self.runs, key=lambda run: run.logs[0].age)):
            notes.append(
                f"{len(loose):,} runs, starting with {loose[0].name}, could be joined in several ways, and so are "
                "kept apart. Put the logs that belong together in a folder of their own."
            )
        return notes

    @property
    def unread(self) -> list[Skipped]:
        """The files that may hold rows of which no run knows."""
        read = {log.location for run in self.runs for log in run.all_logs}
        return [each for each in self.skipped if each.may_hold_results and mended_copy_of(each.location) not in read]


def read_ledger(places: Logs) -> Ledger:
    logs, skipped = read_logs(places)
    if not logs:
        cause = f"No MRCR logs in {', '.join(listed_places(places))}. Give the --log-dir of a run, or its .eval files."
        raise MrcrError("\n".join([*map(str, skipped), cause]))
    groups = _comparable_groups(gather_runs(logs))
    for group in groups:
        names = name_settings([run.settings for run in group])
        for run, name in zip(group, names, strict=True):
            run.name, run.short_name = name
    return Ledger(groups, skipped)


def _comparable_groups(runs: list[Run]) -> list[list[Run]]:
    by_measurement: dict[object, list[list[Run]]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.settings.measurement):
        groups = by_measurement[run.settings.measurement]
        home = next((group for group in groups if all(map(run.has_same_files, group))), None)
        if home:
            home.append(run)
        else:
            groups.append([run])
    return [group for groups in by_measurement.values() for group in groups]
