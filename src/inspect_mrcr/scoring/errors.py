"""What a provider's error means: a refusal, an overflow or a fault. Servers reword, so the patterns are loose."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from inspect_mrcr._util.errors import in_locale
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring import faults
from inspect_mrcr.scoring.faults import Fault, FaultKind, Reach

# A server may echo the request, which must neither be matched nor reach a summary.
QUOTED_LENGTH, MATCHED_LENGTH = 450, 2000
_ECHO_KEYS = ("input", "messages", "prompt", "request", "content", "contents", "headers")
_ECHO_IN_TEXT = re.compile(r"""['"](?:role|input)\\?['"]: """)
# By gRPC's own table. Its other codes blame the request.
_STATUS_OF_GRPC_CODE = {
    "UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "NOT_FOUND": 404, "RESOURCE_EXHAUSTED": 429, "INTERNAL": 500,
    "UNKNOWN": 500, "DATA_LOSS": 500, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504,
}  # fmt: skip
# How the client libraries speak of a response that began and did not end.
_BROKEN_OFF = re.compile(r"Stream(?:ing|Ended)?Error|peer closed connection|payload is not completed")

# An error that gets a score must have one of the providers' own codes or sentences, in a field of its JSON.
_FIELDS = ("code", "type", "message", "error", "details", "raw")
_REFUSED = re.compile(
    r"(?i)\A(?:content_filter|content_policy_violation|invalid_prompt|(?:bio|cyber)_policy|data_?inspection_?failed"
    r"|ResponsibleAIPolicyViolation|(?:InputText)?SensitiveContentDetected|1301|Request blocked\.)\Z"
    r"|Content Exists Risk|ContentPolicyViolationError|OpenAI's content management policy|PROHIBITED_CONTENT"
    r"|Output blocked by content filtering policy|your (?:input|prompt) was flagged|SAFETY_CHECK"
    r"|can't help with that request"
)
_STOPPED_LOOP = "token repeat limit"

# The other patterns are for the status and the words, as in `429 Slow down`. The first that fits wins.
# These faults speak of tokens and limits too, so they are ruled out before an overflow is considered.
_BEFORE_OVERFLOW = [
    (faults.BATCH_REJECTED, r"enqueued.token|batch rejected"),
    (faults.TOO_LARGE_FOR_ACCOUNT, r"request too large.{0,200}(?:per min|tpm|limit \d)|prompt tokens limit exceeded"),
    (faults.TOO_LARGE_FOR_ACCOUNT, r"requires more credits|can only afford|required for long.context"),
    (faults.TOO_LARGE_FOR_ACCOUNT, r"long.context.{0,40}(?:not (?:yet )?(?:available|enabled)|requires)"),
    (faults.OUT_OF_CREDIT, r"quota.*\blimit: 0(?![.,]?\d)"),  # a model that a free key can't use
    (faults.QUOTA_USED, r"(?:quota|limit).*(?:requests|tokens?)\w* ?per.?day"),
    (faults.SERVER_ERROR, r"no (?:healthy )?deployments available|no (?:healthy|live) upstream"),
    # Alibaba and Google word a throttle as OpenAI words an empty account, and differ in what they add.
    (faults.RATE_LIMITED, r"quota.*(?:token-limit|rate-limits|retry in|per.?minute)"),
    (faults.OUT_OF_CREDIT, r"^402\b|insufficient.(?:quota|credit|balance|funds)|credit balance|out of credit"),
    (faults.OUT_OF_CREDIT, r"(?:purchase|buy|add) (?:more )?credits|spend(?:ing)?[ _]limit"),
    (faults.OUT_OF_CREDIT, r"reached your .{0,20}usage limits"),
    (faults.RATE_LIMITED, r"^429\b|rate.?limit|throttl|tokens per (?:min|hour|day)"),
    (faults.KEY_REFUSED, r"^401\b|(?:invalid|incorrect) (?:x-)?api.?key|api.?key (?:is )?(?:invalid|not valid)"),
    (faults.KEY_REFUSED, r"(?:key|token)\b.{0,40}\bexpired|expired.?(?:api.?key|token)|security token.{0,40}invalid"),
    (faults.KEY_REFUSED, r"(?:account|organi[sz]ation|key) (?:is|was|has been) (?:blocked|suspended|disabled)"),
    (faults.KEY_REFUSED, r"NoCredentialsError|permission .{0,80}denied on resource"),
    (faults.NOT_FOUND, r"^404\b"),
    (faults.TURNS_REFUSED, r"roles? must alternate|alternat\w+.{0,40}(?:user|roles)|(?:consecutive|successive) user"),
    (faults.SETTING_REFUSED, r"unsupported ?(?:value|param)|max_\w*tokens\W+\d+ ?cannot be greater"),
    (faults.SETTING_REFUSED, r"temperature.{0,30}(?:(?:not|n't) (?:support|allowed)|deprecated)"),
    (faults.SETTING_REFUSED, r"temperature.{0,30}(?:only|must) be (?:set to )?1\b|top_p must be 1"),
    (faults.SETTING_REFUSED, r"(?:unsupported|(?:not|n't) support).{0,20}temperature"),
    (faults.BODY_TOO_LARGE, r"(?:entity|payload|body) (?:size )?(?:is )?(?:too large|exceeds)"),
    (faults.BODY_TOO_LARGE, r"request_too_large|\d bytes"),
]
_AFTER_OVERFLOW = [
    (faults.BODY_TOO_LARGE, r"^413\b"),
    (faults.TIMED_OUT, r"^(?:408|504|524)\b|timed out|time-?out"),
    (faults.CONNECTION_CUT, r"RemoteProtocolError|ReadError|server ?disconnected|connection ?(?:was )?closed"),
    (faults.UNREACHABLE, r"connect(?:ion ?|or)?error|connection (?:refused|reset)"),
    (faults.UNREACHABLE, r"(?:cannot|could not|failed to) connect|no attribute 'call_soon'"),
    (faults.BROKEN_OFF, r"^TypeError: 'NoneType' object is not (?:iterable|subscriptable)|^NoStreamDataError"),
    (faults.SERVER_ERROR, r"^5\d\d\b"),
]

_NEVER_OVERFLOW = r"^(?:403|408|429|503|504|524)\b"
_TOO_MUCH = (
    r"(?:exceed|too[ _](?:long|large|big|many)|(?:longer|larger|greater|more) than|overflow|(?:not|n't) fit"
    r"|(?:over|above|beyond|past) the|surpass)"
)
_WINDOW = (
    r"(?:context[ _-]?(?:length|window|size|limit)|n_ctx|max_num_tokens"
    r"|max(?:imum)?[ _](?:supported )?(?:model|prompt|input|seq\w*|total|position)[ _](?:len|tokens|embed))"
)
_PROMPT = r"(?:prompt|input|message|conversation|request)s?"
_OVERFLOW = [
    rf"{_TOO_MUCH}.{{0,100}}(?:{_WINDOW}|(?:model'?s?|max\w*|available) context)",
    rf"{_WINDOW}.{{0,100}}(?:{_TOO_MUCH}|however|but (?:the|your?|got)\b|(?:only|just) \d)",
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
_OUTPUT_CAP = r"max_?(?:completion_|output_?|new_)?tokens|maximum tokens you requested"
_PROMPT_SIZE = r"prompt|input|message|request (?:has|contains)|got -\d"


@dataclass(frozen=True)
class Rejection:
    """An error from a server or its client."""

    status: int | None
    body: object
    """The server's JSON, or else the text of a page or an exception."""
    is_mid_reply: bool = False
    """The model had started on the request, which may be billed."""

    @property
    def words(self) -> str:
        texts = dict.fromkeys(text for _, text in _texts(self.body))
        words = " ".join(" ".join([str(self.status or ""), *texts]).split())
        return words.removeprefix("Error code: ")[:MATCHED_LENGTH]  # a batch's may have its status only in its text

    @property
    def quote(self) -> str:
        return in_locale(self.words)[:QUOTED_LENGTH]


def read_error(error: Any) -> Rejection:
    """Each client library keeps the status and the server's words in a place of its own."""
    if callable(getattr(error, "code", None)):  # xAI's, which speaks gRPC
        return Rejection(_STATUS_OF_GRPC_CODE.get(error.code().name, 400), {"message": error.details()})
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:  # botocore's. SageMaker passes on its container's status.
        status = response.get("OriginalStatusCode") or response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return Rejection(status, response["Error"])
    if isinstance(response, dict):  # OpenRouter's, for an error that came with a 200
        return Rejection(as_status(response.get("code")), response)

    # Google's has `code` and `details` where the others have `status_code` and `body`.
    status = as_status(getattr(error, "status_code", None) or getattr(error, "code", None))
    body = getattr(error, "body", None)
    if isinstance(details := getattr(error, "details", None), dict):
        body = details.get("error") or details.get("message")  # the second is a page, which it has made into a field
    with suppress(Exception):  # Mistral's has its JSON as text, and Azure's has it only in the response
        body = json.loads(body or getattr(response, "text", str)())
    cause = error.__cause__ or error.__context__
    if not isinstance(body, str | dict | list):
        body = f"{type(error).__name__}: {error}" + (f" ({type(cause).__name__})" if cause else "")
    was_broken_off = status is None and _BROKEN_OFF.search(f"{body} {cause}")
    was_in_a_stream = "event-stream" in getattr(response, "headers", {}).get("content-type", "")
    return Rejection(status, body, is_mid_reply=was_in_a_stream or bool(was_broken_off))


def as_status(code: object) -> int | None:
    return code if isinstance(code, int) else None


def ending_of_error(rejection: Rejection) -> Ending | Fault:
    found = _meaning(rejection)
    if isinstance(found, Ending):
        return found
    has_its_own_cure = found in (faults.TIMED_OUT, faults.SHARED_WINDOW_FULL)
    if rejection.is_mid_reply and not has_its_own_cure and found.reach in (Reach.ROW, Reach.SERVER):
        found = faults.BROKEN_OFF
    return Fault(found, rejection.quote)


def _meaning(rejection: Rejection) -> Ending | FaultKind:
    words, fields = rejection.words, [text for key, text in _texts(rejection.body) if key in _FIELDS]

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, words, re.IGNORECASE))

    is_servers_fault = says(r"^5\d\d\b")
    if any(map(_REFUSED.search, fields)) and not is_servers_fault:
        return Ending.REFUSED
    if any(_STOPPED_LOOP in field for field in fields):
        return Ending.LOOP
    if kind := next((kind for kind, pattern in _BEFORE_OVERFLOW if says(pattern)), None):
        return kind
    if not says(_NEVER_OVERFLOW):
        if says(_OUTPUT_CAP) and not says(_PROMPT_SIZE) and not is_servers_fault:
            return faults.CAP_REFUSED
        if any(map(says, _OVERFLOW)):
            # A 5xx that blames no request is about the window that all requests share.
            return faults.SHARED_WINDOW_FULL if is_servers_fault and not says(_PROMPT) else Ending.OVERFLOW
    return next((kind for kind, pattern in _AFTER_OVERFLOW if says(pattern)), faults.OTHER)


def _texts(body: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a body with its key, at any depth, its message first."""
    if isinstance(body, str):
        yield key, _ECHO_IN_TEXT.split(body[:MATCHED_LENGTH])[0]
    elif isinstance(body, list):
        for item in body:
            yield from _texts(item, key)
    elif isinstance(body, dict):
        for name in sorted(body, key=lambda name: name not in ("error", "message")):
            if name not in _ECHO_KEYS:
                yield from _texts(body[name], name)
