"""Options as people type them, turned into checked values once, at the edge.

Inspect passes `-T` values through YAML and then splits them on commas, so `128,000` arrives as
`["128", "000"]`. Everything here first turns a value back into the text that was typed.
"""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

import yaml

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, K, M, Span, bins_between, parts_of_bins
from inspect_mrcr.rules.protocols import OPENAI_COMMITS, OPENAI_DATASET, PROTOCOLS, LabProtocol

if TYPE_CHECKING:
    from datasets import Dataset

Typed = str | int | float | Sequence[str | int] | Mapping[str, int] | None
Data: TypeAlias = "str | Path | Dataset | None"

MAX_EPOCHS = 1000
BIN_EDGES = [4 * K << doubling for doubling in range(15)]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_COUNT = re.compile(r"(\d{1,3}(?:[,_ ]\d{3}){1,4}|\d{1,15}(?:\.\d+)?(?:e\+?\d)?) ?([km]?)")


def as_typed(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}:{item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def parse_list(value: object) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in as_typed(value).split(",") if item.strip()))


def is_unset(value: Typed) -> bool:
    return value is None or as_typed(value).strip().lower() in ("none", "all")


def _count(text: str) -> int | None:
    match = _COUNT.fullmatch(text.strip().lower())
    if not match:
        return None
    number = Decimal(re.sub("[,_ ]", "", match[1])) * {"": 1, "k": K, "m": M}[match[2]]
    # `128.000` is 128,000 to half the world, so it is refused and not read as 128.
    ambiguous = not match[2] and "e" not in match[1] and "." in match[1]
    return None if ambiguous else int(number)


def parse_size(name: str, value: Typed) -> int | None:
    """A positive number of tokens or words, or None for no limit."""
    if is_unset(value):
        return None
    text = as_typed(value)
    if isinstance(value, float) and value >= K and value.is_integer():  # 1e6, from Python
        text = str(int(value))
    if not (count := _count(text)):
        raise MrcrError(f"{name}={text} is not a size. Give one like 131072, 128k or 1m (k is 1,024).")
    return count


def parse_tokens(name: str, value: Typed) -> int:
    """A size that may be 0."""
    return 0 if as_typed(value).strip() == "0" else parse_size(name, value) or 0


def parse_whole(name: str, value: Typed, least: int, most: int | None = None) -> int:
    text = as_typed(value).strip()
    if re.fullmatch(r"\d{1,20}", text) and int(text) >= least and (most is None or int(text) <= most):
        return int(text)
    valid = f"from {least} to {most}" if most else f"of {least} or more"
    raise MrcrError(f"{name}={text} is not valid. Give one whole number {valid}.")


def parse_seconds(name: str, value: str | None) -> float | None:
    """A time such as `45m`, `1.5h`, `1h30m` or `2 days`."""
    if value is None:
        return None
    part = r"(\d{1,9}(?:\.\d+)?) ?(s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s? ?"
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{part})+", text):
        raise MrcrError(f"{name}={value} is not a time. Give one with its unit, like 45m, 2h or 3d.")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def parse_choice(name: str, value: object, choices: Collection[str]) -> str:
    text = as_typed(value).strip().lower()
    if text not in choices:
        raise MrcrError(f"{name}={as_typed(value)} is not valid. Choose from: {', '.join(choices)}.")
    return text


def parse_switch(name: str, value: object) -> bool:
    return parse_choice(name, value, ("true", "false", "yes", "no", "1", "0")) in ("true", "yes", "1")


def parse_yaml(name: str, text: str) -> object:
    """As Inspect reads `-M`."""
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise MrcrError(f"The value of {name} is not valid YAML. Put quotes around it.") from error


def parse_needles(value: Typed) -> int | None:
    if value is None:
        return None
    text = as_typed(value).strip()
    if not re.fullmatch(r"[1-9]\d{0,3}", text):
        raise MrcrError(
            f"needles={text} is not valid. Give one count: 2, 4 or 8, or what a local set holds. "
            "To run several, pass the tasks mrcr_2needle, mrcr_4needle and mrcr_8needle to `inspect eval-set`."
        )
    return int(text)


def parse_spans(value: Typed) -> list[Span] | None:
    """Ranges of lengths such as `4k-8k,100k-400k`, or None for all lengths."""
    if is_unset(value):
        return None
    spans = []
    for typed in as_typed(value).split(","):
        edges = [_count(edge) for edge in re.split("[-–]", typed)]
        low, high = edges[0], edges[-1]
        # An edge such as the 4 of `4-8k` has lost its k.
        if len(edges) != 2 or low is None or high is None or 0 < low < K // 2 or not low < high <= BIN_EDGES[-1]:
            labels = ", ".join(bin.label for bin in bins_between(4 * K, M))
            raise MrcrError(
                f"bins={as_typed(value)} is not valid. Give labels ({labels}, 1m-2m and so on), "
                "a list of them, or any span of lengths, such as 4k-128k or 100k-400k."
            )
        spans.append(Span(low, high))
    return spans


def parse_bins(value: Typed) -> tuple[Bin, ...] | None:
    """The bins that those ranges reach into, or None for all bins."""
    spans = parse_spans(value)
    return tuple(sorted({bin for span in spans for bin in span.bins})) if spans else None


def parse_whole_bins(name: str, value: Typed) -> tuple[Bin, ...]:
    if parts_of_bins(parse_spans(value) or []):
        raise MrcrError(f"{name}={as_typed(value)} ends inside a bin. Give whole bins here, such as 4k-32k.")
    return parse_bins(value) or ()


def parse_per_bin(value: Typed, bins: tuple[Bin, ...] | None) -> int | dict[Bin, int] | None:
    """One count, a count for each of `bins` in order, or counts by name: `4k-32k:20,32k-64k:5`."""
    if is_unset(value):
        return None
    items = [item.rpartition(":") for item in as_typed(value).split(",")]
    counts = [parse_whole("per_bin", count, least=1) for _, _, count in items]
    if all(span for span, _, _ in items):
        bins_of_items = [parse_whole_bins("per_bin", span) for span, _, _ in items]
        return {bin: count for named, count in zip(bins_of_items, counts, strict=True) for bin in named}
    if len(counts) == 1:
        return counts[0]
    if any(span for span, _, _ in items) or len(counts) != len(bins or ()):
        raise MrcrError(
            f"per_bin={as_typed(value)} does not give one count for each of bins=. "
            "Set bins to as many, or name them: per_bin=4k-32k:20,32k-64k:5."
        )
    return dict(zip(bins or (), counts, strict=True))


def refuse_unknown(names: Iterable[str], valid: Sequence[str]) -> None:
    """Inspect only warns of a misspelt option, and would then pay for a run on the defaults."""
    for name in names:
        if name not in valid:
            guess = difflib.get_close_matches(name.lower(), valid, n=1)
            hint = f" Did you mean '{guess[0]}'?" if guess else ""
            raise MrcrError(f"There is no option '{name}'.{hint} The options are: {', '.join(valid)}.")


def parse_revision(value: Typed) -> str:
    text = as_typed(value).strip().lower()
    for name, commit in OPENAI_COMMITS.items():
        if text == name or (len(text) >= 7 and commit.startswith(text)):
            return name
    if not re.fullmatch("[0-9a-f]{40}", text):
        raise MrcrError(f"revision={text} is not valid. Give fixed, original or a commit's 40-character hash.")
    return text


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
        # A few rows lie just outside the bin that they count in.
        length = min(max(length, bin.span.low + 1), bin.top)
        return any(span.low < length <= span.high for span in self.spans_in(bin))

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
    return Options(protocol, data, parse_needles(given.get("needles")), revision, _parse_selection(given, protocol))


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
