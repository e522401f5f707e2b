"""Which logs are one run. Those that don't say so are joined only where neither can be a second measurement."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from inspect_mrcr.rules.bins import bin_of_id
from inspect_mrcr.toolbox.ledger.places import folder_of
from inspect_mrcr.toolbox.ledger.records import Log, Status
from inspect_mrcr.toolbox.ledger.runs import Run

Item = TypeVar("Item")


def gather_runs(logs: list[Log]) -> list[Run]:
    """The logs are given oldest first, and so are the runs."""
    declared = [Run.of(group) for group in _linked(logs, _name_one_task)]
    runs = _with_parts_joined(_with_second_tries_joined(declared))
    return sorted(runs, key=lambda run: run.logs[0].age)


def loose_parts(runs: list[Run]) -> list[Run]:
    """Those that were left apart only because they could be joined in several ways."""
    return [run for parts in _linked(runs, _only_adds) if len(parts) > 1 for run in parts]


def _name_one_task(one: Log, other: Log) -> bool:
    return not {one.task_id, *one.continues}.isdisjoint([other.task_id, *other.continues])


def _with_second_tries_joined(runs: list[Run]) -> list[Run]:
    """A second try asks for rows that an earlier run asked for, and has no score for."""
    joined: list[Run] = []
    for run in runs:
        tried = [earlier for earlier in joined if _only_adds(earlier, run) and not earlier.asked.isdisjoint(run.sent)]
        if len(tried) > 1:
            tried = [earlier for earlier in tried if _home(earlier) == _home(run)]
        if len(tried) == 1:
            joined[joined.index(tried[0])] = tried[0].with_logs(run.all_logs)
        else:
            joined.append(run)
    return joined


def _with_parts_joined(runs: list[Run], depth: int = 0) -> Iterator[Run]:
    """The parts of a split sweep. If they could be put together in several ways, only their homes can tell."""
    for parts in _linked(runs, _only_adds):
        if whole := _whole_of(parts):
            yield whole
        elif depth >= max(len(_home(part)) for part in parts):
            yield from parts
        else:
            by_home: dict[tuple[str, ...], list[Run]] = defaultdict(list)
            for part in parts:
                by_home[_home(part)[: depth + 1]].append(part)
            for neighbours in by_home.values():
                yield from _with_parts_joined(neighbours, depth + 1)


def _whole_of(parts: list[Run]) -> Run | None:
    whole, *later_parts = parts
    for part in later_parts:
        if not _only_adds(whole, part):
            return None
        whole = whole.with_logs(part.all_logs)
    return whole


def _only_adds(earlier: Run, later: Run) -> bool:
    """Whether the later one asks the same model for nothing but what the earlier one lacks."""
    if not (_have_same_settings(earlier, later) and earlier.has_same_files(later)):
        return False
    scored = earlier.keys_with(Status.SCORED, Status.UNGRADED)
    if not scored.isdisjoint(later.sent):
        return False
    if later.has_another_model_than(earlier):
        return False
    # Other rows of a bin that it has measured are a second measurement, unless it left out their lengths.
    measured = {bin_of_id(row) for row, _ in scored}
    other_rows = {row for row, _ in later.sent} - earlier.rows - earlier.out_of_range
    return earlier.is_import_of_every_row or measured.isdisjoint(map(bin_of_id, other_rows))


def _have_same_settings(one: Run, other: Run) -> bool:
    if any(log.shows_address for log in one.logs) and any(log.shows_address for log in other.logs):
        return one.settings == other.settings
    return replace(one.settings, address=None) == replace(other.settings, address=None)


def _home(run: Run) -> tuple[str, ...]:
    """What the parts of one sweep have in common: their folders, from the outermost, then their data and seed."""
    first = run.logs[0]
    return *folder_of(first.location).split("/"), first.typed_data, str(first.record.selection["seed"])


def _linked(items: list[Item], are_linked: Callable[[Item, Item], bool]) -> list[list[Item]]:
    """The groups that are linked, directly or through others. `are_linked` is given the earlier item first."""
    groups: list[list[int]] = []
    for place, item in enumerate(items):
        touched = [group for group in groups if any(are_linked(items[other], item) for other in group)]
        groups = [group for group in groups if group not in touched]
        groups.append(sorted([place, *(other for group in touched for other in group)]))
    return [[items[place] for place in group] for group in sorted(groups)]
