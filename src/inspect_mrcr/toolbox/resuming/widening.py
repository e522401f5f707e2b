"""A run's selections, widened. Each bin keeps its own, since parts of a run may have chosen their rows differently."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.options.values import as_typed, parse_bins, parse_per_bin, parse_size, parse_spans
from inspect_mrcr.rules.bins import Bin, parts_of_bins
from inspect_mrcr.toolbox.ledger.runs import Run

LENGTH_FILTERS = ("max_row_tokens", "max_words")
WIDENING = ("per_bin", "bins", *LENGTH_FILTERS)


def bins_asked_for(typed: dict[str, Any]) -> set[Bin] | None:
    """The bins that these options name. None stands for all the bins of the set."""
    bins = parse_bins(typed["bins"]) if "bins" in typed else ()
    if bins is None:
        return None
    if ":" in as_typed(typed.get("per_bin")):
        counts = parse_per_bin(typed["per_bin"], None)
        return {*bins, *(counts if isinstance(counts, dict) else ())}
    return set(bins)


def widened_selections(run: Run, typed: dict[str, Any], bins: list[Bin]) -> list[Selection]:
    """`bins` are the run's and the new ones. A new bin is chosen as the run's latest were."""
    latest = run.selections[-1]
    # A list of counts is for the bins that were given, or else for the run's.
    counts = parse_per_bin(typed.get("per_bin"), parse_bins(typed.get("bins")) or tuple(bins))
    filters: dict[str, Any] = {name: parse_size(name, typed[name]) for name in LENGTH_FILTERS if name in typed}
    ranges = list(run.selections)
    if "bins" in typed:
        ranges.append(Selection(parse_bins(typed["bins"]), parts=parts_of_bins(parse_spans(typed["bins"]) or [])))

    alike: dict[Selection, dict[Bin, int | None]] = defaultdict(dict)
    for bin in bins:
        own = run.selection_of(bin)
        sizes = [own.size_of(bin)] if own else []
        if "per_bin" in typed and (not isinstance(counts, dict) or bin in counts):
            sizes.append(Selection(per_bin=counts).size_of(bin))
        if not sizes and isinstance(latest.per_bin, dict):
            raise MrcrError(f"{run.name} has a count for each of its bins. Give one for {bin.label} with -T per_bin=.")
        sizes = sizes or [latest.size_of(bin)]
        spans = [span for selection in ranges for span in selection.spans_in(bin)]
        rule = replace(own or latest, bins=None, per_bin=None, parts=parts_of_bins(spans), **filters)
        alike[rule][bin] = None if None in sizes else max(size or 0 for size in sizes)
    return [selection for rule, sizes in alike.items() for selection in _with_sizes(rule, sizes)]


def _with_sizes(rule: Selection, sizes: dict[Bin, int | None]) -> list[Selection]:
    whole = tuple(bin for bin, size in sizes.items() if size is None)
    sampled = {bin: size for bin, size in sizes.items() if size is not None}
    per_bin = max(sampled.values()) if len(set(sampled.values())) == 1 else sampled
    selections = [replace(rule, bins=whole), replace(rule, bins=tuple(sampled), per_bin=per_bin)]
    return [selection for selection in selections if selection.bins]
