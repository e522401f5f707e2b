"""Whether a text ends in a loop."""

import math
import re
import zlib

LEAST_REPEATS, LEAST_LENGTH, LONGEST_PIECE = 4, 400, 8000
# Prose compresses to about a third of its size, and a loop to less than this, even if it counts as it goes.
LOOP_SHARE = 0.1


def final_loop(text: str, least_repeats: int = LEAST_REPEATS, least_length: int = LEAST_LENGTH) -> str | None:
    """The end of the text, if that is one piece over and over. All whitespace counts as the same.

    Only exact repeats count, since a model may well reason through a list.
    """
    tail = re.sub(r"\s", " ", text[-LONGEST_PIECE * least_repeats :])
    for size in range(1, len(tail) // least_repeats + 1):
        repeats = max(least_repeats, math.ceil(least_length / size))
        if tail.endswith(tail[-size:] * repeats):
            return text[-size * repeats :]
    return None


def is_going_nowhere(text: str) -> bool:
    """Whether its end repeats itself, exactly or nearly, so that more room would bring only more of the same."""
    tail = text[-LONGEST_PIECE:].encode(errors="replace")
    return len(zlib.compress(tail)) < LOOP_SHARE * len(tail) or bool(final_loop(text))
