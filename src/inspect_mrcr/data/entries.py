"""A row's entry in the index."""

from dataclasses import dataclass
from typing import Any

from inspect_mrcr.rules.bins import Bin, bin_of_id


@dataclass(frozen=True)
class Entry:
    """All that is known of a row without reading its conversation."""

    index: int
    file: str
    member: str
    """Its name in the row store."""
    needles: int
    question: str
    answer: str
    prefix: str
    asked_needle: int | None
    depth: float | None
    transcript: str | None
    """Shared by rows that ask different questions of one transcript."""
    declared: dict[str, Any]
    # These wait for the tokens to be counted.
    id: str = ""
    length: int = 0
    prompt_tokens: int = 0
    answer_tokens: int = 0
    words: int = 0

    @property
    def is_solvable(self) -> bool:
        """It has a question, and the needle that it asks for."""
        return self.depth is not None

    @property
    def chat(self) -> str:
        return self.transcript or self.id

    @property
    def bin(self) -> Bin:
        return bin_of_id(self.id)
