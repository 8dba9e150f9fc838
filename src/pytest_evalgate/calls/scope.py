"""The running attempt, as the calls that it makes see it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
        self.faults: dict[str, Fault] = {}  # by request: one that later succeeds is struck out
        self.slots: set[str] = set()
        self.stored_before: bool | None = None
        self.partly_seen = False  # a call that belongs to no attempt may have been this one's
        self.printed: dict[str, list[str]] = {}
        self.closed = self.abandoned = False
        self.cancel: Callable[[], object] | None = None
        self.started = self.sent = time.monotonic()
        self._excused = 0.0
        self._excused_until = self.started
        self._queues: list[None] = []

    @property
    def seconds(self) -> float:
        """The attempt's time, less what it spent queued by us."""
        now = time.monotonic()
        return (self._excused_until if self._queues else now) - self.started - self._excused

    def excuse(self, since: float) -> None:
        """Don't count the time from then until now."""
        now = time.monotonic()
        self._excused += now - max(since, self._excused_until)
        self._excused_until = now

    @contextmanager
    def queued(self) -> Iterator[None]:
        self.excuse(self._excused_until if self._queues else time.monotonic())
        self._queues.append(None)
        try:
            yield
        finally:
            self.excuse(self._excused_until)
            self._queues.pop()


current: ContextVar[Scope | None] = ContextVar("evalgate_scope", default=None)
