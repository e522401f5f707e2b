"""What some rows would take of one model, in tokens and dollars. Runs, plans and resumes all ask this."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.providers.caching import Caching, caching_of, has_explicit_mode, writes_unasked
from inspect_mrcr.providers.model_facts import advertised_window, may_reason, token_ratio
from inspect_mrcr.providers.prices import Price
from inspect_mrcr.providers.table import provider_facts
from inspect_mrcr.rules.usage import Usage

# With no pilot, a model that can reason is allowed this many tokens of it for each row, on average.
REASONING_ALLOWANCE = 8000
# How far Gemini's tokenizer, by which DeepMind's rows are measured, may differ from another lab's.
TOKENIZER_SPREAD = 0.1
# A repeat of a chat ends in up to this many tokens that are not cached: the last turn and the question.
UNCACHED_TAIL = 1000


class Range(NamedTuple):
    least: float
    expected: float
    most: float

    @classmethod
    def around(cls, expected: float, share: float) -> "Range":
        return cls(expected * (1 - share), expected, expected * (1 + share))

    @classmethod
    def between(cls, least: float, most: float) -> "Range":
        return cls(least, (least + most) / 2, most)

    @property
    def in_dollars(self) -> str:
        return f"${self.least:,.2f} to ${self.most:,.2f}"


@dataclass(frozen=True)
class Forecast:
    model: str
    address: str | None
    price: Price | None
    is_deepminds: bool
    """In DeepMind's set each row is one message, and its length is in Gemini's tokens."""
    served_window: int | None = None
    """What the user or the server says, in place of the advertised one."""
    epochs: int = 1
    wants_batches: bool = False
    reasoning_allowance: int | None = None

    @cached_property
    def window(self) -> int | None:
        return self.served_window or advertised_window(self.model) or (self.price.window if self.price else None)

    @property
    def is_batched(self) -> bool:
        return self.wants_batches and provider_facts(self.model).has_batches

    @cached_property
    def ratio(self) -> Range:
        """The model's count of a prompt's tokens, over ours."""
        least, most = token_ratio(self.model)
        spread = TOKENIZER_SPREAD if self.is_deepminds else 0
        return Range.between(least * (1 - spread), most * (1 + spread))

    @cached_property
    def reasoning(self) -> int:
        if self.reasoning_allowance is not None:
            return self.reasoning_allowance
        return REASONING_ALLOWANCE if may_reason(self.model) else 0

    def output(self, entry: Entry) -> Range:
        # A wrong needle may be half or twice as long as the right one.
        least, most = self.ratio.least * entry.answer_tokens / 2, self.ratio.most * entry.answer_tokens * 2
        return Range.between(least, most + self.reasoning)

    def fits(self, entry: Entry, ratio: float) -> bool:
        return entry.length * ratio <= (self.window or math.inf)

    def tokens(self, entries: list[Entry]) -> Usage:
        """By our count, if every repeat of a chat is read from the cache."""
        fresh = read = written = output = 0
        for entry, requests in self._chats(entries, ratio=1):
            if self._caching(entry, requests) is Caching.NONE:
                fresh += requests * entry.prompt_tokens
            else:
                written += entry.prompt_tokens
                read += (requests - 1) * entry.prompt_tokens
            output += requests * entry.answer_tokens
        return Usage(self.model, fresh=fresh, cache_read=read, cache_write=written, output=output)

    def cost(self, entries: list[Entry]) -> Range | None:
        if self.price is None:
            return None

        def total(price: Price, case: str, fit_ratio: float) -> float:
            return sum(self._chat_cost(price, *chat, case) for chat in self._chats(entries, fit_ratio))

        # The least leaves out each row that may not fit. The most pays for each that may, at the highest price.
        prices = [price for price in (self.price, self.price.earlier, self.price.peak) if price]
        return Range(
            least=total(self.price, "least", self.ratio.most),
            expected=total(self.price, "expected", self.ratio.expected),
            most=max(total(price, "most", self.ratio.least) for price in prices),
        )

    def _chats(self, entries: list[Entry], ratio: float) -> list[tuple[Entry, int]]:
        """A row of each chat that fits the window at this ratio, and how often that chat is sent."""
        fitting = [entry for entry in entries if self.fits(entry, ratio)]
        # Each needle count is a set of its own, and their chats may have the same names.
        chats = grouped(fitting, lambda entry: (entry.needles, entry.chat))
        return [(rows[-1], len(rows) * self.epochs) for rows in chats]

    def _caching(self, entry: Entry, requests: int) -> Caching:
        # A batch's requests run in any order, so its cache hits can't be counted on.
        if requests == 1 or self.is_batched:
            return Caching.NONE
        return caching_of(self.model, entry.prompt_tokens, self.is_deepminds)

    def _chat_cost(self, price: Price, entry: Entry, requests: int, case: str) -> float:
        """`case` is a field of `Range`."""
        prompt = round(min(entry.prompt_tokens * getattr(self.ratio, case), self.window or math.inf))
        reply = Usage(self.model, output=round(getattr(self.output(entry), case)), is_batched=self.is_batched)
        caching = self._caching(entry, requests)
        if caching is Caching.NONE:
            # Anywhere but at OpenAI itself, the option that prevents this may be refused.
            is_at_openai = has_explicit_mode(self.model) and not self.address
            is_written = case == "most" and writes_unasked(self.model) and not is_at_openai
            each = replace(reply, cache_write=prompt) if is_written else replace(reply, fresh=prompt)
            return requests * price.dollars(each)
        read = round(prompt * getattr(self._cached_share(caching, prompt), case))
        first = replace(reply, cache_write=prompt, cache_lasts_an_hour=caching is Caching.SURE_FOR_AN_HOUR)
        repeat = replace(reply, cache_read=read, cache_write=prompt - read)
        if caching is not Caching.LIKELY:  # its tail lies after the mark, and so isn't written
            repeat = replace(reply, cache_read=read, fresh=prompt - read)
        return price.dollars(first) + (requests - 1) * price.dollars(repeat)

    def _cached_share(self, caching: Caching, prompt: float) -> Range:
        """The share of a repeat that is read from the cache, in the cheapest, expected and costliest case."""
        surely = 0 if caching is Caching.LIKELY else max(0, 1 - UNCACHED_TAIL / prompt)
        return Range(1, max(0, 1 - UNCACHED_TAIL / 2 / prompt), surely)
