"""The texts that conversations are assembled from."""

import hashlib
import json
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from inspect_mrcr.data.tokens import count_tokens
from inspect_mrcr.rules.conversation import ASK


class Writing(NamedTuple):
    key: str
    text: str
    tokens: int
    """Of the ask and the text together."""

    @classmethod
    def of(cls, key: str, text: str) -> "Writing":
        return cls(key, text, count_tokens(ASK + key) + count_tokens(text))


@dataclass
class Material:
    look_alikes: dict[str, list[Writing]]
    """By key. Needles, and the repeated keys that hide them, come from these."""
    passages: list[Writing] = field(default_factory=list)
    """The haystack, if there are any."""
    write_needle: Callable[[str, random.Random], str] | None = None
    """A writer that gives each chat needles of its own."""

    def draw_needles(self, key: str, count: int, rng: random.Random) -> list[Writing]:
        if not self.write_needle:
            return rng.sample(self.look_alikes[key], count)
        texts: dict[str, None] = {}
        while len(texts) < count:
            texts[self.write_needle(key, rng)] = None
        return [Writing.of(key, text) for text in texts]

    @classmethod
    def of(cls, writings: Iterable[tuple[str, str]], passages: Iterable[tuple[str, str]] = ()) -> "Material":
        """Keep the first of any texts that differ only in their spacing."""
        seen: set[bytes] = set()

        def distinct(pairs: Iterable[tuple[str, str]]) -> Iterable[Writing]:
            for key, text in pairs:
                if (mark := fingerprint(text)) not in seen:
                    seen.add(mark)
                    yield Writing.of(key, text)

        material = cls({})
        for writing in distinct(writings):
            material.look_alikes.setdefault(writing.key, []).append(writing)
        material.passages = [passage for passage in distinct(passages) if passage.key not in material.look_alikes]
        return material

    @property
    def sha256(self) -> str:
        """Of the texts, so that it doesn't depend on how or where their files were saved."""
        digest = hashlib.sha256()
        for group in (*self.look_alikes.values(), self.passages):
            for writing in group:
                digest.update(json.dumps(writing[:2]).encode())
        return digest.hexdigest()


def fingerprint(text: str) -> bytes:
    return hashlib.sha256(" ".join(text.split()).encode(errors="surrogatepass")).digest()


def total_tokens(writings: Iterable[Writing]) -> int:
    return sum(writing.tokens for writing in writings)
