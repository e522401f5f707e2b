"""Token counts by OpenAI's rule for its bins: `o200k_base`, content only, special tokens as plain text."""

import re
from functools import cache
from typing import TYPE_CHECKING

from inspect_mrcr._util.errors import MrcrError

if TYPE_CHECKING:
    import tiktoken

MAX_BLANK_RUN = 500_000


@cache
def _encoding() -> "tiktoken.Encoding":
    import tiktoken

    try:
        return tiktoken.get_encoding("o200k_base")
    except (OSError, ValueError) as error:
        raise MrcrError(
            f"Could not load tiktoken's o200k_base vocabulary ({type(error).__name__}), which sorts rows into "
            "bins. Set TIKTOKEN_CACHE_DIR to a folder that holds it, or run `mrcr prepare --to DIR` on a "
            "machine with a network and pass data=DIR here. data=demo needs neither."
        ) from error


def count_tokens(text: str) -> int:
    if len(text) > MAX_BLANK_RUN and any(len(run) > MAX_BLANK_RUN for run in re.findall(r"\s{100,}", text)):
        raise MrcrError(
            f"The text that starts {text.strip()[:40]!r} has over {MAX_BLANK_RUN:,} whitespace characters in a row, "
            "which tiktoken can't count. Shorten that run."
        )
    return len(_encoding().encode_ordinary(text))
