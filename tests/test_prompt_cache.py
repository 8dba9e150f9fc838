"""Marking a long system prompt for the provider's cache."""

import json
import random
import string
import threading
import time
from collections import Counter
from dataclasses import replace

import pytest
from support.app import bot_from
from support.files import rows
from support.provider import Fails
from support.values import baseline, run_plan, suite

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.gate.baseline import ModelUse
from pytest_evalgate.llm.attempt import AttemptState
from pytest_evalgate.llm.http import HttpRequest, HttpResponse
from pytest_evalgate.llm.prompt_cache import PromptCache
from pytest_evalgate.llm.providers.wire_format import ModelResponse
from pytest_evalgate.llm.replay import Replay
from pytest_evalgate.llm.request import recognise
from pytest_evalgate.store.database import Database, ResponseCache

LONG = "Caf\xe9 rules. " * 800
MARK = {"cache_control": {"type": "ephemeral"}}

BOTS = {
    "anthropic": "ask = lambda body: anthropic.Anthropic().messages.create(**body)",
    "httpx2": """
async def ask(body):
    async with httpx2.AsyncClient() as client:
        return (await client.post(URL, json=body)).json()
""",
    "urllib.request": """
import json
ask = lambda body: json.load(urllib.request.urlopen(URL, json.dumps(body).encode()))
""",
    "requests": "ask = lambda body: requests.post(URL, json=body).json()",
    "aiohttp": """
async def ask(body):
    async with aiohttp.ClientSession() as session, session.post(URL, json=body) as response:
        return await response.json()
""",
}


def body_with(system=LONG, model="claude-haiku-5-5", **more):
    return {"model": model, "max_tokens": 9, "system": system, "messages": [{"role": "user", "content": "hi"}], **more}


def request(url="https://api.anthropic.com/v1/messages", **body):
    return recognise(HttpRequest(url, {}, json.dumps(body_with(**body)).encode()))


def marked_system(cache, **body):
    marked = cache.mark(request(**body))
    return marked and json.loads(marked)["system"]


@pytest.fixture
def systems(app, provider):
    """The system prompt of each request that reaches the provider."""
    seen = []
    app.calls(provider)
    app.cases(rows("hours", 10))
    provider.prompt = LONG
    provider.respond = lambda question, body: seen.append(body["system"]) or "ok"
    return seen


@pytest.mark.parametrize(
    "body",
    [
        {"system": "Be brief."},
        {"model": "claude-haiku-4-5"},  # whose minimum is higher
        {"url": "https://gateway.example.com/v1/messages"},
        {"system": [{"type": "text", "text": LONG}], "tools": [{"name": "find", **MARK}]},
        MARK,
        {"tools": [{"type": "web_search_20260209", "name": "web_search"}]},
    ],
)
def test_a_short_prompt_another_host_and_an_app_that_caches_are_left_alone(body):
    assert PromptCache(True, ()).mark(request(**body)) is None


def test_an_app_that_marks_only_its_messages_is_told_what_that_costs():
    cache = PromptCache(True, ())
    cache.mark(request(system=[{"type": "text", "text": LONG, **MARK}]))
    assert list(cache.notes()) == []
    cache.mark(request(**MARK))
    assert "Mark the system prompt too" in next(cache.notes())


BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def to_openai(path, model, headers=None, **body):
    content = json.dumps({"model": model, **body}).encode()
    return recognise(HttpRequest(f"https://api.openai.com/v1/{path}", headers or {}, content))


@pytest.mark.parametrize(
    ("path", "field", "kind"), [("chat/completions", "messages", "text"), ("responses", "input", "input_text")]
)
@pytest.mark.parametrize(
    ("model", "is_marked"),
    [
        ("gpt-5.6", True),
        ("gpt-5.10-mini", True),
        ("gpt-6", True),
        ("gpt-5.5", False),
        ("gpt-4o", False),
        ("gpt-35-turbo", False),
    ],
)
def test_openai_gets_the_mark_from_gpt_5_6_on(path, field, kind, model, is_marked):
    user = {"role": "user", "content": "hi"}
    marked = PromptCache(True, ()).mark(
        to_openai(path, model, **{field: [{"role": "developer", "content": LONG}, user]})
    )
    developer = {"role": "developer", "content": [{"type": kind, "text": LONG, **BREAKPOINT}]}
    assert (marked and json.loads(marked)) == ({"model": model, field: [developer, user]} if is_marked else None)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (to_openai("responses", "gpt-6", instructions=LONG, input="hi"), "Send it as a developer message"),
        (to_openai("responses", "gpt-6", {"x-amz-date": "1"}, input=[{"role": "system", "content": LONG}]), "Signed"),
        (request("https://x/model/claude/invoke", anthropic_version="1"), "Claude on Bedrock and Vertex"),
    ],
)
def test_a_long_prompt_that_can_not_be_marked_gets_a_note(asked, said):
    cache = PromptCache(True, ())
    assert cache.mark(asked) is None
    assert said in next(cache.notes())


@pytest.mark.parametrize(
    "fault", [Fails(529), Fails(429), Fails(500), Fails(400, "Output blocked by content filtering policy")]
)
def test_an_overload_or_a_refusal_is_no_rejection_of_the_mark(app, provider, systems, fault):
    app.settings(concurrency=1)
    faults = [fault] * (1 if fault.status in (400, 429) else 2)
    respond = provider.respond
    provider.respond = lambda *sent: respond(*sent) and (faults.pop() if faults else "ok")
    assert "rejected the mark" not in app.focused().words
    assert systems.count(LONG) == (1 if fault.status == 500 else 0)


def test_marking_stops_when_no_two_prompts_are_alike():
    cache = PromptCache(True, ())
    assert sum(bool(marked_system(cache, system=f"{n} {LONG}")) for n in range(50)) == 2
    assert marked_system(cache, system=f"49 {LONG}")  # until one comes again


def test_the_mark_moves_to_the_last_block_that_calls_share():
    cache = PromptCache(True, ())
    shared = {"type": "text", "text": LONG}
    systems = [marked_system(cache, system=[shared, {"type": "text", "text": f"Day {n}"}]) for n in range(9)]
    assert systems[-1] == [shared | MARK, {"type": "text", "text": "Day 8"}]


@pytest.mark.parametrize("library", BOTS)
@pytest.mark.parametrize("rejects", [False, True])
def test_each_http_library_sends_the_mark_and_can_do_without_it(app, provider, systems, library, rejects):
    pytest.importorskip(library)
    ask = bot_from(f"import {library}\nURL = '{provider.url}/v1/messages'\n{BOTS[library]}")["ask"]
    app.answer = lambda text: ask(body_with())
    respond = provider.respond
    provider.respond = lambda *sent: (
        respond(*sent) and Fails(400) if rejects and sent[1]["system"] != LONG else respond(*sent)
    )

    run = app.focused()
    marked = [{"type": "text", "text": LONG, **MARK}]
    assert (run.status, run.usage[0]) == (0, 10)
    assert systems == ([marked] + [LONG] * 10 if rejects else [marked] * 10)
    assert ("rejected the mark" in run.words) == rejects


def test_a_gateway_that_crashes_on_the_mark_fails_no_case(app, provider, systems):
    provider.respond = lambda question, body: "ok" if body["system"] == LONG else Fails(500)
    assert app.focused().status == 0


def test_a_request_that_is_bad_anyway_does_not_end_the_marking(app, provider, systems):
    app.settings(concurrency=1)
    respond = provider.respond
    provider.respond = lambda question, body: Fails(400) if question == "hours-0" else respond(question, body)
    assert Counter(app.focused().status_list) == {"error": 1, "passed": 9}
    assert LONG not in systems


def test_replay_takes_no_notice_of_the_mark_and_reports_give_the_saving(app, systems):
    run = app.record()
    assert "Prompt caching saved about $" in run.words
    assert (run.data["usage"]["cached_tokens"], run.data["usage"]["saved_dollars"] > 0) == (30 * 60, True)
    systems.clear()
    app.settings(prompt_cache=False)
    assert (app.gate().ending, systems) == (("pass", 0), [])
    app.focused()
    assert systems == [LONG] * 10


def test_a_run_of_one_attempt_has_nobody_to_share_with(app, systems):
    app.focused(selected=("hours-0",))
    assert systems == [LONG]


def test_a_streamed_reply_of_300_tokens_takes_under_5_kb_of_the_cache(tmp_path):
    rng = random.Random(0)

    def letters(number):
        return "".join(rng.choices(string.ascii_letters, k=number))

    def event(delta, finish_reason=None):
        choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}]
        chunk = {"id": "c" * 38, "object": "chat.completion.chunk", "created": 1, "model": "gpt-5", "choices": choices}
        return f"data: {json.dumps(chunk | {'service_tier': 'default', 'obfuscation': letters(11)})}\n\n"

    words = [letters(4) for _ in range(300)]
    stream = "".join(event({"content": word}) for word in words) + event({}, "stop") + "data: [DONE]\n\n"
    response = HttpResponse(200, stream.encode(), {"content-type": "text/event-stream"})
    asked = request(url="https://api.openai.com/v1/chat/completions")
    states = [AttemptState(str(number)) for number in range(100)]
    with Database(tmp_path / "cache") as database:
        replay = Replay(ResponseCache(database, days=1), "", ())
        for state in states:
            replay.keep(asked, state, "slot", response, ModelResponse(), 1.0)
        assert replay.find(asked, states[0], "slot").reading.answer.text == "".join(words)
    assert (tmp_path / "cache").stat().st_size / 100 < 5_000


@pytest.mark.parametrize("first_step", ["router", "look-up"])
@pytest.mark.parametrize("has_a_baseline", [False, True])
def test_the_others_start_once_the_first_attempts_marked_call_is_answered(app, provider, first_step, has_a_baseline):
    events = []

    def respond(question, body):
        if body["system"] != "Route this.":
            time.sleep(0.1)
            events.append("answered")
        return "ok"

    def answer(text):
        events.append("started")
        if first_step == "router":
            provider.ask(text, system="Route this.")
        else:
            time.sleep(0.2)
        return provider.ask(text, system=LONG)

    provider.respond = respond
    app.calls(provider)
    app.answer = answer
    app.cases(rows("hours", 4))
    if has_a_baseline:
        app.record()
    events.clear()
    assert app.focused().status == 0
    assert events[:3] == ["started", "answered", "started"]


def test_nobody_waits_for_a_short_prompt_that_the_baseline_knows_to_be_the_only_call(app, provider):
    app.calls(provider)
    app.settings(timeout=10)
    app.cases(rows("hours", 4))
    app.record()
    everyone = threading.Barrier(4)
    provider.respond = lambda question, body: f"ok {everyone.wait(5)}"
    assert app.focused().status == 0


def test_a_first_attempt_that_hangs_holds_the_others_only_so_long(app, provider, monkeypatch):
    monkeypatch.setattr("pytest_evalgate.runner.executors.MAX_SECONDS", 0.1)
    other_was_asked = threading.Event()

    def respond(question, body):
        if question == "hours-1":
            other_was_asked.set()
        return "ok" if other_was_asked.wait(10) else "no"

    provider.respond = respond
    provider.prompt = LONG
    app.calls(provider)
    app.cases(rows("hours", 2))
    assert app.focused().status == 0


def test_a_router_that_was_added_since_the_baseline_does_not_end_the_wait():
    cases = suite(hours=2)
    recorded = baseline(cases, changed={name: {"answers": 1} for name in cases})
    reads_the_cache = {"m": ModelUse(2, Tokens(input=10, cache_read=3000), api="anthropic")}
    assert run_plan(cases, baseline=recorded).calls_per_attempt == 1
    assert run_plan(cases, baseline=replace(recorded, models=reads_the_cache)).calls_per_attempt is None
