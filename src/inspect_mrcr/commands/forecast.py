"""What some rows would take of one model: tokens, dollars and time."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from inspect_ai.model import ModelCost

from inspect_mrcr.calls.prices import BATCH_SHARE, dollars
from inspect_mrcr.calls.servers.server import ServerKind
from inspect_mrcr.calls.timing import Work
from inspect_mrcr.commands.pilot import Pilot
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
class Forecast:
    model: str
    address: str | None
    window: int | None
    price: ModelCost | None
    pilot: Pilot | None
    epochs: int
    is_batched: bool

    def _within_window(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if self.window is None or entry.length <= self.window]

    def tokens(self, entries: list[Entry]) -> Tokens:
        """A chat that is sent again is written once and then read."""
        billed = self._within_window(entries)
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

    def seconds(self, entries: list[Entry]) -> float | None:
        if not (self.pilot and self.pilot.timing) or self.is_batched:
            return None
        total, seen = 0.0, set()
        for entry in self._within_window(entries):
            output = self.pilot.output_tokens or entry.answer_tokens
            fresh = repeated = self.pilot.timing.seconds(Work.of(entry.prompt_tokens, output))
            if self.pilot.server != ServerKind.TRANSFORMERS:  # it alone has no cache
                repeated = self.pilot.timing.seconds(Work.of(entry.prompt_tokens, output, entry.prompt_tokens))
            total += (repeated if entry.chat in seen else fresh) + (self.epochs - 1) * repeated
            seen.add(entry.chat)
        return total
