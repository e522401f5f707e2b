"""Which rows a run takes, and in what order."""

from collections import defaultdict
from collections.abc import Collection
from itertools import groupby, zip_longest

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.options.selection import Selection, sampling_key
from inspect_mrcr.rules.bins import Bin, count_by_bin


def draw(entries: list[Entry], selection: Selection, held: Collection[str] = ()) -> tuple[list[Entry], list[Entry]]:
    """The rows to run, and those that were drawn and then left out by a length filter.

    `held` are the ids of rows that a run already has. They are drawn first.
    """
    by_bin: dict[Bin, list[Entry]] = defaultdict(list)
    for entry in entries:
        if selection.covers(entry.bin, entry.length):
            by_bin[entry.bin].append(entry)
    drawn = []
    for bin in sorted(by_bin):
        drawn += _sample(by_bin[bin], selection.size_of(bin), selection.seed, held)
    fitting = [entry for entry in drawn if fits(entry, selection)]
    return _deal(fitting), [entry for entry in drawn if not fits(entry, selection)]


def select(entries: list[Entry], selection: Selection) -> tuple[list[Entry], list[Entry]]:
    """As `draw`, but a selection with no row to run is refused."""
    rows, too_long = draw(entries, selection)
    if too_long and not rows:
        raise MrcrError(
            f"No rows are selected: the shortest has {min(entry.length for entry in too_long):,} tokens and "
            f"{min(entry.words for entry in too_long):,} words. Raise max_row_tokens or max_words."
        )
    if not rows:
        held = ", ".join(count_by_bin(entry.bin for entry in entries))
        raise MrcrError(f"No rows are selected: this data has none of those lengths. Set bins from: {held}.")
    return rows, too_long


def out_of_range(entries: list[Entry], selection: Selection) -> list[Entry]:
    """The rest of each bin that the selection covers in part."""
    return [entry for entry in entries if selection.has(entry.bin) and not selection.covers(entry.bin, entry.length)]


def _sample(rows: list[Entry], size: int | None, seed: int, held: Collection[str]) -> list[Entry]:
    held_first = sorted(in_drawing_order(rows, seed), key=lambda entry: entry.id not in held)
    chosen = {entry.id for entry in held_first[:size]}
    return [entry for entry in rows if entry.id in chosen]


def in_drawing_order(rows: list[Entry], seed: int) -> list[Entry]:
    """The order in which a sample takes them. It rests on a hash, so a larger sample contains the smaller."""
    return sorted(rows, key=lambda entry: sampling_key(entry.index, entry.bin, seed))


def fits(entry: Entry, selection: Selection) -> bool:
    limits = (entry.length, selection.max_row_tokens), (entry.words, selection.max_words)
    return all(limit is None or size <= limit for size, limit in limits)


def _deal(rows: list[Entry]) -> list[Entry]:
    """Takes a chat from each bin in turn, so that a run that is stopped anywhere is balanced.

    The rows of one chat stay together, so that they run while the provider has it cached.
    """
    chats = grouped(rows, lambda entry: entry.chat)
    piles = grouped(chats, lambda chat: chat[0].bin)
    return [entry for turn in zip_longest(*piles, fillvalue=()) for chat in turn for entry in chat]


def with_leaders_ahead(rows: list[Entry], chats_ahead: int) -> list[Entry]:
    """Moves each chat's first row some chats earlier, so that it is cached by the time its other rows run."""
    chats = [list(chat) for _, chat in groupby(rows, lambda entry: entry.chat)]
    leaders = [chat[0] for chat in chats]
    ordered = leaders[:chats_ahead]
    for place, chat in enumerate(chats):
        if place + chats_ahead < len(chats):
            ordered.append(leaders[place + chats_ahead])
        ordered += chat[1:]
    return ordered
