"""The options that choose data and rows, checked once, at the edge."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.options.values import (
    Typed,
    as_typed,
    parse_bins,
    parse_choice,
    parse_needles,
    parse_per_bin,
    parse_revision,
    parse_size,
    parse_spans,
    parse_whole,
    refuse_unknown,
)
from inspect_mrcr.rules.bins import Bin, Span, parts_of_bins
from inspect_mrcr.rules.protocols import OPENAI_DATASET, PROTOCOLS, LabProtocol

if TYPE_CHECKING:
    from datasets import Dataset

Data: TypeAlias = "str | Path | Dataset | None"


def _option(parse: Callable[[str, Typed], object], help: str, default: object = None) -> Any:
    return field(default=default, metadata={"parse": parse, "help": help})


@dataclass(frozen=True)
class Selection:
    """Which rows to take. Each option is one of the task's, a flag of the commands and a key of the log's record."""

    bins: tuple[Bin, ...] | None = _option(lambda _, value: parse_bins(value), "Any lengths: 4k-128k, 100k-400k.")
    # Read once `bins` is known.
    per_bin: int | dict[Bin, int] | None = _option(
        lambda _, value: value, "A seeded sample of so many rows from each bin: 10, or by bin 4k-32k:20,32k-64k:5."
    )
    seed: int = _option(lambda name, value: parse_whole(name, value, least=0), "The seed of that sample.", 0)
    max_row_tokens: int | None = _option(parse_size, "Leave out longer rows: 131072, 128k, 1m.")
    max_words: int | None = _option(parse_size, "Leave out rows whose prompt has more words.")
    parts: tuple[Span, ...] = ()
    """Where `bins` was typed with an edge inside a bin, these are the lengths that it takes from that bin."""

    def has(self, bin: Bin) -> bool:
        return self.bins is None or bin in self.bins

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
        logged = {option.name: getattr(self, option.name) for option in SELECTION_OPTIONS}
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


SELECTION_OPTIONS = [option for option in fields(Selection) if option.metadata]


class DataOptions(TypedDict, total=False):
    """What `parse_options` takes besides `needles`, for signatures that pass it on."""

    data: Data
    revision: str | None
    protocol: str | None
    bins: Typed
    per_bin: Typed
    seed: Typed
    max_row_tokens: Typed
    max_words: Typed


@dataclass(frozen=True)
class Options:
    protocol: LabProtocol
    data: "str | Dataset | None"
    """None for the published set."""
    needles: int | None
    revision: str | None
    """None if it was not given."""
    selection: Selection
    ranges: tuple[Span, ...] = ()
    """`bins` as it was typed. The selection has them joined."""


def parse_options(task: str, **typed: Any) -> Options:
    """Check every option, before anything is downloaded or indexed. None stands for the default."""
    refuse_unknown(typed, ["needles", *DataOptions.__annotations__])
    given = {name: value for name, value in typed.items() if value is not None}
    task = parse_choice("task", task, dict.fromkeys(protocol.task for protocol in PROTOCOLS.values()))
    names = [name for name, protocol in PROTOCOLS.items() if protocol.task == task]
    if refused := [name for name in PROTOCOLS[names[0]].refuses if name in given]:
        raise MrcrError(f"{refused[0]} does not apply to {task}. Leave it out.")
    protocol = PROTOCOLS[parse_choice("protocol", given.get("protocol") or names[0], names)]

    data, commit = _parse_data(given.get("data"))
    if commit:
        given.setdefault("revision", commit)
    revision = parse_revision(given["revision"]) if "revision" in given else None
    selection, ranges = _parse_selection(given, protocol), sorted(set(parse_spans(given.get("bins")) or []))
    return Options(protocol, data, parse_needles(given.get("needles")), revision, selection, tuple(ranges))


def _parse_data(data: Any) -> tuple["str | Dataset | None", str]:
    """The published set's own address stands for no `data`, and may name a commit."""
    if data is None or hasattr(data, "with_format"):
        return data, ""
    if not isinstance(data, str | PathLike | int | float | list | tuple):
        kind = type(data).__name__
        raise MrcrError(f"data can't be a {kind}. Give a path, a Hub dataset's id or a datasets.Dataset.")
    typed = as_typed(data)
    address, _, commit = typed.removeprefix("hf://").removeprefix("datasets/").rstrip("/").partition("@")
    if address == OPENAI_DATASET and not Path(typed).exists():
        return None, commit
    return typed, ""


def _parse_selection(given: dict[str, Any], protocol: LabProtocol) -> Selection:
    chosen = {"bins": protocol.bins, "seed": 0, "max_words": protocol.max_words} | given
    selection = {
        option.name: option.metadata["parse"](option.name, chosen.get(option.name)) for option in SELECTION_OPTIONS
    }
    selection["per_bin"] = parse_per_bin(selection["per_bin"], selection["bins"])
    if isinstance(per_bin := selection["per_bin"], dict):  # by default, the bins that it names are the ones that run
        selection["bins"] = (selection["bins"] if "bins" in given else None) or tuple(sorted(per_bin))
        if unnamed := set(selection["bins"]) - per_bin.keys():
            raise MrcrError(f"per_bin gives no count for {min(unnamed).label}. Add one, or leave out bins=.")
    return Selection(**selection, parts=parts_of_bins(parse_spans(chosen["bins"]) or []))
