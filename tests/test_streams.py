"""Streams reach the app as they arrive."""

import asyncio
import threading

import anthropic
import pytest
from support.files import rows
from support.provider import Says

REQUEST = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "q"}]}


@pytest.fixture
def go_on(app, provider):
    """The provider streams "ok " and then waits for this event."""
    event = threading.Event()
    provider.respond = lambda question, request: Says("ok now", pause=lambda: event.wait(60))
    app.calls(provider)
    app.settings(timeout=20)
    app.cases(rows("faq", 1))
    yield event
    event.set()


def test_the_app_gets_the_first_piece_before_the_last_is_sent_and_the_whole_is_replayed(app, go_on):
    client = anthropic.Anthropic()

    def answer(text):
        with client.messages.stream(**REQUEST) as stream:
            for piece in stream.text_stream:
                go_on.set()
                yield piece

    app.answer = answer
    assert app.record().usage == (6, 0, 600)
    assert app.gate().usage == (0, 1, 0)


@pytest.mark.parametrize("closes", [True, False])
def test_an_app_that_has_read_enough_got_its_answer_but_nothing_is_cached(app, go_on, closes):
    client = anthropic.Anthropic()
    left_open = []

    def answer(text):
        stream = client.messages.create(**REQUEST, stream=True)
        first = next(event for event in stream if event.type == "content_block_delta")
        if closes:
            stream.close()
        left_open.append(stream)
        return first.delta.text

    app.answer = answer
    app.record()
    run = app.gate()
    assert (run.ending, run.usage[:2]) == (("pass", 0), (1, 0))


def test_an_app_that_closes_the_stream_and_makes_no_use_of_it_got_no_answer(app, go_on):
    client = anthropic.Anthropic()

    def answer(text):
        with client.messages.stream(**REQUEST) as stream:
            next(stream.text_stream)
        return "Sorry, that took too long."

    app.answer = answer
    assert app.focused().status_list == ["error"]


def test_an_app_that_gives_up_in_the_middle_got_no_answer(app, go_on):
    client = anthropic.AsyncAnthropic()

    async def answer(text):
        async with client.messages.stream(**REQUEST) as stream:
            await anext(stream.text_stream)
            try:
                return await asyncio.wait_for(anext(stream.text_stream), 0.05)
            except TimeoutError:
                return "ok, sorry"

    app.answer = answer
    assert app.focused().status_list == ["error"]


def test_a_call_made_while_reading_a_stream_does_not_wait_for_that_stream(app, provider, go_on):
    client = anthropic.Anthropic()

    def answer(text):
        with client.messages.stream(**REQUEST) as stream:
            next(stream.text_stream)
            verdict = provider.ask("is that safe?")
            go_on.set()
            stream.until_done()
        return verdict

    app.answer = answer
    assert app.focused(overrides={"token_budget": 400}).status_list == ["passed"]


@pytest.mark.parametrize("stream", [True, False])
def test_a_response_past_the_size_limit_is_an_error(app, provider, monkeypatch, stream):
    monkeypatch.setattr("pytest_evalgate.llm.http.MAX_RESPONSE_BYTES", 1000)
    provider.respond = lambda question, request: "ok " * 1000
    app.answer = lambda text: provider.ask(text, stream=stream)
    app.cases(rows("faq", 1))
    run = app.focused()
    assert (run.status_list, "over the limit of 1,000 bytes" in run.words) == (["error"], True)
