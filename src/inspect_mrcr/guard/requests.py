"""A request on its way to a provider, and what came of it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from inspect_ai.model import ChatMessage, GenerateConfig, ModelCall, ModelOutput, RetryDecision
from inspect_ai.tool import ToolChoice, ToolInfo

from inspect_mrcr.providers.reported_usage import with_counts, with_terms
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.scoring.endings import classify, output_to_log
from inspect_mrcr.scoring.faults import Fault, may_be_billed
from inspect_mrcr.scoring.responses import Rejection, Reply, body_of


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


@dataclass(frozen=True)
class Received:
    ending: Ending | Fault
    output: ModelOutput
    is_rejection: bool = False
    """The server sent an error, and no reply."""
    call: ModelCall | None = None
    error: Exception | None = None
    model_header: str | None = None
    """On its Responses API, Azure names the model only in a header."""

    @classmethod
    def of(cls, response: Reply | Rejection, output: ModelOutput, **others: Any) -> "Received":
        ending = classify(response)
        if not isinstance(ending, Fault):
            output = output_to_log(output, response, ending)
        return cls(ending, output, isinstance(response, Rejection), **others)

    @property
    def is_answer(self) -> bool:
        return isinstance(self.ending, Ending) and self.ending is not Ending.OVERFLOW

    @property
    def raised(self) -> Exception | None:
        """The error, if the provider raised it. It returns one, with its call, if it knows that a retry is no use."""
        return None if self.call else self.error

    @property
    def may_be_billed(self) -> bool:
        return may_be_billed(self.ending, self.error) if isinstance(self.ending, Fault) else not self.is_rejection

    def usage(self, sent: Usage) -> Usage:
        usage = with_terms(with_counts(sent, self.output.usage), body_of(self.call))
        if not (usage.is_counted or self.may_be_billed):
            return Usage.turned_away(sent.model)
        return replace(usage, is_answer=not isinstance(self.ending, Fault))


class RequestError(RuntimeError):
    """Raised in place of the provider's own error, which may quote the whole conversation."""

    def __init__(self, message: str, retry: bool | RetryDecision = False, original: Exception | None = None) -> None:
        super().__init__(message)
        self.retry = retry
        self.original = original
