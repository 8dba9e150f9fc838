"""The live calls that have begun and not ended, and how they hold each other up."""

import threading
from dataclasses import dataclass, field

from pytest_evalgate.llm.attempt_state import AttemptState
from pytest_evalgate.llm.stream import LiveStream


@dataclass(eq=False)
class OpenCall:
    """What other calls need to know about one call. Only that call sets its fields."""

    state: AttemptState | None  # None if it belongs to no attempt
    is_attempts_first: bool
    thread: int = field(default_factory=threading.get_ident)
    sent: float | None = None  # when its current try went out
    stream: LiveStream | None = None


class OpenCalls:
    """Any thread may add to it and read it."""

    def __init__(self) -> None:
        self._calls: set[OpenCall] = set()

    def add(self, call: OpenCall) -> None:
        self._calls.add(call)

    def discard(self, call: OpenCall) -> None:
        self._calls.discard(call)

    def may_wait_for_others(self, call: OpenCall, blocks_its_thread: bool) -> bool:
        """False if waiting would keep another call from ending, so that both would wait for ever."""
        for other in self._calls.copy() - {call}:
            if blocks_its_thread and other.thread == call.thread:  # on an event loop, or a stream being read
                return False
            if other.stream and other.state is call.state:
                return False
        return True

    def has_any_of(self, state: AttemptState | None) -> bool:
        return any(call.state is state for call in self._calls.copy())

    def close_idle_streams(self, state: AttemptState) -> None:
        for call in self._calls.copy():
            if call.stream and call.state is state:
                call.stream.close_if_idle()

    def excuse_first_calls_behind(self, answered: OpenCall, sent_after: float, served_since: float) -> None:
        """The provider was busy with `answered` since that moment, so the calls queued behind it aren't to blame.

        Only an attempt's first call is excused. By its next, the concurrency has adapted, and an agent that loops
        must not be excused for ever.
        """
        for call in self._calls.copy():
            if call.state is None or call.state is answered.state or not call.is_attempts_first:
                continue
            if call.sent is not None and call.sent > sent_after:
                call.state.timer.excuse_since(max(call.sent, served_since))
