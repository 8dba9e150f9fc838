import sqlite3
import threading
from contextlib import closing
from itertools import count

import pytest
from support.project import HTTP_BOT, KEY, rows
from support.provider import Says

from pytest_evalgate.calls.request import recognise

URL = "https://api.anthropic.com/v1/messages"


@pytest.fixture
def app(project, provider):
    """7 attempts of 100 tokens, with a baseline and an empty store."""
    project.calls(provider)
    project.settings(critical=["allergy"], max_overall_drop=50)
    project.cases(rows("allergy", 1) + rows("hours", 4))
    project.record("--evalgate-fresh")
    provider.questions.clear()
    return project


def sql(project, statement):
    with closing(sqlite3.connect(project.root / ".evalgate/store.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_an_unchanged_request_is_free_and_any_change_misses(app):
    assert [app.gate().usage for _ in range(2)] == [(7, 0, 700), (0, 7, 0)]
    app.write("prompt.txt", "ok ")
    run = app.gate()
    assert run.usage == (7, 0, 700)
    assert "timestamp" in run.out


def test_repeats_stay_distinct_so_a_flip_is_replayed(app, provider):
    turn = count()
    provider.respond = lambda question, request: "no" if question == "allergy-0" and next(turn) == 1 else "ok"
    assert [app.gate().ending for _ in range(2)] == [("flaky", 1)] * 2
    assert app.gate("--evalgate-fresh").ending == ("pass", 0)
    assert app.gate().ending == ("flaky", 1)
    app.record("--evalgate-accept=looked into")
    run = app.gate()
    assert (run.ending, run.usage[0]) == (("pass", 0), 0)


def test_the_same_request_twice_in_an_attempt_is_two_samples(app, provider):
    turn = count()
    provider.respond = lambda question, request: str(next(turn))
    app.write("bot.py", HTTP_BOT + "answer = lambda text: 'ok' * (ask(text) != ask(text))")
    assert [(run.status, run.usage[:2]) for run in (app.gate(), app.gate())] == [(0, (14, 0)), (0, (0, 14))]


@pytest.mark.parametrize(
    ("settings", "bot", "args"),
    [
        ({"replay_days": 0}, "", ["--evalgate"]),
        ({"replay_hosts": ["127.0.0.1:1"]}, "", ["--evalgate"]),
        ({}, "answer = lambda text: ask(text, container='kept')", ["--evalgate"]),
        ({}, "", ["evals"]),
    ],
    ids=["off", "other-host", "server-state", "focused"],
)
def test_what_is_metered_but_never_replayed(app, settings, bot, args):
    app.settings(**settings)
    app.write("bot.py", HTTP_BOT + bot)
    assert [app.pytest(*args).usage for _ in range(2)] == [(7, 0, 700)] * 2


@pytest.mark.parametrize(
    ("extra", "stateful"),
    [
        ('"previous_response_id": "r"', True),
        ('"previous_response_id": null', False),
        ('"prompt": {"id": "p"}', True),
        ('"tools": [{"vector_store_ids": ["v"]}]', True),
        ('"x": {"type": "file", "file_id": "f"}', True),
        ('"x": {"type": "url", "url": "https://example.com/prompt.pdf"}', True),
        ('"system": "write \\"file_id\\": \\"f\\""', False),
    ],
)
def test_state_kept_elsewhere_is_recognised(extra, stateful):
    assert recognise(URL, {}, f'{{"model": "m", "input": "q", {extra}}}'.encode()).stateful == stateful


def test_the_key_follows_the_version_headers_and_not_the_credentials():
    def key(url=URL, **headers):
        return recognise(url, headers, b'{"model": "m", "messages": []}').digest

    assert key() == key(authorization="other")
    assert len({key(), key(URL + "?beta=true"), key(**{"anthropic-beta": "x"})}) == 3


def test_expired_replies_are_pruned(app):
    app.gate()
    sql(app, "UPDATE replies SET stored = stored - 86400 * (CASE WHEN attempt LIKE '%hours%' THEN 7.01 ELSE 6.99 END)")
    assert app.gate().usage[:2] == (4, 3)
    assert sql(app, "SELECT count(*) FROM replies") == [(7,)]


def test_a_damaged_store_is_set_aside_and_a_newer_one_is_left_alone(app):
    app.write(".evalgate/store.sqlite", "not a database" * 99)
    run = app.gate()
    assert (run.ending, "set aside" in run.words) == (("pass", 0), True)
    assert app.read(".evalgate/store.sqlite.damaged").startswith("not a database")
    sql(app, "DROP TABLE runs")
    assert "no table runs" in app.gate().words
    sql(app, "PRAGMA user_version = 2")
    app.gate().refuses("newer pytest-evalgate")
    assert sql(app, "SELECT count(*) FROM replies") == [(7,)]


def test_two_runs_at_once(app):
    children = [app.start("pytest", "--evalgate") for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    assert app.gate().usage[0] == 0


def test_a_killed_run_pays_again_only_for_the_call_in_flight(app, provider):
    app.settings(concurrency=1)
    reached, killed = threading.Event(), threading.Event()

    def respond(question, request):
        if question == "hours-2":
            reached.set()
            killed.wait(60)
        return "ok"

    provider.respond = respond
    with app.start("pytest", "--evalgate") as child:
        assert reached.wait(60)
        child.kill()
    killed.set()
    stored = app.run("pytest-evalgate", "verdict")
    assert (stored.ending, stored.usage[0]) == (("incomplete", 75), 5)
    assert app.gate().usage[:2] == (2, 5)


@pytest.mark.parametrize("stream", [False, True])
def test_a_secret_reaches_no_file_or_output(app, provider, stream):
    provider.respond = lambda question, request: Says(f"the key is {KEY}")
    streaming = (
        "ask = lambda text: client.post('/v1/messages', json={'model': 'm', 'input': text, 'stream': True}) and KEY\n"
    )
    bot = f"KEY = os.environ['ANTHROPIC_API_KEY']\n{streaming * stream}"
    app.write(
        "bot.py", HTTP_BOT + bot + "def answer(text):\n    print(KEY)\n    return 'x' * 5985 + ask(text) + 'x' * 9999"
    )
    run = app.gate("--junitxml=junit.xml", "-v", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY="step.md")
    assert run.ending == ("regressed", 1)
    assert "[masked]" in run.out
    written = run.out.encode() + b"".join(path.read_bytes() for path in app.root.rglob("*") if path.is_file())
    assert KEY[:12].encode() not in written
    assert sql(app, "SELECT count(*) FROM replies") == [(0,)]


def test_other_http_and_fakes_are_left_alone_and_every_patch_is_undone(project, provider):
    project.calls(
        provider,
        HTTP_BOT
        + "fake = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json={})))\n"
        "def answer(text):\n"
        "    fake.post('https://api.anthropic.com/v1/messages', json={'model': 'm', 'messages': []})\n"
        "    return client.post('/api/v1/messages', json={'message': text}).json()['reply']\n",
    )
    project.write(
        "conftest.py",
        "import httpx2, logging, os, sys\nfrom concurrent.futures import ThreadPoolExecutor as Pool\n"
        "def state():\n"
        "    return httpx2.Client._transport_for_url, httpx2.AsyncClient._transport_for_url, Pool.submit, os._exit, "
        "list(sys.meta_path), sys.stdout\n"
        "def pytest_sessionstart(session):\n    session.before = state()\n"
        "def pytest_sessionfinish(session):\n    open('same', 'w').write(str(session.before == state()))\n",
    )
    project.cases(rows("hours", 2))
    run = project.pytest("evals")
    assert (run.status, run.usage, project.read("same")) == (0, (0, 0, 0), "True")
    assert "budget and replay did not apply" in run.words


def test_a_missing_hook_is_loud(project):
    project.cases(rows("hours", 2))
    project.write("conftest.py", "import httpx2\ndel httpx2.Client._transport_for_url")
    project.update().refuses("_transport_for_url", "can't be metered")
