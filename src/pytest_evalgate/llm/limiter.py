"""Every live call passes here. It waits for its turn, and is held to the token budget."""

import threading
import time
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from pytest_evalgate.llm.concurrency import AdaptiveConcurrency
from pytest_evalgate.llm.request import CallSize

UNMEASURED_FACTOR = 20  # until one call to a model is measured, a call reserves this many times its guessed size
BUDGET_SLACK = 1.05  # the last call may be expected to end this far over the budget


class Ticket:
    """One call's place in the queue. `admitted` gives True when it may be sent, or False if the budget is spent."""

    def __init__(self, size: CallSize, owner: object) -> None:
        self.size = size
        self.owner = owner
        self.admitted_at = 0.0
        self.admitted: Future[bool] = Future()
        self.admitted.set_running_or_notify_cancel()  # so that a cancelled task can't cancel it too


class Limiter(Protocol):
    """A `CallLimiter`, in this process or in the one that leads the run."""

    def enter(self, size: CallSize, owner: object, may_wait: bool) -> Ticket:
        """Ask to send a call. If it may not wait, the ticket is decided at once."""

    def leave(self, ticket: Ticket, tokens: int = 0, overloaded: bool = False) -> int:
        """Give a ticket back, admitted or not. Returns how many other calls are in flight."""

    def release_all(self, owner: object) -> None:
        """A call that hangs must not keep its place once its attempt has timed out."""


class _ModelHistory(NamedTuple):
    """What the calls to one model have cost so far."""

    last_input_guess: int = 0
    last_tokens: int = 0
    most_tokens: int = 0


class CallLimiter:
    """Admits calls in order, as the concurrency limit and the budget allow."""

    def __init__(self, concurrency: AdaptiveConcurrency, budget: int | None) -> None:
        self._concurrency = concurrency
        self._budget = budget
        self._lock = threading.Lock()
        self._spent = 0
        self._waiting: list[Ticket] = []
        self._in_flight: dict[Ticket, int] = {}  # with the tokens that each has reserved
        self._history: dict[str, _ModelHistory] = {}

    def enter(self, size: CallSize, owner: object, may_wait: bool) -> Ticket:
        ticket = Ticket(size, owner)
        with self._lock:
            if may_wait:
                self._waiting.append(ticket)
                self._admit_waiting()
            else:
                self._admit_or_refuse(ticket)
        return ticket

    def leave(self, ticket: Ticket, tokens: int = 0, overloaded: bool = False) -> int:
        with self._lock:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
                ticket.admitted.set_result(False)
            self._in_flight.pop(ticket, None)
            if tokens:
                self._record_spend(ticket.size, tokens)
            others = len(self._in_flight)
            if overloaded:
                self._concurrency.record_rejection(still_in_flight=others)
            self._admit_waiting()
        return others

    def release_all(self, owner: object) -> None:
        for ticket in self._in_flight.copy():
            if ticket.owner is owner:
                self.leave(ticket)

    def release_older_than(self, seconds: float) -> None:
        """No attempt's timeout ends a call from the app's own thread, so a hung one would keep its place."""
        if not self._waiting or self._lock.locked():  # the alarm's handler may interrupt the thread that holds the lock
            return
        for ticket in self._in_flight.copy():
            if time.monotonic() - ticket.admitted_at > seconds:
                self.leave(ticket)

    def _record_spend(self, size: CallSize, tokens: int) -> None:
        self._spent += tokens
        before = self._history.get(size.model, _ModelHistory())
        self._history[size.model] = _ModelHistory(size.input_tokens, tokens, max(tokens, before.most_tokens))

    def _admit_waiting(self) -> None:
        for ticket in list(self._waiting):
            if self._provider_is_full():
                return
            if self._budget_is_reserved(ticket.size):
                return
            self._waiting.remove(ticket)
            self._admit_or_refuse(ticket)

    def _provider_is_full(self) -> bool:
        return self._concurrency.limits_calls and len(self._in_flight) >= self._concurrency.limit

    def _budget_is_reserved(self, size: CallSize) -> bool:
        """Then the call waits, since those in flight may cost less than they reserved."""
        if self._budget is None or not self._in_flight:
            return False
        reserved = sum(self._in_flight.values())
        return self._spent + reserved + self._worst_cost(size) > self._budget

    def _admit_or_refuse(self, ticket: Ticket) -> None:
        admitted = self._fits_budget(ticket)
        if admitted:
            ticket.admitted_at = time.monotonic()
            self._in_flight[ticket] = self._worst_cost(ticket.size)
        ticket.admitted.set_result(admitted)

    def _fits_budget(self, ticket: Ticket) -> bool:
        if self._budget is None:
            return True
        if self._spent >= self._budget:
            return False
        expected = sum(self._expected_cost(call.size) for call in (ticket, *self._in_flight))
        return self._spent + expected <= self._budget * BUDGET_SLACK

    def _worst_cost(self, size: CallSize) -> int:
        guess = size.input_tokens + size.max_output_tokens
        if size.model not in self._history:
            return UNMEASURED_FACTOR * guess
        return max(guess, self._history[size.model].most_tokens, self._expected_cost(size))

    def _expected_cost(self, size: CallSize) -> int:
        """What the last call cost, plus most of what this request has grown by."""
        history = self._history.get(size.model, _ModelHistory())
        growth = max(0, size.input_tokens - history.last_input_guess)
        return history.last_tokens + growth * 3 // 4
