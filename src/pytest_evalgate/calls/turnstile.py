"""Every live call passes here: it waits for the pace and a warm cache, and is held to the budget."""

import threading
from concurrent.futures import Future

from pytest_evalgate.calls.pace import Pace
from pytest_evalgate.calls.request import ModelRequest

DOUBT = 20  # until one call is measured, a reservation is this many times the guess
SLACK = 1.05  # the last call may be expected to end this far over the budget


class Ticket:
    def __init__(self, request: ModelRequest, owner: object) -> None:
        self.request, self.owner = request, owner
        self.admitted: Future[bool] = Future()  # False: the budget is spent
        self.admitted.set_running_or_notify_cancel()  # so that a cancelled task can't cancel it under us


class Turnstile:
    def __init__(self, pace: Pace, budget: int | None) -> None:
        self.budget = budget
        self.spent = 0
        self._pace = pace
        self._lock = threading.Lock()
        self._waiting: list[Ticket] = []
        self._in_flight: dict[Ticket, int] = {}  # with the tokens reserved
        self._costs: dict[str, tuple[int, int]] = {}  # by model: the last call's tokens, and the most
        self._warm: set[str | None] = {None}

    def enter(self, request: ModelRequest, owner: object) -> Ticket:
        ticket = Ticket(request, owner)
        with self._lock:
            self._waiting.append(ticket)
            self._admit()
        return ticket

    def leave(self, ticket: Ticket, tokens: int, pushback: bool) -> int:
        """Settle a ticket, admitted or not. Returns how many other calls were in flight."""
        with self._lock:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
            if self._in_flight.pop(ticket, None) is not None:
                self._warm.add(ticket.request.cache_prefix)  # even if it failed, or an outage would go in single file
            if tokens:
                self.spent += tokens
                model = ticket.request.model
                self._costs[model] = (tokens, max(tokens, self._costs.get(model, (0, 0))[1]))
            others = len(self._in_flight)
            if pushback:
                self._pace.push_back(others)
            self._admit()
            return others

    def charge(self, tokens: int) -> None:
        """For what another process spent."""
        with self._lock:
            self.spent += tokens

    def write_off(self, owner: object) -> None:
        """A call that hangs must not keep its place once its attempt has timed out."""
        for ticket in self._in_flight.copy():
            if ticket.owner is owner:
                self.leave(ticket, 0, pushback=False)

    def _admit(self) -> None:
        for ticket in list(self._waiting):
            request = ticket.request
            if self._pace.pushed_back and len(self._in_flight) >= self._pace.limit:
                return
            if request.cache_prefix not in self._warm and any(
                other.request.cache_prefix == request.cache_prefix for other in self._in_flight
            ):
                continue
            last, most = self._costs.get(request.model, (0, 0))
            guess = request.size + request.most_output
            reserve, fits = max(guess, most) if most else DOUBT * guess, True
            if self.budget is not None:
                if self._in_flight and self.spent + sum(self._in_flight.values()) + reserve > self.budget:
                    return  # the calls in flight may cost less than they reserved
                expected = last or request.size // 2
                fits = self.spent < self.budget and self.spent + expected <= self.budget * SLACK
            self._waiting.remove(ticket)
            if fits:
                self._in_flight[ticket] = reserve
            ticket.admitted.set_result(fits)
