"""A task's options, checked once, at the edge: those that choose its rows, and those that say how they are sent."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.options.selection import Selection, parse_selection
from inspect_mrcr.options.values import (
    Typed,
    as_typed,
    parse_choice,
    parse_label,
    parse_needles,
    parse_revision,
    parse_size,
    parse_spans,
    parse_switch,
    parse_whole,
    refuse_unknown,
)
from inspect_mrcr.rules.bins import Span
from inspect_mrcr.rules.protocols import OPENAI_DATASET, PROTOCOLS, LabProtocol

if TYPE_CHECKING:
    from datasets import Dataset

Data: TypeAlias = "str | Path | Dataset | None"

CHATS_AHEAD = 2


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
    """The ranges of `bins` as they were typed. The selection has them merged."""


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
    selection, ranges = parse_selection(given, protocol), sorted(set(parse_spans(given.get("bins")) or []))
    return Options(protocol, data, parse_needles(given.get("needles")), revision, selection, tuple(ranges))


def _parse_data(data: Any) -> tuple["str | Dataset | None", str]:
    """The data, and any commit in its address. The published set's own address is the same as no `data`."""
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


class TaskOptions(DataOptions, total=False):
    label: str | None
    merge_user_turns: bool
    slim_log: bool
    chats_ahead: Typed
    batch_tokens: Typed


@dataclass(frozen=True)
class RunOptions:
    label: str | None
    merge_user_turns: bool
    slim_log: bool
    chats_ahead: int
    batch_tokens: int | None


def parse_run_options(
    *,
    label: object = None,
    slim_log: bool = False,
    chats_ahead: Typed = CHATS_AHEAD,
    batch_tokens: Typed = None,
    merge_user_turns: bool = False,
) -> RunOptions:
    return RunOptions(
        label=parse_label(label),
        merge_user_turns=parse_switch("merge_user_turns", merge_user_turns),
        slim_log=parse_switch("slim_log", slim_log),
        chats_ahead=parse_whole("chats_ahead", chats_ahead, least=0),
        batch_tokens=parse_size("batch_tokens", batch_tokens),
    )
