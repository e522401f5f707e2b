"""Length bins: [4096, 8192], then (8192, 16384] and so on, doubling."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

K = 1024
M = K * K


def short_count(tokens: int) -> str:
    """A bin's edge as labels spell it: `128k`, `1m`."""
    return f"{tokens // M}m" if tokens >= M else f"{tokens // K}k"


@dataclass(frozen=True, order=True)
class Bin:
    top: int

    @property
    def bottom(self) -> int:
        return self.top // 2

    @property
    def label(self) -> str:
        return span_label(self, self)

    @property
    def span(self) -> "Span":
        return Span(self.bottom if self.top > 8 * K else 0, self.top)

    def nearest_length(self, tokens: int) -> int:
        """A few rows lie just outside the bin that they count in."""
        return min(max(tokens, self.span.low + 1), self.top)

    @classmethod
    def of(cls, tokens: int) -> "Bin":
        """The bin of a row this long. A few official rows are under 4,096 and join the first."""
        return cls(max(8 * K, 1 << (tokens - 1).bit_length()))

    @classmethod
    def named(cls, label: str) -> "Bin":
        top = label.partition("-")[2]
        return cls(int(top[:-1]) * (M if top.endswith("m") else K))


class Span(NamedTuple):
    """The lengths above `low`, up to and including `high`."""

    low: int
    high: int

    def holds(self, length: int) -> bool:
        return self.low < length <= self.high

    @property
    def bins(self) -> tuple[Bin, ...]:
        return bins_between(Bin.of(self.low + 1).bottom, Bin.of(self.high).top)

    @property
    def label(self) -> str:
        return "-".join(f"{edge // K}k" if edge and not edge % K else str(edge) for edge in self)


def parts_of_bins(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The pieces of these spans that cover only part of a bin."""
    joined: list[Span] = []
    for low, high in sorted(spans):
        if joined and low <= joined[-1].high:
            joined[-1] = Span(joined[-1].low, max(high, joined[-1].high))
        else:
            joined.append(Span(0 if low <= 4 * K else low, high))  # "4k" takes the few rows under it too
    pieces = [Span(max(span.low, bin.span.low), min(span.high, bin.top)) for span in joined for bin in span.bins]
    return tuple(piece for piece in pieces if piece != piece.bins[0].span)


def span_label(first: Bin, last: Bin) -> str:
    return f"{short_count(first.bottom)}-{short_count(last.top)}"


def bins_between(bottom: int, top: int) -> tuple[Bin, ...]:
    return tuple(Bin(1 << power) for power in range(bottom.bit_length(), top.bit_length()))


@cache
def bin_labelled(label: str | None) -> Bin | None:
    """None for anything but a bin's own label."""
    return next((bin for bin in bins_between(4 * K, 1024 * M) if bin.label == label), None)


def area_weights(bins: Sequence[Bin]) -> dict[Bin, float]:
    """The area under the curve: the trapezoid rule over bin means at the bins' upper edges, on a linear axis."""
    tops = [bins[0].top, *(bin.top for bin in bins), bins[-1].top]
    return {bin: (after - before) / 2 for bin, before, after in zip(bins, tops, tops[2:], strict=False)}


def count_by_bin(bins: Iterable[Bin]) -> dict[str, int]:
    """How often each bin occurs, by label, in length order."""
    return {bin.label: count for bin, count in sorted(Counter(bins).items())}


def row_weight(in_source: float, drawn: int) -> float:
    """How many of a bin's rows each drawn row stands for. Inspect's metrics and the report both use this."""
    return max(in_source, drawn) / drawn


def row_id(needles: int, bin: Bin, index: int, band: Bin | None) -> str:
    # Each band's file counts from 0, so a row that lies outside its band also names the band, which is its bin.
    return f"{needles}needle_{bin.label}_{index:03d}" + (f"_from_{band.label}" if band and band != bin else "")


def index_of_id(row_id: str) -> int:
    return int(row_id.split("_")[2])


def bin_of_id(row_id: str) -> Bin:
    return _bin_named(row_id.rpartition("_from_")[2] if "_from_" in row_id else row_id.split("_")[1])


_bin_named = cache(Bin.named)


Key = tuple[str, int]
"""A row's id, and an epoch."""
