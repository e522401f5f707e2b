"""From checked options to the rows that they mean. Tasks and commands all come through here."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from inspect_ai.util import warn_once

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.row_store import RowStore
from inspect_mrcr.data.selection import out_of_range, select
from inspect_mrcr.data.sources.labs import LABS, find_source, task_for
from inspect_mrcr.data.sources.source import choose_needles
from inspect_mrcr.options.task_options import Options, parse_options
from inspect_mrcr.rules.bins import count_by_bin
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, OPENAI_DATASET

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SelectedRows:
    # Inspect logs a solver's argument by this name, and `eval-set` knows a stored run by it.
    name: ClassVar[str] = "Rows"

    store: RowStore
    options: Options
    needles: int
    in_source: list[Entry]
    entries: list[Entry]
    """In the order in which they run."""
    too_long: list[Entry]

    @property
    def out_of_range(self) -> list[Entry]:
        return out_of_range(self.in_source, self.options.selection)

    @property
    def source_counts(self) -> dict[str, int]:
        return count_by_bin(entry.bin for entry in self.in_source)

    def range_remarks(self) -> Iterator[str]:
        """Warns if `bins` has several ranges in one bin, since users expect each to be sampled and scored alone."""
        for bin in sorted({entry.bin for entry in self.entries}):
            ranges = [span for span in self.options.ranges if bin in span.bins]
            if len(ranges) < 2:
                continue
            lengths = [bin.nearest_length(entry.length) for entry in self.entries if entry.bin == bin]
            counts = ", ".join(f"{sum(map(span.holds, lengths)):,} in {span.label}" for span in ranges)
            size = self.options.selection.size_of(bin)
            how = f"one sample of {size:,} rows is drawn from them all" if size else "all their rows are run"
            edges = ",".join(dict.fromkeys(edge for span in ranges for edge in span.label.split("-")))
            yield (
                f"bins has {len(ranges)} ranges in the bin {bin.label}, so {how} ({counts}), and they get one score. "
                f"`mrcr report LOGS --lengths {edges}` scores them apart."
            )


def load_rows(options: Options) -> SelectedRows:
    store = open_store(options)
    needles = choose_needles(options.needles, {entry.needles for entry in store.entries}, "The data")
    in_source = [entry for entry in store.entries if entry.needles == needles]
    return SelectedRows(store, options, needles, in_source, *select(in_source, options.selection))


def rows_for(task: str | None, **typed: Any) -> SelectedRows:
    """The rows that these options select. If no task is given, it is the one that the data fits."""
    return load_rows(parse_options(task or task_for(typed.get("data")), **typed))


def rows_to_run(task: str | None, **typed: Any) -> SelectedRows:
    """The rows that these options select, with a warning of whatever would spoil their scores."""
    rows = rows_for(task, **typed)
    _check_solvable(rows)
    if in_part := count_by_bin(entry.bin for entry in rows.out_of_range):
        logger.warning(f"bins covers only part of {' and '.join(in_part)}, so that score is not the official figure.")
    for remark in rows.range_remarks():
        logger.warning(remark)
    return rows


def _check_solvable(rows: SelectedRows) -> None:
    selected = rows.entries
    if not (broken := [entry.id for entry in selected if not entry.is_solvable]):
        return
    problem = (
        f"{len(broken)} of the {len(selected)} rows selected have no question or lack the needle that it asks for, "
        f"starting with {broken[0]}. A spreadsheet may have cut their cells. `mrcr check` lists them."
    )
    if 2 * len(broken) > len(selected) and rows.store.provenance.dataset == CUSTOM_DATASET:
        raise MrcrError(problem)
    logger.warning(problem)


def open_store(options: Options) -> RowStore:
    lab = LABS[options.protocol.task]
    store = RowStore(lab, find_source(lab, options))
    found, asked = store.provenance, options.revision
    if options.data is not None and asked not in (None, found.revision):
        if found.dataset == OPENAI_DATASET:
            raise MrcrError(f"revision={asked}, but data= holds the {found.revision} revision. Leave one of them out.")
        warn_once(
            logger, f"data= can't be verified as the {asked} revision, so it is recorded as a {found.dataset} set."
        )
    if found.caveat:
        warn_once(logger, found.caveat)
    if found.revision == "original":
        warn_once(
            logger,
            "In the original revision about 5% of the answers are wrong and 10% of the rows have too many needles. "
            "Use it only to compare with HELM or with figures from before December 2025.",
        )
    return store
