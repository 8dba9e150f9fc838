"""The model calls of one attempt, from the moment that each is made."""

import itertools
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

from pytest_evalgate.gate.attempt import Billing, Call, CallOutcome, Tokens
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.prices import billing_host
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.request import BYTES_PER_TOKEN, ModelRequest
from pytest_evalgate.llm.response import CLOSED_BY_THE_APP, Fault, Reading, abandoned
from pytest_evalgate.project.reply import ToolCall
from pytest_evalgate.util.masking import excerpt, holds_a_secret

Clock = Callable[[], float]


class AttemptTimer:
    """A stopwatch that any thread may pause."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.RLock()  # the alarm's handler may interrupt a thread that holds it
        self._started = clock()
        self._pauses = 0  # one for each of the attempt's calls that is waiting
        self._paused_since = 0.0
        self._paused_total = 0.0
        self._excused_until = self._started
        self._excused_total = 0.0

    @property
    def seconds(self) -> float:
        """The time since the start, less the pauses."""
        with self._lock:
            now = self._paused_since if self._pauses else self._clock()
            return now - self._started - self._paused_total

    def is_past(self, timeout: float) -> bool:
        return self.seconds - self._excused_total > timeout

    def excuse_since(self, moment: float) -> None:
        """From then until now the attempt may have waited behind others, so that time doesn't count as a timeout."""
        with self._lock:
            now = self._clock()
            self._excused_total += now - max(moment, self._excused_until)
            self._excused_until = now

    def pause(self) -> None:
        with self._lock:
            if self._pauses == 0:
                self._paused_since = self._clock()
            self._pauses += 1

    def resume(self) -> None:
        with self._lock:
            self._pauses -= 1
            if self._pauses == 0:
                self._paused_total += self._clock() - self._paused_since

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()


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


MAX_WRITES = 10_000  # that are kept from each output stream of one attempt


class Role(Enum):
    """Whose code is running, and so who is behind a model call."""

    APP = auto()
    CHECK = auto()
    JUDGE = auto()


class AttemptState:
    """The one owner of what happens during an attempt. Any thread may call its methods; none sets its fields."""

    def __init__(self, cache_key: str | None = None, clock: Clock = time.monotonic) -> None:
        self.cache_key = cache_key  # None is never replayed
        self.timer = AttemptTimer(clock)
        self.log = CallLog()
        self._lock = threading.RLock()  # the alarm's handler may interrupt a thread that holds it
        self._abandoned = False
        self._cancel: Callable[[], object] | None = None
        self._threads: list[threading.Thread] = []
        self._output: dict[str, list[str]] = {}
        self._captures_output = True
        self._check_called_a_model = False
        self._model_calls_begun = 0
        self._is_filling_prompt_cache = False
        self._has_filled_prompt_cache = False

    @property
    def abandoned(self) -> bool:
        """Whether the run has stopped waiting for it."""
        return self._abandoned

    def on_abandon(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel

    def abandon(self) -> None:
        self._abandoned = True
        self.log.close()
        if self._cancel:
            self._cancel()

    def add_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.append(thread)

    def remove_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.remove(thread)

    def has_live_threads(self) -> bool:
        """Whether any thread still works for it."""
        with self._lock:
            return any(thread.is_alive() for thread in self._threads)

    @property
    def captures_output(self) -> bool:
        return self._captures_output

    def stop_capturing_output(self) -> None:
        """For an attempt that is being debugged."""
        self._captures_output = False

    def add_output(self, stream: str, text: str) -> None:
        with self._lock:
            pieces = self._output.setdefault(stream, [])
            if len(pieces) < MAX_WRITES:
                pieces.append(text)

    @property
    def output(self) -> dict[str, str]:
        with self._lock:
            return {stream: "".join(pieces) for stream, pieces in self._output.items()}

    @property
    def check_called_a_model(self) -> bool:
        return self._check_called_a_model

    def record_call_from_check(self) -> None:
        self._check_called_a_model = True

    @property
    def model_calls_begun(self) -> int:
        return self._model_calls_begun

    @property
    def is_filling_prompt_cache(self) -> bool:
        return self._is_filling_prompt_cache

    @property
    def has_filled_prompt_cache(self) -> bool:
        return self._has_filled_prompt_cache

    def record_call_begun(self, fills_prompt_cache: bool) -> None:
        with self._lock:
            self._is_filling_prompt_cache |= fills_prompt_cache
            self._model_calls_begun += 1

    def record_prompt_cache_filled(self) -> None:
        self._has_filled_prompt_cache = True


class RunningAttempts:
    """The attempts that have started and not yet ended."""

    def __init__(self) -> None:
        self._states: set[AttemptState] = set()

    def add(self, state: AttemptState) -> None:
        self._states.add(state)

    def discard(self, state: AttemptState) -> None:
        self._states.discard(state)

    def now(self) -> list[AttemptState]:
        return list(self._states.copy())


class Caller(NamedTuple):
    """What a thread or task is working on."""

    state: AttemptState
    role: Role
    process_id: int


_caller: ContextVar[Caller | None] = ContextVar("evalgate_caller", default=None)


def current_caller() -> Caller | None:
    caller = _caller.get()
    if caller is None or caller.process_id != os.getpid():  # a forked child has only a dead copy of the state
        return None
    return caller


@contextmanager
def working_for(state: AttemptState, role: Role = Role.APP) -> Iterator[None]:
    thread = threading.current_thread()
    token = _caller.set(Caller(state, role, os.getpid()))
    state.add_thread(thread)
    try:
        yield
    finally:
        state.remove_thread(thread)
        _caller.reset(token)


def for_current_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to work for the current attempt on any thread. A pool's threads don't inherit that."""
    caller = current_caller()
    if caller is None:
        return function

    def run(*args: Any, **kwargs: Any) -> Any:
        with working_for(caller.state, caller.role):
            return function(*args, **kwargs)

    return run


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


MAX_USAGE_LENGTH = 2_000  # characters


class CallRecord:
    """The call counts as abandoned from the start, since an app that gives up waiting may well hide that."""

    def __init__(
        self, request: ModelRequest, state: AttemptState | None, unowned: UnownedCalls, overlaps: bool
    ) -> None:
        self.log = state.log if state else unowned.log
        self.slot = self.log.take_slot(request.digest)
        self._request = request
        self._is_owned = state is not None
        self._unowned = unowned
        self._overlaps = overlaps
        self._model = excerpt(request.model, 200)
        self._entry = self._unanswered(abandoned(self._model), self._call_with_no_usage())
        self._position = self.log.add(self._entry)

    @property
    def is_first(self) -> bool:
        return self._position == 0

    @property
    def call(self) -> Call:
        return self._entry.call

    def replayed(self, reading: Reading, seconds_saved: float | None) -> None:
        call = self._call_for(reading.answer, reading.outcome or CallOutcome.ANSWERED, seconds=0.0)
        call = replace(call, replayed=True, changed=False, seconds_saved=seconds_saved)
        self._write(LoggedCall(self.slot, call, reading.answer))

    def answered(self, answer: ModelResponse, outcome: CallOutcome, seconds: float) -> bool:
        """Returns False if the attempt was over by then."""
        if (answer.tool_calls or answer.may_lack_tool_calls) and not self._is_owned:
            self._unowned.record_tool_call(self.slot)
        return self._write(LoggedCall(self.slot, self._call_for(answer, outcome, seconds), answer))

    def failed(self, fault: Fault, billed_part: ModelResponse | None = None, seconds: float = 0.0) -> None:
        """`billed_part` is for a call that a model had begun to work on."""
        call = self._call_with_no_usage(seconds)
        if billed_part:
            call = self._call_for(billed_part, fault.outcome, seconds)
        self._write(self._unanswered(fault, call))

    def given_up(self, was_in_flight: bool) -> None:
        """An outage on an earlier try stays an outage."""
        if self._entry.fault and self._entry.fault.outcome == CallOutcome.ABANDONED and was_in_flight:
            self.failed(self._entry.fault, billed_part=ModelResponse())

    def let_the_client_retry(self) -> None:
        # Among unowned calls, the same request again may be another attempt's, and must not make up for this fault.
        if self._is_owned and self._entry.fault:
            self.log.free_slot(self.slot)

    def withdraw(self) -> None:
        """The request turned out to be no model call."""
        self._entry = LoggedCall(self.slot, self._call_with_no_usage())
        self.log.remove(self._position)

    def redirected(self) -> None:
        """The client follows it with a new request, which is the one that counts."""
        self._write(LoggedCall(self.slot, replace(self._entry.call, outcome=CallOutcome.REDIRECTED)))

    def _unanswered(self, fault: Fault, call: Call) -> LoggedCall:
        return LoggedCall(self.slot, replace(call, outcome=fault.outcome), fault=fault)

    def _call_with_no_usage(self, seconds: float = 0.0) -> Call:
        is_auxiliary = self._request.wire_format.is_auxiliary
        return Call(self._model, Tokens(), round(seconds, 4), auxiliary=is_auxiliary, overlapped=self._overlaps)

    def _billing(self, answer: ModelResponse) -> Billing:
        usage = json.dumps(answer.usage, separators=(",", ":")) if answer.tokens and answer.usage else ""
        if len(usage) > MAX_USAGE_LENGTH or holds_a_secret(usage):
            usage = ""
        return Billing(self._request.wire_format.name, billing_host(self._request.host), usage)

    def _call_for(self, answer: ModelResponse, outcome: CallOutcome, seconds: float) -> Call:
        model = excerpt(str(answer.model or self._model), 200)
        guess = Tokens(input=self._request.size.input_tokens, output=len(answer.all_text) // BYTES_PER_TOKEN)
        return Call(
            model=model,
            tokens=answer.tokens or guess,
            seconds=round(seconds, 4),
            guessed=answer.tokens is None,
            changed=self.log.had_cached_responses and not self._request.wire_format.is_auxiliary,
            outcome=outcome,
            stop_reason=excerpt(answer.stop_reason, 100),
            requested_model="" if model == self._model else self._model,
            auxiliary=self._request.wire_format.is_auxiliary,
            overlapped=self._overlaps,
            billing=self._billing(answer),
            has_tools=self._request.offers_tools or bool(answer.tool_calls),
        )

    def _write(self, entry: LoggedCall) -> bool:
        self._entry = entry
        in_time = self.log.update(self._position, entry)
        if not in_time and entry.call.was_served:  # it is still paid for, though its attempt did without it
            self._unowned.log.add(LoggedCall(self.slot, entry.call))
        return in_time
