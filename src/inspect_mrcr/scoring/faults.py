"""The ways in which a request fails, each with its cure. Servers change their wording, so the patterns are loose."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from inspect_mrcr.providers.table import TIMEOUT_VARIABLE, Provider, provider_facts

LONGER_TIMEOUT = 7200
RETRYING = (
    "The run is retrying. If the server stays down for as long as a row's retries last, the run stops and keeps its "
    "answers, and `mrcr resume LOGS` finishes it."
)
_CUT_CONNECTION = re.compile("RemoteProtocolError|ReadError|ServerDisconnected|ConnectionClosed")


@dataclass(frozen=True)
class FaultKind:
    name: str
    cure: str = ""
    pattern: str | None = field(default=None, compare=False)
    statuses: tuple[int, ...] = field(default=(), compare=False)
    """These two are how it is recognised, and one kind may have several ways."""
    providers_cure: Callable[[Provider], str] = lambda provider: ""
    """The part of the cure that differs by provider."""
    attempts: int | None = None
    """The most attempts that are worth making."""
    may_pass: bool = False
    """It is worth a retry, although the provider's client would not make one."""
    may_be_outage: bool = False
    """A server that is down gives this to every request."""
    hits_every_row: bool = False
    depends_on_length: bool = False
    needs_new_run: bool = False
    """Its cure changes what is measured, so `mrcr resume` can't apply it."""

    def fits(self, words: str, status: int | None) -> bool:
        return status in self.statuses or bool(self.pattern and re.search(self.pattern, words, re.IGNORECASE))


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    said: str = ""
    model: str = ""
    advice: str = ""
    """A cause that only this request's circumstances suggest."""
    is_cancellation: bool = False
    """Inspect stopped waiting. That may be one of its timeouts, or Ctrl-C."""

    @property
    def message(self) -> str:
        providers_cure = self.kind.providers_cure(provider_facts(self.model))
        sentences = [f"{self.kind.name}.", self.advice, providers_cure, self.kind.cure]
        return " ".join(filter(None, [*sentences, self.said and f"The provider said: {self.said}"]))

    @property
    def warning(self) -> str:
        """For a server that may be down."""
        return " ".join(filter(None, [f"{self.kind.name}.", self.advice, self.kind.cure, RETRYING]))


def _wait_longer(provider: Provider) -> str:
    if provider.timeout_arg:
        return f"To wait longer, run `mrcr resume LOGS -M {provider.timeout_arg}={LONGER_TIMEOUT}`."
    if provider.reads_timeout_variable:
        return f"To wait longer, set {TIMEOUT_VARIABLE}={LONGER_TIMEOUT} and run `mrcr resume LOGS`."
    return ""


def _stop_streaming(provider: Provider) -> str:
    if provider.stream_arg:
        return f"If its streams never give a finish reason, run `mrcr resume LOGS -M {provider.stream_arg}=false`."
    return ""


BROKEN_OFF = FaultKind(
    "The server broke off the reply",
    "See the server's log, and lower --max-connections if it is short of memory.",
    providers_cure=_stop_streaming,
    attempts=3,  # each may be billed in full
    may_pass=True,
    depends_on_length=True,
)
NO_REPLY = FaultKind(
    "The server sent a 200 with no reply in it",
    "See its log: some servers report an overflow or a crash in this way.",
    r"^TypeError: 'NoneType' object is not (?:iterable|subscriptable)|^NoStreamDataError",
    attempts=3,
    may_pass=True,
    depends_on_length=True,
)
SHARED_WINDOW_FULL = FaultKind(
    "The server ran out of room that its requests share",
    "Lower --max-connections, or give each request the whole window (llama-server: -np 1).",
    attempts=4,
    may_pass=True,
    depends_on_length=True,
)
DOUBTFUL_OVERFLOW = FaultKind(
    "The server calls this row too long, but has answered a longer row",
    "Behind a router, pin one provider. Otherwise lower --max-connections.",
    attempts=3,
    may_pass=True,
    depends_on_length=True,
)
TIMED_OUT = FaultKind(
    "Repeated timeouts",
    "Raise any proxy's time limit, and lower --max-connections so that requests don't queue.",
    r"timed out|time-?out",
    statuses=(408, 504, 524),
    providers_cure=_wait_longer,
    attempts=2,  # each may be billed
    may_be_outage=True,
    depends_on_length=True,
)
UNREACHABLE = FaultKind(
    "Connection failed",
    "Check that the server is up. If it has moved, run `mrcr resume LOGS --model-base-url ADDRESS`.",
    r"connection ?error|connect(?:or)?error|connection (?:refused|reset|was closed)|server disconnected"
    r"|(?:cannot|could not|failed to) connect|^ReadError|no attribute 'call_soon'",
    may_be_outage=True,
)
UNCONFIRMED_FIT = FaultKind(
    "Ollama may have cut the prompt, and doesn't say whether it fits",
    "See its log.",
    attempts=2,
    may_pass=True,
    depends_on_length=True,
)
NEVER_LOADED = FaultKind(
    "Only the question would be sent, since this row's conversation was never loaded",
    "Leave the task's `setup` in place, or use mrcr_samples() as the dataset of your own Task.",
    hits_every_row=True,
    needs_new_run=True,
)
UNEXPLAINED = FaultKind("Nothing shows that the reply is complete", "The log does not have the raw response.")
OUTPUT_CAP_REFUSED = FaultKind("Setting refused", "Lower --max-tokens in a new run.", needs_new_run=True)
SETTING_REFUSED = FaultKind(
    "Setting refused",
    "Start a new run, and change it with Inspect's flags, such as --max-tokens or --reasoning-effort.",
    r"unsupported ?(?:value|param)|max_\w*tokens\W+\d+ ?cannot be greater",
    hits_every_row=True,
    needs_new_run=True,
)
OTHER = FaultKind("Request failed")
LOST_BATCH = FaultKind(
    "A batch that may have been paid for can't be collected, so its rows were not sent again",
    "Run `mrcr resume LOGS` with the key, address and settings that sent it. Or cancel it in the provider's console, "
    "and add --force to buy its rows again.",
    "^LostBatchError",
    attempts=1,
)

RATE_LIMITED = FaultKind(
    "Rate limited",
    "Run `mrcr resume LOGS` with a lower --max-connections, or a higher --max-retries.",
    r"rate.?limit|throttl|tokens per (?:min|hour|day)",
    statuses=(429,),
    may_pass=True,
)
TURNS_REFUSED = FaultKind(
    "The chat template refuses two user messages in a row, which this run's other rows were sent as",
    "Serve the earlier template again, or start a new run.",
    r"roles? must alternate|alternat\w+.{0,40}(?:user|roles)|(?:consecutive|successive) user",
    attempts=1,
    hits_every_row=True,
    needs_new_run=True,
)
TOP_P_NEEDED = FaultKind(
    "The model refuses this top_p at temperature 0",
    "Start a new run without --top-p.",
    r"top_p must be 1",
    hits_every_row=True,
    needs_new_run=True,
)

_SMALLER_BATCHES = "Run `mrcr resume LOGS -T batch_tokens=LIMIT`, with the limit that the provider's console shows."
_SHORTER_ROWS = "or start a new run with shorter rows, such as -T bins=4k-100k."
_BODY_TOO_LARGE = "Request body too large", f"Raise the body limit of the server or its proxy, {_SHORTER_ROWS}"

ABOVE_RATE_LIMIT = FaultKind(
    "Request too large for the account's rate limit",
    f"It can never succeed. Have the tokens-per-minute limit raised, {_SHORTER_ROWS}",
    r"request too large.{0,200}(?:per min|tpm|limit \d)",
    attempts=1,
    depends_on_length=True,
)

# These speak of tokens and limits too, so they are ruled out before an overflow is considered. The first fit wins.
ACCOUNT_AND_SETUP_FAULTS = (
    LOST_BATCH,
    FaultKind("The batch is above the account's limit on enqueued tokens", _SMALLER_BATCHES, r"enqueued.token"),
    # Of a batch of several rows, Inspect keeps only this.
    FaultKind(
        "The batch was rejected, most likely for the account's limit on enqueued tokens",
        _SMALLER_BATCHES,
        "batch rejected",
    ),
    ABOVE_RATE_LIMIT,
    FaultKind(
        "The account may not send a request this long",
        f"Raise its plan or the key's limit, {_SHORTER_ROWS}",
        r"required for long.context|long.context.{0,40}(?:not (?:yet )?(?:available|enabled)|requires)"
        r"|prompt tokens limit exceeded|requires more credits|can only afford",
        attempts=1,
        depends_on_length=True,
    ),
    FaultKind(
        "The key has no quota for this model",
        "Turn on billing for the key's project, or use another key.",
        r"quota.*\blimit: 0(?![.,]?\d)",
        attempts=1,
        hits_every_row=True,
    ),
    FaultKind(
        "The day's quota is used up",
        "Wait until it is renewed, or have it raised.",
        r"(?:quota|limit).*(?:requests|tokens?)\w* ?per.?day",
        may_be_outage=True,
    ),
    FaultKind(
        "The gateway has no server for this model",
        "Check that the server behind it is up.",
        r"no (?:healthy )?deployments available|no (?:healthy|live) upstream",
        may_be_outage=True,
    ),
    # Alibaba and Google word a throttle as OpenAI words an empty account, and differ in what they add.
    replace(RATE_LIMITED, pattern=r"quota.*(?:token-limit|rate-limits|retry in|per.?minute)", statuses=()),
    FaultKind(
        "Out of credit",
        "Top up the account, or raise its limit on spending.",
        r"insufficient_quota|credit balance|insufficient (?:credits?|balance|funds)|spend(?:ing)?[ _]limit"
        r"|(?:purchase|buy|add) (?:more )?credits|out of credits?|reached your .{0,20}usage limits",
        statuses=(402,),
        attempts=1,
        hits_every_row=True,
    ),
    RATE_LIMITED,
    FaultKind(
        "Key refused",
        "Check the provider's API key and account.",
        r"(?:invalid|incorrect) (?:x-)?api.?key|api.?key (?:is )?(?:invalid|not valid)"
        r"|(?:account|organi[sz]ation|key) (?:is|was|has been) (?:blocked|suspended|disabled)"
        r"|(?:key|token)\b.{0,40}\bexpired|expired.?(?:api.?key|token)|security token.{0,40}invalid|NoCredentialsError"
        r"|permission .{0,80}denied on resource",
        statuses=(401,),
        hits_every_row=True,
    ),
    FaultKind(
        "Model not found",
        "Check that the server has it. If --model was misspelt, start a new run.",
        statuses=(404,),
        hits_every_row=True,
    ),
    TURNS_REFUSED,
    TOP_P_NEEDED,
    FaultKind(
        "The model refuses this temperature",
        "Start a new run with --temperature 1.",
        r"(?:unsupported|(?:not|n't) support).{0,20}temperature"
        r"|temperature.{0,30}(?:(?:not|n't) (?:support|allowed)|deprecated|(?:only|must) be (?:set to )?1\b)",
        hits_every_row=True,
        needs_new_run=True,
    ),
    SETTING_REFUSED,
    FaultKind(
        *_BODY_TOO_LARGE,
        r"(?:entity|payload|body) (?:size )?(?:is )?(?:too large|exceeds)|request_too_large|\d bytes",
        depends_on_length=True,
    ),
)
TRANSPORT_FAULTS = (
    FaultKind(*_BODY_TOO_LARGE, statuses=(413,), depends_on_length=True),
    TIMED_OUT,
    UNREACHABLE,
    NO_REPLY,
    FaultKind("Server error", "See the server's own log.", statuses=tuple(range(500, 600)), may_be_outage=True),
)


def may_be_billed(fault: Fault, error: Exception | None) -> bool:
    """A connection that was refused cost nothing, but one that was cut had carried its request."""
    if fault.kind is UNREACHABLE and error:
        return bool(_CUT_CONNECTION.search(repr([error, error.__cause__])))
    return fault.kind in (BROKEN_OFF, NO_REPLY, TIMED_OUT)
