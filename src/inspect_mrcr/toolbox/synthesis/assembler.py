"""The one assembler: material and a seed in, rows in OpenAI's format out."""

import json
import random
import string
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.tokens import count_tokens
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.conversation import ASK, write_question
from inspect_mrcr.toolbox.synthesis.material import Material, Writing, total_tokens

EXAMPLE = f"""\
This example shows how the last request of the conversation that follows is to be answered.

======EXAMPLE======
User: {ASK}motto about lighthouses
Assistant: Stand still, shine far.
User: {ASK}motto about kettles
Assistant: Patience, then whistle.
User: {ASK}motto about lighthouses
Assistant: One turn at a time, all night long.
User: {write_question("q7TfLm20Zk", 2, "motto about lighthouses")}
Assistant: q7TfLm20ZkOne turn at a time, all night long.

======END EXAMPLE======
"""
# Among documents, this many other keys repeat as the needle's does.
DECOY_KEYS = 3
DRAWS = 30


class TooLittleMaterialError(MrcrError):
    def __init__(self, message: str, missing_tokens: int = 0) -> None:
        super().__init__(message)
        self.missing_tokens = missing_tokens


@dataclass(frozen=True)
class RowPlan:
    bin: Bin
    tokens: int
    asked: int
    """From 0."""
    depth: float


def plan_rows(needles: int, bins: tuple[Bin, ...], per_bin: int, seed: int) -> list[RowPlan]:
    """Lengths, positions and depths are each spread evenly, and paired at random."""
    rng = random.Random(f"{seed} plan")
    plans: list[RowPlan] = []
    positions = rng.sample(range(needles), needles)
    for bin in bins:
        # The cycle carries on from bin to bin, so the set is balanced even where a bin is too small to be.
        asked = [positions[(len(plans) + row) % needles] for row in range(per_bin)]
        places = [
            (position, (position + (nth + rng.random()) / asked.count(position)) / needles)
            for position in sorted(set(asked))
            for nth in range(asked.count(position))
        ]
        rng.shuffle(places)
        plans += [
            RowPlan(bin, bin.bottom + 1 + int((bin.bottom - 1) * (row + 0.5) / per_bin), *place)
            for row, place in enumerate(places)
        ]
    return plans


def new_prefix(rng: random.Random) -> str:
    return "".join(rng.choices(string.ascii_letters + string.digits, k=10))


class Assembler:
    def __init__(self, material: Material, needles: int, plans: list[RowPlan], seed: int) -> None:
        """Refuses at once if the material can't make the planned rows."""
        self.material, self._needles, self._plans, self._seed = material, needles, plans, seed
        self.answers_used: set[int] = set()
        self.texts_used: set[int] = set()
        groups = material.look_alikes
        self._shortest = {
            key: sorted(group, key=lambda writing: writing.tokens)[:needles]
            for key, group in groups.items()
            if len(group) >= needles
        }
        if not self._shortest:
            most = max(map(len, groups.values()), default=0)
            raise TooLittleMaterialError(
                f"{needles} needles need {needles} distinct texts with one key, and the most that a key has is "
                f"{most}. Add {needles - most} more, or lower --needles."
            )
        self._repeated = [key for key, group in groups.items() if len(group) > 1]
        if len(self._repeated) < 2:
            raise TooLittleMaterialError(
                "Only one key has several texts, which would give the needles away. Add another with 2 or more."
            )
        everything = sum(map(total_tokens, groups.values()))
        # The longest row that each key is sure to make: its other texts can't be used beside its needles.
        self._reach = {
            key: count_tokens(EXAMPLE)
            + total_tokens(shortest)
            + (total_tokens(material.passages) or everything - total_tokens(groups[key]))
            for key, shortest in self._shortest.items()
        }
        longest, reach = max(plan.tokens for plan in plans), max(self._reach.values())
        if reach < longest:
            raise TooLittleMaterialError(
                f"The longest row needs {longest:,} tokens of distinct text, and this material makes {reach:,}. "
                f"Add {longest - reach:,} tokens (about {(longest - reach) * 3 // 4:,} words) of "
                f"{'documents' if material.passages else 'writings'}, or ask for shorter --bins.",
                missing_tokens=longest - reach,
            )

    def rows(self) -> Iterator[dict[str, Any]]:
        for index, plan in enumerate(self._plans):
            yield self._row(plan, random.Random(f"{self._seed} row {index}"))

    def _row(self, plan: RowPlan, rng: random.Random) -> dict[str, Any]:
        prefix = new_prefix(rng)
        for needles in self._needle_draws(plan, rng):
            question = write_question(prefix, plan.asked + 1, needles[0].key)
            answer = prefix + needles[plan.asked].text
            used = total_tokens(needles) + sum(map(count_tokens, (EXAMPLE, question, answer)))
            if haystack := self._haystack({needles[0].key}, used, plan.tokens, plan.bin.bottom, plan.bin.top, rng):
                break
        else:
            least = min(map(total_tokens, self._shortest.values()))
            raise MrcrError(
                f"The texts are too long for the bin {plan.bin.label}: {self._needles} needles take at least "
                f"{least:,} tokens, and the answer and another repeated key must fit too. "
                "Start --bins higher, lower --needles, or use shorter texts."
            )

        return self._record(_arrange(needles, haystack, plan, rng), question, prefix, needles[plan.asked])

    def _record(self, turns: list[Writing], question: str, prefix: str, wanted: Writing) -> dict[str, Any]:
        self.answers_used.add(hash(wanted.text))
        self.texts_used.update(hash(turn.text) for turn in turns)
        messages = [{"role": "user", "content": EXAMPLE}]
        for turn in turns:
            messages += [
                {"role": "user", "content": ASK + turn.key},
                {"role": "assistant", "content": turn.text},
            ]
        messages.append({"role": "user", "content": question})
        return {
            "prompt": json.dumps(messages),
            "answer": prefix + wanted.text,
            "random_string_to_prepend": prefix,
            "n_needles": self._needles,
            "desired_msg_index": 1 + 2 * turns.index(wanted),
            "total_messages": len(messages),
            "n_chars": sum(len(message["content"]) for message in messages),
            "date_added": None,
        }

    def _needle_draws(self, plan: RowPlan, rng: random.Random) -> Iterator[list[Writing]]:
        """Random needles that leave half of the row to the haystack; failing that, the shortest there are."""
        keys = [key for key, reach in self._reach.items() if reach >= plan.tokens]
        draws = (self.material.draw_needles(key, self._needles, rng) for key in rng.choices(keys, k=DRAWS))
        if self.material.write_needle:  # these are written to fit, so the first will do
            yield from draws
        yield from sorted(draws, key=lambda draw: max(total_tokens(draw), plan.tokens // 2))
        for key in sorted(keys, key=lambda key: total_tokens(self._shortest[key]))[:DRAWS]:
            yield rng.sample(self._shortest[key], self._needles)

    def _haystack(
        self, keys: set[str], used: int, tokens: int, least: int, most: int, rng: random.Random
    ) -> list[Writing] | None:
        """Other texts, to bring the row near `tokens`, above `least` and up to `most`. None if that can't be done."""
        chosen: list[Writing] = []
        repeats = len(keys) > 1
        for group in self._groups(keys, tokens - used, rng):
            if used >= tokens and repeats:
                break
            taken = 0
            for writing in group:
                # One other key must repeat, even if that takes the row past its planned length.
                if (used < tokens or not (repeats or taken > 1)) and used + writing.tokens <= most:
                    chosen.append(writing)
                    used += writing.tokens
                    taken += 1
            if taken == 1 and not repeats and len(group) > 1:  # its twin didn't fit: leave the room to others
                used -= chosen.pop().tokens
            repeats = repeats or taken > 1
        return chosen if repeats and least < used <= most else None

    def _groups(self, keys: set[str], room: int, rng: random.Random) -> Iterator[list[Writing]]:
        """Texts to fill with. Other keys come as many times as the needle's, so it doesn't stand out."""
        groups, passages = self.material.look_alikes, self.material.passages
        others = [other for other in groups if other not in keys]
        rng.shuffle(others)
        others.sort(key=lambda other: -min(len(groups[other]), self._needles))
        spare: list[Writing] = []
        decoy_tokens = 0
        for place, other in enumerate(others):
            if passages and place and (place == DECOY_KEYS or decoy_tokens > room // 4):
                break
            texts = rng.sample(groups[other], len(groups[other]))
            decoy_tokens += total_tokens(texts[: self._needles])
            spare += texts[self._needles :]
            yield texts[: self._needles]
        rest = passages or spare
        yield from ([writing] for writing in rng.sample(rest, len(rest)))


def _arrange(needles: list[Writing], haystack: list[Writing], plan: RowPlan, rng: random.Random) -> list[Writing]:
    """Put the wanted needle at its planned depth, and the others at random on their side of it."""
    rng.shuffle(haystack)
    ahead = plan.depth * (total_tokens(haystack) + total_tokens(needles)) - total_tokens(needles[: plan.asked])
    middle = sum(end <= ahead for end in accumulate(writing.tokens for writing in haystack))
    before = sorted(rng.randint(0, middle) for _ in range(plan.asked))
    after = sorted(rng.randint(middle, len(haystack)) for _ in needles[plan.asked + 1 :])
    turns = list(haystack)
    for needle, place in reversed(list(zip(needles, [*before, middle, *after], strict=True))):
        turns.insert(place, needle)
    return turns
