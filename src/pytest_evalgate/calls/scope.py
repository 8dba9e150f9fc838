"""The running attempt, as the calls that it makes see it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Literal

from pytest_evalgate.calls.faults import Fault
from pytest_evalgate.gate.evidence import Call
from pytest_evalgate.suite.reply import ToolCall


class Scope:
    def __init__(self, key: str | None = None, role: Literal["app", "check", "judge"] = "app") -> None:
        self.key = key  # names the case and attempt in the store; None is never replayed
        self.role = role
        self.calls: list[Call] = []
        self.tool_calls: list[ToolCall] = []
        self.faults: dict[str, Fault] = {}  # by slot: one that later succeeds is struck out
        self.slots: set[str] = set()
        self.stored_before: bool | None = None
        self.partly_seen = False  # a call that belongs to no attempt may have been this one's
        self.printed: dict[str, list[str]] = {}
        self.closed = self.abandoned = False
        self.cancel: Callable[[], object] | None = None
        self.started = self.sent = time.monotonic()
        self._queued = self._behind = 0.0
        self._queues, self._queued_since, self._behind_until = 0, 0.0, 0.0
        self._lock = threading.RLock()  # the alarm's handler may interrupt a holder

    @property
    def seconds(self) -> float:
        """The attempt's time, less what it spent queued by us."""
        with self._lock:
            return (self._queued_since if self._queues else time.monotonic()) - self.started - self._queued

    def take_slot(self, request: str) -> str:
        """The same request twice in an attempt is two samples. A failed one frees its slot for the SDK's retry."""
        with self._lock:
            slot = next(slot for number in count() if (slot := f"{request}.{number}") not in self.slots)
            self.slots.add(slot)
        return slot

    def overdue(self, timeout: float) -> bool:
        return self.seconds - self._behind > timeout

    def held_up(self, since: float) -> None:
        """From then until now it may have waited behind other attempts, at the provider or on the event loop."""
        with self._lock:
            now = time.monotonic()
            self._behind += now - max(since, self.started, self._behind_until)
            self._behind_until = now

    def enter_queue(self) -> None:
        with self._lock:
            self._queued_since = self._queued_since if self._queues else time.monotonic()
            self._queues += 1

    def leave_queue(self) -> None:
        with self._lock:
            self._queues -= 1
            self._queued += 0 if self._queues else time.monotonic() - self._queued_since

    @contextmanager
    def queued(self) -> Iterator[None]:
        self.enter_queue()
        try:
            yield
        finally:
            self.leave_queue()


current: ContextVar[Scope | None] = ContextVar("evalgate_scope", default=None)
