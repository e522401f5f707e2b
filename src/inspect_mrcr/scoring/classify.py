"""How a request ended, decided in this one place.

A score needs evidence that the model finished, and an overflow needs evidence that the row is too long.
Everything else is a fault.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from inspect_mrcr._util.errors import in_locale
from inspect_mrcr.providers.dialects import FINISHED, plain_reason
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring import faults
from inspect_mrcr.scoring.faults import Fault

# A server may echo the request, which must neither be matched nor reach a summary.
QUOTED_LENGTH, MATCHED_LENGTH = 450, 2000
_ECHO_KEYS = ("input", "messages", "prompt", "request", "content", "contents", "headers")
_ECHO_IN_TEXT = re.compile(r"""['"](?:role|input)\\?['"]: """)

_OUTPUT_FULL = {"length", "max_tokens", "max_output_tokens"}
_WINDOW_FULL = {"model_length", "model_context_window_exceeded", "context_length", "context_length_exceeded"}
_LOOPED = {"repetition", "repetition_detected"}
_FILTERED = {
    "content_filter", "content_filtered", "refusal", "sensitive", "safety", "guardrail_intervened", "recitation",
    "escalation", "model_armor", "blocklist", "prohibited_content", "spii",
}  # fmt: skip

_NEVER_OVERFLOW = (403, 408, 429, 503, 504, 524)
_TOO_MUCH = (
    r"(?:exceed|too[ _](?:long|large|big|many)|(?:longer|larger|greater|more) than|overflow|(?:not|n't) fit"
    r"|(?:over|above|beyond|past) the|surpass)"
)
_WINDOW = (
    r"(?:context[ _-]?(?:length|window|size|limit)|n_ctx|max_num_tokens"
    r"|max(?:imum)?[ _](?:model|prompt|input|seq\w*|total|position)[ _](?:len|tokens|embed))"
)
_PROMPT = r"(?:prompt|input|message|conversation|request)s?"
_OVERFLOW = "|".join(
    [
        rf"{_TOO_MUCH}.{{0,100}}(?:{_WINDOW}|(?:model'?s?|max\w*|available) context)",
        rf"{_WINDOW}.{{0,100}}(?:{_TOO_MUCH}|however|but (?:the|your?|got)\b|only \d)",
        r"\b(?:prompt|input|conversation|content)s?(?:\b.{0,40}|_)(?<!took )(?<!taking )too[ _](?:long|many tokens)",
        rf"\b(?:prompt|input|message)s?\b.{{0,60}}{_TOO_MUCH}.{{0,60}}(?:tokens?|max\w* (?:allowed )?length)",
        rf"\b(?:prompt|input|sequence)[ _](?:tokens?|length).{{0,60}}(?:{_TOO_MUCH}|supports? (?:up to|at most))",
        r"\b(?:prompt|input)[ _](?:tokens?|length).{0,30}(?:should|must) be (?:\[|<|less|at most|between|within)",
        rf"too many (?:input|prompt) tokens|{_TOO_MUCH}.{{0,30}}token limit",
        r"(?:reduce the length of|shorten) (?:the|your) (?:messages|prompt|input)",
        r"max_tokens must be at least 1, got -\d",  # vLLM's room for output, after the prompt
        rf"{_PROMPT}.{{0,40}}{_TOO_MUCH}.{{0,30}}KV.(?:cache|memory)",
        r"`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)",
    ]
)
_STOPPED_LOOP = r"token repeat limit"
_OUTPUT_CAP = r"max_?(?:completion_|output_?|new_)?tokens|maximum tokens you requested"
_PROMPT_SIZE = r"prompt|input|message|request (?:has|contains)|got -\d"
_FILTER = (
    r"content[ _]?(?:filter|policy|management|moderation|exists risk)|(?:usage|safety|bio|cyber)[ _]polic"
    r"|invalid_prompt|data_?inspection_?failed|(?:inappropriate|sensitive|unsafe|prohibited)[ _]content"
    r"|(?:was|been) flagged|safety[ _](?:system|filter|check)|blocked by safety"
)


@dataclass(frozen=True)
class Rejection:
    """An error from a server or its client."""

    status: int | None
    body: object
    """JSON, or text."""
    is_known_refusal: bool = False
    """Inspect's provider has recognised it as a refusal."""
    is_mid_reply: bool = False
    """The model had started on the request, which may be billed."""


@dataclass(frozen=True)
class Reply:
    """A response that holds a reply, whole or not."""

    finish_reason: str | None
    """In the server's own spelling."""
    has_output: bool
    """Any text, reasoning or tool call."""
    output_tokens: int | None
    is_whole_body: bool
    """It came in one piece and not as a stream, from an API in which the finish reason is optional."""
    error: object = None
    """What the server reported beside the reply."""
    stutters: bool = False
    """It ends in one token over and over. Ollama stops such a reply, and gives no finish reason."""


def classify_response(response: Reply | Rejection, longer_was_answered: bool = False) -> Ending | Fault:
    """How a request ended. `longer_was_answered` says that this run has had a clearly longer one answered."""
    ending = _classify_reply(response) if isinstance(response, Reply) else _classify_rejection(response)
    if ending is Ending.OVERFLOW and longer_was_answered:
        return Fault(faults.DOUBTFUL_OVERFLOW, quote(response))
    if isinstance(ending, Fault) and isinstance(response, Rejection) and response.is_mid_reply:
        has_its_own_cure = ending.kind in (faults.TIMED_OUT, faults.SHARED_WINDOW_FULL) or ending.kind.hits_every_row
        return ending if has_its_own_cure else Fault(faults.BROKEN_OFF, ending.said)
    return ending


def quote(response: Reply | Rejection) -> str:
    """The server's own words, briefly."""
    if isinstance(response, Rejection):
        said = f"{response.status or ''} {_words(response.body)}"
    else:
        reason = f"finish reason {response.finish_reason!r}" if response.finish_reason else "no finish reason"
        said = f"{reason} {_words(response.error)}"
    return in_locale(said.strip())[:QUOTED_LENGTH]


def _classify_reply(reply: Reply) -> Ending | Fault:
    reason = plain_reason(reply.finish_reason)
    if reason in _FILTERED:
        return Ending.REFUSED
    if not reply.error:
        if reason in _LOOPED or (not reason and reply.stutters):
            return Ending.LOOP
        if reason in FINISHED or (not reason and reply.is_whole_body and reply.has_output):
            return Ending.FINISHED
        if reason in _OUTPUT_FULL | _WINDOW_FULL and (reply.has_output or reply.output_tokens):
            return Ending.CUT
        # With no count, hidden reasoning may have used up the output cap.
        if reason in _WINDOW_FULL or (reason in _OUTPUT_FULL and reply.output_tokens == 0):
            return Ending.OVERFLOW
    return Fault(faults.BROKEN_OFF, quote(reply))


def _classify_rejection(rejection: Rejection) -> Ending | Fault:
    words, status, said = _words(rejection.body), rejection.status, quote(rejection)
    # A gateway's or a batch's error may have its status only in its text.
    if status is None and (code := re.match(r"(?:Error code: )?([45]\d\d)\b", words)):
        status = int(code[1])

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, words, re.IGNORECASE))

    for kind in faults.ACCOUNT_AND_SETUP_FAULTS:
        if kind.fits(words, status):
            return Fault(kind, said)
    if says(_STOPPED_LOOP):
        return Ending.LOOP
    is_servers_fault = status is not None and status >= 500
    if rejection.is_known_refusal or (says(_FILTER) and status != 408 and not is_servers_fault):
        return Ending.REFUSED
    if status not in _NEVER_OVERFLOW:
        if says(_OUTPUT_CAP) and not says(_PROMPT_SIZE) and not is_servers_fault:
            return Fault(faults.OUTPUT_CAP_REFUSED, said)
        if says(_OVERFLOW):
            # A 5xx that blames no request is about the window that all requests share.
            is_shared = is_servers_fault and not says(_PROMPT)
            return Fault(faults.SHARED_WINDOW_FULL, said) if is_shared else Ending.OVERFLOW
    return Fault(next((kind for kind in faults.TRANSPORT_FAULTS if kind.fits(words, status)), faults.OTHER), said)


def _words(body: object) -> str:
    own = (_ECHO_IN_TEXT.split(text[:MATCHED_LENGTH])[0] for text in _texts(body))
    return " ".join(" ".join(dict.fromkeys(own)).split())[:MATCHED_LENGTH]


def _texts(body: object) -> Iterator[str]:
    """Every text in a body, at any depth, its message first."""
    if isinstance(body, str):
        yield body
    elif isinstance(body, list):
        for item in body:
            yield from _texts(item)
    elif isinstance(body, dict):
        for key in sorted(body, key=lambda key: key not in ("error", "message")):
            if key not in _ECHO_KEYS:
                yield from _texts(body[key])
