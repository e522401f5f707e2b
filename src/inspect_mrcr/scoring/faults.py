"""The ways in which a request fails, each with its cure and what a run does about it."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto


class Reach(Enum):
    """What a fault shows to be failing."""

    ROW = auto()
    SERVER = auto()  # perhaps, since one that is down gives it to every request
    RUN = auto()  # every row, until the cause is fixed and the run resumed
    SETTINGS = auto()  # every row, and the cure changes what is measured, so it takes a new run


@dataclass(frozen=True)
class FaultKind:
    name: str
    cure: str
    tries: float | None = None
    """The most that are worth making. With None, the provider's client says whether to try again."""
    reach: Reach = Reach.ROW
    may_be_billed: bool = False


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    said: str = ""
    advice: str = ""
    """The part of the cure that differs by provider."""

    @property
    def needs_new_run(self) -> bool:
        """A refused cap stops no run, since a shorter row may leave room for it."""
        return self.kind.reach is Reach.SETTINGS or self.kind is CAP_REFUSED

    @property
    def message(self) -> str:
        sentences = [f"{self.kind.name}.", self.advice, self.kind.cure, self.said and f"The provider said: {self.said}"]
        return " ".join(filter(None, sentences))


# The row may get through on another try.
BROKEN_OFF = FaultKind(
    "The server broke off the reply, or sent none",
    "See its log, and lower --max-connections if it is short of memory. If its streams never give a finish reason, "
    "turn them off, with -M stream=false or -M streaming=false as its provider has it.",
    tries=3,
    may_be_billed=True,
)
RATE_LIMITED = FaultKind("Rate limited", "Lower --max-connections, or raise --max-retries.", tries=math.inf)
SHARED_WINDOW_FULL = FaultKind(
    "The server ran out of room that its requests share",
    "Lower --max-connections, or give each request the whole window (llama-server: -np 1).",
    tries=4,
)
DOUBTFUL_OVERFLOW = FaultKind(
    "The server calls this row too long, but has answered a longer row",
    "Behind a router, pin one provider. Otherwise lower --max-connections.",
    tries=3,
)
UNCONFIRMED_FIT = FaultKind("Ollama may have cut the prompt, and doesn't say whether it fits", "See its log.", tries=2)

# The server may be down.
SERVER_ERROR = FaultKind("Server error", "See the server's own log.", math.inf, Reach.SERVER)
QUOTA_USED = FaultKind("The day's quota is used up", "Wait for it, or have it raised.", math.inf, Reach.SERVER)
UNREACHABLE = FaultKind(
    "Connection failed",
    "Check that the server is up, and that NO_PROXY names it if a proxy can't reach it. If it has moved, run "
    "`mrcr resume LOGS --model-base-url ADDRESS`.",
    tries=math.inf,
    reach=Reach.SERVER,
)
CONNECTION_CUT = replace(UNREACHABLE, may_be_billed=True)
TIMED_OUT = FaultKind(
    "Repeated timeouts",
    "Raise any proxy's time limit, and lower --max-connections so that requests don't queue.",
    tries=2,
    reach=Reach.SERVER,
    may_be_billed=True,
)
CANCELLED = replace(TIMED_OUT, name="Inspect stopped waiting for the reply")

# The row fails.
_SHORTER_ROWS = "or start a new run with shorter rows, such as -T bins=4k-100k."
TOO_LARGE_FOR_ACCOUNT = FaultKind(
    "Request too large for the account", f"It can never succeed. Have its limit raised, {_SHORTER_ROWS}", tries=1
)
BODY_TOO_LARGE = FaultKind("Request body too large", f"Raise the limit of the server or its proxy, {_SHORTER_ROWS}")
CAP_REFUSED = FaultKind("Output cap refused", "Lower --max-tokens in a new run.")
BATCH_REJECTED = FaultKind(
    "The batch was rejected, most likely for the account's limit on enqueued tokens",
    "Run `mrcr resume LOGS -T batch_tokens=LIMIT`, with the limit that the provider's console shows.",
    tries=1,
)
LOST_BATCH = FaultKind(
    "A batch that may have been paid for can't be collected, so its rows were not sent again",
    "Run `mrcr resume LOGS` with the key, address and settings that sent it. Or cancel it in the provider's console, "
    "and add --force to buy its rows again.",
    tries=1,
)
UNREADABLE_RESULT = FaultKind(
    "A result that was paid for can't be read, so its row was not sent again",
    "Upgrade inspect-mrcr and run `mrcr resume LOGS`, or add --force to buy the row again.",
    tries=1,
)
NEED_FORCE = (LOST_BATCH, UNREADABLE_RESULT)
UNEXPLAINED = FaultKind("Nothing shows that the reply is complete", "The log does not have the raw response.")
OTHER = FaultKind("Request failed", "")

# Every row would fail.
OUT_OF_CREDIT = FaultKind("Out of credit", "Top up the account, or see to its billing and limits.", 1, Reach.RUN)
KEY_REFUSED = FaultKind("Key refused", "Check the provider's API key and account.", reach=Reach.RUN)
NOT_FOUND = FaultKind("Model not found", "Check the server. For another --model, start a new run.", reach=Reach.RUN)
SETTING_REFUSED = FaultKind(
    "Setting refused",
    "Change it in a new run, as with --temperature 1, --top-p 1, --max-tokens or --reasoning-effort.",
    reach=Reach.SETTINGS,
)
TURNS_REFUSED = FaultKind(
    "The chat template refuses two user messages in a row, which this run's other rows were sent as",
    "Serve the earlier template again, or start a new run.",
    tries=1,
    reach=Reach.SETTINGS,
)
NEVER_LOADED = FaultKind(
    "Only the question would be sent, since this row's conversation was never loaded",
    "Leave the task's `setup` in place, or use mrcr_samples() as the dataset of your own Task.",
    reach=Reach.SETTINGS,
)
