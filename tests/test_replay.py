"""The response cache: what is replayed, and what never is."""

import sqlite3
from contextlib import closing
from itertools import count

import httpx2
import pytest
from support.files import rows
from support.provider import Fails


@pytest.fixture
def recorded(app, provider):
    """7 attempts of 100 tokens, with a baseline and an empty cache."""
    app.calls(provider)
    app.settings(critical=["allergy"], max_overall_drop=50)
    app.cases(rows("allergy", 1) + rows("hours", 4))
    app.record(fresh=True)
    provider.questions.clear()
    return app


def sql(app, statement):
    with closing(sqlite3.connect(app.root / ".evalgate/store.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_an_unchanged_request_is_free_and_a_changed_one_is_live(recorded, provider):
    assert [recorded.gate().usage for _ in range(2)] == [(7, 0, 700), (0, 7, 0)]
    provider.prompt = "ok "
    run = recorded.gate()
    assert run.usage == (7, 0, 700)
    assert "timestamp" in run.out


def test_repeats_stay_distinct_so_a_flaky_case_replays_as_flaky(recorded, provider):
    turn = count()
    provider.respond = lambda question, request: "no" if question == "allergy-0" and next(turn) == 1 else "ok"
    assert [recorded.gate().ending for _ in range(2)] == [("flaky", 1)] * 2
    assert recorded.gate(fresh=True).ending == ("pass", 0)
    assert recorded.gate().ending == ("flaky", 1)
    recorded.record(accept="looked into")
    run = recorded.gate()
    assert (run.ending, run.usage[0]) == (("pass", 0), 0)


def test_the_same_request_twice_in_an_attempt_is_two_samples(recorded, provider):
    turn = count()
    provider.respond = lambda question, request: str(next(turn))
    recorded.answer = lambda text: "ok" if provider.ask(text) != provider.ask(text) else "the same"
    assert [(run.status, run.usage[:2]) for run in (recorded.gate(), recorded.gate())] == [(0, (14, 0)), (0, (0, 14))]


@pytest.mark.parametrize(
    ("settings", "request_fields", "kind"),
    [
        ({"replay_days": 0}, {}, "gate"),
        ({"replay_hosts": ["127.0.0.1:1"]}, {}, "gate"),
        ({}, {"container": "kept"}, "gate"),
        ({}, {}, "focused"),
    ],
    ids=["off", "other-host", "server-state", "focused"],
)
def test_what_is_metered_but_never_replayed(recorded, provider, settings, request_fields, kind):
    recorded.settings(**settings)
    recorded.answer = lambda text: provider.ask(text, **request_fields)
    assert [recorded.run(kind).usage for _ in range(2)] == [(7, 0, 700)] * 2


def test_expired_responses_are_deleted(recorded):
    recorded.gate()
    age_in_days = "CASE WHEN attempt LIKE '%hours%' THEN 7.01 ELSE 6.99 END"
    sql(recorded, f"UPDATE replies SET stored = stored - 86400 * ({age_in_days})")
    assert recorded.gate().usage[:2] == (4, 3)
    assert sql(recorded, "SELECT count(*) FROM replies") == [(7,)]


def test_a_damaged_cache_is_set_aside_and_a_newer_one_is_left_alone(recorded):
    recorded.write(".evalgate/store.sqlite", "not a database" * 99)
    run = recorded.gate()
    assert (run.ending, "set aside" in run.words) == (("pass", 0), True)
    assert recorded.read(".evalgate/store.sqlite.damaged").startswith("not a database")
    sql(recorded, "DROP TABLE runs")
    assert "no table runs" in recorded.gate().words
    sql(recorded, "PRAGMA user_version = 99")
    recorded.gate().refuses("newer pytest-evalgate")
    assert sql(recorded, "SELECT count(*) FROM replies") == [(7,)]


def test_other_http_and_fake_transports_are_left_alone(app, provider):
    fake = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json={})))

    def answer(text):
        fake.post(f"{provider.url}/v1/messages", json={"model": "m", "messages": []})
        return provider.client.post("/api/v1/messages", json={"message": text}).json()["reply"]

    app.answer = answer
    app.cases(rows("hours", 2))
    run = app.focused()
    assert (run.status, run.usage) == (0, (0, 0, 0))
    assert "budget and replay did not apply" in run.words
    assert run.data["usage"]["dollars"] is None


def test_a_library_without_the_hook_stops_the_run(app, monkeypatch):
    monkeypatch.delattr(httpx2.Client, "_transport_for_url")
    app.cases(rows("hours", 2))
    app.update().refuses("_transport_for_url", "can't be metered")


def test_a_response_that_format_1_cached_with_a_field_that_is_now_left_out_is_still_found(
    recorded, provider, monkeypatch
):
    recorded.answer = lambda text: provider.ask(text, metadata={"user_id": "u1"})
    with monkeypatch.context() as patch:
        patch.setattr("pytest_evalgate.llm.request._FIELDS_THAT_CANNOT_AFFECT_THE_ANSWER", frozenset())
        assert recorded.gate().usage[:2] == (7, 0)
    assert recorded.gate().usage[:2] == (0, 7)


def embed(provider, text):
    return provider.client.post("/v1/embeddings", json={"model": "embedder", "input": text})


def test_embeddings_are_replayed_for_any_attempt_and_their_outage_counts(recorded, provider):
    recorded.answer = lambda text: embed(provider, "the index") and provider.ask(text)
    recorded.settings(concurrency=1)
    assert recorded.gate().usage[:2] == (7 + 1, 6)
    assert recorded.gate().usage[:2] == (0, 14)
    provider.respond = lambda question, request: Fails(503) if question == "the index" else "ok"
    assert recorded.gate(fresh=True).ending == ("incomplete", 75)


def test_an_embedding_shows_neither_that_a_model_answered_nor_that_no_tool_ran(recorded, provider):
    recorded.answer = lambda text: embed(provider, text) and "ok"
    assert recorded.gate().data["reasons"][0]["rule"] == "no-calls"
    recorded.cases([{"input": "q", "category": "allergy", "must_not_call": "refund"}])
    assert recorded.focused().status_list == ["error"]


def test_an_app_may_stop_asking_for_embeddings(recorded, provider):
    recorded.answer = lambda text: embed(provider, text) and provider.ask(text)
    recorded.record()
    recorded.answer = provider.ask
    assert recorded.gate().ending == ("pass", 0)
