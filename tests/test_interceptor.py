"""The life of a model call, with a fake clock and no network."""

import json
from contextlib import contextmanager

import pytest
from support.files import rows

from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.llm.attempt_state import AttemptState, working_for
from pytest_evalgate.llm.http import HttpRequest, HttpResponse
from pytest_evalgate.llm.request import recognise
from pytest_evalgate.llm.steps import Send, WaitForTurn
from pytest_evalgate.runner.context import RunContext, RunOptions
from pytest_evalgate.store.database import Database

REQUEST = recognise(HttpRequest("https://api.anthropic.com/v1/messages", {}, b'{"model": "m", "messages": []}'))
MESSAGE = {
    "type": "message",
    "content": [{"type": "text", "text": "ok"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 90, "output_tokens": 10},
}
OK = HttpResponse(200, json.dumps(MESSAGE).encode(), {"content-type": "application/json"})


class AppCall:
    """Plays the HTTP library's part in one call, a response at a time."""

    def __init__(self, context, attempt):
        self.clock = context.clock
        self.sleeps = []
        self.result = None
        with working_for(attempt):
            self._steps = context.interceptor.handle(REQUEST, may_wait=True)
            self._continue(None)

    def gets(self, *responses):
        for response in responses:
            assert self.result is None, "no further request was sent"
            self._continue(response)
        return self

    def _continue(self, value):
        """Up to the next request that is sent."""
        try:
            step = self._steps.send(value)
        except StopIteration as finished:
            self.result = finished.value
            return
        if isinstance(step, WaitForTurn):
            self._continue(step.admitted.result(timeout=0))
        elif not isinstance(step, Send):
            self.sleeps.append(step.seconds)
            self.clock.advance(step.seconds)
            self._continue(None)


@contextmanager
def run_context(app, clock, budget=None):
    app.cases(rows("hours", 1))
    with Database(app.root / "cache.sqlite") as database:
        yield RunContext(app.load(), RunOptions(budget), database, clock=clock)


@pytest.fixture
def context(app, clock):
    app.settings(timeout=3)
    with run_context(app, clock) as context:
        yield context


def start_attempt(context, key=None):
    attempt = AttemptState(key, clock=context.clock)
    context.running.add(attempt)
    return attempt


def test_a_live_call_is_metered_and_timed(context, clock):
    attempt = start_attempt(context)
    call = AppCall(context, attempt)
    clock.advance(1.5)
    assert call.gets(OK).result == OK
    (recorded,) = attempt.calls
    assert (recorded.tokens, recorded.seconds, attempt.faults) == (Tokens(input=90, output=10), 1.5, [])


def test_a_response_is_replayed_only_for_the_same_attempt(context):
    AppCall(context, start_attempt(context, "first")).gets(OK)
    again = start_attempt(context, "first")
    assert AppCall(context, again).result.body == OK.body
    assert again.calls[0].replayed
    assert AppCall(context, start_attempt(context, "second")).result is None


def test_retries_wait_as_asked_and_the_wait_is_not_the_attempts_time(context):
    attempt = start_attempt(context)
    call = AppCall(context, attempt).gets(HttpResponse(503, headers={"retry-after": "2"}), HttpResponse(500), OK)
    assert (call.result, call.sleeps) == (OK, [2, 0.4])
    assert (attempt.faults, attempt.timer.seconds) == ([], 0)


def test_the_third_failure_goes_to_the_app_and_stays_a_fault(context):
    attempt = start_attempt(context)
    assert AppCall(context, attempt).gets(*[HttpResponse(500)] * 3).result.status == 500
    assert [fault.message for fault in attempt.faults] == ["the call to m got HTTP 500"]


def test_the_sdks_own_retry_can_clear_a_fault(context):
    attempt = start_attempt(context)
    AppCall(context, attempt).gets(HttpResponse(500, headers={"x-should-retry": "false"}))
    AppCall(context, attempt).gets(OK)
    assert attempt.faults == []


def test_a_bad_key_stops_the_run_and_later_calls_are_refused_unsent(context):
    AppCall(context, start_attempt(context)).gets(HttpResponse(401))
    assert "Check the API key" in context.stop.reason.message
    assert AppCall(context, start_attempt(context)).result.status == 402


def test_a_spent_budget_stops_the_run(app, clock):
    with run_context(app, clock, budget=100) as context:
        AppCall(context, start_attempt(context)).gets(OK)
        assert AppCall(context, start_attempt(context)).result.status == 402
        assert context.summary().budget_spent


def test_an_attempt_that_timed_out_sends_nothing_more(context):
    attempt = start_attempt(context)
    context.abandon(attempt)
    assert AppCall(context, attempt).result.status == 402


def test_waiting_behind_our_own_calls_at_a_local_model_is_no_timeout(context, clock):
    attempts = [start_attempt(context) for _ in range(32)]
    calls = [AppCall(context, attempt) for attempt in attempts]
    for attempt, call in zip(attempts, calls, strict=True):  # one at a time: 4.8 s in all
        clock.advance(0.15)
        assert not attempt.timer.is_past(3)
        call.gets(OK)
        context.running.discard(attempt)
