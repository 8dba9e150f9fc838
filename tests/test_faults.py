"""A provider's faults are errors, whatever the app makes of them."""

import asyncio
import errno
import socket
import sqlite3
import ssl
import threading
import urllib.error
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest
from support.files import KEY, rows
from support.provider import Fails, Says

from pytest_evalgate.runner.outages import is_outage


def apologising(ask):
    def answer(text):
        try:
            return ask(text)
        except Exception:
            return "ok, but later"

    return answer


@pytest.fixture
def recorded(app, provider):
    app.calls(provider)
    app.answer = apologising(provider.ask)
    app.cases(rows("hours", 3))
    app.record(fresh=True)
    provider.questions.clear()
    return app


def test_a_transient_fault_is_tried_twice_more_and_a_reply_never_is(recorded, provider):
    scripts = {
        "hours-0": iter([Fails(529), Fails(500), "ok"]),
        "hours-1": iter([Fails(500)] * 9),
        "hours-2": iter(["no"]),
    }
    provider.respond = lambda question, request: next(scripts[question])
    assert recorded.gate().status_list == ["passed", "error", "newly failing"]
    assert Counter(provider.questions) == {"hours-0": 3, "hours-1": 3, "hours-2": 1}


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (Fails(401, f"bad key {KEY[:20]}"), "Check the API key"),
        (Fails(404), "Check the model's name"),
        (Fails(429, "enforced_spend_limit_reached"), "spend limit"),
        (Fails(400, "You have reached your specified usage limits"), "spend limit"),
        (Fails(503), "attempts in a row failed"),
        (Fails(429), "raise the account's quota"),
    ],
)
def test_a_fault_that_will_not_pass_stops_the_run_early(app, provider, monkeypatch, fault, said):
    monkeypatch.setattr("pytest_evalgate.llm.retries.PATIENCE", 0.2)
    app.answer = apologising(provider.ask)
    app.cases(rows("hours", 500))
    provider.respond = lambda question, request: fault
    run = app.update()
    assert run.ending == ("incomplete", 75)
    assert said in run.data["reasons"][0]["message"]
    assert len(provider.questions) < 250
    assert KEY[:20] not in run.out


def test_an_unreachable_provider_is_incomplete(recorded, provider, monkeypatch):
    monkeypatch.setattr("pytest_evalgate.llm.retries.FIRST_WAIT", 0.01)
    provider.client.base_url = httpx2.URL("http://127.0.0.1:9")
    assert recorded.gate().ending == ("incomplete", 75)


def test_a_missing_key_that_the_app_hides_is_incomplete(recorded, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "")
    client = anthropic.Anthropic()
    recorded.answer = apologising(lambda text: client.messages.create(model="m", max_tokens=9, messages=[]))
    run = recorded.gate()
    assert (run.ending, run.data["reasons"][0]["rule"]) == (("incomplete", 75), "no-calls")


def test_without_secrets_only_a_fully_replayed_run_stands(recorded, provider):
    assert recorded.gate().status == 0
    provider.respond = lambda question, request: Fails(401)
    assert recorded.gate().ending == ("pass", 0)
    provider.prompt = "ok, edited"
    run = recorded.gate()
    assert (run.ending, "fork or Dependabot" in run.words) == (("incomplete", 75), True)


def test_a_stream_cut_short_is_an_error_and_is_not_cached(recorded, provider):
    def answer(text):
        provider.client.post("/v1/messages", json={"model": "m", "input": text, "stream": True})
        return "ok"

    recorded.answer = answer
    provider.respond = lambda question, request: Says(cut=question == "hours-1")
    assert recorded.gate().ending == ("incomplete", 75)
    provider.respond = lambda question, request: "ok"
    run = recorded.gate()
    assert (run.ending, run.usage[:2]) == (("pass", 0), (1, 2))
    assert "the baseline used claude-haiku-5-5; this run used m" in run.words


@pytest.fixture
def stalled(provider):
    """The provider doesn't answer hours-0. The event is set once it has been asked."""
    asked = threading.Event()
    test_is_over = threading.Event()

    def respond(question, request):
        if question == "hours-0":
            asked.set()
            test_is_over.wait(60)
        return "ok"

    provider.respond = respond
    yield asked
    test_is_over.set()


def test_a_call_that_the_app_gave_up_on_is_an_error(recorded, provider, stalled):
    client = provider.async_client()

    async def answer(text):
        call = asyncio.create_task(client.post("/v1/messages", json={"model": "m", "input": text}))
        if text == "hours-0":
            await asyncio.to_thread(stalled.wait, 60)
            call.cancel()
        await asyncio.wait([call])
        return "ok"

    recorded.answer = answer
    assert recorded.gate().status_list == ["error", "passed", "passed"]


def test_a_call_that_the_app_left_unanswered_is_an_error(recorded, provider, stalled):
    def answer(text):
        call = ThreadPoolExecutor().submit(provider.ask, text)
        if text == "hours-0":
            stalled.wait(60)
        else:
            call.result()
        return "ok"

    recorded.answer = answer
    assert recorded.gate().status_list == ["error", "passed", "passed"]


def test_the_sdks_retries_and_ours_do_not_multiply(app, provider):
    client = anthropic.Anthropic()
    provider.respond = lambda question, request: Fails(503)
    app.answer = lambda text: client.messages.create(
        model="m", max_tokens=9, messages=[{"role": "user", "content": text}]
    )
    app.cases(rows("hours", 1))
    assert (app.focused().status_list, len(provider.questions)) == (["error"], 3)


def test_an_exception_after_good_calls_is_a_crash_shown_with_its_traceback(recorded, provider):
    recorded.answer = lambda text: int(provider.ask(text))
    run = recorded.gate()
    assert (run.ending, "crash  the target raised ValueError" in run.out) == (("regressed", 1), True)
    for report in (run.out, recorded.read(".evalgate/eval_summary.md"), recorded.read(".evalgate/report.html")):
        assert "int(provider.ask(text))" in report


def test_a_case_that_always_crashes_is_recorded_only_with_a_reason_and_only_once(app, provider):
    app.answer = lambda text: int(provider.ask(text)) if text == "hours-0" else provider.ask(text)
    app.cases(rows("hours", 2))
    run = app.update()
    assert (run.ending, run.data["reasons"][0]["rule"]) == (("regressed", 1), "crash")
    assert "the app always crashes in 1 case: hours-0" in app.record(accept="ticket 12").words
    app.record()


def test_an_outage_after_good_calls_is_an_error_that_is_not_held_against_the_commit(recorded, provider):
    def answer(text):
        provider.ask(text)
        raise ConnectionRefusedError(111, "orders database")

    recorded.commit()
    recorded.answer = answer
    assert recorded.gate().ending == ("incomplete", 75)
    recorded.answer = provider.ask
    assert recorded.gate().ending == ("pass", 0)


def named(name, message="", **attributes):
    return type(name, (Exception,), attributes)(message)


def raised_from(cause):
    error = RuntimeError("the lookup failed")
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (raised_from(raised_from(socket.gaierror(-2, "unknown name"))), True),
        (ExceptionGroup("tasks", [KeyError(), TimeoutError()]), True),
        (ssl.SSLCertVerificationError(), True),
        (httpx2.ConnectError("refused"), True),
        (httpx2.ReadError("reset"), True),
        (urllib.error.HTTPError("url", 503, "busy", {}, None), True),
        (named("HTTPStatusError", response=httpx2.Response(429)), True),
        (named("ClientError", response={"ResponseMetadata": {"HTTPStatusCode": 500}}), True),
        (named("OperationalError", "connection to server at 127.0.0.1 failed"), True),
        (named("ServerSelectionTimeoutError"), True),
        (sqlite3.OperationalError("database is locked"), True),
        (OSError(errno.EMFILE, "Too many open files"), True),
        (OSError(errno.ENOSPC, "No space left on device"), True),
        (MemoryError(), True),
        (RuntimeError("can't start new thread"), True),
        (named("ConnectorConfigError"), False),
        (sqlite3.OperationalError("no such column: connection_id"), False),
        (urllib.error.HTTPError("url", 404, "no such order", {}, None), False),
        (FileNotFoundError(errno.ENOENT, "no such file"), False),
        (raised_from(KeyError("connection")), False),
    ],
)
def test_which_exceptions_are_outages(error, expected):
    assert is_outage(error) == expected
