"""What a run leaves out of its own selection, as far as its rows show that without the data."""

import math
from collections import Counter
from collections.abc import Iterator

from inspect_mrcr.options.selection import sampling_key
from inspect_mrcr.rules.bins import Bin, bin_of_id, index_of_id
from inspect_mrcr.toolbox.ledger.runs import Run

# A sample counts as picked by hand if the chance that its seed gave those rows is below this.
TOO_UNLIKELY = 1e-6


def omissions_of(run: Run) -> Iterator[str]:
    if run.top_up:  # a comparison chose its rows
        return
    if missing := run.rows_short_of_selection:
        yield f"{run.short_name} leaves out {missing:,} of the rows that its selection takes."
    if missing := len(run.asked_rows) * run.epochs - len(run.asked):
        yield f"{run.short_name} has {run.epochs} epochs, but leaves out {missing:,} of the replies that those give."
    in_range = Counter(run.in_source) - run.rows_outside
    if chosen := [bin.label for bin in sorted(in_range) if _is_not_the_seeds(run, bin, in_range[bin])]:
        yield f"The rows of {run.short_name} in {', '.join(chosen)} are not those that its seed draws."


def _is_not_the_seeds(run: Run, bin: Bin, in_range: int) -> bool:
    """A seed takes the rows with the lowest sampling keys, so in a sample of a tenth, none is far above 0.1."""
    selection = run.selection_of(bin)
    if not (selection and (size := selection.size_of(bin))):
        return False
    keys = [sampling_key(index_of_id(row), bin, selection.seed) for row in run.rows if bin_of_id(row) == bin]
    share, highest = size / in_range, max(keys, default=0)
    if highest <= share:
        return False
    # Chernoff's bound on the chance that so few of the bin's keys are below the sample's highest.
    divergence = share * math.log(share / highest) + (1 - share) * math.log((1 - share) / (1 - highest))
    return math.exp(-in_range * divergence) < TOO_UNLIKELY


def unexpected_omissions(run: Run) -> list[str]:
    """A saved table may be someone else's, and a shard may be missing. Otherwise users know of their own `--limit`."""
    return [] if run.logs and not any(log.merged_into for log in run.logs) else list(omissions_of(run))
