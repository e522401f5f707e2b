"""A script for `ModelServer` that counts, caches and bills as the providers document. It shares no code with `plan`."""

import random
import threading
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import tiktoken

from support.api_bodies import Failure, Reply

FRAMING_TOKENS, SLOW_TOKENS = 4, 300_000


class Lab(NamedTuple):
    rates: tuple
    """These are dollars for a million tokens of input, output, cache reads and cache writes."""
    higher_tier: tuple | None
    density: float
    needs_marks: bool
    window: int


LABS = {
    "openai/gpt-5.4": Lab((2.5, 15, 0.25, 2.5), (272_000, (5, 22.5, 0.5, 5)), 1, False, 922_000),
    "anthropic/claude-opus-5-5": Lab((4, 20, 0.2, 5), None, 1.55, True, 1_000_000),
    "google/gemini-3.1-pro-preview": Lab((2, 12, 0.2, 2), (200_000, (4, 18, 0.4, 4)), 1.07, False, 1_048_576),
}


@cache
def count(text):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


class Biller:
    def __init__(self, model):
        self.lab, self.dollars = LABS[model], 0
        self._cached, self._lock = set(), threading.Lock()

    def __call__(self, request):
        turns = request.body.get("messages") or request.body.get("input") or request.body["contents"]
        contents = [turn.get("content") or turn["parts"] for turn in turns]
        blocks = [block for each in contents for block in ([{"text": each}] if isinstance(each, str) else each)]
        ends = list(accumulate(round(count(block["text"]) * self.lab.density) + FRAMING_TOKENS for block in blocks))
        if ends[-1] > self.lab.window:
            return Failure(400, "prompt is too long")
        reasoning = round(random.Random(request.question[-200:]).lognormvariate(7, 0.4) + ends[-1] / 300)
        output = round(count(request.answer) * self.lab.density) + reasoning
        with self._lock:
            read, written, lifetime = self._use_cache(blocks, ends)
            self.dollars += self._price(ends[-1], output, read, written, lifetime) * (0.5 if request.is_batched else 1)
        return Reply(
            request.answer,
            prompt_tokens=ends[-1],
            cached_tokens=read,
            written_tokens=written,
            output_tokens=output,
            reasoning_tokens=reasoning,
        )

    def _use_cache(self, blocks, ends):
        prefixes = list(accumulate((block["text"] for block in blocks), lambda before, text: hash((before, text))))
        marked = [place for place, block in enumerate(blocks) if "cache_control" in block]
        lifetime = blocks[marked[-1]]["cache_control"].get("ttl") if marked else None
        places = marked if self.lab.needs_marks else range(len(blocks))
        read = max((ends[place] for place in places if prefixes[place] in self._cached), default=0)
        # So long a prompt outlasts a cache of five minutes.
        if not self.lab.needs_marks or ends[-1] < SLOW_TOKENS or lifetime == "1h":
            self._cached.update(prefixes[place] for place in places)
        return (read if read >= 1024 else 0), (ends[marked[-1]] - read if marked else 0), lifetime

    def _price(self, prompt, output, read, written, lifetime):
        threshold, higher = self.lab.higher_tier or (prompt, None)
        for_input, for_output, for_read, for_write = higher if prompt > threshold else self.lab.rates
        if lifetime == "1h":
            for_write = 2 * for_input
        return (
            (prompt - read - written) * for_input + output * for_output + read * for_read + written * for_write
        ) / 1e6
