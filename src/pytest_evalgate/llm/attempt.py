"""A running attempt and its model calls, and how the code that it calls finds it.

The app's code doesn't know about attempts, so a context variable names the one that a thread or task works for. Each
model call is one `ModelCall` in that attempt's log, from the moment that it is made. A call from the app's own thread
belongs to no attempt, and goes into a log that the whole run shares.
"""

import copy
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
from typing import Any, Literal, NamedTuple

from pytest_evalgate.gate.attempt import Billing, Call, CallOutcome, Tokens
from pytest_evalgate.llm.http import HttpResponse, LiveStream
from pytest_evalgate.llm.limiter import Ticket
from pytest_evalgate.llm.prices import billing_host
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.request import BYTES_PER_TOKEN, ModelRequest
from pytest_evalgate.llm.response import CLOSED_BY_THE_APP, Fault, Reading, abandoned
from pytest_evalgate.project.reply import ToolCall
from pytest_evalgate.util.masking import excerpt, holds_a_secret

MAX_WRITES = 10_000  # that are kept from each output stream of one attempt
MAX_USAGE_LENGTH = 2_000  # characters

Clock = Callable[[], float]


class Role(Enum):
    """Whose code is running, and so who is behind a model call."""

    APP = auto()
    CHECK = auto()
    JUDGE = auto()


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

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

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


class AttemptState:
    """Everything that happens during one attempt. Any thread may use it."""

    def __init__(self, cache_key: str | None = None, clock: Clock = time.monotonic) -> None:
        self.cache_key = cache_key  # None is never replayed
        self.timer = AttemptTimer(clock)
        self.log = CallLog()
        self.threads: list[threading.Thread] = []  # that work for it now
        self.abandoned = False  # the run has stopped waiting for it
        self.cancel: Callable[[], object] | None = None  # ends its task, if it is async
        self.captures_output = True  # not while it is being debugged
        self.check_called_a_model = False
        self._output: dict[str, list[str]] = {}

    def abandon(self) -> None:
        self.abandoned = True
        self.log.close()
        if self.cancel:
            self.cancel()

    def has_live_threads(self) -> bool:
        return any(thread.is_alive() for thread in self.threads.copy())

    def add_output(self, stream: str, text: str) -> None:
        pieces = self._output.setdefault(stream, [])
        if len(pieces) < MAX_WRITES:
            pieces.append(text)

    @property
    def output(self) -> dict[str, str]:
        return {stream: "".join(pieces) for stream, pieces in self._output.copy().items()}


class ModelCall:
    """One model call, through all of its tries.

    It counts as abandoned until it is known to have ended in another way. An app that gives up waiting may well hide
    that, and then nothing would ever tell us.
    """

    def __init__(
        self, request: ModelRequest, attempt: AttemptState | None, role: Role, unowned: CallLog, overlaps: bool
    ) -> None:
        self.request = request
        self.attempt = attempt
        self.role = role
        self.log = attempt.log if attempt else unowned
        self.possible_owners: Sequence[AttemptState] = ()  # with no attempt: those that were running when it began
        self._unowned = unowned
        self._overlaps = overlaps
        self._model = excerpt(request.model, 200)

        # How it stands. Only the record becomes evidence.
        self.record = replace(self._record_with_no_usage(), outcome=CallOutcome.ABANDONED)
        self.answer: ModelResponse | None = None
        self.fault: Fault | None = abandoned(self._model)

        # Where it is, while it is live.
        self.thread = threading.get_ident()
        self.ticket: Ticket | None = None
        self.sent: float | None = None  # when its current try went out
        self.stream: LiveStream | None = None
        self.marked_body: bytes | None = None  # to send in place of the app's own
        self.prompt_cache: Literal["unknown", "unused", "filling", "filled"] = "unknown"

        self.slot = self.log.take_slot(request.digest)
        self.is_first = self.log.add(self)

    @property
    def records(self) -> list[Call]:
        """Its own, and one for each advisor that the model consulted, which has its own price."""
        if not self.answer or not self.answer.advice:
            return [self.record]
        billing = Billing(self.request.wire_format.name, billing_host(self.request.host))
        like_it = replace(self.record, auxiliary=True, requested_model="", stop_reason="", billing=billing)
        if like_it.seconds_saved:
            like_it = replace(like_it, seconds_saved=0.0)
        advice = [replace(like_it, model=excerpt(model, 200), tokens=tokens) for model, tokens in self.answer.advice]
        return [self.record, *advice]

    def replayed(self, reading: Reading, seconds_saved: float | None) -> None:
        record = self._record_of(reading.answer, reading.outcome or CallOutcome.ANSWERED, seconds=0.0)
        self._settle(replace(record, replayed=True, changed=False, seconds_saved=seconds_saved), reading.answer)

    def answered(self, answer: ModelResponse, outcome: CallOutcome, seconds: float) -> bool:
        """Returns False if the attempt was over by then."""
        if answer.tool_calls or answer.may_lack_tool_calls:
            for attempt in self.possible_owners:
                attempt.log.may_lack_tool_calls = True
        return self._settle(self._record_of(answer, outcome, seconds), answer)

    def failed(self, fault: Fault, billed_part: ModelResponse | None = None, seconds: float = 0.0) -> None:
        """`billed_part` is for a call that a model had begun to work on."""
        record = self._record_with_no_usage(seconds)
        if billed_part:
            record = self._record_of(billed_part, fault.outcome, seconds)
        self._settle(replace(record, outcome=fault.outcome), fault=fault)

    def cancelled(self) -> None:
        """The app stopped waiting. A request that was sent is paid for. An outage on an earlier try stands."""
        if self.fault and self.fault.outcome == CallOutcome.ABANDONED and self.sent is not None:
            self.failed(self.fault, billed_part=ModelResponse())

    def redirected(self) -> None:
        """The client follows it with a new request, which is the one that counts."""
        self._settle(replace(self.record, outcome=CallOutcome.REDIRECTED))

    def withdraw(self) -> None:
        """The request turned out to be no model call."""
        self.fault = None
        self.log.remove(self)

    def let_the_client_retry(self) -> None:
        """Free its slot after a fault, so that the answer to the client's own retry makes up for the fault.

        Without an attempt, the same request again may be for another case, and must not make up for anything.
        """
        if self.attempt and self.fault:
            self.log.free_slot(self.slot)

    def _settle(self, record: Call, answer: ModelResponse | None = None, fault: Fault | None = None) -> bool:
        with self.log.lock:
            self.record = record
            self.answer = answer
            self.fault = fault
            is_in_time = not self.log.closed
        if not is_in_time and record.was_served:  # its attempt did without it, but it is still paid for
            paid_for = copy.copy(self)
            paid_for.fault = None
            self._unowned.add(paid_for)
        return is_in_time

    def _record_with_no_usage(self, seconds: float = 0.0) -> Call:
        is_auxiliary = self.request.wire_format.is_auxiliary
        return Call(self._model, Tokens(), round(seconds, 4), auxiliary=is_auxiliary, overlapped=self._overlaps)

    def _record_of(self, answer: ModelResponse, outcome: CallOutcome, seconds: float) -> Call:
        request = self.request
        model = excerpt(str(answer.model or self._model), 200)
        guess = Tokens(input=request.size.input_tokens, output=len(answer.all_text) // BYTES_PER_TOKEN)
        usage = json.dumps(answer.usage, separators=(",", ":")) if answer.tokens and answer.usage else ""
        if len(usage) > MAX_USAGE_LENGTH or holds_a_secret(usage):
            usage = ""
        return Call(
            model=model,
            tokens=answer.tokens or guess,
            seconds=round(seconds, 4),
            guessed=answer.tokens is None,
            changed=bool(self.log.had_cached_responses) and not request.wire_format.is_auxiliary,
            outcome=outcome,
            stop_reason=excerpt(answer.stop_reason, 100),
            requested_model="" if model == self._model else self._model,
            auxiliary=request.wire_format.is_auxiliary,
            overlapped=self._overlaps,
            billing=Billing(request.wire_format.name, billing_host(request.host), usage),
            has_tools=request.offers_tools or bool(answer.tool_calls),
        )


class FailedTry(NamedTuple):
    """The last response to a request that we tried again and again."""

    response: HttpResponse
    fault: Fault


class CallLog:
    """The model calls of one attempt, in the order that they began."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the alarm's handler may interrupt a thread that holds it
        self.closed = False
        self.may_lack_tool_calls = False  # a call with no attempt asked for a tool, perhaps for this one
        self.had_cached_responses: bool | None = None  # before this run; None until a request misses the cache
        self._calls: list[ModelCall] = []
        self._slots: set[str] = set()
        self._last_failures: dict[str, FailedTry] = {}  # by slot
        self._retries_made: Counter[str] = Counter()  # by slot: ours, that the client hasn't asked for yet

    @property
    def calls(self) -> list[ModelCall]:
        return self._calls.copy()

    @property
    def records(self) -> tuple[Call, ...]:
        return tuple(record for call in self.calls for record in call.records)

    @property
    def answers(self) -> list[ModelResponse]:
        """What the models answered. Embeddings and other auxiliary calls are left out."""
        return [call.answer for call in self.calls if call.answer and call.record.is_answer]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that its answers asked for."""
        return [call for answer in self.answers for call in answer.tool_calls]

    @property
    def knows_all_tool_calls(self) -> bool:
        answers = self.answers
        if not answers or self.may_lack_tool_calls:
            return False
        return not any(answer.may_lack_tool_calls for answer in answers)

    @property
    def faults(self) -> list[Fault]:
        """The faults of the requests that never got an answer, not even when the client sent them again."""
        calls = self.calls
        answered_slots = {call.slot for call in calls if call.answer}
        return [call.fault for call in calls if call.fault and call.slot not in answered_slots]

    def add(self, call: ModelCall) -> bool:
        """Returns whether it is the first."""
        with self.lock:
            self._calls.append(call)
            return len(self._calls) == 1

    def remove(self, call: ModelCall) -> None:
        with self.lock:
            self._calls = [other for other in self._calls if other is not call]

    def close(self) -> None:
        """Keep each call as it stands. One that is still open goes on, but stays abandoned for this attempt."""
        with self.lock:
            if not self.closed:
                self._calls = [copy.copy(call) for call in self._calls]
            self.closed = True

    def abandon_unused_parts(self, is_used: Callable[[ModelResponse], bool]) -> None:
        """A stream that the app closed early was an answer only if the app made use of it."""
        for call in self.calls:
            if call.answer and call.answer.stop_reason == CLOSED_BY_THE_APP and not is_used(call.answer):
                call.record = replace(call.record, outcome=CallOutcome.ABANDONED, stop_reason="")
                call.answer = None
                call.fault = abandoned(call.record.asked_for)

    def take_slot(self, request_digest: str) -> str:
        """A name for this request. The same request twice in an attempt is two samples, so it gets two names."""
        with self.lock:
            number = 0
            while f"{request_digest}.{number}" in self._slots:
                number += 1
            slot = f"{request_digest}.{number}"
            self._slots.add(slot)
        return slot

    def free_slot(self, slot: str) -> None:
        with self.lock:
            self._slots.discard(slot)

    def record_retries(self, slot: str, retries: int, last: FailedTry) -> None:
        with self.lock:
            self._last_failures[slot] = last
            self._retries_made[slot] += retries

    def has_failed_before(self, slot: str) -> bool:
        return slot in self._last_failures

    def take_retry_already_made(self, slot: str) -> FailedTry | None:
        """Each retry of ours stands in for one of the client's, so that the two don't multiply."""
        with self.lock:
            if self._retries_made[slot] == 0:
                return None
            self._retries_made[slot] -= 1
            return self._last_failures[slot]


class Caller(NamedTuple):
    """What a thread or task is working on."""

    state: AttemptState
    role: Role
    process_id: int


_caller: ContextVar[Caller | None] = ContextVar("evalgate_caller", default=None)


_sole_callers: list[Caller] = []


def current_caller() -> Caller | None:
    caller = _sole_callers[-1] if _sole_callers else _caller.get()
    if caller is None or caller.process_id != os.getpid():  # a forked child has only a dead copy of the state
        return None
    return caller


@contextmanager
def working_for(state: AttemptState, role: Role = Role.APP) -> Iterator[None]:
    thread = threading.current_thread()
    token = _caller.set(Caller(state, role, os.getpid()))
    state.threads.append(thread)
    try:
        yield
    finally:
        state.threads.remove(thread)
        _caller.reset(token)


@contextmanager
def whole_process_working_for(state: AttemptState) -> Iterator[None]:
    """For an attempt that runs alone. A context variable would miss raw threads, and tasks that outlive an attempt."""
    _sole_callers.append(Caller(state, Role.APP, os.getpid()))
    try:
        yield
    finally:
        _sole_callers.pop()


def for_current_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to work for the current attempt on any thread. A pool's threads don't inherit that."""
    caller = current_caller()
    if caller is None:
        return function

    def run(*args: Any, **kwargs: Any) -> Any:
        with working_for(caller.state, caller.role):
            return function(*args, **kwargs)

    return run
