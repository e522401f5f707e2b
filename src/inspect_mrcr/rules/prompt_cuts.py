"""Whether a server dropped part of a prompt, going by the tokens that it says it counted."""

from collections import defaultdict
from collections.abc import Iterable

# Tokenizers differ, so a count is short only if it is below this share of ours.
SHARE_OF_OUR_COUNT = 0.8
# A row fits for certain if it would still fit with this many tokens for each of ours.
MOST_TOKENS_FOR_OURS = 1.15
# No window is this small. Such a count is a gateway's placeholder, or what a cache left to compute of a chat.
PLACEHOLDER, LEFT_BY_A_CACHE = 2000, 3000


def was_cut(counted: int, sent: float, examples: float, may_be_cached: bool, window: int | None) -> bool:
    """The first three are tokens: by the server's count, by ours, and those of the worked examples.

    Every row starts with the same examples, so a server may have them in its cache, and some don't count those.
    `may_be_cached` says that the rest of the chat may be there too.
    """
    if counted >= sent or counted < (LEFT_BY_A_CACHE if may_be_cached else PLACEHOLDER):
        return False
    if window and MOST_TOKENS_FOR_OURS * sent <= window:
        return False
    if window and 0.97 * window <= counted <= window < sent:
        return True
    return counted < SHARE_OF_OUR_COUNT * (sent - examples)


def counts_at_a_ceiling(prompts: Iterable[tuple[int, int]]) -> set[int]:
    """The short counts that prompts of clearly different sizes got. Each pair is the server's count, and then ours."""
    sizes: dict[int, list[int]] = defaultdict(list)
    for counted, sent in prompts:
        if LEFT_BY_A_CACHE <= counted < sent:
            sizes[counted].append(sent)
    return {counted for counted, sent in sizes.items() if max(sent) > 1.1 * min(sent)}
