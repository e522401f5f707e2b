"""How a request ended, decided in this one place.

A score needs evidence that the model finished, and an overflow needs evidence that the row is too long.
Everything else is a fault.
"""

import re
from collections.abc import Iterator

from inspect_ai.model import ModelCall, ModelOutput, StopReason

from inspect_mrcr._util.errors import in_locale
from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.providers.dialects import FINISHED, plain_reason
from inspect_mrcr.rules.grades import exact_match
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring import faults
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.scoring.responses import Rejection, Reply, read_output, reply_text

# Texts of one length differ by up to a tenth in tokens. So if a row this much longer was answered, this one fits.
CLEARLY_LONGER = 1.25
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

# An error that gets a score must have one of the providers' own codes or sentences, in a field of its JSON.
_FIELDS = ("code", "type", "message", "error", "details", "raw")
_REFUSED = re.compile(
    r"(?i)\A(?:content_filter|content_policy_violation|invalid_prompt|(?:bio|cyber)_policy|data_?inspection_?failed"
    r"|ResponsibleAIPolicyViolation|(?:InputText)?SensitiveContentDetected|1301|Request blocked\.)\Z"
    r"|Content Exists Risk|ContentPolicyViolationError|OpenAI's content management policy|PROHIBITED_CONTENT"
    r"|Output blocked by content filtering policy|your (?:input|prompt) was flagged|SAFETY_CHECK"
    r"|can't help with that request"
)
_STOPPED_LOOP = re.compile("token repeat limit")

_NEVER_OVERFLOW = (403, 408, 429, 503, 504, 524)
_TOO_MUCH = (
    r"(?:exceed|too[ _](?:long|large|big|many)|(?:longer|larger|greater|more) than|overflow|(?:not|n't) fit"
    r"|(?:over|above|beyond|past) the|surpass)"
)
_WINDOW = (
    r"(?:context[ _-]?(?:length|window|size|limit)|n_ctx|max_num_tokens"
    r"|max(?:imum)?[ _](?:supported )?(?:model|prompt|input|seq\w*|total|position)[ _](?:len|tokens|embed))"
)
_PROMPT = r"(?:prompt|input|message|conversation|request)s?"
_OVERFLOW = "|".join(
    [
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
)
_OUTPUT_CAP = r"max_?(?:completion_|output_?|new_)?tokens|maximum tokens you requested"
_PROMPT_SIZE = r"prompt|input|message|request (?:has|contains)|got -\d"
_STOP_REASONS: dict[Ending, StopReason] = {Ending.OVERFLOW: "model_length", Ending.REFUSED: "content_filter"}


def classify(response: Reply | Rejection) -> Ending | Fault:
    if isinstance(response, Reply):
        return _classify_reply(response)
    ending = _classify_rejection(response)
    if isinstance(ending, Fault) and response.is_mid_reply:
        has_its_own_cure = ending.kind in (faults.TIMED_OUT, faults.SHARED_WINDOW_FULL) or ending.kind.hits_every_row
        return ending if has_its_own_cure else Fault(faults.BROKEN_OFF, ending.said)
    return ending


def _classify_reply(reply: Reply) -> Ending | Fault:
    reason = plain_reason(reply.finish_reason)
    if reason in _FILTERED:
        return Ending.REFUSED
    if reply.error and not reply.has_output:
        return classify(Rejection(None, reply.error, is_mid_reply=True))
    if not reply.error:
        if reason in _LOOPED:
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
    fields = [text for key, text in _texts(rejection.body) if key in _FIELDS]
    # A gateway's or a batch's error may have its status only in its text.
    if status is None and (code := re.match(r"(?:Error code: )?([45]\d\d)\b", words)):
        status = int(code[1])
    is_servers_fault = status is not None and status >= 500

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, words, re.IGNORECASE))

    if any(map(_REFUSED.search, fields)) and not is_servers_fault:
        return Ending.REFUSED
    if any(map(_STOPPED_LOOP.search, fields)):
        return Ending.LOOP
    for kind in faults.ACCOUNT_AND_SETUP_FAULTS:
        if kind.fits(words, status):
            return Fault(kind, said)
    if status not in _NEVER_OVERFLOW:
        if says(_OUTPUT_CAP) and not says(_PROMPT_SIZE) and not is_servers_fault:
            return Fault(faults.OUTPUT_CAP_REFUSED, said)
        if says(_OVERFLOW):
            # A 5xx that blames no request is about the window that all requests share.
            is_shared = is_servers_fault and not says(_PROMPT)
            return Fault(faults.SHARED_WINDOW_FULL, said) if is_shared else Ending.OVERFLOW
    return Fault(next((kind for kind in faults.TRANSPORT_FAULTS if kind.fits(words, status)), faults.OTHER), said)


def output_to_log(output: ModelOutput, response: Reply | Rejection, ending: Ending) -> ModelOutput:
    """The output with its ending written on it, since the log may not keep the raw response."""
    if isinstance(response, Rejection) or ending is Ending.OVERFLOW:
        # This is the form in which Inspect's providers give the overflows and refusals that they recognise.
        words, usage = "" if ending is Ending.LOOP else quote(response), output.usage
        output = ModelOutput.from_content(output.model, words, _STOP_REASONS.get(ending, "unknown"))
        output.usage = usage
    output.completion = reply_text(output)
    note_on(output, ENDING_KEY, ending.value)
    return output


def ending_of(
    output: ModelOutput, call: ModelCall | None, model: str, gold: str, cap: int | None = None
) -> Ending | Fault:
    """The ending that the run wrote on the output, or else one from what the log still has."""
    if ending := (output.metadata or {}).get(ENDING_KEY):
        return Ending(ending)
    # Before Inspect 0.3.299, `hf/` gave no reason. From any other provider, it may have been an abort.
    is_unexplained = call is None and not output.empty and output.stop_reason == "unknown"
    if is_unexplained and not model.startswith("hf/") and not exact_match(reply_text(output), gold):
        return Fault(faults.UNEXPLAINED, "the stop reason `unknown`")
    return classify(read_output(output, call, cap))


def note_on(output: ModelOutput, key: str, value: object) -> None:
    output.metadata = {**(output.metadata or {}), key: value}


def quote(response: Reply | Rejection) -> str:
    """The server's own words, briefly."""
    if isinstance(response, Rejection):
        said = f"{response.status or ''} {_words(response.body)}"
    else:
        reason = f"finish reason {response.finish_reason!r}" if response.finish_reason else "no finish reason"
        said = f"{reason} {_words(response.error)}"
    return in_locale(said.strip())[:QUOTED_LENGTH]


def _words(body: object) -> str:
    texts = dict.fromkeys(text for _, text in _texts(body))
    return " ".join(" ".join(texts).split())[:MATCHED_LENGTH]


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
