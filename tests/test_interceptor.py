"""The life of a model call, with a fake clock and no network."""

import json
from contextlib import contextmanager

import httpx2
import pytest
from support.files import rows

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.attempt import AttemptState, working_for
from pytest_evalgate.llm.http import HttpRequest, HttpResponse, Send, WaitForTurn
from pytest_evalgate.llm.request import recognise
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
            self._steps = context.interceptor.handle(REQUEST, blocks_its_thread=False)
            self._continue(None)

    def gets(self, *responses):
        for response in responses:
            assert self.result is None, "no further request was sent"
            self._continue(response)
        return self

    def cancel(self):
        self._steps.close()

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


def failure(status, **headers):
    return HttpResponse(status, headers={name.replace("_", "-"): value for name, value in headers.items()})


def test_a_live_call_is_metered_and_timed(context, clock):
    attempt = start_attempt(context)
    call = AppCall(context, attempt)
    clock.advance(1.5)
    assert call.gets(OK).result == OK
    (recorded,) = attempt.log.records
    assert (recorded.tokens, recorded.seconds, attempt.log.faults) == (Tokens(input=90, output=10), 1.5, [])


def test_a_response_is_replayed_only_for_the_same_attempt(context):
    AppCall(context, start_attempt(context, "first")).gets(OK)
    again = start_attempt(context, "first")
    assert AppCall(context, again).result.body == OK.body
    assert again.log.records[0].replayed
    assert AppCall(context, start_attempt(context, "second")).result is None


def test_retries_wait_as_asked_and_the_wait_is_not_the_attempts_time(context):
    attempt = start_attempt(context)
    call = AppCall(context, attempt).gets(HttpResponse(503, headers={"retry-after": "2"}), HttpResponse(500), OK)
    assert (call.result, call.sleeps) == (OK, [2, 1.0])
    assert (attempt.log.faults, attempt.timer.seconds) == ([], 0)


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        (b'{"error": {"details": [{"retryDelay": "41s"}]}}', 41),
        (b'{"error": {"message": "Please try again in 250ms."}}', 0.25),
        (b'{"error": {"message": "Please retry after 20 seconds."}}', 20),
    ],
)
def test_a_rate_limit_pauses_every_call_for_as_long_as_its_body_asks(context, clock, body, seconds):
    call = AppCall(context, start_attempt(context))
    call._steps.send(HttpResponse(429, body))
    assert AppCall(context, start_attempt(context)).sleeps == [seconds]
    assert context.stop.reason is None


def test_rate_limits_are_waited_out_for_90_seconds_and_no_longer(context):
    attempt = start_attempt(context)
    call = AppCall(context, attempt)
    while call.result is None:
        call.gets(failure(429))
    assert call.sleeps == [1, 2, 4, 8, 16, 20, 20, 19]
    assert attempt.timer.seconds == 0
    assert "for 90 s" in context.stop.reason.message


def test_an_answer_renews_the_patience(context):
    for _ in range(3):
        assert AppCall(context, start_attempt(context)).gets(failure(429, retry_after="60"), OK).result == OK


def test_an_advisor_is_billed_as_its_own_model_live_and_replayed(context):
    advice = {"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 700, "output_tokens": 300}
    usage = MESSAGE["usage"] | {"iterations": [{"type": "message", **MESSAGE["usage"]}, advice]}
    live, replayed = start_attempt(context, "key"), start_attempt(context, "key")
    AppCall(context, live).gets(HttpResponse(200, json.dumps(MESSAGE | {"usage": usage}).encode()))
    AppCall(context, replayed)
    for attempt in (live, replayed):
        billed = [(call.model, call.tokens.total, call.is_answer) for call in attempt.log.records]
        assert billed == [("m", 100, True), ("claude-opus-5", 1000, False)]


@pytest.mark.parametrize("handle", [{"container": {"id": "c"}}, {"stop_details": {"fallback_credit_token": "t"}}])
def test_an_answer_with_a_short_lived_handle_is_not_cached(context, handle):
    AppCall(context, start_attempt(context, "key")).gets(HttpResponse(200, json.dumps(MESSAGE | handle).encode()))
    assert AppCall(context, start_attempt(context, "key")).result is None
    assert "short-lived handle" in context.summary().notes[0]


def test_the_third_failure_goes_to_the_app_and_stays_a_fault(context):
    attempt = start_attempt(context)
    assert AppCall(context, attempt).gets(*[HttpResponse(500)] * 3).result.status == 500
    assert [fault.message for fault in attempt.log.faults] == ["the call to m got HTTP 500"]


def test_the_sdks_own_retry_can_clear_a_fault(context):
    attempt = start_attempt(context)
    AppCall(context, attempt).gets(HttpResponse(500, headers={"x-should-retry": "false"}))
    AppCall(context, attempt).gets(OK)
    assert attempt.log.faults == []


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


def test_our_retries_stand_in_for_the_clients_first_two(context):
    attempt = start_attempt(context)
    AppCall(context, attempt).gets(*[failure(500)] * 3)
    assert [AppCall(context, attempt).result.status for _ in range(2)] == [500, 500]
    assert AppCall(context, attempt).gets(failure(502)).result.status == 502  # each later one is sent, once
    AppCall(context, attempt).gets(OK)
    assert attempt.log.faults == []


def test_a_wait_longer_than_the_timeout_stops_the_run(context):
    call = AppCall(context, start_attempt(context)).gets(failure(429, retry_after="600"))
    assert (call.sleeps, call.result.headers["x-should-retry"]) == ([], "false")
    assert "HTTP 429, with a request to wait 600 s" in context.stop.reason.message


def test_the_apps_own_timeout_is_not_tried_again(context):
    attempt = start_attempt(context)
    AppCall(context, attempt).gets(HttpResponse(0, error=httpx2.ReadTimeout("slow")))
    assert [call.outcome for call in attempt.log.records] == ["abandoned"]


def test_an_outage_stays_one_if_the_app_gives_up_during_the_retry(context):
    attempt = start_attempt(context)
    AppCall(context, attempt).gets(failure(503)).cancel()
    assert [call.outcome for call in attempt.log.records] == ["failed"]


@pytest.mark.parametrize("attempts_at_once", [1, 3])
def test_a_looping_agent_is_not_excused_for_its_own_slow_calls(context, clock, attempts_at_once):
    quick = AppCall(context, start_attempt(context))
    clock.advance(0.05)
    quick.gets(OK)
    attempts = [start_attempt(context) for _ in range(attempts_at_once)]
    for _ in range(9):
        calls = [AppCall(context, attempt) for attempt in attempts]
        clock.advance(0.4)
        for call in calls:
            call.gets(OK)
    assert all(attempt.timer.is_past(3) for attempt in attempts)


def test_an_answer_that_comes_after_its_attempt_is_paid_for_but_not_cached(context):
    attempt = start_attempt(context, "key")
    call = AppCall(context, attempt)
    context.interceptor.end_attempt(attempt)
    call.gets(OK)
    assert [call.outcome for call in attempt.log.records] == ["abandoned"]
    assert [call.tokens.total for call in context.summary().other_calls] == [100]
    assert AppCall(context, start_attempt(context, "key")).result is None


def test_headers_are_replayed_without_cookies_or_the_accounts_ids(context):
    kept = {"content-type": "application/json", "anthropic-ratelimit-tokens-remaining": "9"}
    private = {"set-cookie": "a=b", "openai-organization": "org", "x-auth-token": "t", "content-encoding": "gzip"}
    AppCall(context, start_attempt(context, "key")).gets(HttpResponse(200, OK.body, kept | private))
    assert AppCall(context, start_attempt(context, "key")).result.headers == kept


@pytest.mark.parametrize("body", [b'{"message": "upstream busy"}', b"<html>Sign in</html>", b"[]", b""])
def test_a_200_that_is_no_answer_is_an_outage_and_is_not_cached(context, body):
    attempt = start_attempt(context, "key")
    AppCall(context, attempt).gets(*[HttpResponse(200, body)] * 3)
    assert [fault.transient for fault in attempt.log.faults] == [True]
    assert AppCall(context, start_attempt(context, "key")).result is None


@pytest.mark.parametrize(
    ("status", "error", "outcome"),
    [
        (400, {"code": "content_filter"}, "refused"),
        (403, {"code": "misalignment_policy_violation"}, "refused"),
        (400, {"message": "Output blocked by content filtering policy"}, "refused"),
        (413, {"message": "too long for the content policy check"}, "rejected"),
        (400, {"message": "prompt is too long", "input": "about our content policy"}, "rejected"),
    ],
)
def test_a_content_policy_refusal_is_an_answer_whatever_its_status(context, status, error, outcome):
    attempt = start_attempt(context, "key")
    AppCall(context, attempt).gets(HttpResponse(status, json.dumps({"error": error}).encode()))
    assert ([call.outcome for call in attempt.log.records], context.stop.reason) == ([outcome], None)
    replayed = AppCall(context, start_attempt(context, "key")).result
    assert (replayed and replayed.status) == (status if outcome == "refused" else None)


@pytest.mark.parametrize(
    ("status", "error", "advice"),
    [
        (403, {"message": "suspended for violating our usage policies"}, "Check the API key"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "Check the API key"),
        (429, {"code": "credit_balance_exhausted"}, "spend limit"),
        (429, {"code": "organization_usage_limit_exceeded"}, "spend limit"),
        (429, {"code": "project_spend_limit_exceeded"}, "spend limit"),
    ],
)
def test_a_fault_of_the_account_stops_the_run(context, status, error, advice):
    AppCall(context, start_attempt(context)).gets(HttpResponse(status, json.dumps({"error": error}).encode()))
    assert advice in context.stop.reason.message


@pytest.mark.parametrize(
    "response",
    [
        HttpResponse(503, b'{"error": {"message": "content policy service unavailable"}}'),
        HttpResponse(424),
        HttpResponse(400, headers={"x-amzn-errortype": "ServiceQuotaExceededException"}),
    ],
)
def test_outages_in_disguise_are_tried_again(context, response):
    assert AppCall(context, start_attempt(context)).gets(response, OK).result == OK
