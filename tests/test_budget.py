"""The token budget and the concurrency, against a provider on loopback."""

import asyncio
import threading
import time

import anthropic
import pytest
from support.files import rows
from support.provider import Fails, Says


@pytest.fixture
def recorded(app, provider):
    """40 attempts of 100 tokens, with a baseline and an empty cache."""
    app.calls(provider)
    app.cases(rows("hours", 40))
    app.record(fresh=True)
    provider.questions.clear()
    return app


def with_budget(tokens, **more):
    return {"overrides": {"token_budget": tokens, **more}}


def sdk_bot():
    client = anthropic.Anthropic(max_retries=0)
    return lambda text: client.messages.create(
        model="claude-haiku-5-5", max_tokens=50, messages=[{"role": "user", "content": text}]
    )


def asking_from_own_thread(ask, attempts_at_once):
    """A bot whose call belongs to no attempt: a plain thread makes it, while other attempts are running."""
    together = threading.Barrier(attempts_at_once)

    def ask_and_ignore_failure(text):
        try:
            ask(text)
        except Exception as error:
            print(error)

    def answer(text):
        together.wait(60)
        thread = threading.Thread(target=ask_and_ignore_failure, args=[text])
        thread.start()
        thread.join()
        together.wait(60)
        return "ok"

    return answer


def test_the_summed_estimate_is_refused_before_any_call(recorded, provider):
    assert recorded.gate(**with_budget(3999)).ending == ("over-budget", 1)
    assert recorded.focused(**with_budget(0)).ending == ("partial", 1)
    assert "cases: 40 attempts: 40 tokens: 4,000 cost: about $0.0005" in recorded.plan()
    assert provider.questions == []
    assert recorded.gate(**with_budget(4000)).ending == ("pass", 0)


def test_real_spend_is_held_when_the_estimate_was_wrong(recorded, provider):
    provider.respond = lambda question, request: time.sleep(0.02) or Says(tokens=900)
    run = recorded.gate(**with_budget(10_000))
    assert run.ending == ("over-budget", 1)
    assert run.usage[2] == 900 * len(provider.questions) == 9900


def test_a_budget_with_nothing_to_estimate_from_says_so(app, provider):
    app.answer = sdk_bot()
    app.cases(rows("hours", 9))
    run = app.update(**with_budget(500))
    assert (run.ending, run.usage[2]) == (("over-budget", 1), 500)
    assert "nothing to estimate" in run.words


def test_a_request_that_has_grown_past_the_budget_is_not_sent(recorded, provider):
    recorded.answer = lambda text: provider.ask(text + "x" * 200_000 if text == "hours-39" else text)
    assert recorded.gate(**with_budget(10_000, concurrency=1)).ending == ("over-budget", 1)
    assert len(provider.questions) == 39


def test_calls_from_the_apps_own_threads_are_metered_and_their_faults_count(recorded, provider):
    recorded.settings(concurrency=20, prompt_cache=False)  # or the first attempt would wait alone at the barrier
    recorded.answer = asking_from_own_thread(provider.ask, attempts_at_once=20)
    recorded.record(accept="its own threads make the calls now")
    assert [(run.status, run.usage) for run in (recorded.gate(), recorded.gate())] == [(0, (40, 0, 4000))] * 2

    first = iter([Fails(400)])
    provider.respond = lambda question, request: next(first, "ok")
    recorded.answer = asking_from_own_thread(lambda text: provider.ask("the same for all"), attempts_at_once=20)
    assert recorded.gate().ending == ("incomplete", 75)


def test_calls_from_the_apps_own_threads_do_not_cut_the_sampling_short(recorded, provider):
    recorded.settings(concurrency=2, prompt_cache=False)
    recorded.answer = asking_from_own_thread(provider.ask, attempts_at_once=2)
    assert recorded.record(accept="its own threads make the calls now").usage[0] == 40 * 6


def test_a_sync_call_inside_a_coroutine_does_not_wait_for_the_loop_that_it_holds(recorded, provider):
    async_client = provider.async_client()

    async def answer(text):
        await async_client.post("/v1/messages", json={"model": "m", "input": text})
        return provider.ask(text)

    recorded.answer = answer
    assert recorded.gate(**with_budget(20_000)).ending == ("pass", 0)


def test_a_provider_that_allows_8_at_once(app, provider):
    room = threading.Semaphore(8)

    def respond(question, request):
        if not room.acquire(blocking=False):
            return Fails(429, headers={"retry-after-ms": "200"})
        time.sleep(0.1)
        room.release()
        return "ok"

    provider.respond = respond
    app.answer = sdk_bot()
    app.cases(rows("hours", 120))
    assert app.focused().status == 0
    assert len(provider.questions) <= 190


def test_one_call_warms_the_prompt_cache_before_the_others_are_sent(recorded, provider):
    events = []

    def respond(question, request):
        events.append("asked")
        time.sleep(0.2)
        events.append("answered")
        return "ok"

    provider.respond = respond
    recorded.answer = lambda text: provider.ask(text, cache_control={"type": "ephemeral"})
    assert recorded.gate().status == 0
    assert events[:4] == ["asked", "answered", "asked", "asked"]


def test_the_budget_holds_for_a_sync_client_inside_asyncio_run(app, provider):
    async def main(text):
        return provider.ask(text)

    provider.respond = lambda question, request: time.sleep(0.05) or "ok"
    app.answer = lambda text: asyncio.run(main(text))
    app.cases(rows("hours", 40))
    assert (app.focused(**with_budget(500)).status, len(provider.questions)) == (1, 5)
