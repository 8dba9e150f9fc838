"""How many attempts and calls may be in flight, and the token budget.

The concurrency grows while responses stay quick, and shrinks when the provider pushes back. Every live call passes the
limiter, where it reserves the most that it could cost, so that calls in flight together can't overspend.
"""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple, Protocol

from pytest_evalgate.llm.request import CallSize

AUTO_START = 32
AUTO_MAX = 256
GROWTH_STEP = 16  # more at once, for each response that came quickly
# Responses to wait for before growing. A server that takes one call at a time is 4 times slower by its 4th response,
# so it never gets more.
WARM_UP = 4
MIN_WHEN_SLOW = 4
FILES_PER_ATTEMPT = 3  # connections to a model, a database and so on
SPARE_FILES = 32
INSTANT = 0.02  # seconds; a target that fast gains nothing from more threads
# How many times slower a response is than the model's quickest.
QUEUED_SLOWDOWN = 1.5
HEALTHY_SLOWDOWN = 3
OVERLOADED_SLOWDOWN = 4


class AdaptiveConcurrency:
    """A limit that grows while responses stay quick, and shrinks when they slow down or calls are turned away."""

    def __init__(self, ceiling: int | None, timeout: float) -> None:
        self._lock = threading.Lock()
        self._ceiling = ceiling or _auto_ceiling()
        self._limit = ceiling or min(AUTO_START, self._ceiling)
        self._responses_queue_up = False
        self._worrying_latency = timeout / 8
        self._rate_limited = False
        self._responses = 0
        self._rounds_before_growth = 1
        self._has_grown = False  # since the last rejection
        self._quickest_by_model: dict[str, float] = {}

    @property
    def limit(self) -> int:
        return self._limit

    @property
    def limits_calls(self) -> bool:
        """Until the provider shows that it is full, the limit is on attempts, and each may make any number of calls."""
        return self._rate_limited or self._responses_queue_up

    def record_response(
        self, model: str, seconds: float, output_tokens: int, attempt_seconds: float = 0.0
    ) -> float | None:
        """Learn from one response. If it seems to have waited behind others, returns its longest likely own time."""
        if seconds < INSTANT and not self._rate_limited:
            return None
        with self._lock:
            self._responses += 1
            slowdown = self._slowdown(model, seconds, output_tokens)
            if slowdown > OVERLOADED_SLOWDOWN and max(seconds, attempt_seconds) > self._worrying_latency:
                self._responses_queue_up = True
                self._shrink_to(max(MIN_WHEN_SLOW, self._limit * 3 // 4))
            elif slowdown <= HEALTHY_SLOWDOWN:
                self._grow_if_due()
        if slowdown < QUEUED_SLOWDOWN:
            return None
        return min(seconds, HEALTHY_SLOWDOWN * seconds / slowdown)

    def record_rejection(self, still_in_flight: int) -> None:
        """The calls that weren't turned away show how many the provider takes."""
        with self._lock:
            self._shrink_to(max(1, still_in_flight))
            self._rate_limited = True
            self._responses = 0
            if self._has_grown:  # each rejection pauses the whole run, so try less often
                self._rounds_before_growth *= 2
            self._has_grown = False

    def _slowdown(self, model: str, seconds: float, output_tokens: int) -> float:
        time_per_token = max(seconds, INSTANT) / (50 + output_tokens)  # a long answer is not a slow one
        quickest = min(time_per_token, self._quickest_by_model.get(model, time_per_token))
        self._quickest_by_model[model] = quickest
        return time_per_token / quickest

    def _grow_if_due(self) -> None:
        if not self._rate_limited and self._responses >= WARM_UP:
            self._grow(GROWTH_STEP)
        elif self._rate_limited and self._responses >= self._limit * self._rounds_before_growth:
            self._grow(1 + self._limit // 16)
            self._has_grown = True
            self._responses = 0

    def _grow(self, step: int) -> None:
        self._limit = min(self._ceiling, self._limit + step)

    def _shrink_to(self, limit: int) -> None:
        self._limit = min(self._limit, limit)


def _auto_ceiling() -> int:
    """Within the limit on open files, which is 256 on macOS."""
    with suppress(ImportError):  # Windows has neither the module nor the limit
        import resource

        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if open_files != resource.RLIM_INFINITY:
            return max(2, min(AUTO_MAX, (open_files - SPARE_FILES) // FILES_PER_ATTEMPT))
    return AUTO_MAX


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

    def leave(self, ticket: Ticket, tokens: int = 0, overloaded: bool = False) -> None:
        """Give a ticket back, admitted or not."""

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

    def leave(self, ticket: Ticket, tokens: int = 0, overloaded: bool = False) -> None:
        with self._lock:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
                ticket.admitted.set_result(False)
            self._in_flight.pop(ticket, None)
            if tokens:
                self._record_spend(ticket.size, tokens)
            if overloaded:
                self._concurrency.record_rejection(still_in_flight=len(self._in_flight))
            self._admit_waiting()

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
        """Whether the calls in flight have reserved what is left. This one then waits, as they may cost less."""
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
