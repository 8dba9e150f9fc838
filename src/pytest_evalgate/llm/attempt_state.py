"""The state of a running attempt, and how the code that it calls finds it."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any

from pytest_evalgate.gate.evidence import Call
from pytest_evalgate.llm.faults import Fault
from pytest_evalgate.llm.timer import AttemptTimer, Clock
from pytest_evalgate.suite.reply import ToolCall

MAX_WRITES = 10_000  # that are kept from each output stream of one attempt


class Role(Enum):
    """Whose code is running, and so who is behind a model call."""

    APP = auto()
    CHECK = auto()
    JUDGE = auto()


class AttemptState:
    """The one owner of what happens during an attempt. Any thread may call its methods; none sets its fields."""

    def __init__(self, cache_key: str | None = None, role: Role = Role.APP, clock: Clock = time.monotonic) -> None:
        self.cache_key = cache_key  # None is never replayed
        self.timer = AttemptTimer(clock)
        self._lock = threading.RLock()  # the alarm's handler may interrupt a thread that holds it
        self._role = role
        self._finished = False
        self._abandoned = False
        self._cancel: Callable[[], object] | None = None
        self._threads: list[threading.Thread] = []
        self._output: dict[str, list[str]] = {}
        self._calls: list[Call] = []
        self._tool_calls: list[ToolCall] = []
        self._faults: dict[str, Fault] = {}  # by slot
        self._slots: set[str] = set()
        self._last_sent = clock()
        self._may_have_unknown_calls = False
        self._had_cached_responses: bool | None = None

    # Its life

    @property
    def role(self) -> Role:
        return self._role

    @property
    def finished(self) -> bool:
        return self._finished

    @property
    def abandoned(self) -> bool:
        """Whether the run has stopped waiting for it."""
        return self._abandoned

    def start_checks(self) -> None:
        self._role = Role.CHECK

    def finish(self) -> None:
        self._finished = True

    def on_abandon(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel

    def abandon(self) -> None:
        self._abandoned = True
        self._finished = True
        if self._cancel:
            self._cancel()

    # The threads that work for it

    def add_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.append(thread)

    def remove_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.remove(thread)

    def has_live_threads(self) -> bool:
        with self._lock:
            return any(thread.is_alive() for thread in self._threads)

    # What it printed

    def add_output(self, stream: str, text: str) -> None:
        with self._lock:
            pieces = self._output.setdefault(stream, [])
            if len(pieces) < MAX_WRITES:
                pieces.append(text)

    @property
    def output(self) -> dict[str, str]:
        with self._lock:
            return {stream: "".join(pieces) for stream, pieces in self._output.items()}

    # Its model calls

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(self._calls)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The tools that its model calls asked for."""
        return tuple(self._tool_calls)

    @property
    def knows_all_tool_calls(self) -> bool:
        return bool(self._calls) and not self._may_have_unknown_calls

    @property
    def faults(self) -> list[Fault]:
        """One for each request that never got its answer."""
        with self._lock:
            return list(self._faults.values())

    @property
    def last_sent(self) -> float:
        return self._last_sent

    def take_slot(self, request_digest: str) -> str:
        """A name for this request. The same request twice in an attempt is two samples, so it gets two names."""
        with self._lock:
            number = 0
            while f"{request_digest}.{number}" in self._slots:
                number += 1
            slot = f"{request_digest}.{number}"
            self._slots.add(slot)
        return slot

    def free_slot(self, slot: str) -> None:
        """After a failure, so that the SDK's retry takes the same slot and can clear the fault."""
        with self._lock:
            self._slots.discard(slot)

    def set_fault(self, slot: str, fault: Fault) -> None:
        with self._lock:
            self._faults[slot] = fault

    def clear_fault(self, slot: str) -> None:
        with self._lock:
            self._faults.pop(slot, None)

    def record_sent(self, moment: float) -> None:
        self._last_sent = moment

    def record_call(self, call: Call, tool_calls: Iterable[ToolCall]) -> None:
        with self._lock:
            self._calls.append(call)
            self._tool_calls += tool_calls

    def record_unknown_call(self) -> None:
        """A call that belongs to no attempt was made meanwhile, and may have been this one's."""
        self._may_have_unknown_calls = True

    @property
    def had_cached_responses(self) -> bool:
        return bool(self._had_cached_responses)

    def record_cache_miss(self, cache_has_any: Callable[[], bool]) -> None:
        """Only the first miss asks, since after it the cache holds this run's own responses."""
        if self._had_cached_responses is None:
            self._had_cached_responses = cache_has_any()


class RunningAttempts:
    """The attempts that have started and not yet ended."""

    def __init__(self) -> None:
        self._attempts: set[AttemptState] = set()

    def add(self, attempt: AttemptState) -> None:
        self._attempts.add(attempt)

    def discard(self, attempt: AttemptState) -> None:
        self._attempts.discard(attempt)

    def now(self) -> list[AttemptState]:
        return list(self._attempts.copy())


_current: ContextVar[AttemptState | None] = ContextVar("evalgate_attempt", default=None)


def current_attempt() -> AttemptState | None:
    """The attempt that this thread or task works for."""
    return _current.get()


@contextmanager
def working_for(attempt: AttemptState | None) -> Iterator[None]:
    thread = threading.current_thread()
    token = _current.set(attempt)
    if attempt:
        attempt.add_thread(thread)
    try:
        yield
    finally:
        if attempt:
            attempt.remove_thread(thread)
        _current.reset(token)


def for_current_attempt(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to work for the current attempt on any thread. A pool's threads don't inherit that."""
    attempt = current_attempt()

    def run(*args: Any, **kwargs: Any) -> Any:
        with working_for(attempt):
            return function(*args, **kwargs)

    return run
