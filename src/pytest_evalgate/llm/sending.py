"""The life of one model call that isn't replayed: it waits its turn, is sent and retried, and is cached."""

import json
import threading
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_evalgate.gate.attempt import CallOutcome
from pytest_evalgate.llm.attempt import AttemptState, AttemptTimer, CallRecord, Clock, FailedTry, Role
from pytest_evalgate.llm.http import HttpResponse, LiveStream, Send, Sleep, Step, Steps, StreamEnd, WaitForTurn
from pytest_evalgate.llm.limiter import AdaptiveConcurrency, Limiter, Ticket
from pytest_evalgate.llm.prompt_cache import PromptCache
from pytest_evalgate.llm.replay import Replay
from pytest_evalgate.llm.request import ModelRequest
from pytest_evalgate.llm.response import (
    CLOSED_BY_THE_APP,
    TRANSIENT_STATUSES,
    Fault,
    Reading,
    abandoned,
    fault_in,
    read_response,
)
from pytest_evalgate.llm.retries import MAX_TRIES, retry_wait, wait_is_too_long
from pytest_evalgate.util.stopping import BUDGET_SPENT, Stop, StopSignal


@dataclass(eq=False)
class OpenCall:
    """What other calls need to know about one call. Only that call sets its fields."""

    state: AttemptState | None  # None if it belongs to no attempt
    is_attempts_first: bool
    thread: int = field(default_factory=threading.get_ident)
    sent: float | None = None  # when its current try went out
    stream: LiveStream | None = None


class OpenCalls:
    """Any thread may add to it and read it."""

    def __init__(self) -> None:
        self._calls: set[OpenCall] = set()

    def add(self, call: OpenCall) -> None:
        self._calls.add(call)

    def discard(self, call: OpenCall) -> None:
        self._calls.discard(call)

    def may_wait_for_others(self, call: OpenCall, blocks_its_thread: bool) -> bool:
        """False if waiting would keep another call from ending, so that both would wait for ever."""
        for other in self._calls.copy() - {call}:
            if blocks_its_thread and other.thread == call.thread:  # on an event loop, or a stream being read
                return False
            if other.stream and other.state is call.state:
                return False
        return True

    def has_any_of(self, state: AttemptState | None) -> bool:
        return any(call.state is state for call in self._calls.copy())

    def close_idle_streams(self, state: AttemptState) -> None:
        for call in self._calls.copy():
            if call.stream and call.state is state:
                call.stream.close_if_idle()

    def excuse_first_calls_behind(self, answered: OpenCall, sent_after: float, served_since: float) -> None:
        """The provider was busy with `answered` since that moment, so the calls queued behind it aren't to blame.

        Only an attempt's first call is excused. By its next, the concurrency has adapted, and an agent that loops
        must not be excused for ever.
        """
        for call in self._calls.copy():
            if call.state is None or call.state is answered.state or not call.is_attempts_first:
                continue
            if call.sent is not None and call.sent > sent_after:
                call.state.timer.excuse_since(max(call.sent, served_since))


REDIRECTS = (307, 308)
MAX_FREE_TRIES = 10  # that don't count, as the run's own other calls caused the 429


@dataclass(frozen=True)
class CallServices:
    """What all the calls of a run share."""

    stop: StopSignal
    concurrency: AdaptiveConcurrency
    limiter: Limiter
    replay: Replay
    prompt_cache: PromptCache
    open_calls: OpenCalls
    timeout: float
    clock: Clock


def refusal(message: str) -> HttpResponse:
    """Our own "no". The SDKs raise on it at once, where they would retry an exception as a connection error."""
    body = json.dumps({"type": "error", "error": {"type": "evalgate_refused", "message": message}})
    return HttpResponse(402, body.encode(), {"content-type": "application/json", "x-should-retry": "false"})


class LiveCall:
    """`state` is None for a call that belongs to no attempt."""

    def __init__(
        self, request: ModelRequest, state: AttemptState | None, role: Role, record: CallRecord, services: CallServices
    ) -> None:
        self._request = request
        self._state = state
        self._role = role
        self._record = record
        self._services = services
        self._timer = state.timer if state else AttemptTimer(services.clock)
        self._open = OpenCall(state, is_attempts_first=record.is_first)
        self._ticket: Ticket | None = None
        self._others_in_flight = 0
        self._marked = services.prompt_cache.mark(request)
        self.uses_prompt_cache = self._marked is not None or request.asks_for_prompt_caching

    def steps(self, blocks_its_thread: bool) -> Steps:
        self._services.open_calls.add(self._open)
        may_wait = self._services.open_calls.may_wait_for_others(self._open, blocks_its_thread)
        try:
            return (yield from self._send_with_retries(may_wait))
        except GeneratorExit:  # the app cancelled it
            self._record.given_up(was_in_flight=self._open.sent is not None)
            raise
        finally:
            if self._open.stream is None:
                self._finish()

    def _send_with_retries(self, may_wait: bool) -> Steps:
        record = self._record
        is_clients_retry = record.log.has_failed_before(record.slot)
        max_tries = 1 if is_clients_retry or self._request.http.library_retries_it else MAX_TRIES
        tries = 0
        free_tries = MAX_FREE_TRIES if may_wait else 0  # they help only if the call then waits its turn
        while True:
            why_not = yield from self._wait_for_turn(may_wait)
            if why_not:
                record.failed(Fault(why_not))
                return refusal(why_not)

            self._open.sent = self._services.clock()
            is_last_retry = 0 < tries == max_tries - 1
            response = yield from self._send(is_last_retry)
            if response.status == 200 and self.uses_prompt_cache and self._state:
                self._state.record_prompt_cache_filled()
            if response.is_stream:  # from here on it is in the app's hands, so we can't retry it
                self._open.stream = LiveStream(response, self._stream_ended)
                return self._open.stream
            fault = self._settle(response, read_response(self._request.wire_format, response))
            if fault and fault.fatal:
                return _without_client_retries(response)
            if fault is None or not fault.transient or record.log.closed:
                return response

            # Too many of our own calls at once is our doing, and each such 429 lowers the concurrency.
            if response.status == 429 and self._others_in_flight and free_tries:
                free_tries -= 1
            else:
                tries += 1
            if tries >= max_tries:
                record.log.record_retries(record.slot, tries - 1, FailedTry(response, fault))
                return response if self._state else _without_client_retries(response)
            with self._timer.paused():
                yield Sleep(retry_wait(response, tries))

    def _send(self, is_last_retry: bool) -> Generator[Step, Any, HttpResponse]:
        """With the mark for prompt caching. If that may be what fails, as the app wrote it."""
        prompt_cache = self._services.prompt_cache
        if self._marked is None or prompt_cache.is_rejected:
            return (yield from _sent(None))

        if prompt_cache.was_accepted or not is_last_retry:  # a gateway may crash on the mark
            response = yield from _sent(self._marked)
            if response.status == 200:
                prompt_cache.was_accepted = True
            if not 400 <= response.status < 500 or response.status in TRANSIENT_STATUSES:
                return response

        prompt_cache.record_rejection()
        response = yield from _sent(None)
        if response.status != 200:
            prompt_cache.take_back_rejection()
        return response

    def _wait_for_turn(self, may_wait: bool) -> Generator[Step, Any, str]:
        """Returns why the call may not be sent, if there is a reason."""
        stop = self._services.stop
        self._ticket = self._services.limiter.enter(self._request.size, self._state, may_wait)
        # The admission itself resumes the timer: a blocked event loop must not keep the timeout from running.
        self._timer.pause()
        self._ticket.admitted.add_done_callback(lambda _: self._timer.resume())
        admitted = yield WaitForTurn(self._ticket.admitted)
        if not admitted and self._role is not Role.JUDGE:
            stop.set(BUDGET_SPENT)
        if stop.reason:
            return stop.reason.message
        if not admitted:
            return BUDGET_SPENT.message
        if self._state and self._state.abandoned:
            return "the attempt has timed out"
        return ""

    def _stream_ended(self, response: HttpResponse, end: StreamEnd) -> None:
        reading = read_response(self._request.wire_format, response)
        has_content = bool(reading.answer.text or reading.answer.tool_calls)
        is_settled = reading.outcome or reading.error_message or reading.is_no_model_call
        if is_settled or end is StreamEnd.SERVER:
            self._settle(response, reading)
        elif end is StreamEnd.APP_HAD_ENOUGH and has_content:  # an answer to the app, but no whole one to cache
            part = replace(reading.answer, tokens=None, stop_reason=CLOSED_BY_THE_APP)
            self._record.answered(part, CallOutcome.ANSWERED, self._seconds_in_flight())
        else:
            self._record.failed(abandoned(self._request.model), reading.answer, self._seconds_in_flight())
        self._finish()

    def _settle(self, response: HttpResponse, reading: Reading) -> Fault | None:
        """Record how one try went, and give its place to the next call."""
        fault = None
        if reading.outcome:
            self._record_answer(response, reading, reading.outcome)
        elif reading.is_no_model_call:
            self._record.withdraw()
        elif response.status in REDIRECTS:
            self._record.redirected()
        else:
            fault = self._record_fault(response, reading)
        self._leave_limiter(overloaded=fault is not None and fault.overloaded)
        return fault

    def _record_answer(self, response: HttpResponse, reading: Reading, outcome: CallOutcome) -> None:
        in_time = self._record.answered(reading.answer, outcome, self._seconds_in_flight())
        if outcome == CallOutcome.ANSWERED and not self._request.wire_format.is_auxiliary:
            self._learn_latency()
        # Replayed, a late answer would come at once, and the app might behave differently.
        if in_time:
            call = self._record.call
            seconds = 0.0 if call.overlapped else call.seconds
            self._services.replay.keep(self._request, self._state, self._record.slot, response, reading.answer, seconds)

    def _record_fault(self, response: HttpResponse, reading: Reading) -> Fault:
        fault = fault_in(response, reading, self._request.model)
        too_long = wait_is_too_long(response, self._services.timeout)
        if fault.transient and too_long:
            fault = Fault(fault.message + too_long, fatal=True)
        was_billed = response.is_stream or reading.answer.tokens or fault.outcome == CallOutcome.ABANDONED
        self._record.failed(fault, reading.answer if was_billed else None, self._seconds_in_flight())
        if fault.fatal:
            self._services.stop.set(Stop(fault.message))
        return fault

    def _learn_latency(self) -> None:
        services = self._services
        seconds = self._seconds_in_flight()
        output_tokens = self._record.call.tokens.output
        attempt_seconds = self._timer.seconds if self._state else seconds
        served_for = services.concurrency.record_response(self._request.model, seconds, output_tokens, attempt_seconds)
        if served_for is not None:
            now = services.clock()
            same_burst = min(1.0, services.timeout / 8)  # calls sent this close together may arrive in any order
            services.open_calls.excuse_first_calls_behind(self._open, now - seconds - same_burst, now - served_for)

    def _seconds_in_flight(self) -> float:
        return self._services.clock() - (self._open.sent or 0.0)

    def _leave_limiter(self, overloaded: bool = False) -> None:
        if self._ticket:
            tokens = self._record.call.tokens.total if self._open.sent is not None else 0
            self._others_in_flight = self._services.limiter.leave(self._ticket, tokens, overloaded)
        self._ticket = None
        self._open.sent = None

    def _finish(self) -> None:
        self._leave_limiter()
        self._services.open_calls.discard(self._open)
        self._record.let_the_client_retry()


def _sent(body: bytes | None) -> Generator[Step, Any, HttpResponse]:
    response: HttpResponse = yield Send(body)
    return response


def _without_client_retries(response: HttpResponse) -> HttpResponse:
    headers = {name.lower(): value for name, value in response.headers.items()}
    return replace(response, headers=headers | {"x-should-retry": "false"})
