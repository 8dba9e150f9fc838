"""What a target prints, and the secrets that must be printed nowhere."""

import re
import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest
from support.files import KEY, rows
from support.project import HTTP_BOT
from support.provider import Says

from pytest_evalgate.util.masking import learn_secrets_in, mask

CHATTY_BOT = """
import logging, sys, time

def answer(text):
    for _ in range(3):
        print("out", text)
        time.sleep(0.01)
    print("err", text, file=sys.stderr)
    logging.getLogger("app").warning("log %s", text)
    return "no"
"""
LEAKY_BOT = """
KEY = os.environ["ANTHROPIC_API_KEY"]

def answer(text):
    print(KEY)
    client.post("/v1/messages", json={"model": "m", "input": text, "stream": text == "hours-0"})
    return "x" * 5985 + KEY + "x" * 9999
"""
LATE_SECRET_BOT = """
import os

def answer(text):
    os.environ["DB_PASSWORD"] = "long" * 4
    raise OSError("long" * 4)
"""


def test_what_a_target_prints_lands_with_its_own_case(project):
    project.write("bot.py", CHATTY_BOT)
    project.cases(rows("case", 9))
    sections = project.pytest("evals", "-v").out.split("= evalgate =")[1].split("\ncase-")[1:]
    assert len(sections) == 9
    for number, section in enumerate(sections):
        printed = re.findall(r"\b(?:out|err|log) case-\d", section)
        assert printed == [f"{stream} case-{number}" for stream in ("out", "out", "out", "err", "log")]


def test_a_secret_in_a_whole_or_streamed_answer_reaches_no_file_or_output(project, provider):
    project.cases(rows("hours", 2))
    project.record_quickly()
    project.calls(provider, HTTP_BOT + LEAKY_BOT)
    provider.respond = lambda question, request: Says(f"the key is {KEY}")
    run = project.gate("--junitxml=junit.xml", "-v", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY="step.md")
    assert run.ending == ("regressed", 1)
    assert "[masked]" in run.out
    written = run.out.encode() + b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file())
    assert KEY[:12].encode() not in written
    with closing(sqlite3.connect(project.root / ".evalgate/store.sqlite")) as connection:
        assert connection.execute("SELECT count(*) FROM replies").fetchall() == [(0,)]


def test_a_secret_that_the_app_loads_late_is_masked_and_one_error_is_shown_once(project):
    project.write("bot.py", LATE_SECRET_BOT)
    project.cases(rows("case", 5))
    out = project.pytest("evals", DB_PASSWORD="").out
    assert "longlong" not in out + project.read(".evalgate/evidence.jsonl")
    assert out.count("raise OSError") == out.count("  error  the target raised") == 1


@pytest.mark.parametrize(
    "sent",
    [
        {"headers": {"Authorization": "Bearer from-a-file-0001"}},
        {"headers": {"X-Goog-Api-Key": "from-a-file-0002"}},
        {"params": {"key": "from-a-file-0003"}},
        {"auth": ("user", "from-a-file-0004")},
        {"headers": {"Cookie": "theme=dark; session=from-a-file-0005"}},
    ],
)
def test_a_secret_is_learnt_from_any_request_that_carries_it(app, provider, sent):
    def answer(text):
        provider.client.post("/search", json={"message": text}, **sent)
        raise RuntimeError(f"refused: {sent}")

    app.answer = answer
    app.cases(rows("case", 1))
    assert "[masked]" in app.focused().out
    assert [path for path in app.root.rglob("*") if path.is_file() and b"from-a-file" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("OPENAI_API_KEY_2", "sk-the-second-key", "sk-the-second-key"),
        ("SMTP_PASS", "hunter2222", "hunter2222"),
        ("token_for_search", "lower-case-name", "lower-case-name"),
        ("SEARCH_URL", "http://127.0.0.1/?user=app&password=in-the-query-1", "in-the-query-1"),
        ("CACHE_URL", "redis://app:with/a-slash-1@127.0.0.1", "with/a-slash-1"),
        ("APIKEY", "a-glued-ending", "a-glued-ending"),
        ("DATABASE_URL", "postgres://app:p%40ssword-in-url@127.0.0.1/db", "p@ssword-in-url"),
    ],
)
def test_a_secret_is_learnt_from_the_environment(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert mask(f"it was {secret}.") == "it was [masked]."


@pytest.mark.parametrize(
    "line",
    [
        '- "CRM_API_KEY={}"',
        "MODEL=small CRM_API_KEY={} python app.py",
        'os.getenv("CRM_API_KEY", "{}")',
        "Call the CRM with CRM_API_KEY={} when asked.",
    ],
)
def test_a_secret_is_learnt_from_inside_a_quoted_line(line):
    text = line.format(uuid4().hex)
    learn_secrets_in(text)
    assert mask(text) == line.format("[masked]")


def test_ordinary_values_are_not_masked_but_any_urls_password_is(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    monkeypatch.setenv("KEYBOARD_LAYOUT", "united-kingdom")
    monkeypatch.setenv("FIRST_PASS_MODEL", "claude-haiku-4-5")
    assert mask("claude-haiku-4-5 http://host:80/@me") == "claude-haiku-4-5 http://host:80/@me"
    assert mask("postgres://app:pw@db united-kingdom") == "postgres://app:[masked]@db united-kingdom"
