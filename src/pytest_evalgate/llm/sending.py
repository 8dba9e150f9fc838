"""The life of a model call that isn't replayed: it waits its turn, is sent and retried, and is cached.

It is written once for every HTTP library, sync or async. So nothing here blocks: whatever would is yielded as a step
from `http.py`, and the library's own adapter takes that step.
"""

import json
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pytest_evalgate.gate.attempt import CallOutcome, total_tokens
from pytest_evalgate.llm.attempt import AttemptState, AttemptTimer, Clock, FailedTry, ModelCall, Role
from pytest_evalgate.llm.http import HttpResponse, LiveStream, Receive, Send, Sleep, Step, Steps, StreamEnd, WaitForTurn
from pytest_evalgate.llm.limiter import AdaptiveConcurrency, Limiter
from pytest_evalgate.llm.prompt_cache import PromptCache
from pytest_evalgate.llm.replay import Replay
from pytest_evalgate.llm.response import (
    CLOSED_BY_THE_APP,
    TRANSIENT_STATUSES,
    Fault,
    Reading,
    abandoned,
    fault_in,
    how_a_stream_opens,
    read_response,
)
from pytest_evalgate.llm.retries import MAX_TRIES, PATIENCE, Backoff, Retries, wait_is_too_long
from pytest_evalgate.util.stopping import BUDGET_SPENT, Stop, StopSignal

REDIRECTS = (307, 308)
MAX_OPENING_CHUNKS = 20
RAISE_THE_QUOTA = "Run again later, or raise the account's quota."


def refusal(message: str) -> HttpResponse:
    """Our own "no". The SDKs raise on it at once, where they would retry an exception as a connection error."""
    body = json.dumps({"type": "error", "error": {"type": "evalgate_refused", "message": message}})
    return HttpResponse(402, body.encode(), {"content-type": "application/json", "x-should-retry": "false"})


@dataclass(frozen=True)
class CallSender:
    """Sends all the live calls of a run, from any thread."""

    stop: StopSignal
    concurrency: AdaptiveConcurrency
    limiter: Limiter
    replay: Replay
    prompt_cache: PromptCache
    backoff: Backoff
    timeout: float
    clock: Clock
    _open_calls: set[ModelCall] = field(default_factory=set)

    def open_calls_of(self, attempt: AttemptState | None) -> list[ModelCall]:
        return [call for call in self._open_calls.copy() if call.attempt is attempt]

    def send(self, call: ModelCall, blocks_its_thread: bool) -> Steps:
        call.marked_body = self.prompt_cache.mark(call.request)
        call.prompt_cache = "filling" if call.marked_body or call.request.asks_for_prompt_caching else "unused"
        self._open_calls.add(call)
        try:
            return (yield from self._send_with_retries(call, self._may_wait_for_others(call, blocks_its_thread)))
        except GeneratorExit:
            call.cancelled()
            raise
        finally:
            if call.stream is None:
                self._finish(call)

    def _may_wait_for_others(self, call: ModelCall, blocks_its_thread: bool) -> bool:
        """False if waiting would keep another call from ending, so that both would wait for ever."""
        for other in self._open_calls.copy() - {call}:
            if blocks_its_thread and other.thread == call.thread:  # on an event loop, or a stream being read
                return False
            if other.stream and other.attempt is call.attempt:
                return False
        return True

    def _send_with_retries(self, call: ModelCall, may_wait: bool) -> Steps:
        timer = call.attempt.timer if call.attempt else AttemptTimer(self.clock)
        is_retried_by_the_client = call.log.has_failed_before(call.slot) or call.request.http.library_retries_it
        retries = Retries(1 if is_retried_by_the_client else MAX_TRIES)
        has_crashed = False
        while True:
            why_not = yield from self._wait_for_turn(call, timer, may_wait)
            if why_not:
                call.failed(Fault(why_not))
                return refusal(why_not)

            call.sent = self.clock()
            response = yield from self._send_once(call, may_drop_the_mark=retries.is_last_retry and has_crashed)
            if response.is_stream:
                response = yield from self._read_the_opening(call, response)
            if response.chunks:  # from here on it is in the app's hands, so we can't retry it
                call.stream = LiveStream(response, partial(self._stream_ended, call))
            fault = None
            if not call.stream:
                fault = self._settle(call, response, read_response(call.request.wire_format, response))
            if fault is None and call.prompt_cache == "filling":
                call.prompt_cache = "filled"
            if fault and fault.fatal:
                return _without_client_retries(response)
            if fault is None or not fault.transient or call.log.closed:
                return call.stream or response
            has_crashed = not fault.overloaded
            if fault.is_a_rate_limit and may_wait:  # it waits with the whole run, which knows when to give up
                continue
            seconds = retries.wait_after(response)
            if seconds is None:
                call.log.record_retries(call.slot, retries.tries - 1, FailedTry(response, fault))
                return response if call.attempt else _without_client_retries(response)
            with timer.paused():
                yield Sleep(seconds)

    def _read_the_opening(self, call: ModelCall, response: HttpResponse) -> Generator[Step, Any, HttpResponse]:
        """Hold a stream back until it shows some content. If the provider turns it away first, it is read whole."""
        opening = "not yet"
        for _ in range(MAX_OPENING_CHUNKS):
            chunk = yield Receive(response.chunks)
            if isinstance(chunk, Exception):
                return replace(response, error=chunk)
            if chunk is None:
                break
            response = replace(response, body=response.body + chunk)
            opening = how_a_stream_opens(response)
            if opening == "with content":
                break
        if opening != "with an error" or chunk is not None:
            return response
        fault = fault_in(response, read_response(call.request.wire_format, response), call.request.model)
        return replace(response, chunks=None) if fault.overloaded else response

    def _wait_out_the_backoff(self, timer: AttemptTimer) -> Generator[Step, Any]:
        while self.backoff.seconds_left and not self.stop.reason:  # another call may make it longer
            with timer.paused():
                yield Sleep(self.backoff.seconds_left)

    def _wait_for_turn(self, call: ModelCall, timer: AttemptTimer, may_wait: bool) -> Generator[Step, Any, str]:
        """Returns why the call may not be sent, if there is a reason."""
        yield from self._wait_out_the_backoff(timer)
        call.ticket = self.limiter.enter(call.request.size, call.attempt, may_wait)
        # The admission itself resumes the timer. If this generator did, a blocked event loop would stop the timeout.
        timer.pause()
        call.ticket.admitted.add_done_callback(lambda _: timer.resume())
        admitted = yield WaitForTurn(call.ticket.admitted)
        yield from self._wait_out_the_backoff(timer)  # which may have begun meanwhile

        if not admitted and call.role is not Role.JUDGE:
            self.stop.set(BUDGET_SPENT)
        if self.stop.reason:
            return self.stop.reason.message
        if not admitted:
            return BUDGET_SPENT.message
        if call.attempt and call.attempt.abandoned:
            return "the attempt has timed out"
        return ""

    def _send_once(self, call: ModelCall, may_drop_the_mark: bool) -> Generator[Step, HttpResponse, HttpResponse]:
        """Send it with the mark for prompt caching. If the mark may be what fails, send it as the app wrote it."""
        prompt_cache = self.prompt_cache
        if call.marked_body is None or prompt_cache.is_rejected:
            return (yield Send())
        if may_drop_the_mark and not prompt_cache.was_accepted:  # a gateway may crash on the mark
            response = yield Send()
            prompt_cache.crashes_cured += response.status == 200
            return response
        response = yield Send(call.marked_body)
        if response.status == 200:
            prompt_cache.was_accepted = True
        is_a_bad_request = 400 <= response.status < 500 and response.status not in TRANSIENT_STATUSES
        if not is_a_bad_request or read_response(call.request.wire_format, response).outcome:  # a refusal is an answer
            return response
        prompt_cache.record_rejection()
        response = yield Send()
        if response.status != 200:
            prompt_cache.take_back_rejection()
        return response

    def _stream_ended(self, call: ModelCall, response: HttpResponse, end: StreamEnd) -> None:
        reading = read_response(call.request.wire_format, response)
        is_settled = reading.outcome or reading.error_message or reading.is_no_model_call
        has_content = bool(reading.answer.text or reading.answer.tool_calls)
        if is_settled or end is StreamEnd.SERVER:
            self._settle(call, response, reading)
        elif end is StreamEnd.APP_HAD_ENOUGH and has_content:  # an answer to the app, but no whole one to cache
            part = replace(reading.answer, tokens=None, stop_reason=CLOSED_BY_THE_APP)
            call.answered(part, CallOutcome.ANSWERED, self._seconds_in_flight(call))
        else:
            call.failed(abandoned(call.request.model), reading.answer, self._seconds_in_flight(call))
        self._finish(call)

    def _settle(self, call: ModelCall, response: HttpResponse, reading: Reading) -> Fault | None:
        """Record how one try went, and give its place to the next call."""
        fault = None
        if reading.outcome:
            self._record_answer(call, response, reading, reading.outcome)
        elif reading.is_no_model_call:
            call.withdraw()
        elif response.status in REDIRECTS:
            call.redirected()
        else:
            fault = self._record_fault(call, response, reading)
        self._leave_limiter(call, overloaded=fault is not None and fault.overloaded)
        return fault

    def _record_answer(self, call: ModelCall, response: HttpResponse, reading: Reading, outcome: CallOutcome) -> None:
        self.backoff.record_answer(call.request.model)
        is_in_time = call.answered(reading.answer, outcome, self._seconds_in_flight(call))
        if outcome == CallOutcome.ANSWERED and not call.request.wire_format.is_auxiliary:
            self._learn_latency(call)
        # Replayed, a late answer would come at once, and the app might behave differently.
        if is_in_time:
            seconds = 0.0 if call.record.overlapped else call.record.seconds
            self.replay.keep(call.request, call.attempt, call.slot, response, reading.answer, seconds)

    def _record_fault(self, call: ModelCall, response: HttpResponse, reading: Reading) -> Fault:
        fault = fault_in(response, reading, call.request.model)
        too_long = wait_is_too_long(response, max(self.timeout, PATIENCE) if fault.is_a_rate_limit else self.timeout)
        if fault.transient and too_long:
            fault = Fault(fault.message + too_long, fatal=True)
        elif fault.is_a_rate_limit and not self.backoff.record_rate_limit(call.request.model, response, call.sent or 0):
            fault = Fault(f"{fault.message}, and so did all others for {PATIENCE:.0f} s. {RAISE_THE_QUOTA}", fatal=True)
        was_billed = response.chunks or reading.answer.tokens or fault.outcome == CallOutcome.ABANDONED
        call.failed(fault, reading.answer if was_billed else None, self._seconds_in_flight(call))
        if fault.fatal:
            self.stop.set(Stop(fault.message))
        return fault

    def _learn_latency(self, call: ModelCall) -> None:
        """Adapt the concurrency. If the provider serves calls in turn, don't count their wait against `timeout`.

        Only an attempt's first call is excused. By its next, the concurrency has adapted, and an agent that loops
        must not be excused for ever.
        """
        seconds = self._seconds_in_flight(call)
        attempt_seconds = call.attempt.timer.seconds if call.attempt else seconds
        output_tokens = call.record.tokens.output
        served_for = self.concurrency.record_response(call.request.model, seconds, output_tokens, attempt_seconds)
        if served_for is None:
            return

        now = self.clock()
        same_burst = min(1.0, self.timeout / 8)  # calls sent this close together may arrive in any order
        for other in self._open_calls.copy():
            sent = other.sent
            was_behind_it = sent is not None and sent > now - seconds - same_burst
            if was_behind_it and other.is_first and other.attempt and other.attempt is not call.attempt:
                other.attempt.timer.excuse_since(max(sent or 0.0, now - served_for))

    def _seconds_in_flight(self, call: ModelCall) -> float:
        return self.clock() - (call.sent or 0.0)

    def _leave_limiter(self, call: ModelCall, overloaded: bool = False) -> None:
        if call.ticket:
            tokens = total_tokens(call.records) if call.sent is not None else 0
            self.limiter.leave(call.ticket, tokens, overloaded)
        call.ticket = None
        call.sent = None

    def _finish(self, call: ModelCall) -> None:
        self._leave_limiter(call)
        self._open_calls.discard(call)
        call.let_the_client_retry()


def _without_client_retries(response: HttpResponse) -> HttpResponse:
    headers = {name.lower(): value for name, value in response.headers.items()}
    return replace(response, headers=headers | {"x-should-retry": "false"})
