"""A provider's faults are errors, whatever the app makes of them."""

import time
from collections import Counter

import pytest
from support.project import CLAUDE_BOT, HTTP_BOT, KEY, rows
from support.provider import Fails, Says

POLITE = (
    "\ndef answer(text):\n    try:\n        return ask(text)\n    except Exception:\n        return 'ok, but later'\n"
)


@pytest.fixture
def app(project, provider):
    project.calls(provider, HTTP_BOT + POLITE)
    project.cases(rows("hours", 3))
    project.record("--evalgate-fresh")
    provider.questions.clear()
    return project


def test_a_transient_fault_is_tried_twice_more_and_a_reply_never_is(app, provider):
    scripts = {
        "hours-0": iter([Fails(529), Fails(500), "ok"]),
        "hours-1": iter([Fails(500)] * 9),
        "hours-2": iter(["no"]),
    }
    provider.respond = lambda question, request: next(scripts[question])
    assert list(app.gate().statuses.values()) == ["passed", "error", "newly failing"]
    assert Counter(provider.questions) == {"hours-0": 3, "hours-1": 3, "hours-2": 1}


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (Fails(401, f"bad key {KEY[:20]}"), "Check the API key"),
        (Fails(404), "Check the model's name"),
        (Fails(429, "enforced_spend_limit_reached"), "spend limit"),
        (Fails(400, "You have reached your specified usage limits"), "spend limit"),
        (Fails(429), "attempts in a row failed"),
    ],
)
def test_a_fault_that_will_not_pass_stops_the_run_early(project, provider, fault, said):
    project.calls(provider, HTTP_BOT + POLITE)
    project.cases(rows("hours", 500))
    provider.respond = lambda question, request: fault
    run = project.update()
    assert run.ending == ("incomplete", 75)
    assert said in run.data["reasons"][0]["message"]
    assert len(provider.questions) < 250
    assert KEY[:20] not in run.out


def test_an_unreachable_provider_and_a_hidden_missing_key_are_incomplete(app):
    assert app.gate(ANTHROPIC_BASE_URL="http://127.0.0.1:9").ending == ("incomplete", 75)
    app.write("bot.py", CLAUDE_BOT + POLITE)
    run = app.gate(ANTHROPIC_API_KEY="")
    assert (run.ending, run.data["reasons"][0]["rule"]) == (("incomplete", 75), "no-calls")


def test_without_secrets_only_a_fully_replayed_run_stands(app, provider):
    assert app.gate().status == 0
    provider.respond = lambda question, request: Fails(401)
    assert app.gate(ANTHROPIC_API_KEY="placeholder").ending == ("pass", 0)
    app.write("prompt.txt", "ok, edited")
    run = app.gate(ANTHROPIC_API_KEY="placeholder")
    assert (run.ending, "fork or Dependabot" in run.words) == (("incomplete", 75), True)


def test_a_stream_cut_short_is_an_error_and_is_not_stored(app, provider):
    app.write(
        "bot.py",
        HTTP_BOT
        + "answer = lambda text: client.post('/v1/messages', json={'model': 'm', 'input': text, 'stream': True}) and 'ok'",
    )
    provider.respond = lambda question, request: Says(cut=question == "hours-1")
    assert app.gate().ending == ("incomplete", 75)
    provider.respond = lambda question, request: "ok"
    run = app.gate()
    assert (run.ending, run.usage[:2]) == (("pass", 0), (1, 2))
    assert "the baseline saw claude-haiku-5-5; this run saw m" in run.words


def test_a_call_that_the_app_gave_up_on_is_an_error(app, provider):
    app.write(
        "bot.py",
        "import asyncio, httpx2, os\nclient = httpx2.AsyncClient(base_url=os.environ['ANTHROPIC_BASE_URL'])\n"
        "async def answer(text):\n"
        "    call = asyncio.create_task(client.post('/v1/messages', json={'model': 'm', 'input': text}))\n"
        "    await asyncio.sleep(0 if text == 'hours-0' else 0.5)\n"
        "    if text == 'hours-0':\n        call.cancel()\n"
        "    await asyncio.wait([call])\n    return 'ok'\n",
    )
    assert list(app.gate().statuses.values()) == ["error", "passed", "passed"]


def test_a_call_that_the_app_left_unanswered_is_an_error(app, provider):
    provider.respond = lambda question, request: time.sleep(3 * (question == "hours-0")) or "ok"
    app.write(
        "bot.py",
        HTTP_BOT + "from concurrent.futures import ThreadPoolExecutor, wait\n"
        "def answer(text):\n    wait([ThreadPoolExecutor().submit(ask, text)], 0.3 if text == 'hours-0' else 60)\n    return 'ok'",
    )
    assert list(app.gate().statuses.values()) == ["error", "passed", "passed"]


def test_an_exception_after_good_calls_is_a_miss(app):
    app.write("bot.py", HTTP_BOT + "answer = lambda text: int(ask(text))")
    run = app.gate()
    assert (run.ending, "ValueError" in run.out) == (("regressed", 1), True)
