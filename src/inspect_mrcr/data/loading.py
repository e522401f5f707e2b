"""From the options that a user typed to the rows that they mean. Tasks and commands all come through here."""

import logging
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.util import warn_once

from inspect_mrcr.data.deepmind_mrcr import DEFAULT_BINS, deepmind_source
from inspect_mrcr.data.openai_mrcr import FIXED, openai_source, parse_revision
from inspect_mrcr.data.rows import Entry
from inspect_mrcr.data.selection import Selected, Selection
from inspect_mrcr.data.sources import choose_needles
from inspect_mrcr.data.store import Store
from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.bins import count_by_bin
from inspect_mrcr.rules.options import Typed, as_typed, parse_choice, parse_needles
from inspect_mrcr.rules.protocols import DEEPMIND, HELM, OPENAI, OPENAI_DATASET, PROTOCOLS, Protocol

logger = logging.getLogger(__name__)

OPENAI_TASK, DEEPMIND_TASK = "mrcr", "deepmind_mrcr_v2"


@dataclass(frozen=True)
class Request:
    """A source and a selection, as typed."""

    task: str | None = None
    """None means `mrcr`, unless `data` is one or more CSV files."""
    data: Typed | Path = None
    needles: Typed = None
    revision: Typed = None
    protocol: Typed = None
    bins: Typed = None
    per_bin: Typed = None
    seed: Typed = 0
    max_row_tokens: Typed = None
    max_words: Typed = None


@dataclass(frozen=True)
class Rows:
    store: Store
    protocol: Protocol
    needles: int
    in_source: list[Entry]
    selection: Selection
    selected: Selected

    @property
    def source_counts(self) -> dict[str, int]:
        return count_by_bin(entry.bin for entry in self.in_source)


def load_rows(request: Request) -> Rows:
    store, protocol, selection = open_store(request)
    held = {entry.needles for entry in store.entries}
    needles = choose_needles(parse_needles(request.needles), held, as_typed(request.data))
    entries = [entry for entry in store.entries if entry.needles == needles]
    return Rows(store, protocol, needles, entries, selection, selection.apply(entries))


def open_store(request: Request) -> tuple[Store, Protocol, Selection]:
    """Every option is checked before anything is downloaded or indexed."""
    data = None if request.data is None else as_typed(request.data)
    needles = parse_needles(request.needles)
    protocol = _protocol(request, data)
    selection = Selection.parse(
        DEFAULT_BINS if request.bins is None and protocol == DEEPMIND else request.bins,
        request.per_bin,
        request.seed,
        request.max_row_tokens,
        protocol.max_words if request.max_words is None else request.max_words,
    )
    if protocol == DEEPMIND:
        store = Store(deepmind_source(data, needles, selection.bins))
    else:
        revision = protocol.revision if request.revision is None else request.revision
        origin = FIXED if revision is None else parse_revision(revision)
        store = Store(openai_source(data, needles, origin))
        if data is not None and request.revision is not None and store.provenance.origin != origin:
            _revision_differs(store, origin.revision)

    if store.provenance.caveat:
        warn_once(logger, store.provenance.caveat)
    if store.provenance.revision == "original":
        warn_once(
            logger,
            "In the original revision about 5% of the golds are wrong and 10% of the rows have too many needles. "
            "Use it only to compare with HELM or with figures from before December 2025.",
        )
    return store, protocol, selection


def _protocol(request: Request, data: str | None) -> Protocol:
    path = Path(data or "").expanduser()
    only_csv = path.is_dir() and any(path.glob("mrcr_v2*.csv")) and not any(path.glob("[0-9]*needle*"))
    task = request.task or (DEEPMIND_TASK if data and (path.suffix.lower() == ".csv" or only_csv) else OPENAI_TASK)
    if parse_choice("task", task, (OPENAI_TASK, DEEPMIND_TASK)) == OPENAI_TASK:
        return PROTOCOLS[parse_choice("protocol", request.protocol or OPENAI.name, (OPENAI.name, HELM.name))]
    for name in ("revision", "protocol", "max_words"):
        if getattr(request, name) is not None:
            raise MrcrError(f"{name} does not apply to {DEEPMIND_TASK}. Leave it out.")
    return DEEPMIND


def _revision_differs(store: Store, asked: str) -> None:
    found = store.provenance
    if found.dataset == OPENAI_DATASET:
        raise MrcrError(f"revision={asked}, but data= holds the {found.revision} revision. Leave one of them out.")
    warn_once(logger, f"data= can't be verified as the {asked} revision, so it is recorded as a {found.dataset} set.")
