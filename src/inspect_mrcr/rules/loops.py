"""Whether a text ends in a loop. Only exact repeats count, since a model may well reason through a list."""

import math
import re

LEAST_REPEATS, LEAST_LENGTH, LONGEST_PIECE = 4, 400, 8000


def final_loop(text: str, least_repeats: int = LEAST_REPEATS, least_length: int = LEAST_LENGTH) -> str | None:
    """The end of the text, if that is one piece over and over. All whitespace counts as the same."""
    tail = re.sub(r"\s", " ", text[-LONGEST_PIECE * least_repeats :])
    for size in range(1, len(tail) // least_repeats + 1):
        repeats = max(least_repeats, math.ceil(least_length / size))
        if tail.endswith(tail[-size:] * repeats):
            return text[-size * repeats :]
    return None
