"""The model calls of one attempt, from the moment that each is made."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pytest_evalgate.gate.attempt import Call, CallOutcome
from pytest_evalgate.llm.faults import Fault, abandoned
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.stop_reasons import CLOSED_BY_THE_APP
from pytest_evalgate.suite.reply import ToolCall


class LoggedCall(NamedTuple):
    """How a call stands: it has an answer, or a fault."""

    slot: str
    call: Call
    answer: ModelResponse | None = None
    fault: Fault | None = None


class FailedTry(NamedTuple):
    """The last response to a request that we tried again and again."""

    response: HttpResponse
    fault: Fault


class CallLog:
    """Any thread may write to it, until it is closed. A call that is still open then stays as abandoned."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the alarm's handler may interrupt a thread that holds it
        self._closed = False
        self._entries: dict[int, LoggedCall] = {}  # by position
        self._positions = itertools.count()
        self._slots: set[str] = set()
        self._last_failures: dict[str, FailedTry] = {}  # by slot
        self._retries_made: Counter[str] = Counter()  # by slot: ours, that the client hasn't asked for yet
        self._may_lack_tool_calls = False
        self._had_cached_responses: bool | None = None

    # Reading

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def entries(self) -> list[LoggedCall]:
        return list(self._entries.copy().values())

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(entry.call for entry in self.entries)

    @property
    def answers(self) -> list[ModelResponse]:
        """Not those to embeddings and other auxiliary calls."""
        return [entry.answer for entry in self.entries if entry.answer and entry.call.is_answer]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that its answers asked for."""
        return [call for answer in self.answers for call in answer.tool_calls]

    @property
    def knows_all_tool_calls(self) -> bool:
        answers = self.answers
        if not answers or self._may_lack_tool_calls:
            return False
        return not any(answer.may_lack_tool_calls for answer in answers)

    @property
    def faults(self) -> list[Fault]:
        """Of the requests that never got an answer, not even when the client sent them again."""
        entries = self.entries
        answered_slots = {entry.slot for entry in entries if entry.answer}
        return [entry.fault for entry in entries if entry.fault and entry.slot not in answered_slots]

    @property
    def had_cached_responses(self) -> bool:
        return bool(self._had_cached_responses)

    # Writing

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def add(self, entry: LoggedCall) -> int:
        """Returns its position, for `update`."""
        with self._lock:
            position = next(self._positions)
            self._entries[position] = entry
            return position

    def remove(self, position: int) -> None:
        with self._lock:
            self._entries.pop(position, None)

    def update(self, position: int, entry: LoggedCall) -> bool:
        """Returns False if it is too late for that."""
        with self._lock:
            if not self._closed:
                self._entries[position] = entry
            return not self._closed

    def abandon_unused_parts(self, is_used: Callable[[ModelResponse], bool]) -> None:
        """A stream that the app closed early was an answer only if the app made use of it."""
        with self._lock:
            for position, entry in self._entries.items():
                if entry.answer and entry.answer.stop_reason == CLOSED_BY_THE_APP and not is_used(entry.answer):
                    call = replace(entry.call, outcome=CallOutcome.ABANDONED, stop_reason="")
                    self._entries[position] = LoggedCall(entry.slot, call, fault=abandoned(call.asked_for))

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
        """After a fault, so that the client's retry takes the same slot, and its answer makes up for the fault."""
        with self._lock:
            self._slots.discard(slot)

    def record_retries(self, slot: str, retries: int, last: FailedTry) -> None:
        with self._lock:
            self._last_failures[slot] = last
            self._retries_made[slot] += retries

    def has_failed_before(self, slot: str) -> bool:
        return slot in self._last_failures

    def take_retry_already_made(self, slot: str) -> FailedTry | None:
        """Each retry of ours stands in for one of the client's, so that the two don't multiply."""
        with self._lock:
            if self._retries_made[slot] == 0:
                return None
            self._retries_made[slot] -= 1
            return self._last_failures[slot]

    def record_unowned_tool_call(self) -> None:
        """A call that belongs to no attempt asked for a tool, and it may have been this attempt's."""
        self._may_lack_tool_calls = True

    def record_cache_miss(self, cache_has_any: Callable[[], bool]) -> None:
        """Only the first miss asks, since after it the cache holds this run's own responses."""
        if self._had_cached_responses is None:
            self._had_cached_responses = cache_has_any()
