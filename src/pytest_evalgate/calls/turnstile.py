"""Every live call passes here: it waits for the pace and a warm cache, and is held to the budget."""

import threading
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from pytest_evalgate.calls.pace import Pace
from pytest_evalgate.calls.request import ModelRequest

DOUBT = 20  # until one call is measured, a reservation is this many times the guess
SLACK = 1.05  # the last call may be expected to end this far over the budget


class Ticket:
    def __init__(self, request: ModelRequest, owner: object) -> None:
        self.request, self.owner = request, owner
        self.admitted: Future[bool] = Future()  # False: the budget is spent
        self.admitted.set_running_or_notify_cancel()  # so that a cancelled task can't cancel it under us


class Admitter(Protocol):
    """A turnstile, in this process or on the xdist controller."""

    def enter(self, request: ModelRequest, owner: object, may_wait: bool) -> Ticket: ...

    def leave(self, ticket: Ticket, tokens: int, pushback: bool) -> int:
        """Settle a ticket, admitted or not. Returns how many other calls were in flight."""

    def write_off(self, owner: object) -> None:
        """A call that hangs must not keep its place once its attempt has timed out."""


class _Measured(NamedTuple):
    last_size: int
    last_tokens: int
    most_tokens: int


class Turnstile:
    def __init__(self, pace: Pace, budget: int | None) -> None:
        self._pace, self._budget, self._spent = pace, budget, 0
        self._lock = threading.Lock()
        self._waiting: list[Ticket] = []
        self._in_flight: dict[Ticket, int] = {}  # with the tokens reserved
        self._measured: dict[str, _Measured] = {}  # by model
        self._warm: set[str | None] = {None}

    def enter(self, request: ModelRequest, owner: object, may_wait: bool) -> Ticket:
        ticket = Ticket(request, owner)
        with self._lock:
            if may_wait:
                self._waiting.append(ticket)
                self._admit()
            else:
                self._decide(ticket)
        return ticket

    def leave(self, ticket: Ticket, tokens: int, pushback: bool) -> int:
        request = ticket.request
        with self._lock:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
                ticket.admitted.set_result(False)
            if self._in_flight.pop(ticket, None) is not None:
                self._warm.add(request.cache_prefix)  # even if it failed, or an outage would go in single file
            if tokens:
                self._spent += tokens
                most = self._measured[request.model].most_tokens if request.model in self._measured else 0
                self._measured[request.model] = _Measured(request.size, tokens, max(tokens, most))
            others = len(self._in_flight)
            if pushback:
                self._pace.push_back(others)
            self._admit()
            return others

    def write_off(self, owner: object) -> None:
        for ticket in self._in_flight.copy():
            if ticket.owner is owner:
                self.leave(ticket, 0, pushback=False)

    def _admit(self) -> None:
        for ticket in list(self._waiting):
            prefix = ticket.request.cache_prefix
            if self._pace.pushed_back and len(self._in_flight) >= self._pace.limit:
                return
            if prefix not in self._warm and any(other.request.cache_prefix == prefix for other in self._in_flight):
                continue
            if self._in_flight and self._budget is not None:
                committed = self._spent + sum(self._in_flight.values()) + self._reservation(ticket.request)
                if committed > self._budget:
                    return  # the calls in flight may cost less than they reserved
            self._waiting.remove(ticket)
            self._decide(ticket)

    def _decide(self, ticket: Ticket) -> None:
        fits = self._budget is None or (
            self._spent < self._budget
            and self._spent + sum(self._expected(t.request) for t in (ticket, *self._in_flight)) <= self._budget * SLACK
        )
        if fits:
            self._in_flight[ticket] = self._reservation(ticket.request)
        ticket.admitted.set_result(fits)

    def _reservation(self, request: ModelRequest) -> int:
        """The most that the call could cost."""
        guess, measured = request.size + request.most_output, self._measured.get(request.model)
        return max(guess, measured.most_tokens, self._expected(request)) if measured else DOUBT * guess

    def _expected(self, request: ModelRequest) -> int:
        """What the last call cost, plus most of what this request has grown by."""
        last = self._measured.get(request.model, _Measured(0, 0, 0))
        return last.last_tokens + max(0, request.size - last.last_size) * 3 // 4
