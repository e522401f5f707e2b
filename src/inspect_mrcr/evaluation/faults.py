"""What a server's error means, and what cures it. Wordings drift, so kinds of message are matched."""

import re
from dataclasses import dataclass

# A server may echo the request, which must neither be matched nor reach a summary.
QUOTED_LENGTH = 450


@dataclass(frozen=True)
class Kind:
    name: str
    cure: str = ""
    pattern: str = "(?!)"
    statuses: tuple[int, ...] = ()
    attempts: int | None = None
    """After this many, more retries would only waste time or money."""
    hits_every_row: bool = False
    depends_on_length: bool = False


_TOO_MUCH = r"(?:exceed|too (?:long|large|big|many)|(?:longer|larger|greater|more) than|overflow|(?:not|n't) fit)"
_WINDOW = r"(?:context[ _-]?(?:length|window|size|limit)|max(?:imum)?[ _](?:model|prompt|input|seq\w*)[ _]len|n_ctx)"
OVERFLOW = Kind(
    "Context overflow",
    pattern="|".join(
        [
            rf"{_TOO_MUCH}.{{0,100}}(?:{_WINDOW}|(?:model'?s?|max\w*|available) context)",
            rf"{_WINDOW}.{{0,100}}(?:{_TOO_MUCH}|however|but (?:the|your?)\b|only \d)",
            r"\b(?:prompt|input|conversation|content)s?\b.{0,40}too (?:long|many tokens)",
            rf"\b(?:prompt|input|message)s?\b.{{0,60}}{_TOO_MUCH}.{{0,60}}(?:tokens?|max\w* (?:allowed )?length)",
            rf"\b(?:prompt|input)[ _](?:tokens?|length).{{0,60}}{_TOO_MUCH}",
            rf"too many (?:input|prompt) tokens|{_TOO_MUCH}.{{0,30}}token limit",
            r"reduce the length of (?:the|your) (?:messages|prompt|input)",
            r"max_tokens must be at least 1, got -\d",  # vLLM's room for output, after the prompt
            r"`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)",
        ]
    ),
    attempts=1,
)
UNREACHABLE = Kind(
    "Connection failed",
    "Check --model-base-url and that the server is up.",
    r"connection error|connecterror|connection (?:refused|reset)|server disconnected",
)
_SERVER_ERROR = Kind("Server error", "See the server's own log.", statuses=tuple(range(500, 600)))
_OTHER = Kind("Request failed")

# The first match wins. Account limits come before overflow, because they too speak of tokens.
_KINDS = (
    Kind(
        "Out of credit",
        "Top up the account.",
        r"insufficient_quota|credit balance|insufficient (?:credits|balance)",
        statuses=(402,),
        attempts=1,
        hits_every_row=True,
    ),
    Kind(
        "Request too large for the account's rate limit",
        "It can never succeed. Have the tokens-per-minute limit raised, or set max_row_tokens below it.",
        r"request too large.{0,200}(?:per min|tpm|limit \d)",
        attempts=1,
        depends_on_length=True,
    ),
    Kind(
        "Rate limited",
        "Lower --max-connections, or raise --max-retries.",
        r"rate.?limit|throttl|tokens per (?:min|day)",
        statuses=(429,),
    ),
    Kind(
        "Key refused",
        "Check the provider's API key.",
        r"(?:invalid|incorrect) (?:x-)?api.?key|api.?key (?:is )?(?:invalid|not valid)",
        statuses=(401,),
        hits_every_row=True,
    ),
    Kind("Model not found", "Check --model and --model-base-url.", statuses=(404,), hits_every_row=True),
    Kind(
        "The chat template refuses two user messages in a row",
        "Run with -T merge_user_turns=true.",
        r"roles? must alternate|alternat\w+.{0,40}(?:user|roles)|(?:consecutive|successive) user",
        attempts=1,
        hits_every_row=True,
    ),
    Kind(
        "Setting refused",
        "Change it with Inspect's flags, such as --temperature or --max-tokens.",
        r"unsupported (?:value|parameter)|max_\w*tokens\W+\d+ cannot be greater",
        hits_every_row=True,
    ),
    OVERFLOW,
    Kind(
        "Request body too large",
        "Raise the body limit of the server or its proxy, or set max_row_tokens.",
        r"entity too large|payload too large|request_too_large",
        statuses=(413,),
        depends_on_length=True,
    ),
    Kind(
        "Repeated timeouts",
        "Long prompts need time: raise -M client_timeout=SECONDS (for Anthropic, -M timeout=SECONDS) and any "
        "--attempt-timeout or proxy limit, or lower --max-connections so that requests don't queue.",
        r"timed out|time-?out",
        statuses=(408, 504, 524),
        attempts=2,  # the OpenAI and Anthropic clients send each attempt three times, and each may be billed
        depends_on_length=True,
    ),
    UNREACHABLE,
    _SERVER_ERROR,
)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    said: str

    @property
    def message(self) -> str:
        return f"{self.kind.name}. {self.kind.cure} The provider said: {self.said}".replace("  ", " ")


def read_fault(text: str, status: int | None = None) -> Fault:
    said = " ".join(text[:QUOTED_LENGTH].split())
    if status is None and (code := re.match(r"(?:Error code: )?([45]\d\d)\b", said)):
        status = int(code[1])
    # What follows an echoed message is the conversation, not the server's words.
    own_words = re.split(r"""['"](?:role|input)\\?['"]: """, said)[0]
    matches = (k for k in _KINDS if status in k.statuses or re.search(k.pattern, own_words, re.IGNORECASE))
    return Fault(next(matches, _OTHER), said)


def mistaken_for_overflow(text: str) -> Fault | None:
    """Inspect's providers are trusted with wordings unknown here, but they also call too much an overflow:
    any 413 (Anthropic), and any refusal with certain words anywhere in it."""
    fault = read_fault(text)
    if fault.kind is _OTHER:
        return fault if re.search("input length|(prompt|input) is too long", text) else None
    return None if fault.kind is OVERFLOW else fault
