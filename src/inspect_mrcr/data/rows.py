"""The row type that every source is turned into, and its entry in the index."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic_core import from_json

from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.conversation import Message


class Counts(NamedTuple):
    length: int
    """What decides the bin."""
    prompt_tokens: int
    answer_tokens: int
    words: int


@dataclass(frozen=True)
class Row:
    prompt: str
    """The messages as JSON, which is how they are stored."""
    messages: list[Message]
    answer: str
    prefix: str
    needles: int | None
    counts: Counts | None = None
    """Given where the source has its own token counts."""
    declared: dict[str, Any] = field(default_factory=dict)
    """The source's other columns, which only the audit relies on."""


@dataclass(frozen=True)
class Entry:
    """All that is known of a row without reading its conversation."""

    id: str
    index: int
    file: str
    member: str
    """Its name in the row store."""
    needles: int
    length: int
    prompt_tokens: int
    answer_tokens: int
    words: int
    question: str
    answer: str
    prefix: str
    asked_needle: int | None
    depth: float | None
    transcript: str | None
    """Shared by rows that ask different questions of one transcript."""
    declared: dict[str, Any]

    @property
    def is_solvable(self) -> bool:
        """It has a question, and the needle that it asks for."""
        return self.depth is not None

    @property
    def bin(self) -> Bin:
        return Bin.of(self.length)


def row_id(needles: int, bin: Bin, index: int, band: Bin | None) -> str:
    # Each band's file counts from 0, so a row that lies outside its band also names the band.
    return f"{needles}needle_{bin.label}_{index:03d}" + (f"_from_{band.label}" if band and band != bin else "")


def bin_of_id(row_id: str) -> Bin:
    return Bin.named(row_id.split("_")[1])


def parse_messages(prompt: str | bytes) -> list[Message]:
    try:
        messages = from_json(prompt, cache_strings="keys")  # nearly twice as fast as `json`
    except (ValueError, TypeError):
        messages = json.loads(prompt)  # which also takes half of a surrogate pair
    return [Message(message["role"], message["content"]) for message in messages]
