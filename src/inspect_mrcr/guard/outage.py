"""Whether the server is down."""

from inspect_mrcr.scoring.faults import Fault

# One or two rows may fail for reasons of their own.
ROWS_THAT_PROVE_IT = 3
NO_ANSWER = "the server has answered nothing for as long as a row's retries last"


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
