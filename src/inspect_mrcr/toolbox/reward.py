"""One reply's official score. It imports nothing of Inspect, so a training loop needn't load that."""

from typing import Literal

from inspect_mrcr.options.values import parse_choice
from inspect_mrcr.rules.grades import GRADES


def grade(reply: str, answer: str, prefix: str, *, protocol: Literal["openai", "deepmind"] = "openai") -> float:
    """The official score, from 0 to 1. It loads no data, so it can serve as a reward.

    Args:
        reply: The model's text, unstripped.
        answer: The row's right answer, prefix included.
        prefix: The row's `random_string_to_prepend`.
        protocol: `deepmind` for the grade of DeepMind's set.
    """
    return GRADES[parse_choice("protocol", protocol, GRADES)].official(reply, answer, prefix)
