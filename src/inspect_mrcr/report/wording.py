"""The words and number formats that every form of the report shares."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from inspect_mrcr.analysis.statistics import Estimate
from inspect_mrcr.analysis.table import FigureValue, Table
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEMO_DATASET

MOST_NAMED = 4
PARTIAL = "†"
PARTIAL_NOTE = f"{PARTIAL} marks a score that lacks some rows, or whose prompts may have been cut."
SET_NAMES = {CUSTOM_DATASET: "Custom set", DEMO_DATASET: "Demo set"}


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str] = field(default_factory=list)
    keys: int = 1
    """So many of the first columns say what a row is."""

    def tidied(self) -> "Grid | None":
        """Without its empty columns, and with a note on the mark if it has any. None if nothing is left."""
        kept = [place for place in range(len(self.header)) if any(row[place] for row in self.cells)]
        keys = sum(place < self.keys for place in kept)
        if len(kept) == keys:
            return None
        cells = [[row[place] for place in kept] for row in self.cells]
        has_mark = any(cell.endswith(PARTIAL) for row in cells for cell in row[keys:])
        notes = [*self.notes, PARTIAL_NOTE] if has_mark else self.notes
        return Grid(self.title, [self.header[place] for place in kept], cells, notes, keys)


@dataclass(frozen=True)
class Section:
    """Its parts are in the order in which they are read."""

    title: str
    answer: str
    main_grids: list[Grid] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    details: list[Grid] = field(default_factory=list)
    record: list[str] = field(default_factory=list)


def title_of(table: Table) -> str:
    measured = table.measurement
    name = SET_NAMES.get(measured.dataset, f"{measured.dataset} (revision {measured.revision})")
    protocol = f", protocol {measured.protocol}" if measured.protocol.startswith("helm") else ""
    return f"{name}, {measured.needles} needles{protocol}"


def metric_title(table: Table) -> str:
    is_own_set = table.measurement.dataset in SET_NAMES
    return "Score" if is_own_set and table.metric == "official" else METRICS[table.metric].title


def not_mrcr_remarks(table: Table) -> Iterator[str]:
    if table.measurement.dataset in SET_NAMES:
        yield "This is not the official data, so these are not MRCR scores."
    if any(line.run.settings.model.startswith("mrcr/") for line in table.lines):
        yield "The mrcr/ models are reference programs, not language models."


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} others"]
    return joined(names)


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def number(value: float, sign: str = "", places: int = 3) -> str:
    return "" if math.isnan(value) else f"{value:{sign}.{places}f}"


def interval(estimate: Estimate, sign: str = "", places: int = 3) -> str:
    if math.isnan(estimate.low):
        return ""
    return f"{number(estimate.low, sign, places)} to {number(estimate.high, sign, places)}"


def marked(value: FigureValue, places: int = 3) -> str:
    return number(value.estimate.mean, places=places) + (PARTIAL if value.partial and not value.is_blank else "")


def money(dollars: float) -> str:
    if not dollars > 0:
        return ""
    return f"${dollars:,.2f}" if dollars >= 0.01 else "< $0.01"
