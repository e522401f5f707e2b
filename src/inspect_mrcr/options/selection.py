"""The options that say which rows to take."""

from dataclasses import dataclass, replace
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.options.values import parse_bins, parse_per_bin, parse_size, parse_spans, parse_whole
from inspect_mrcr.rules.bins import Bin, Span, parts_of_bins
from inspect_mrcr.rules.protocols import LabProtocol


@dataclass(frozen=True)
class Selection:
    """Which rows to take. Each option is one of the task's, a flag of the commands and a key of the log's record."""

    bins: tuple[Bin, ...] | None = None
    per_bin: int | dict[Bin, int] | None = None
    seed: int = 0
    max_row_tokens: int | None = None
    max_words: int | None = None
    parts: tuple[Span, ...] = ()
    """The lengths taken from each bin that `bins` covers only in part."""

    def has(self, bin: Bin) -> bool:
        return self.bins is None or bin in self.bins

    def shares_a_bin_with(self, other: "Selection") -> bool:
        return other.bins is None or any(map(self.has, other.bins))

    def spans_in(self, bin: Bin) -> list[Span]:
        if not self.has(bin):
            return []
        return [part for part in self.parts if part.bins == (bin,)] or [bin.span]

    def covers(self, bin: Bin, length: int) -> bool:
        return any(span.holds(bin.nearest_length(length)) for span in self.spans_in(bin))

    def typed_bins(self) -> list[str]:
        """The value of `bins` that selects these lengths."""
        return [bin.label if span == bin.span else span.label for bin in self.bins or () for span in self.spans_in(bin)]

    def size_of(self, bin: Bin) -> int | None:
        """How many rows are drawn from the bin. None stands for all."""
        return self.per_bin[bin] if isinstance(self.per_bin, dict) else self.per_bin

    def as_json(self) -> dict[str, Any]:
        logged = {name: value for name, value in vars(self).items() if name != "parts"}
        if self.parts:
            logged["parts"] = [part.label for part in self.parts]
        if self.bins:
            logged["bins"] = [bin.label for bin in self.bins]
        if isinstance(self.per_bin, dict):
            logged["per_bin"] = {bin.label: rows for bin, rows in sorted(self.per_bin.items())}
        return logged

    @classmethod
    def from_json(cls, logged: dict[str, Any]) -> "Selection":
        bins = parse_bins(logged["bins"])
        parts = parts_of_bins(parse_spans(logged.get("parts")) or [])
        return replace(cls(**logged), bins=bins, per_bin=parse_per_bin(logged["per_bin"], bins), parts=parts)


def sampling_key(index: int, bin: Bin, seed: int) -> float:
    """A number from 0 to 1 that the seed gives a row. A sample takes the bin's rows with the lowest."""
    return int(text_sha256(f"{seed} {index} {bin.label}"), 16) / 2**256


def selection_for(bin: Bin, selections: list[Selection]) -> Selection | None:
    return next((each for each in selections if each.has(bin)), None)


def parse_selection(given: dict[str, Any], protocol: LabProtocol) -> Selection:
    typed_bins = given.get("bins", protocol.bins)
    bins = parse_bins(typed_bins)
    seed = parse_whole("seed", given.get("seed", 0), least=0)
    max_row_tokens = parse_size("max_row_tokens", given.get("max_row_tokens"))
    max_words = parse_size("max_words", given.get("max_words", protocol.max_words))
    per_bin = parse_per_bin(given.get("per_bin"), bins)
    if isinstance(per_bin, dict):
        if not (bins and "bins" in given):  # by default, the bins that it names are the ones that run
            bins = tuple(sorted(per_bin))
        if unnamed := set(bins) - per_bin.keys():
            raise MrcrError(f"per_bin gives no count for {min(unnamed).label}. Add one, or leave out bins=.")
    return Selection(bins, per_bin, seed, max_row_tokens, max_words, parts_of_bins(parse_spans(typed_bins) or []))
