"""The parts of a report for people, before they become plain text, Markdown or a page."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    cells: list[list[str]]
    notes: list[str] = field(default_factory=list)
    keys: int = 1
    """So many of the first columns say what a row is."""

    def tidied(self) -> "Grid | None":
        """Without its empty columns. None if nothing is left."""
        kept = [place for place in range(len(self.header)) if any(row[place] for row in self.cells)]
        keys = sum(place < self.keys for place in kept)
        if len(kept) == keys:
            return None
        cells = [[row[place] for place in kept] for row in self.cells]
        return Grid(self.title, [self.header[place] for place in kept], cells, self.notes, keys)


@dataclass(frozen=True)
class Section:
    """Its parts are in the order in which they are read."""

    title: str
    answer: str
    main_grids: list[Grid] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    details: list[Grid] = field(default_factory=list)
    record: list[str] = field(default_factory=list)
