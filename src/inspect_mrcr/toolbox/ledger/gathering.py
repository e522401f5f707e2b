"""Which logs are one run: those that say so, and the parts of a sweep that was split by length."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import TypeVar

from inspect_mrcr._util.files import folder_of
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.rules.bins import bin_of_id
from inspect_mrcr.toolbox.ledger.records import Log, Status
from inspect_mrcr.toolbox.ledger.runs import Run

Item = TypeVar("Item")


def gather_runs(logs: list[Log], bystanders: Collection[str] = ()) -> tuple[list[Run], list[Run]]:
    """The runs, oldest first like the logs, and those that scored nothing and were started again.

    `bystanders` are logs that the user didn't ask about. A run of theirs never sets aside one that was asked about.
    """
    declared = [Run.of(group) for group in linked(logs, _are_of_one_run)]
    asked_about = [run for run in declared if any(log.location not in bystanders for log in run.logs)]
    false_starts = [run for run in declared if any(_was_started_again(run, other) for other in asked_about)]
    runs = _with_parts_joined([run for run in declared if run not in false_starts])
    return sorted(runs, key=lambda run: run.logs[0].age), false_starts


def loose_parts(runs: list[Run]) -> list[Run]:
    """The runs that were left apart only because they could be joined in several ways."""
    return [run for parts in linked(runs, _only_adds) if len(parts) > 1 for run in parts]


def _are_of_one_run(one: Log, other: Log) -> bool:
    """They name one task, or are Inspect's shards of one run and their merged log. Shards may differ in address."""
    are_one_set = (one.merged_into or one.location) == (other.merged_into or other.location)
    if are_one_set and replace(one.settings, address=None) == replace(other.settings, address=None):
        return True
    return not {one.task_id, *one.continues}.isdisjoint([other.task_id, *other.continues])


def _was_started_again(start: Run, other: Run) -> bool:
    """Whether the first scored nothing, and the other then asked the same model for the same lengths."""
    one, two = start.settings, other.settings
    if (one.measurement, one.model, one.label) != (two.measurement, two.model, two.label):
        return False
    if other.logs[0].age <= start.logs[-1].age:
        return False
    has_scores = start.keys_with(Status.SCORED, Status.UNGRADED, Status.EXCLUDED, Status.INVALIDATED)
    return not has_scores and _share_lengths(start, other)


def _with_parts_joined(runs: list[Run], depth: int = 0) -> Iterator[Run]:
    """Joins the parts of a sweep that was split by length.

    If they could be joined in several ways, parts in the same folder go together, and then those with the same data and
    seed. `depth` is how much of `_home` has been used so far.
    """
    for parts in linked(runs, _only_adds):
        if whole := _whole_of(parts):
            yield whole
        elif depth >= max(len(_home(part)) for part in parts):
            yield from parts
        else:
            for neighbours in grouped(parts, lambda part: _home(part)[: depth + 1]):
                yield from _with_parts_joined(neighbours, depth + 1)


def _whole_of(parts: list[Run]) -> Run | None:
    """The parts as one run, or None if two of them overlap."""
    whole, *later_parts = parts
    for part in later_parts:
        if not _only_adds(whole, part):
            return None
        whole = whole.with_logs(part.all_logs)
    return whole


def _only_adds(earlier: Run, later: Run) -> bool:
    """Whether the later one asks the same model for other lengths, or imports its replies to other rows."""
    if not (_have_same_settings(earlier, later) and earlier.has_same_files(later)):
        return False
    if later.has_another_model_than(earlier):
        return False
    return not _share_lengths(earlier, later) or _imports_the_rest(earlier, later)


def _share_lengths(one: Run, other: Run) -> bool:
    return _selects_a_row_of(one, other) or _selects_a_row_of(other, one)


def _selects_a_row_of(run: Run, other: Run) -> bool:
    """Whether the run's range of lengths holds a row of the other, even if it didn't draw that row."""
    too_long = run.rows_with(Status.TOO_LONG)
    wholly_too_long = set(map(bin_of_id, too_long)) - set(map(bin_of_id, run.asked_rows))
    bins = run.selected_bins - wholly_too_long
    rows = other.asked_rows - too_long - run.out_of_range
    return any(bin_of_id(row) in bins for row in rows)


def _imports_the_rest(earlier: Run, later: Run) -> bool:
    """A batch's replies may come in several files, and the user says by `--name` that they belong together."""
    if not earlier.settings.is_imported or earlier.keys_with(Status.SCORED) & later.sent:
        return False
    return earlier.is_import_of_every_row or {row for row, _ in later.sent} <= earlier.rows


def _have_same_settings(one: Run, other: Run) -> bool:
    if any(log.shows_address for log in one.logs) and any(log.shows_address for log in other.logs):
        return one.settings == other.settings
    return replace(one.settings, address=None) == replace(other.settings, address=None)


def _home(run: Run) -> tuple[str, ...]:
    """What the parts of one sweep have in common: their folders, from the outermost, then their data and seed."""
    first = run.logs[0]
    return *folder_of(first.location).split("/"), first.typed_data, str(first.record.selection["seed"])


def linked(items: list[Item], are_linked: Callable[[Item, Item], bool]) -> list[list[Item]]:
    """The groups that are linked, directly or through others. `are_linked` is given the earlier item first."""
    groups: list[list[int]] = []
    for place, item in enumerate(items):
        touched = [group for group in groups if any(are_linked(items[other], item) for other in group)]
        groups = [group for group in groups if group not in touched]
        groups.append(sorted([place, *(other for group in touched for other in group)]))
    return [[items[place] for place in group] for group in sorted(groups)]
