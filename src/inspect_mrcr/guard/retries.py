"""Whether a call that failed is worth another attempt, and whether the server is down."""

from dataclasses import dataclass, field

from inspect_ai.model import ModelAPI, RetryDecision

from inspect_mrcr.guard.requests import Received, Request
from inspect_mrcr.scoring.faults import Fault

# With Inspect's doubling waits, about 13 minutes. Its own default is to retry for ever.
MAX_RETRIES = 8
# One or two rows may fail for reasons of their own.
ROWS_THAT_PROVE_IT = 3
NO_ANSWER = "the server has answered nothing for as long as a row's retries last"


@dataclass
class Call:
    """One call to the model, over all its attempts."""

    request: Request
    faults: list[Fault] = field(default_factory=list)
    cut_reply: Received | None = None
    """It has been paid for, and stands unless a second try gets an answer."""

    @property
    def is_hopeless(self) -> bool:
        if not self.faults:
            return False
        last, most_retries = self.faults[-1], self.request.config.max_retries
        if last.kind.attempts and sum(fault.kind is last.kind for fault in self.faults) >= last.kind.attempts:
            return True
        if self.cut_reply and last.is_cancellation:
            return True
        # Inspect applies the limit itself, unless there is none, or the cut reply must stand at its end.
        if self.cut_reply or most_retries is None:
            return len(self.faults) > (MAX_RETRIES if most_retries is None else most_retries)
        return False

    def deserves_retry(self, received: Received, api: ModelAPI, outage: "Outage") -> bool | RetryDecision:
        kind = self.faults[-1].kind
        if self.is_hopeless or (self.cut_reply and received.may_be_billed):
            return False
        if kind.may_be_outage and outage.lasting_fault:  # one call has waited for the server in vain already
            return False
        if not received.raised:
            return kind.may_pass
        # The provider's decision comes first, since it also tells Inspect when to lower its concurrency.
        return api.should_retry(received.raised) or kind.may_pass or kind.may_be_outage


class Outage:
    """What has failed since the server last answered."""

    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self._rows: set[str] = set()
        self.lasting_fault: Fault | None = None
        """The fault on which a row used up its retries, while no other was answered."""

    @property
    def is_proven(self) -> bool:
        return bool(self.lasting_fault) and len(self._rows) >= ROWS_THAT_PROVE_IT

    def note_answer(self) -> None:
        self._faults.clear()
        self._rows.clear()
        self.lasting_fault = None

    def note_fault(self, fault: Fault, row: str | None) -> None:
        """`row` is None if it may have failed for its length."""
        self._faults.append(fault)
        if row and fault.kind.may_be_outage:
            self._rows.add(row)

    def note_given_up(self, faults: list[Fault]) -> None:
        """`faults` are those of all the attempts at one call."""
        if faults and faults[-1].kind.may_be_outage and any(fault is faults[0] for fault in self._faults):
            self.lasting_fault = faults[-1]
