import threading
import time

import pytest
from support.project import CLAUDE_BOT, HTTP_BOT, rows
from support.provider import Fails, Says

from pytest_evalgate.calls.pace import Pace
from pytest_evalgate.calls.prices import cost
from pytest_evalgate.gate.baseline import Tokens


@pytest.fixture
def app(project, provider):
    """40 attempts of 100 tokens, with a baseline and an empty store."""
    project.calls(provider)
    project.cases(rows("hours", 40))
    project.record("--evalgate-fresh")
    provider.questions.clear()
    return project


def test_the_summed_estimate_is_refused_before_any_call(app, provider):
    assert app.gate("--evalgate-budget=3999").ending == ("over-budget", 1)
    assert app.pytest("evals", "--evalgate-budget=0").ending == ("partial", 1)
    plan = app.pytest("--evalgate-plan")
    assert "cases: 40 attempts: 40 tokens: 4,000 cost: about $0.0005" in plan.words
    assert (plan.status, provider.questions) == (0, [])
    assert app.gate("--evalgate-budget=4000").ending == ("pass", 0)


@pytest.mark.parametrize("args", [(), ("-n2", "--evalgate-concurrency=1")], ids=["threads", "workers"])
def test_real_spend_is_held_when_the_estimate_was_wrong(app, provider, args):
    provider.respond = lambda question, request: time.sleep(0.02) or Says(tokens=900)
    run = app.gate("--evalgate-budget=10000", *args)
    assert run.ending == ("over-budget", 1)
    assert run.usage[2] == 900 * len(provider.questions) == 9900


def test_a_budget_with_nothing_to_estimate_from_says_so(project, provider):
    project.calls(provider, CLAUDE_BOT)
    project.cases(rows("hours", 9))
    run = project.update("--evalgate-budget=500")
    assert (run.ending, run.usage[2]) == (("over-budget", 1), 500)
    assert "nothing to estimate" in run.words


def test_calls_from_the_apps_own_threads_are_metered_and_their_faults_count(app, provider):
    app.write(
        "bot.py",
        HTTP_BOT + "import threading\ntogether = threading.Barrier(20)\n"
        "def answer(text):\n    together.wait(60)\n    thread = threading.Thread(target=ask, args=[text])\n"
        "    thread.start()\n    thread.join()\n    together.wait(60)\n    return 'ok'\n",
    )
    app.settings(concurrency=20)
    assert [(run.status, run.usage) for run in (app.gate(), app.gate())] == [(0, (40, 0, 4000))] * 2
    first = iter([Fails(400)])
    provider.respond = lambda question, request: next(first, "ok")
    app.write("bot.py", app.read("bot.py").replace("args=[text]", "args=['the same for all']"))
    assert app.gate().ending == ("incomplete", 75)


def test_an_unknown_model_is_unpriced_never_free():
    tokens = Tokens(input=50_000, output=10_000)
    assert str(cost([("no-such-model", tokens)])) == "no-such-model unpriced"
    assert str(cost([("claude-haiku-4-5", tokens)] * 3 + [("mine", tokens)])) == "about $0.30 plus mine unpriced"


def test_a_provider_that_allows_8_at_once(project, provider):
    room = threading.Semaphore(8)

    def respond(question, request):
        if not room.acquire(blocking=False):
            return Fails(429, headers={"retry-after-ms": "200"})
        time.sleep(0.1)
        room.release()
        return "ok"

    project.calls(provider, CLAUDE_BOT)
    provider.respond = respond
    project.cases(rows("hours", 120))
    assert project.pytest("evals").status == 0
    assert len(provider.questions) <= 190


def test_waiting_behind_our_own_calls_at_a_local_model_is_no_timeout(app, provider):
    one_at_a_time = threading.Lock()

    def respond(question, request):
        with one_at_a_time:
            time.sleep(0.15)
        return "ok"

    provider.respond = respond
    app.settings(timeout=3)  # the first 32 calls queue for 4.8 s
    assert app.gate().ending == ("pass", 0)


def test_one_call_warms_the_prompt_cache_before_the_burst(app, provider):
    events = []

    def respond(question, request):
        events.append("asked")
        time.sleep(0.3)
        events.append("answered")
        return "ok"

    provider.respond = respond
    app.write("bot.py", HTTP_BOT + "answer = lambda text: ask(text, cache_control={'type': 'ephemeral'})")
    assert app.gate().status == 0
    assert events[:4] == ["asked", "answered", "asked", "asked"]


def test_the_pace_widens_only_while_the_provider_keeps_up():
    parallel, serial, capped = Pace(None, 120), Pace(None, 120), Pace(40, 120)
    for turn in range(1, 33):
        parallel.answered("m", 1 + turn / 30, 50)
        capped.answered("m", 1, 50)
        serial.answered("m", 3 * turn, 50)
    assert (parallel.limit, capped.limit, serial.limit) == (256, 40, 4)
    parallel.push_back(still_in_flight=8)
    for _ in range(8):
        assert parallel.limit == 8
        parallel.answered("m", 1, 50)
    assert parallel.limit == 9


def test_a_request_that_has_grown_past_the_budget_is_not_sent(app, provider):
    app.write("bot.py", HTTP_BOT + "answer = lambda text: ask(text + 'x' * 200_000 * (text == 'hours-39'))")
    assert app.gate("--evalgate-budget=10000", "--evalgate-concurrency=1").ending == ("over-budget", 1)
    assert len(provider.questions) == 39


def test_workers_share_one_budget_within_an_attempt(app, provider):
    app.write(
        "bot.py", HTTP_BOT + "answer = lambda text: [ask(text) for _ in range(1 if text == 'hours-0' else 99)][0]"
    )
    run = app.gate("--evalgate-budget=5000", "--evalgate-concurrency=1", "-n2")
    assert (run.ending, len(provider.questions)) == (("over-budget", 1), 50)


def test_a_sync_call_inside_a_coroutine_does_not_wait_for_the_loop_that_it_holds(app):
    app.write(
        "bot.py",
        HTTP_BOT + "other = httpx2.AsyncClient(base_url=client.base_url)\nasync def answer(text):\n"
        "    await other.post('/v1/messages', json={'model': 'm', 'input': text})\n    return ask(text)",
    )
    assert app.gate("--evalgate-budget=20000").ending == ("pass", 0)


def test_calls_from_the_apps_own_threads_do_not_cut_the_sampling_short(app):
    app.write(
        "bot.py",
        HTTP_BOT + "import threading\ntogether = threading.Barrier(2)\n"
        "def answer(text):\n    together.wait(60)\n    thread = threading.Thread(target=ask, args=[text])\n"
        "    thread.start()\n    thread.join()\n    together.wait(60)\n    return 'ok'\n",
    )
    app.settings(concurrency=2)
    assert app.record().usage[0] == 40 * 6  # the first round and the pilot
