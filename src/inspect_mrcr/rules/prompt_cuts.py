"""Whether a server dropped part of a prompt, judged by the tokens that it says it counted."""

from dataclasses import dataclass
from statistics import median

# Tokenizers differ by about a tenth, so a server that counts a fifth fewer has dropped text.
SHARE_OF_OUR_COUNT = 0.8
# Once shorter prompts have shown how this server counts, only the texts differ.
SHARE_OF_ITS_USUAL_COUNT = 0.89
SHORTER = 0.8


@dataclass(frozen=True)
class PromptSize:
    characters: int
    tokens: float
    """By the bins' count."""
    counted: int
    """By the server."""


def tokens_of_part(characters: int, row_characters: int, row_tokens: int) -> float:
    """A solver may send more or less than the row, so its tokens are taken in proportion."""
    return row_tokens * characters / max(1, row_characters)


def usual_count(prompt: PromptSize, uncut: list[PromptSize]) -> float | None:
    """What the server would count for this prompt, going by the shorter ones that it has answered."""
    shorter = [other for other in uncut if other.characters <= SHORTER * prompt.characters]
    if not shorter:
        return None
    # The lower of two estimates, so that text of an unusual kind raises no alarm.
    return min(
        prompt.characters * median(other.counted / other.characters for other in shorter),
        prompt.tokens * median(other.counted / other.tokens for other in shorter),
    )


def prompt_was_cut(prompt: PromptSize, usual: float | None, copied_from: float | None) -> bool | None:
    """`copied_from` is the share of the prompt that comes before a needle of which the reply is an exact copy."""
    if not prompt.counted:
        return None
    if usual and prompt.counted < SHARE_OF_ITS_USUAL_COUNT * usual:
        missing = 1 - prompt.counted / usual
    elif prompt.counted < SHARE_OF_OUR_COUNT * prompt.tokens:
        missing = 1 - prompt.counted / prompt.tokens
    else:
        return False
    # The model has seen text that a cut would have dropped.
    return copied_from is None or copied_from >= missing
