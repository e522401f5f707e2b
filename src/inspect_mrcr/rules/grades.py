"""The official grades. Each can be checked against its authors' script line by line."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher


def after_last_prefix(reply: str, prefix: str) -> str:
    """The text after the last prefix, or the whole reply if it has none."""
    return reply.rpartition(prefix)[2]


def _openai_ratio(text: str, gold: str) -> float:
    # The order matters, `autojunk` stays on, and nothing is stripped.
    return SequenceMatcher(None, text, gold).ratio()


def openai_grade(reply: str, answer: str, prefix: str) -> float:
    if not reply.startswith(prefix):
        return 0.0
    return _openai_ratio(reply.removeprefix(prefix), answer.removeprefix(prefix))


def _deepmind_ratio(text: str, gold: str) -> float:
    # The reverse of OpenAI's order.
    return SequenceMatcher(None, gold.strip(), text.strip()).ratio()


def deepmind_grade(reply: str, answer: str, prefix: str) -> float:
    """What DeepMind's code does: the prefix may stand anywhere in the reply."""
    if prefix not in reply:
        return 0.0
    return _deepmind_ratio(after_last_prefix(reply, prefix), answer.strip().removeprefix(prefix))


def exact_match(reply: str, answer: str) -> bool:
    return reply.strip() == answer.strip()


@dataclass(frozen=True)
class Grade:
    official: Callable[[str, str, str], float]
    ratio: Callable[[str, str], float]
    opens_with_prefix: Callable[[str, str], bool]
    has_strict_reading: bool = False
    """Its authors say that a reply must start with the prefix, but their code doesn't check that."""

    def ungated(self, reply: str, answer: str, prefix: str) -> float:
        return self.ratio(after_last_prefix(reply, prefix), answer.removeprefix(prefix))


GRADES = {
    "openai": Grade(openai_grade, _openai_ratio, str.startswith),
    "deepmind": Grade(
        deepmind_grade,
        _deepmind_ratio,
        lambda reply, prefix: reply.lstrip().startswith(prefix),
        has_strict_reading=True,
    ),
}
