"""Calls that belong to no attempt: those from the app's own threads, and those that outlive their attempt."""

from collections.abc import Sequence

from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.llm.call_log import CallLog
from pytest_evalgate.llm.faults import Fault


class UnownedCalls:
    """They are metered and budgeted, but never replayed, and their tool calls go to no attempt."""

    def __init__(self) -> None:
        self.log = CallLog()
        self._possible_owners: dict[str, Sequence[AttemptState]] = {}  # by slot

    def record_possible_owners(self, slot: str, running: Sequence[AttemptState]) -> None:
        self._possible_owners[slot] = running

    def record_tool_call(self, slot: str) -> None:
        for state in self._possible_owners.get(slot, ()):
            state.log.record_unowned_tool_call()

    def first_unexcused_fault(self) -> Fault | None:
        """An abandoned or rejected call is excused if every attempt that may have made it had an answer anyway."""
        for entry in self.log.entries:
            if entry.fault is None:
                continue
            owners = self._possible_owners.get(entry.slot, ())
            if not entry.fault.may_be_excused or not all(state.log.answers for state in owners):
                return entry.fault
        return None
