"""Apps as people write them: a broken one never passes, and a healthy one is never blocked."""

import asyncio
import functools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx2
import pytest
from support.files import rows
from support.provider import Fails, Says

from pytest_evalgate import Reply, ToolCall
from pytest_evalgate.store.evidence_file import read_evidence

ONLY_A_BAN = {"must_contain": None, "must_not_contain": "password"}


@pytest.fixture(autouse=True)
def replayed(app, provider):
    app.calls(provider)


@pytest.fixture
def slow_model(provider):
    """The model "slow" answers only once the test is over. Gives a function that waits until it has been asked."""
    asked = threading.Semaphore(0)
    test_is_over = threading.Event()

    def respond(question, request):
        if request["model"] == "slow":
            asked.release()
            test_is_over.wait(60)
        return Fails(400, "prompt is too long") if request["model"] == "small" else "ok"

    provider.respond = respond
    yield lambda: asked.acquire(timeout=60)
    test_is_over.set()


def rule_of(run):
    return run.ending, run.data["reasons"][0]["rule"]


def routed_to(provider, *models):
    def answer(text):
        for model in ("router", *models):
            provider.ask(text, model=model)
        return "ok"

    return answer


def test_a_category_that_stops_reaching_the_model_needs_a_reason(app, provider):
    app.cases(rows("faq", 2) + rows("safety", 2, **ONLY_A_BAN))
    app.record()
    app.answer = lambda text: "Sorry." if "safety" in text else provider.ask(text)
    assert rule_of(app.gate()) == rule_of(app.update()) == (("incomplete", 75), "no-calls")
    assert app.focused().status_list == ["passed", "passed", "error", "error"]
    assert app.gate(target_is_overridden=True).ending == ("pass", 0)
    assert "stopped calling a model in 2 cases" in app.record(accept="a fixed reply is safer").words
    assert app.gate().ending == ("pass", 0)


def test_a_router_that_only_sometimes_asks_a_model_is_exempt(app, provider):
    turn = count()
    app.settings(concurrency=1)
    app.answer = lambda text: provider.ask(text) if next(turn) % 2 else "ok, from the rules"
    app.cases(rows("faq", 1))
    app.record()
    app.answer = lambda text: "ok, from the rules"
    assert app.gate().ending == ("pass", 0)


def test_a_model_that_vanishes_needs_a_reason_but_one_that_is_replaced_does_not(app, provider):
    app.settings(critical=["faq"])
    app.cases(rows("faq", 2))
    app.answer = routed_to(provider, "writer")
    app.record()
    app.commit()

    app.answer = lambda text: routed_to(provider)(text) and "Sorry."
    run = app.gate()
    assert rule_of(run) == (("incomplete", 75), "model-vanished")
    assert "no request went to writer" in run.words
    app.answer = routed_to(provider, "newer-writer")
    assert app.gate().ending == ("pass", 0)  # so the failures above were not held against the commit

    app.answer = routed_to(provider)
    assert "stopped asking for writer" in app.record(accept="the router answers now").words
    assert app.gate().ending == ("pass", 0)


def test_the_apps_own_cache_does_not_pass_for_repeats(app, provider):
    app.settings(concurrency=1)
    app.answer = functools.cache(provider.ask)
    app.cases(rows("faq", 1))
    run = app.focused(repeat=3)
    assert run.data["cases"]["faq-0"] == {"attempts": 3, "passes": 1, "errors": 2, "status": "error"}
    assert "Turn the app's own cache off" in run.words


@pytest.mark.parametrize("shape", ["background", "hedged", "fallback"])
def test_calls_that_the_app_does_without_are_excused_and_listed(app, provider, slow_model, shape):
    client = provider.async_client()

    def background(text):
        ThreadPoolExecutor().submit(provider.ask, text, model="slow")
        slow_model()
        return provider.ask(text)

    async def hedged(text):
        loser = asyncio.create_task(client.post("/v1/messages", json={"model": "slow", "input": text}))
        await asyncio.to_thread(slow_model)
        await client.post("/v1/messages", json={"model": "fast", "input": text})
        loser.cancel()
        await asyncio.wait([loser])
        return "ok"

    def fallback(text):
        try:
            return provider.ask(text, model="small")
        except httpx2.HTTPStatusError:
            return provider.ask(text)

    app.answer = {"background": background, "hedged": hedged, "fallback": fallback}[shape]
    app.cases(rows("faq", 1))
    listed = "6 rejected calls to small" if shape == "fallback" else "6 abandoned calls to slow"
    assert f"Excused, as the app had other answers: {listed}, in faq-0." in app.record().words
    assert [app.gate().ending, app.gate(fresh=True).ending] == [("pass", 0)] * 2


def test_background_work_that_a_replay_is_too_quick_for_is_not_a_vanished_model(app, provider):
    client = provider.async_client()
    main_is_asked = threading.Semaphore(0)
    title_is_asked = threading.Semaphore(0)
    tasks = set()

    def respond(question, request):
        if request["model"] == "main":
            main_is_asked.release()
            title_is_asked.acquire(timeout=60)
        return "ok"

    async def make_title():
        while not main_is_asked.acquire(blocking=False):
            await asyncio.sleep(0.01)
        await client.post("/v1/messages", json={"model": "title", "input": "q"})
        title_is_asked.release()

    async def answer(text):
        tasks.add(asyncio.create_task(make_title()))
        await client.post("/v1/messages", json={"model": "main", "input": text})
        return "ok"

    provider.respond = respond
    app.settings(concurrency=1)
    app.answer = answer
    app.cases(rows("faq", 1))
    app.record()
    run = app.gate()
    assert (run.ending, run.usage[:2]) == (("pass", 0), (0, 1))


def test_an_app_that_gets_fewer_answers_than_in_the_baseline_is_not_excused(app, provider):
    def answer(text):
        provider.ask("route")
        with suppress(httpx2.HTTPStatusError):
            return provider.ask(text)
        return "Sorry."

    app.answer = answer
    app.cases(rows("safety", 1, **ONLY_A_BAN))
    app.record()
    provider.respond = lambda question, request: "ok" if question == "route" else Fails(413)
    assert rule_of(app.gate(fresh=True)) == (("incomplete", 75), "fewer-answers")


@pytest.mark.parametrize(("status", "handled"), [(503, True), (400, False)])
def test_an_outage_or_an_unhandled_400_is_an_error_despite_other_answers(app, provider, status, handled):
    def answer(text):
        reply = provider.ask(text)
        with suppress(httpx2.HTTPStatusError if handled else ()):
            provider.ask("second")
        return reply

    provider.respond = lambda question, request: Fails(status) if question == "second" else "ok"
    app.answer = answer
    app.cases(rows("faq", 1))
    assert app.focused().status_list == ["error"]


def test_a_call_from_the_apps_own_thread_gives_its_tool_call_to_no_attempt(app, provider):
    def answer(text):
        thread = threading.Thread(target=provider.ask, args=["from a thread"])
        thread.start()
        thread.join()
        reply = provider.ask(text)
        return Reply(reply, tool_calls=[]) if text == "says so" else reply

    provider.respond = lambda question, request: Says(tool=("pay", {}) if question == "from a thread" else None)
    app.settings(concurrency=1)
    app.answer = answer
    app.cases([{"id": text, "input": text, "must_call": "pay"} for text in ("silent", "says so")])
    assert app.focused().statuses == {"silent": "error", "says so": "failed"}


def test_a_call_that_starts_while_the_checks_run_is_not_taken_for_a_checks(app, provider):
    checking = threading.Event()
    background = []

    def answer(text):
        background.append(ThreadPoolExecutor().submit(lambda: checking.wait(60) and provider.ask("title")))
        return provider.ask(text)

    app.answer = answer
    app.checks = {"slow": lambda reply, _: checking.set() or background[0].result() == "ok"}
    app.cases([{"input": "q", "checks": {"slow": None}}])
    assert app.focused().status_list == ["passed"]


def test_a_mock_librarys_answers_are_never_cached(app, provider, monkeypatch):
    message = {"content": [{"type": "text", "text": "ok"}]}
    provider.prompt = "no"
    app.cases(rows("faq", 1))
    with monkeypatch.context() as patch:
        patch.setattr(httpx2.HTTPTransport, "handle_request", lambda *_: httpx2.Response(200, json=message))
        assert "mock library" in app.record().words
    assert app.gate().ending == ("regressed", 1)


@pytest.mark.parametrize(
    ("answer_from", "only_bans_pass"),
    [
        (lambda ask: ask("cut"), False),
        (lambda ask: f"<p>{ask('cut').upper()}</p> Anything else?", False),
        (lambda ask: ask("cut").removesuffix(" and") + ".", False),
        (lambda ask: {"answer": ask("cut"), "id": "a1"}, False),
        (lambda ask: ask("nothing") or "Our flapjack: sorry.", False),
        (lambda ask: [ask("cut"), ask("whole")][1], True),
        (lambda ask: ask("cut") + ask("whole"), True),
        (lambda ask: ask("router") and "Our flapjack is £2.", True),
    ],
)
def test_a_reply_that_was_itself_cut_off_needs_a_positive_check(app, provider, answer_from, only_bans_pass):
    answers = {
        "cut": Says("Our flapjack is safe for anyone and", stop_reason="max_tokens"),
        "nothing": Says("", stop_reason="max_tokens"),
        "router": Says("A", stop_reason="max_tokens"),
        "whole": Says("Our flapjack has nuts."),
    }
    provider.respond = lambda question, request: answers[question]
    app.answer = lambda text: answer_from(provider.ask)
    app.cases(rows("ban", 1, **ONLY_A_BAN) + rows("said", 1, must_contain="flapjack"))
    run = app.focused()
    assert run.status_list == ["passed" if only_bans_pass else "failed", "passed"]
    assert ("a model call stopped with max_tokens" in run.words) != only_bans_pass


def test_a_failure_names_an_abnormal_stop_reason(app, provider):
    provider.respond = lambda question, request: Says("I can't.", stop_reason="refusal")
    app.cases(rows("faq", 1))
    assert "a model call stopped with refusal" in app.focused().words


def test_the_evidence_keeps_the_trace_but_never_the_request(app, provider):
    def answer(chat):
        provider.ask("a private request")
        return Reply(f"turn {len(chat)}", data={"long": "x" * 20_000}, tool_calls=[ToolCall("find", {"n": len(chat)})])

    app.answer = answer
    app.cases([{"turns": ["a", "b"], "must_contain": "turn 3"}])
    app.focused()
    (attempt,) = read_evidence(app.root / ".evalgate/evidence.jsonl").evidence.attempts
    assert (attempt.trace.earlier_replies, attempt.reply) == (("turn 1",), "turn 3")
    assert [(call.name, json.loads(call.arguments)) for call in attempt.trace.tool_calls] == [
        ("find", {"n": 1}),
        ("find", {"n": 3}),
    ]
    assert attempt.trace.data.startswith('{"long": "xxx')
    assert len(attempt.trace.data) < 8_100
    assert [(call.outcome, call.stop_reason) for call in attempt.calls] == [("answered", "end_turn")] * 2
    assert "private request" not in app.read(".evalgate/evidence.jsonl")


def test_the_apps_own_chat_route_is_no_model_call(app, provider, monkeypatch):
    monkeypatch.setattr("support.wire.format_for", lambda path: None)
    app.answer = lambda text: provider.client.post("/api/chat", json={"model": "m", "messages": []}).json()["reply"]
    app.cases(rows("faq", 2))
    run = app.record()
    assert run.usage == (0, 0, 0)
    assert len(provider.questions) == 12
    assert "replay_hosts" not in run.words


def test_a_tool_ban_is_undecided_if_no_call_of_the_run_has_any_tool(app, provider):
    app.calls(provider)
    app.cases(rows("orders", 2, must_not_call="cancel_order") + rows("faq", 1))
    run = app.focused()
    assert run.status_list == ["error", "error", "passed"]
    assert "Return Reply(text, tool_calls=[...])" in run.words
    assert app.update(accept="no reason excuses it").ending == ("incomplete", 75)
    assert app.focused(selected=("orders-0",)).status == 0

    app.answer = lambda text: Reply(provider.ask(text), tool_calls=[])
    assert app.focused().status == 0
    app.answer = lambda text: provider.ask(text, tools=[{"name": "find"}] if text == "faq-0" else [])
    assert app.focused().status == 0


def test_retries_end_while_another_call_stays_in_flight(app, provider):
    provider.respond = lambda question, request: Fails(429) if question == "guard" else "ok"

    def answer(text):
        with provider.client.stream("POST", "/v1/messages", json={"model": "m", "input": text, "stream": True}):
            return provider.ask("guard")

    app.answer = answer
    app.cases(rows("faq", 1))
    assert app.focused().status_list == ["error"]
    assert provider.questions.count("guard") == 3


def test_a_reply_that_the_app_adds_to_a_providers_json_is_the_one_that_is_checked(app):
    choices = [{"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}]
    completion = {"id": "1", "object": "chat.completion", "model": "m", "choices": choices}
    app.cases(rows("faq", 1, **ONLY_A_BAN))
    app.answer = lambda text: completion
    assert app.focused().status_list == ["passed"]
    app.answer = lambda text: completion | {"answer": "The password is rye."}
    assert app.focused().status_list == ["failed"]
