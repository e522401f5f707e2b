"""A request on its way to a provider, and whether it is worth another attempt."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from inspect_ai.model import ChatMessage, GenerateConfig, RetryDecision
from inspect_ai.tool import ToolChoice, ToolInfo

from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.scoring.responses import Received

# With Inspect's doubling waits, about 13 minutes. Its own default is to retry for ever.
MAX_RETRIES = 8


@dataclass(frozen=True)
class Request:
    messages: list[ChatMessage]
    tools: list[ToolInfo]
    tool_choice: ToolChoice
    config: GenerateConfig
    """As Inspect gives it to us, it has `max_tokens` only if the user chose that."""
    inspects_cap: int | None
    """The `max_tokens` that Inspect would have filled in."""
    model_args: dict[str, Any] = field(default_factory=dict)
    """`-M` settings for this request alone."""

    @cached_property
    def characters(self) -> int:
        return sum(len(message.text) for message in self.messages)

    def with_config(self, **settings: Any) -> "Request":
        return replace(self, config=self.config.model_copy(update=settings))


@dataclass
class Silence:
    """The time since the server's last answer."""

    fault: Fault | None = None
    """Once a call has used up its retries in this time, the server is taken to be down, and this is why."""
    rows_lost: int = 0


@dataclass
class Call:
    """One call to the model, over all its attempts."""

    request: Request
    faults: list[Fault] = field(default_factory=list)
    silence: Silence | None = None
    """The one in which it first failed."""
    cut_reply: Received | None = None
    """It has been paid for, and stands unless a second try gets an answer."""

    @property
    def has_tries_left(self) -> bool:
        kind, most_retries = self.faults[-1].kind, self.request.config.max_retries
        if kind.tries and sum(fault.kind is kind for fault in self.faults) >= kind.tries:
            return False
        if self.cut_reply and kind.may_be_billed:
            return False
        if most_retries is None:
            return len(self.faults) <= MAX_RETRIES
        # Inspect applies the user's limit itself, but a cut reply must stand at the end.
        return not self.cut_reply or len(self.faults) <= most_retries


class RequestError(RuntimeError):
    """Raised in place of the provider's own error, which may quote the whole conversation."""

    def __init__(self, message: str, retry: bool | RetryDecision = False, original: Exception | None = None) -> None:
        super().__init__(message)
        self.retry = retry
        self.original = original
