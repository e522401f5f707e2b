"""The rows that a run should have. Each bin keeps its own selection, since a run's parts may differ in theirs."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.selection import draw
from inspect_mrcr.options.selection import Selection, selection_for
from inspect_mrcr.options.values import as_typed, parse_bins, parse_per_bin, parse_size, parse_spans
from inspect_mrcr.rules.bins import Bin, Key, bin_of_id, parts_of_bins
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.resuming.changes import LENGTH_FILTERS, WIDENING, Changes
from inspect_mrcr.toolbox.resuming.source import load_source


def widened(run: Run, changes: Changes) -> Run:
    """The run with the rows that the user has added. They are also drawn again if no log here lists them all."""
    if changes.task_args and not run.is_of_our_task:
        raise MrcrError(f"-T is for our tasks, and {run.name} is of your own. Use --line for other runs.")
    typed, keys = changes.task_args_among(*WIDENING), every_epoch(run.asked_rows, changes.epochs or 0)
    selections, too_long = run.selections, run.rows_with(Status.TOO_LONG)
    if typed or run.has_unknown_rows:
        new_bins = _bins_asked_for(typed)
        own_bins = run.selected_bins if run.has_unknown_rows else {result.bin for result in run.results.values()}
        entries = load_source(run, changes, None if new_bins is None else new_bins | own_bins).in_source
        bins = sorted({entry.bin for entry in entries if new_bins is None or entry.bin in new_bins | own_bins})
        selections, too_long = _selections(run, typed, bins), set()
        for selection in selections:
            fitting, left_out = draw(entries, selection, _rows_held(run, selection))
            keys |= every_epoch({entry.id for entry in fitting}, max(changes.epochs or 1, run.epochs))
            too_long |= {entry.id for entry in left_out}
    results = {(row, 1): Result(row, 1, Status.TOO_LONG) for row in too_long - run.asked_rows}
    results |= {key: Result(*key, Status.NOT_RUN) for key in keys}
    return replace(run, results=results | {key: run.results[key] for key in run.asked}, selections=selections)


def every_epoch(rows: set[str], epochs: int) -> set[Key]:
    return {(row, epoch) for row in rows for epoch in range(1, epochs + 1)}


def _bins_asked_for(typed: dict[str, Any]) -> set[Bin] | None:
    """The bins that these options name. None stands for all the bins of the set."""
    bins = parse_bins(typed["bins"]) if "bins" in typed else ()
    if bins is None:
        return None
    if ":" in as_typed(typed.get("per_bin")):
        counts = parse_per_bin(typed["per_bin"], None)
        return {*bins, *(counts if isinstance(counts, dict) else ())}
    return set(bins)


def _selections(run: Run, typed: dict[str, Any], bins: list[Bin]) -> list[Selection]:
    """`bins` are those of the data that was loaded. A new bin is chosen as the run's longest was."""
    selections = _as_samples(run) if run.was_limited else run.selections
    new_bins = _bins_asked_for(typed)
    longest = [selection for bin in bins if (selection := selection_for(bin, selections))][-1]
    bins = [bin for bin in bins if new_bins is None or bin in new_bins or selection_for(bin, selections)]
    # A list of counts is for the bins that were given, or else for the run's.
    counts = parse_per_bin(typed.get("per_bin"), parse_bins(typed.get("bins")) or tuple(bins))
    filters: dict[str, Any] = {name: parse_size(name, typed[name]) for name in LENGTH_FILTERS if name in typed}
    ranges = list(selections)
    if "bins" in typed:
        ranges.append(Selection(parse_bins(typed["bins"]), parts=parts_of_bins(parse_spans(typed["bins"]) or [])))

    alike: dict[Selection, dict[Bin, int | None]] = defaultdict(dict)
    for bin in bins:
        own = selection_for(bin, selections)
        sizes = [own.size_of(bin)] if own else []
        if "per_bin" in typed and (not isinstance(counts, dict) or bin in counts):
            sizes.append(Selection(per_bin=counts).size_of(bin))
        if not sizes and isinstance(longest.per_bin, dict):
            raise MrcrError(f"{run.name} has a count for each of its bins. Give one for {bin.label} with -T per_bin=.")
        sizes = sizes or [longest.size_of(bin)]
        spans = [span for selection in ranges for span in selection.spans_in(bin)]
        rule = replace(own or longest, bins=None, per_bin=None, parts=parts_of_bins(spans), **filters)
        alike[rule][bin] = None if None in sizes else max(size or 0 for size in sizes)
    return [selection for rule, sizes in alike.items() for selection in _with_sizes(rule, sizes)]


def _rows_held(run: Run, wider: Selection) -> set[str]:
    """The rows that count towards its `per_bin`. Where a bin's range has grown, its sample is drawn anew."""
    if run.has_unknown_rows:  # only the sample itself can show which they were
        return set()
    rows = run.asked_rows if run.was_limited else run.rows
    own = {bin: selection.spans_in(bin) for bin in run.in_source if (selection := run.selection_of(bin))}
    same_range = {bin for bin, spans in own.items() if spans == wider.spans_in(bin)}
    return {row for row in rows if bin_of_id(row) in same_range}


def _as_samples(run: Run) -> list[Selection]:
    """A run that `--limit` or `--sample-id` cut short asked for only the bins and the counts that it has."""
    counts = Counter(map(bin_of_id, run.asked_rows))
    samples = []
    for selection in run.selections:
        samples += _with_sizes(selection, {bin: counts[bin] for bin in sorted(counts) if selection.has(bin)})
    return samples


def _with_sizes(rule: Selection, sizes: dict[Bin, int | None]) -> list[Selection]:
    whole = tuple(bin for bin, size in sizes.items() if size is None)
    sampled = {bin: size for bin, size in sizes.items() if size is not None}
    per_bin = max(sampled.values()) if len(set(sampled.values())) == 1 else sampled
    selections = [replace(rule, bins=whole), replace(rule, bins=tuple(sampled), per_bin=per_bin)]
    return [selection for selection in selections if selection.bins]
