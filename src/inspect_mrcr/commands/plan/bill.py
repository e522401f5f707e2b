"""What a selection would cost one model."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from inspect_ai.model import ModelCost

from inspect_mrcr.calls.prices import BATCH_SHARE, dollars
from inspect_mrcr.store.entries import Entry


class Tokens(NamedTuple):
    fresh: int
    output: int
    cache_read: int
    cache_write: int

    @property
    def prompt(self) -> int:
        return self.fresh + self.cache_read + self.cache_write


@dataclass(frozen=True)
class Biller:
    window: int | None
    price: ModelCost | None
    epochs: int
    is_batched: bool

    def tokens(self, entries: list[Entry]) -> Tokens:
        """Of the rows that are within the window. A chat that is sent again is written once and then read."""
        billed = [entry for entry in entries if self.window is None or entry.length <= self.window]
        chats: dict[str, list[int]] = defaultdict(list)
        for entry in billed:
            chats[entry.chat] += [entry.prompt_tokens] * self.epochs
        # A batch's requests run in any order, so its cache hits can't be counted on.
        cached = [] if self.is_batched else [sizes for sizes in chats.values() if len(sizes) > 1]
        written, read = sum(sizes[0] for sizes in cached), sum(sum(sizes[1:]) for sizes in cached)
        output = self.epochs * sum(entry.answer_tokens for entry in billed)
        return Tokens(sum(map(sum, chats.values())) - written - read, output, read, written)

    def cost(self, entries: list[Entry]) -> float | None:
        if self.price is None:
            return None
        return dollars(self.price, *self.tokens(entries)) * (BATCH_SHARE if self.is_batched else 1)
