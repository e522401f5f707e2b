"""The ways to sum rows up in one number: a bin, a mean over bins, or an area under the curve.

Flags, columns and messages call such a number a figure.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.options.values import BIN_EDGES
from inspect_mrcr.rules.bins import Bin, K, M, Span, area_weights, bins_between, short_count, span_label


@dataclass(frozen=True)
class Aggregate:
    name: str
    title: str
    kind: Literal["bin", "mean", "area", "range"]
    bins: tuple[Bin, ...] | None
    """The bins that it needs, or None for whichever were scored."""
    is_shared: bool = False
    """It covers only the rows within every run's range and length filter, and so is no official figure."""
    span: Span | None = None
    """The lengths of a bin or a range."""

    def on_shared_rows(self) -> "Aggregate":
        return replace(self, name=f"{self.name}_shared", title=f"{self.title} (rows in range)", is_shared=True)

    def weights(self, stands_for: Mapping[Bin, float]) -> dict[Bin, float]:
        """Each bin's weight, given how many of the set's rows it stands for. Empty if a bin has no score."""
        bins = self.bins or sorted(stands_for)
        if not set(bins) <= stands_for.keys():
            return {}
        if self.kind == "area":
            return area_weights(bins)
        return {bin: stands_for[bin] for bin in bins}


MEAN_ALL = Aggregate("mean_all", "Mean of all", "mean", None)


def edge_title(tokens: int) -> str:
    if tokens % K:
        return f"{tokens:,}"
    return f"{tokens // K}k" if tokens % M else f"{tokens // M}M"


def bin_aggregate(bin: Bin) -> Aggregate:
    return Aggregate(bin.label, bin.label, "bin", (bin,), span=bin.span)


def range_aggregate(span: Span, bins: Sequence[Bin]) -> Aggregate:
    """The mean of the rows within some lengths, which lie in these bins."""
    label = span._replace(low=span.low or 4 * K).label
    return Aggregate(label, label, "range", tuple(bins), span=span)


def mean_to(top: int) -> Aggregate:
    return Aggregate(f"mean_to_{short_count(top)}", f"Mean to {edge_title(top)}", "mean", bins_between(4 * K, top))


def area_to(top: int) -> Aggregate:
    return Aggregate(f"auc_to_{short_count(top)}", f"AUC to {edge_title(top)}", "area", bins_between(4 * K, top))


def area_over(bins: Collection[Bin]) -> Aggregate:
    """The area over these bins. A single bin has no area, so its own mean stands in."""
    ordered = tuple(sorted(bins))
    if len(ordered) == 1:
        return bin_aggregate(ordered[0])
    from_start = area_to(ordered[-1].top)
    if from_start.bins == ordered:
        return from_start
    return Aggregate("auc", f"AUC over {range_label(ordered)}", "area", ordered)


def report_aggregates(bins: Sequence[Bin]) -> list[Aggregate]:
    """Each bin, the area up to each edge that was run, and the aggregates that a report always has."""
    edges = {128 * K, M} | {bin.top for bin in bins[1:] if set(bins_between(4 * K, bin.top)) <= set(bins)}
    return [*map(bin_aggregate, bins), mean_to(128 * K), *map(area_to, sorted(edges)), MEAN_ALL]


def parse_aggregate(text: str | None, bins: Collection[Bin]) -> Aggregate:
    """By default, and for `auc`, the area over `bins`."""
    name = re.sub(r"[- ]to[- ]|^mean[- ](?=all)", lambda match: re.sub("[- ]", "_", match[0]), (text or "auc").lower())
    name = name.removesuffix("_shared")
    known = [MEAN_ALL, *(bin_aggregate(Bin(top)) for top in BIN_EDGES[1:]), *map(mean_to, BIN_EDGES[1:])]
    known += map(area_to, BIN_EDGES[2:])
    by_name = {aggregate.name: aggregate for aggregate in known}
    by_name["auc"] = area_over(bins)
    if name not in by_name:
        raise MrcrError(f"{text} is not a figure. Give a bin such as 64k-128k, auc_to_256k, mean_to_128k or mean_all.")
    return by_name[name]


def range_label(bins: Sequence[Bin]) -> str:
    """Adjacent bins as one span: `4k-32k, 128k-256k`."""
    firsts = [bin for bin in bins if Bin(bin.bottom) not in bins]
    lasts = [bin for bin in bins if Bin(2 * bin.top) not in bins]
    return ", ".join(map(span_label, firsts, lasts))
