"""Functions, models and services as targets, and the ways they go wrong."""

import asyncio
import sys
import threading
import time

import pytest
from support.files import rows
from support.provider import Fails

BOTH_WIDTHS = pytest.mark.parametrize("concurrency", ["auto", 1])


def statuses(app, answer, cases=None, **options):
    app.answer = answer
    app.cases(cases or rows("case", 2))
    return app.focused(**options).status_list


async def coroutine(text):
    return "ok"


def generator(text):
    yield from "ok"


async def async_generator(text):
    yield "o"
    yield "k"


class CallableObject:
    async def __call__(self, text, *, case):
        return {case.id: "ok"}


@BOTH_WIDTHS
@pytest.mark.parametrize("answer", [coroutine, generator, async_generator, CallableObject()])
def test_kinds_of_function(app, answer, concurrency):
    app.settings(concurrency=concurrency)
    assert statuses(app, answer) == ["passed", "passed"]


@BOTH_WIDTHS
def test_every_async_attempt_of_every_run_is_on_one_loop(app, concurrency):
    loops = set()

    async def answer(text):
        loops.add(asyncio.get_running_loop())
        return "ok"

    app.settings(concurrency=concurrency)
    assert statuses(app, answer) + statuses(app, answer) == ["passed"] * 4
    assert len(loops) == 1


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_attempts_run_together(app, kind):
    everyone = threading.Barrier(24)
    app.settings(prompt_cache=False)  # or the first would be given time to make a call

    def answer(text):
        everyone.wait(60)
        return "ok"

    async def answer_async(text):
        return await asyncio.to_thread(answer, text)

    assert statuses(app, answer if kind == "sync" else answer_async, rows("case", 24)) == ["passed"] * 24


def test_concurrency_is_a_ceiling(app):
    room = threading.Semaphore(3)

    def answer(text):
        assert room.acquire(blocking=False)
        time.sleep(0.03)
        room.release()
        return "ok"

    app.settings(concurrency=3)
    assert statuses(app, answer, rows("case", 30)) == ["passed"] * 30


def test_a_target_cannot_spoil_the_next_attempts_input(app):
    def answer(chat, case):
        chat.append(1)
        case.metadata["n"] += 1
        return [len(chat), case.metadata["n"]]

    assert statuses(app, answer, [{"input": [], "metadata": {"n": 0}, "equals": [1, 1]}], repeat=3) == ["passed"]


def test_a_conversation_is_sent_turn_by_turn(app):
    def answer(chat):
        return "(" + " ".join(message["role"][0] + message["content"] for message in chat) + ")"

    assert statuses(app, answer, [{"turns": ["x", "y"], "equals": "(ux a(ux) uy)"}]) == ["passed"]


async def exit_in_a_coroutine():
    sys.exit(0)


@BOTH_WIDTHS
@pytest.mark.parametrize("trouble", [lambda: sys.exit(0), pytest.skip, lambda: None, exit_in_a_coroutine])
def test_a_target_that_exits_or_returns_nothing_is_an_error_and_the_rest_finish(app, trouble, concurrency):
    app.settings(concurrency=concurrency)
    app.answer = lambda text: trouble() if text == "case-0" else "ok"
    app.cases(rows("case", 2))
    run = app.focused()
    assert (run.status_list, run.status) == (["error", "passed"], 1)


@BOTH_WIDTHS
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_hung_target_is_an_error_and_the_rest_finish(app, kind, concurrency):
    test_is_over = threading.Event()
    hang = test_is_over.wait if kind == "sync" else lambda: asyncio.sleep(900)
    app.settings(timeout=0.5, concurrency=concurrency)
    app.answer = lambda text: hang() if text == "case-0" else "ok"
    app.cases(rows("case", 2))
    run = app.focused()
    test_is_over.set()
    assert (run.status_list, run.status) == (["error", "passed"], 1)


def test_waiting_for_an_event_loop_that_other_attempts_block_is_no_timeout(app):
    async def answer(text):
        await asyncio.sleep(0)
        time.sleep(0.04)
        return "ok"

    app.settings(timeout=0.7)  # together they block the loop for 1.2 s
    assert statuses(app, answer, rows("case", 30)) == ["passed"] * 30


def test_slow_neighbours_do_not_stretch_a_deadline(app):
    def answer(text):
        time.sleep({"case-0": 0.05, "case-1": 0.6, "case-2": 1.4}[text])
        return "ok"

    app.settings(timeout=1)
    assert statuses(app, answer, rows("case", 3))[2] == "error"


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("json:anser", "anser"),
        ("nowhere:answer", "No module named"),
        ("json", "not a function"),
        (None, "there is no target"),
    ],
)
def test_a_target_that_cannot_be_loaded_is_named(app, target, said):
    app.answer = None
    app.settings(target=target)
    app.cases(rows("case", 1))
    app.update().refuses(said)


def test_a_prompt_file_as_the_target(app, provider):
    app.write("prompt.txt", "ok")
    app.settings(target={"model": "claude-haiku-5-5", "system_file": "prompt.txt"})
    chat = [{"role": "system", "content": "and brief"}, {"role": "user", "content": "hi"}]
    cases = [
        {"input": "hi", "equals": "ok"},
        {"input": chat, "equals": "ok and brief"},
        {"input": {"n": 1}, "equals": "ok"},
    ]
    assert statuses(app, None, cases) == ["passed"] * 3
    assert sorted(provider.questions) == ["hi", "hi", '{"n": 1}']


def test_a_service_as_the_target(project, provider):
    busy = iter([Fails(503), Fails(429)])
    answers = {"case-0": "ok", "case-1": Fails(500, "token abc-123-def-456")}
    provider.respond = lambda question, request: answers.get(question) or next(busy, "no")
    project.settings(target={"url": "http://127.0.0.1:9/chat", "headers": {"Authorization": "Bearer ${LOGIN}"}})
    project.cases(rows("case", 3))
    project.pytest("evals").refuses("LOGIN")

    run = project.pytest("evals", f"--evalgate-target={provider.url}/chat?pin=4711", LOGIN="abc-123-def-456")
    assert run.status_list == ["passed", "error", "failed"]
    assert (provider.questions.count("case-1"), provider.headers[0]["authorization"]) == (1, "Bearer abc-123-def-456")
    written = run.out + project.read(".evalgate/evidence.jsonl")
    assert "abc-123-def-456" not in written
    assert "pin=4711" not in written


@pytest.mark.parametrize(
    ("tools", "status"),
    [
        ([{"name": "find", "arguments": {"id": 7}}], "passed"),
        ([{"type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}], "passed"),
        ([{"type": "tool_use", "name": "find", "input": {"id": 7}}], "passed"),
        ([{"name": "find", "args": {"id": 7}}, "cancel"], "failed"),
        (None, "failed"),
        ([{"tool": "cancel"}], "error"),
        ([{"name": "find", "with": {"id": 7}}], "error"),
    ],
)
def test_a_service_gives_its_data_and_its_tool_calls(app, provider, tools, status):
    provider.respond = lambda *_: Fails(200, body={"reply": "ok", "order": {"state": "sent"}, "log": {"tools": tools}})
    app.answer = None
    app.settings(target={"url": f"{provider.url}/chat", "data_field": "order", "tool_calls_field": "log.tools"})
    tool_checks = {"must_call": {"name": "find", "arguments": {"id": 7}}, "must_not_call": "cancel"}
    app.cases(rows("case", 1, fields={"state": "sent"}, **tool_checks))
    assert app.focused().status_list == [status]


def test_a_field_that_the_service_leaves_out_is_an_error(app, provider):
    app.answer = None
    app.settings(target={"url": f"{provider.url}/chat", "tool_calls_field": "tools"})
    app.cases(rows("case", 1, must_not_call="cancel"))
    assert "has no 'tools' (see `tool_calls_field`)" in app.focused().words


def test_a_service_that_asks_for_a_wait_longer_than_the_timeout_is_not_waited_for(app, provider):
    provider.respond = lambda question, request: Fails(429, headers={"retry-after": "600"})
    app.settings(target={"url": f"{provider.url}/chat"})
    assert statuses(app, None) == ["error", "error"]
    assert "HTTP 429, with a request to wait 600 s" in app.report.verdict.reasons[0].message
