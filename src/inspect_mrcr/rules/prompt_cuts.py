"""Whether a server dropped part of a prompt, judged by the tokens that it says it counted.

A count may be short for other reasons. A denser tokenizer shortens every count by the same share, a cache shortens
those of a chat that was sent before, and a solver may send a text of another kind. Only a window stops the counts of
prompts of different sizes at one number.
"""

from dataclasses import dataclass
from enum import StrEnum
from statistics import median

# A count below this share of ours is suspect, since most tokenizers are within a tenth of ours.
SHARE_OF_OUR_COUNT = 0.8
# Once other prompts have shown how this server counts, a count below this share of their estimate is suspect.
SHARE_OF_ITS_USUAL_COUNT = 0.89
DENSEST_TOKENIZER = 0.5
# A prompt or a count is clearly smaller than another if it is at most this share of it.
SMALLER = 0.8
# A shorter request, such as a solver's aside, is no guide: too much of its count is the chat template's.
LEAST_TOKENS = 1000
# A count below this is no proof of a cut. It is more likely what a cache left over, or a gateway's placeholder.
LEAST_CLEAR_CUT = 2000


class Cut(StrEnum):
    NONE = "none"
    DOUBTFUL = "doubtful"  # the row keeps its score, and is marked
    CLEAR = "clear"  # the row is an overflow


@dataclass(frozen=True)
class PromptSize:
    characters: int
    tokens: float
    """By our count."""
    counted: int
    """The tokens by the server's count."""
    chat: str = ""
    """The name of its chat. Prompts with the same name differ only in their question."""
    is_the_row: bool = True
    """False if a solver made the prompt much longer or shorter than the row, so that `tokens` is a guess."""

    @classmethod
    def of_request(
        cls, characters: int, row_characters: int, row_tokens: int, counted: int, chat: str = ""
    ) -> "PromptSize":
        share = characters / max(1, row_characters)
        if 0.9 <= share <= 1.1:
            return cls(characters, row_tokens * share, counted, chat)
        return cls(characters, row_tokens * share, counted, f"{chat} as {characters}", is_the_row=False)

    def is_shorter_than(self, other: "PromptSize") -> bool:
        return self.characters <= SMALLER * other.characters and self.tokens <= SMALLER * other.tokens


class PromptCounts:
    """How one run's server has counted prompts."""

    def __init__(self) -> None:
        self._by_chat: dict[str, PromptSize] = {}
        """The highest count of each, since some servers don't count what they read from their cache."""

    def add(self, prompt: PromptSize) -> None:
        is_typical = min(prompt.tokens, prompt.counted) >= LEAST_TOKENS
        if is_typical and prompt.counted >= self._highest_for(prompt):
            self._by_chat[prompt.chat] = prompt

    def usual_count(self, prompt: PromptSize) -> float | None:
        """What the server would count for all of this prompt, going by shorter ones or else by higher counts."""
        counted = self._highest_for(prompt)
        others = [other for other in self._by_chat.values() if other.is_shorter_than(prompt)]
        others = others or [other for other in self._by_chat.values() if counted <= SMALLER * other.counted]
        if not others:
            return None
        # The lower of two estimates, so that text of an unusual kind raises no alarm.
        usual = min(
            prompt.characters * median(other.counted / other.characters for other in others),
            prompt.tokens * median(other.counted / other.tokens for other in others),
        )
        return max(usual, DENSEST_TOKENIZER * prompt.tokens)

    def judge(self, prompt: PromptSize, usual: float | None, window: int | None = None) -> Cut:
        """`window` is the one that the server says it has."""
        counted = self._highest_for(prompt)
        expected = usual or prompt.tokens
        if counted >= (SHARE_OF_ITS_USUAL_COUNT if usual else SHARE_OF_OUR_COUNT) * expected:
            # A small cut is within the noise of the estimate, but stops at the very count of the larger ones.
            is_suspect = counted < expected and self._has_plateau(prompt, within=0.005)
            return Cut.DOUBTFUL if is_suspect else Cut.NONE

        # A server that drops whole messages stops a little short of its window, and not always at the same place.
        has_plateau = self._has_plateau(prompt, within=0.05)
        if not (has_plateau or prompt.is_the_row):
            return Cut.NONE
        highest = max([window or 0, *(other.counted for other in self._by_chat.values())])
        if counted < LEAST_CLEAR_CUT or counted < SHARE_OF_ITS_USUAL_COUNT * highest:
            return Cut.DOUBTFUL  # no window explains it
        signs = [usual is not None, _is_a_round_window(counted), counted < expected / 2]
        return Cut.CLEAR if has_plateau or sum(signs) >= 2 else Cut.DOUBTFUL

    def _highest_for(self, prompt: PromptSize) -> int:
        return max(prompt.counted, self._by_chat.get(prompt.chat, prompt).counted)

    def _has_plateau(self, prompt: PromptSize, within: float) -> bool:
        """Whether a prompt of a clearly different size got the same count."""
        counted = self._highest_for(prompt)
        alike = [other for other in self._by_chat.values() if abs(other.counted - counted) <= within * counted]
        return any(other.is_shorter_than(prompt) or prompt.is_shorter_than(other) for other in alike)


def _is_a_round_window(counted: int) -> bool:
    """A power of two, or just short of one."""
    return counted >= 0.97 * (1 << (counted - 1).bit_length())


def in_view_of_copy(cut: Cut, copied_from: float, kept: float) -> Cut:
    """A reply that is an exact copy of a needle shows that the model saw that part of the prompt.

    `copied_from` is the share of the prompt that comes before the needle, and `kept` the share that was counted.
    """
    if copied_from >= 1 - kept:  # the end, which a cut keeps
        return cut
    if copied_from < kept and cut is Cut.CLEAR:  # the start, which some cuts keep too
        return Cut.DOUBTFUL
    return Cut.NONE
