"""What some rows would take of one model, in tokens and dollars. Runs, plans and resumes all ask this."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.providers import model_facts
from inspect_mrcr.providers.prices import Price
from inspect_mrcr.providers.table import provider_facts, provider_of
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
        listed = self.price.window if self.price else None
        return self.served_window or model_facts.advertised_window(self.model) or listed

    @property
    def is_batched(self) -> bool:
        facts = provider_facts(self.model)
        return self.wants_batches and facts.has_batches and not facts.refuses_batches

    @cached_property
    def ratio(self) -> Range:
        """The model's count of a prompt's tokens, over ours."""
        least, most = model_facts.token_ratio(self.model)
        spread = TOKENIZER_SPREAD if self.is_deepminds else 0
        return Range.between(least * (1 - spread), most * (1 + spread))

    @cached_property
    def reasoning(self) -> int:
        if self.reasoning_allowance is not None:
            return self.reasoning_allowance
        return REASONING_ALLOWANCE if model_facts.may_reason(self.model) else 0

    @cached_property
    def caches_repeats(self) -> bool:
        """A batch's requests run in any order. Inspect marks Bedrock's cache only between messages."""
        provider = provider_of(self.model)
        has_no_cache = provider in ("grok", "meta", "hf") or (provider == "bedrock" and self.is_deepminds)
        return not (self.is_batched or has_no_cache)

    def output(self, entry: Entry) -> Range:
        # A wrong needle may be half or twice as long as the right one.
        least, most = self.ratio.least * entry.answer_tokens / 2, self.ratio.most * entry.answer_tokens * 2
        return Range.between(least, most + self.reasoning)

    def cached_share(self, entry: Entry) -> Range:
        """The share of a repeat that is read from the cache, in the cheapest, expected and costliest case."""
        tail = min(1, UNCACHED_TAIL / entry.prompt_tokens)
        return Range(1, 1 - tail / 2, 1 - tail if model_facts.promises_hits(self.model, entry.prompt_tokens) else 0)

    def fits(self, entry: Entry, ratio: float) -> bool:
        return entry.length * ratio <= (self.window or math.inf)

    def chats(self, entries: list[Entry], ratio: float) -> list[tuple[Entry, int]]:
        """A row of each chat that fits the window at this ratio, and how often that chat is sent."""
        fitting = [entry for entry in entries if self.fits(entry, ratio)]
        # Each needle count is a set of its own, and their chats may have the same names.
        chats = grouped(fitting, lambda entry: (entry.needles, entry.chat))
        return [(rows[-1], len(rows) * self.epochs) for rows in chats]

    def tokens(self, entries: list[Entry]) -> Usage:
        """The prompts', by our count, if every repeat of a chat is read from the cache."""
        chats = self.chats(entries, ratio=1)
        cached = [(entry, requests) for entry, requests in chats if requests > 1 and self.caches_repeats]
        total = sum(requests * entry.prompt_tokens for entry, requests in chats)
        written = sum(entry.prompt_tokens for entry, _ in cached)
        read = sum((requests - 1) * entry.prompt_tokens for entry, requests in cached)
        return Usage(self.model, fresh=total - written - read, cache_read=read, cache_write=written)

    def cost(self, entries: list[Entry]) -> Range | None:
        if not self.price:
            return None

        def total(price: Price, case: str, fit_ratio: float) -> float:
            return sum(self._chat_cost(price, *chat, case) for chat in self.chats(entries, fit_ratio))

        # The least leaves out each row that may not fit. The most pays for each that may, at the dearest hour.
        return Range(
            least=total(self.price, "least", self.ratio.most),
            expected=total(self.price, "expected", self.ratio.expected),
            most=total(self.price.peak or self.price, "most", self.ratio.least),
        )

    def _chat_cost(self, price: Price, entry: Entry, requests: int, case: str) -> float:
        """`case` is a field of `Range`."""
        prompt = round(min(entry.prompt_tokens * getattr(self.ratio, case), self.window or math.inf))
        reply = Usage(self.model, output=round(getattr(self.output(entry), case)), is_batched=self.is_batched)
        if requests == 1 or not self.caches_repeats:
            # Anywhere but at OpenAI itself, the option that prevents a write may be refused.
            is_at_openai = model_facts.has_explicit_mode(self.model) and not self.address
            is_written = case == "most" and model_facts.writes_unasked(self.model) and not is_at_openai
            each = replace(reply, cache_write=prompt) if is_written else replace(reply, fresh=prompt)
            return requests * price.dollars(each)
        lasts_an_hour = model_facts.needs_an_hours_cache(self.model, entry.prompt_tokens)
        first = replace(reply, cache_write=prompt, cache_lasts_an_hour=lasts_an_hour)
        read = round(prompt * getattr(self.cached_share(entry), case))
        repeat = replace(reply, cache_read=read, fresh=prompt - read) if read else replace(reply, cache_write=prompt)
        return price.dollars(first) + (requests - 1) * price.dollars(repeat)
