"""Rows that a top-up buys together, because a server reads their chat only once."""

from collections import defaultdict
from itertools import zip_longest

from inspect_mrcr.analysis.gate import QUESTIONS_PER_CHAT
from inspect_mrcr.data.entries import Entry

Lot = list[Entry]


def whole_chats(rows: list[Entry]) -> list[Lot]:
    """In the order of their first rows."""
    chats: dict[str, Lot] = defaultdict(list)
    for entry in rows:
        chats[entry.chat].append(entry)
    return list(chats.values())


def parts_of_chats(rows: list[Entry]) -> list[Lot]:
    """A bin of DeepMind's set has so few chats that one of them may be all of it. They take turns."""
    size = QUESTIONS_PER_CHAT
    parts = [[chat[start : start + size] for start in range(0, len(chat), size)] for chat in whole_chats(rows)]
    return [lot for turn in zip_longest(*parts) for lot in turn if lot]


def computed_per_row(lots: list[Lot]) -> float:
    """The tokens that a server must read or write for one of these rows, on average."""
    rows = [entry for lot in lots for entry in lot]
    tokens = sum(lot[0].prompt_tokens for lot in lots) + sum(entry.answer_tokens for entry in rows)
    return tokens / max(1, len(rows))
