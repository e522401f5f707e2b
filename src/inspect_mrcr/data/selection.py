"""Which rows a run takes, and in what order."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from inspect_mrcr.data.disk import text_sha256
from inspect_mrcr.data.rows import Entry
from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, count_by_bin
from inspect_mrcr.rules.options import Typed, is_unset, parse_bins, parse_size, parse_whole


@dataclass(frozen=True)
class Selected:
    rows: list[Entry]
    too_long: list[Entry]
    """Rows that were drawn, and then left out by a length filter."""


@dataclass(frozen=True)
class Selection:
    bins: tuple[Bin, ...] | None
    per_bin: int | None
    seed: int
    max_row_tokens: int | None
    max_words: int | None

    @classmethod
    def parse(
        cls,
        bins: Typed = None,
        per_bin: Typed = None,
        seed: Typed = 0,
        max_row_tokens: Typed = None,
        max_words: Typed = None,
    ) -> "Selection":
        return cls(
            parse_bins(bins),
            None if is_unset(per_bin) else parse_whole("per_bin", per_bin, least=1),
            parse_whole("seed", seed, least=0),
            parse_size("max_row_tokens", max_row_tokens),
            parse_size("max_words", max_words),
        )

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "bins": [bin.label for bin in self.bins] if self.bins else None}

    def apply(self, entries: list[Entry]) -> Selected:
        by_bin: dict[Bin, list[Entry]] = defaultdict(list)
        for entry in entries:
            if self.bins is None or entry.bin in self.bins:
                by_bin[entry.bin].append(entry)
        drawn = [self._sample(by_bin[bin]) for bin in sorted(by_bin)]
        rows = _deal([[entry for entry in bin if self._fits(entry)] for bin in drawn])
        too_long = [entry for bin in drawn for entry in bin if not self._fits(entry)]
        if too_long and not rows:
            raise MrcrError(
                f"No rows are selected: the shortest has {min(entry.length for entry in too_long):,} tokens and "
                f"{min(entry.words for entry in too_long):,} words. Raise max_row_tokens or max_words."
            )
        if not rows:
            held = ", ".join(count_by_bin(entry.bin for entry in entries))
            raise MrcrError(f"No rows are selected: this data has none in those bins. Set bins from: {held}.")
        return Selected(rows, too_long)

    def _sample(self, rows: list[Entry]) -> list[Entry]:
        # Ranking by a hash makes a larger sample contain the smaller, on any version of Python.
        ranked = sorted(rows, key=lambda entry: text_sha256(f"{self.seed} {entry.index} {entry.bin.label}"))
        chosen = {entry.id for entry in ranked[: self.per_bin]}
        return [entry for entry in rows if entry.id in chosen]

    def _fits(self, entry: Entry) -> bool:
        return entry.length <= (self.max_row_tokens or entry.length) and (
            entry.words <= (self.max_words or entry.words)
        )


def _deal(bins: list[list[Entry]]) -> list[Entry]:
    """Take from each bin in turn, so that a run stopped anywhere is balanced.

    Rows that share a transcript are taken together, while the provider still has it cached.
    """
    groups: dict[str, list[Entry]] = defaultdict(list)
    for rows in bins:
        for entry in rows:
            groups[entry.transcript or entry.id].append(entry)
    piles: dict[Bin, list[list[Entry]]] = defaultdict(list)
    for group in groups.values():
        piles[group[0].bin].append(group)
    return [entry for turn in zip_longest(*piles.values(), fillvalue=()) for group in turn for entry in group]
