"""Chats that are each asked several questions, so that a server reads each chat once."""

import random
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.data.tokens import count_tokens
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.conversation import write_question
from inspect_mrcr.toolbox.synthesis.assembler import EXAMPLE, Assembler, RowPlan, TooLittleMaterialError, new_prefix
from inspect_mrcr.toolbox.synthesis.material import Material, Writing, total_tokens

# The needles leave at least this share of a chat to other texts, unless the questions need more of it.
HAYSTACK_SHARE = 0.3


def fewest_groups(questions: int, needles: int) -> int:
    """How many groups of look-alikes a chat needs, since no two of its questions ask for the same text."""
    return -(-questions // needles)


class SharedChatAssembler(Assembler):
    def __init__(self, material: Material, needles: int, plans: list[RowPlan], seed: int, questions: int) -> None:
        super().__init__(material, needles, plans, seed)
        self._questions = questions
        if (groups := fewest_groups(questions, needles)) > len(self._shortest):
            raise TooLittleMaterialError(
                f"{questions} questions a chat need {groups} keys with {needles} distinct texts each, and there are "
                f"{len(self._shortest)}. Add more, or lower --questions-per-chat."
            )

    def rows(self) -> Iterator[dict[str, Any]]:
        for bin, plans in groupby(self._plans, lambda plan: plan.bin):
            chats = self._chats(list(plans))
            for number, questions in enumerate(chats):
                tokens = bin.bottom + 1 + int((bin.bottom - 1) * (number + 0.5) / len(chats))
                yield from self._chat_rows(questions, bin, tokens, random.Random(f"{self._seed} {bin.top} {number}"))

    def _chats(self, plans: list[RowPlan]) -> list[list[RowPlan]]:
        """A bin's planned positions and depths, dealt so that each chat gets every position about as often."""
        piles = sorted(grouped(plans, lambda plan: plan.asked), key=len, reverse=True)
        cycle = [pile[turn] for turn in range(len(piles[0])) for pile in piles if turn < len(pile)]
        return [cycle[start : start + self._questions] for start in range(0, len(cycle), self._questions)]

    def _chat_rows(self, plans: list[RowPlan], bin: Bin, tokens: int, rng: random.Random) -> Iterator[dict[str, Any]]:
        plans = sorted(plans, key=lambda plan: plan.asked)
        prefixes = [new_prefix(rng) for _ in plans]
        for groups in self._group_draws(len(plans), tokens, rng):
            # Dealt in order of position, so that no group is asked for one twice.
            asked = [groups[turn % len(groups)][plan.asked] for turn, plan in enumerate(plans)]
            questions = [
                write_question(p, plan.asked + 1, w.key) for p, plan, w in zip(prefixes, plans, asked, strict=True)
            ]
            endings = [
                count_tokens(q) + count_tokens(p + w.text) for q, p, w in zip(questions, prefixes, asked, strict=True)
            ]
            used = count_tokens(EXAMPLE) + sum(map(total_tokens, groups)) + max(endings)
            # The row with the shortest answer must still be in the bin.
            least = bin.bottom + max(endings) - min(endings)
            keys = {group[0].key for group in groups}
            haystack = self._haystack(keys, used, max(tokens, least + 1), least, bin.top, rng)
            if haystack is not None:
                break
        else:
            raise MrcrError(
                f"The texts don't fit the bin {bin.label} with {len(plans)} questions a chat. Start --bins higher, "
                "lower --questions-per-chat or --needles, or give more and shorter texts."
            )
        depths = {writing: plan.depth for writing, plan in zip(asked, plans, strict=True)}
        turns = _arrange(groups, depths, haystack, rng)
        for prefix, question, wanted in zip(prefixes, questions, asked, strict=True):
            yield self._record(turns, question, prefix, wanted)

    def _group_draws(self, questions: int, tokens: int, rng: random.Random) -> Iterator[list[list[Writing]]]:
        """A key for each question if there is room, then fewer, and last the shortest texts there are."""
        fewest, keys = fewest_groups(questions, self._needles), list(self._shortest)
        drawn = [
            self.material.draw_needles(key, self._needles, rng) for key in rng.sample(keys, min(questions, len(keys)))
        ]
        for count in range(len(drawn), fewest - 1, -1):
            if count == fewest or sum(map(total_tokens, drawn[:count])) <= (1 - HAYSTACK_SHARE) * tokens:
                yield drawn[:count]
        yield [rng.sample(group, self._needles) for group in sorted(self._shortest.values(), key=total_tokens)[:fewest]]


def _arrange(
    groups: list[list[Writing]], depths: dict[Writing, float], haystack: list[Writing], rng: random.Random
) -> list[Writing]:
    """Put each wanted needle near its planned depth, and the rest of its group at random between, in order."""
    places: list[tuple[float, Writing]] = []
    for group in groups:
        anchors = [(-1, 0.0), *((n, depths[w]) for n, w in enumerate(group) if w in depths), (len(group), 1.0)]
        for (first, start), (last, end) in pairwise(anchors):
            between = sorted(rng.uniform(start, end) for _ in range(last - first - 1))
            places += zip([*between, end], group[first + 1 : last + 1], strict=False)
    # The haystack is spread evenly, so a text's rank by these numbers is close to its depth.
    rng.shuffle(haystack)
    places += [((n + 0.5) / len(haystack), writing) for n, writing in enumerate(haystack)]
    return [writing for _, writing in sorted(places, key=lambda place: place[0])]
