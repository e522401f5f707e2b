"""Which turn of a conversation a reply is a copy of, however imperfect.

The official ratio can't tell: with `autojunk`, straightening a gold's quotes can drop it to 0.04.
Texts are compared here by their runs of three words, without case, spacing or punctuation.
"""

import re
from collections import Counter
from collections.abc import Sequence

from inspect_mrcr.rules.conversation import Conversation, Turn

# Two of the real golds in one format share at most 0.31 of their runs (formal letters' boilerplate).
COPY_SHARE = 0.4
# A fragment must be at least this many runs long to count, and mostly from its source.
FRAGMENT_RUNS, FRAGMENT_SHARE = 8, 0.6
# A wrong needle usually scores about 0.05. Above this, the ratio no longer tells it from the right one.
NEAR_IDENTICAL = 0.7
PROBES, SHORTLIST = 12, 8

# Scripts that put no spaces between words count each character as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_PHRASE = re.compile(rf"[{_UNSPACED}]{{6}}|\w{{1,40}}(?: \w{{1,40}}){{2}}")

Runs = Counter[tuple[str, ...]]


def find_original(text: str, conversation: Conversation) -> Turn | None:
    """The turn that `text` copies, or None if it copies none or can't be told between several."""
    # Of identical turns the wanted one wins, then the other needles.
    needles = sorted(conversation.needles, key=lambda turn: turn != conversation.wanted)
    for turn in (*needles, *conversation.turns):
        if turn.text == text:
            return turn

    candidates: dict[str, Turn] = {}
    for turn in (*needles, *_shortlist(text, conversation.turns)):
        candidates.setdefault(turn.text, turn)
    copied = _runs(_words(text))
    originals = {turn: _runs(_words(turn.text)) for turn in candidates.values()}
    closest = _closest(copied, {turn: runs for turn, runs in originals.items() if _is_copy(copied, runs)})
    if len(closest) > 1:  # the same words: let case, spacing and punctuation decide
        closest = _closest(_runs(text), {turn: _runs(turn.text) for turn in closest})
    return closest[0] if len(closest) == 1 else None


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _runs(items: Sequence[str]) -> Runs:
    if len(items) < 3:
        return Counter([tuple(items)] if items else [])
    return Counter(zip(items, items[1:], items[2:], strict=False))


def _is_copy(copied: Runs, original: Runs) -> bool:
    shared = len(copied.keys() & original.keys())
    return (shared > 0 and shared >= COPY_SHARE * len(original)) or (
        shared >= max(FRAGMENT_RUNS, FRAGMENT_SHARE * len(copied))
    )


def _closest(copied: Runs, originals: dict[Turn, Runs]) -> list[Turn]:
    """The turns that share the most with the copy. Of several such, those with the least text besides."""
    fit = {turn: ((runs & copied).total(), -runs.total()) for turn, runs in originals.items()}
    best = max(fit.values(), default=None)
    return [turn for turn in fit if fit[turn] == best]


def _shortlist(text: str, turns: list[Turn]) -> list[Turn]:
    """The few turns that hold the most of some phrases from the text. Searching is far quicker than a diff."""
    phrases = list(dict.fromkeys(_PHRASE.findall(text)))
    probes = phrases[:: max(1, -(-len(phrases) // PROBES))]
    votes: dict[Turn, int] = {}
    for probe in probes[::2]:  # each is a search of the whole conversation, so the others only vote
        votes |= {turn: sum(other in turn.text for other in probes) for turn in turns if probe in turn.text}
        if max(votes.values(), default=0) > 0.75 * len(probes):
            break
    return sorted(votes, key=lambda turn: -votes[turn])[:SHORTLIST]
