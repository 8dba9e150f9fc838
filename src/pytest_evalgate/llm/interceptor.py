"""The life of one model call: it is replayed, refused, or sent, retried and cached."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_evalgate.gate.evidence import Call
from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.llm.attempt_state import AttemptState, Role, RunningAttempts, current_attempt
from pytest_evalgate.llm.concurrency import AdaptiveConcurrency
from pytest_evalgate.llm.faults import MAX_TRIES, Fault, fault_in, refusal, retry_wait
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.limiter import Limiter, Ticket
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.replay import Replay
from pytest_evalgate.llm.request import BYTES_PER_TOKEN, ModelRequest
from pytest_evalgate.llm.steps import Send, Sleep, Step, Steps, WaitForTurn
from pytest_evalgate.llm.timer import Clock
from pytest_evalgate.masking import excerpt
from pytest_evalgate.stopping import BUDGET_SPENT, Stop, StopSignal

CHECK_CALLED_A_MODEL = "a check called a model, and a model is never the gate. Ask the judge with `rubric` instead."
REDIRECTS = (307, 308)  # the client follows them, with a new request


class _AppCall(NamedTuple):
    """A request, and the attempt that it counts for."""

    request: ModelRequest
    attempt: AttemptState
    slot: str


class _Try(NamedTuple):
    """How sending a request once went."""

    response: HttpResponse
    answer: ModelResponse | None = None  # if it came whole
    fault: Fault | None = None
    tokens: int = 0


@dataclass
class CallInterceptor:
    """Every model call of a run goes through `handle`, whichever HTTP library makes it."""

    stop: StopSignal
    running: RunningAttempts
    concurrency: AdaptiveConcurrency
    limiter: Limiter
    replay: Replay
    timeout: float
    clock: Clock = time.monotonic

    def __post_init__(self) -> None:
        self.unowned = AttemptState()  # for calls from threads and tasks that the app keeps for itself

    def handle(self, request: ModelRequest, may_wait: bool) -> Steps:
        caller = current_attempt()
        if caller and caller.abandoned:
            return refusal("the attempt has timed out")
        attempt = caller if caller and not caller.finished else self._likely_owner()
        call = _AppCall(request, attempt, attempt.take_slot(request.digest))
        if attempt.role is Role.CHECK:
            return _refuse(call, CHECK_CALLED_A_MODEL).response

        may_replay = attempt is caller
        cached = self.replay.find(request, attempt, call.slot) if may_replay else None
        if cached:
            answer, _ = _read(request, cached)
            self._record(call, answer, seconds=None)
            return cached

        last_try = yield from self._send_with_retries(call, may_wait)
        if may_replay and last_try.answer:
            self.replay.keep(request, attempt, call.slot, last_try.response, last_try.answer)
        return last_try.response

    def _likely_owner(self) -> AttemptState:
        running = self.running.now()
        if len(running) == 1:
            return running[0]
        for attempt in running:
            attempt.record_unknown_call()
        return self.unowned

    def _send_with_retries(self, call: _AppCall, may_wait: bool) -> Generator[Step, Any, _Try]:
        # This stands until the call succeeds, since an app that gives up waiting may well hide that.
        unanswered = Fault(f"the app replied before its call to {call.request.model} was answered")
        call.attempt.set_fault(call.slot, unanswered)
        answered = False
        tries = 0
        try:
            while True:
                this_try, others_in_flight = yield from self._send_in_turn(call, may_wait)
                answered = this_try.answer is not None
                # Too many of our own calls at once is our doing, and each such 429 lowers the concurrency.
                if this_try.response.status != 429 or not others_in_flight:
                    tries += 1
                if not this_try.fault or not this_try.fault.transient or tries >= MAX_TRIES:
                    return this_try
                with call.attempt.timer.paused():
                    yield Sleep(retry_wait(this_try.response, tries))
        finally:
            # Among unowned calls, the same request again may be another attempt's, and must not clear this fault.
            if not answered and call.attempt is not self.unowned:
                call.attempt.free_slot(call.slot)

    def _send_in_turn(self, call: _AppCall, may_wait: bool) -> Generator[Step, Any, tuple[_Try, int]]:
        """Returns the try, and how many other calls were in flight when it ended."""
        ticket = self.limiter.enter(call.request.size, call.attempt, may_wait)
        this_try = _Try(HttpResponse(0))
        try:
            this_try = yield from self._send_once_admitted(call, ticket)
        finally:
            overloaded = this_try.fault is not None and this_try.fault.overloaded
            others_in_flight = self.limiter.leave(ticket, this_try.tokens, overloaded)
        return this_try, others_in_flight

    def _send_once_admitted(self, call: _AppCall, ticket: Ticket) -> Generator[Step, Any, _Try]:
        attempt = call.attempt
        # The admission itself resumes the timer: a blocked event loop must not keep the timeout from running.
        attempt.timer.pause()
        ticket.admitted.add_done_callback(lambda _: attempt.timer.resume())
        admitted = yield WaitForTurn(ticket.admitted)
        if not admitted and attempt.role is not Role.JUDGE:
            self.stop.set(BUDGET_SPENT)
        if not admitted or self.stop.reason or attempt.abandoned:
            return _refuse(call, (self.stop.reason or BUDGET_SPENT).message)

        sent = self.clock()
        attempt.record_sent(sent)
        response = yield Send()
        return self._settle(call, response, sent)

    def _settle(self, call: _AppCall, response: HttpResponse, sent: float) -> _Try:
        tokens = 0
        if response.status == 200:
            answer, complete = _read(call.request, response)
            recorded = self._record(call, answer, self.clock() - sent, complete)  # a part is paid for, too
            tokens = recorded.tokens.total
            if complete:
                self._learn_latency(call.request.model, sent, recorded.tokens.output)
                call.attempt.clear_fault(call.slot)
                return _Try(response, answer, tokens=tokens)
        if response.status in REDIRECTS:
            call.attempt.clear_fault(call.slot)
            return _Try(response)

        fault = fault_in(response, call.request.model)
        call.attempt.set_fault(call.slot, fault)
        if fault.fatal:
            self.stop.set(Stop(fault.message))
        return _Try(response, fault=fault, tokens=tokens)

    def _learn_latency(self, model: str, sent: float, output_tokens: int) -> None:
        """Time that attempts spent behind our own calls, in the provider's queue, is not held against them."""
        was_queued = self.concurrency.record_response(model, self.clock() - sent, output_tokens)
        if not was_queued:
            return
        same_burst = min(1.0, self.timeout / 8)  # calls sent this close together may arrive in any order
        for attempt in self.running.now():
            if attempt.last_sent > sent - same_burst:
                attempt.timer.excuse_since(attempt.last_sent)

    def _record(self, call: _AppCall, answer: ModelResponse, seconds: float | None, complete: bool = True) -> Call:
        """`seconds` is None for a replayed call."""
        guess = Tokens(input=call.request.size.input_tokens, output=len(answer.all_text) // BYTES_PER_TOKEN)
        recorded = Call(
            model=excerpt(str(answer.model or call.request.model), 200),
            tokens=answer.tokens or guess,
            seconds=round(seconds or 0.0, 4),
            replayed=seconds is None,
            guessed=answer.tokens is None,
            changed=seconds is not None and call.attempt.had_cached_responses,
        )
        owner = self.unowned if call.attempt.finished else call.attempt
        owner.record_call(recorded, answer.tool_calls if complete else ())
        return recorded


def _read(request: ModelRequest, response: HttpResponse) -> tuple[ModelResponse, bool]:
    """The answer in a 200 response, and whether it is complete."""
    try:
        body = request.wire_format.body_of(response)
        return request.wire_format.read(body.json), body.complete
    except (ValueError, LookupError, TypeError, AttributeError):
        return ModelResponse(), False


def _refuse(call: _AppCall, why: str) -> _Try:
    call.attempt.set_fault(call.slot, Fault(why))
    return _Try(refusal(why))
