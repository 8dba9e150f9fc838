"""Files stored by a release open whole in every later one. Never regenerate them: a new format adds a folder."""

import json
import shutil
import sqlite3
from contextlib import closing

import httpx2
import pytest
from support.files import REPOSITORY, rows
from support.provider import Fails

from pytest_evalgate.gate.plan import EarlierFailure
from pytest_evalgate.llm.http import HttpRequest
from pytest_evalgate.llm.request import recognise
from pytest_evalgate.run.plan import RunRequest, plan_run
from pytest_evalgate.runner.context import cache_epoch
from pytest_evalgate.store.baseline_file import format_baseline, parse_baseline, parse_rulings
from pytest_evalgate.store.database import Database, ResponseCache, attempt_key
from pytest_evalgate.store.history import History
from pytest_evalgate.store.migrations import migrate_baseline


def stored_by(version, app):
    shutil.copytree(REPOSITORY / f"tests/formats/{version}", app.root, dirs_exist_ok=True)
    (app.root / "stored").rename(app.root / ".evalgate")
    with closing(sqlite3.connect(app.root / ".evalgate/store.sqlite")) as connection:
        connection.executescript(app.read("store.sql"))
    return app


@pytest.fixture
def format_1(app):
    return stored_by(1, app)


def test_format_1_evidence_gives_the_same_verdict(format_1):
    stored = format_1.cli("verdict")
    assert (stored.ending, stored.data["overall"]["baseline"], stored.usage) == (("flaky", 1), 100, (5, 0, 500))
    assert stored.data["advice"] == {"hours-0": {"passed": True, "reason": "It is."}}


def test_format_1_history_is_read(format_1):
    assert "allergy-0" in format_1.cli("flakes").out


def test_a_format_1_baseline_still_fits_its_cases(format_1):
    assert "attempts: 4 tokens: 500" in format_1.plan()
    assert "would stop" not in format_1.plan()


def test_a_request_keeps_the_key_that_format_1_cached_it_under():
    headers = httpx2.Headers({"Anthropic-Version": "2023-06-01"})
    request = HttpRequest("https://api.anthropic.com/v1/messages", headers, b'{"model":"m","messages":[]}')
    assert recognise(request).digest == "3a322f2cb13a0859fa22055306b3a618702b106d29a91880e63a89162188ca5c"


def test_format_1_cached_responses_are_still_replayed(format_1):
    with Database(format_1.root / ".evalgate/store.sqlite") as database:
        key, request = database.read("SELECT attempt, request FROM replies ORDER BY stored")[0]
        cached = ResponseCache(database, days=36_500).get(key, request)
        assert database.read("SELECT count(*) FROM replies") == [(5,)]
    assert key == attempt_key(cache_epoch(plan_run(format_1.load(), RunRequest("gate"))), "allergy-0", 0)
    assert (cached.status, cached.headers) == (200, {"content-type": "application/json"})
    assert json.loads(cached.body)["content"] == [{"type": "text", "text": "ok"}]


def baseline_of(app):
    return parse_baseline(app.read("evals/baseline.json").encode(), "baseline.json")


def test_a_format_1_baseline_survives_being_written_in_todays_format(format_1):
    old = baseline_of(format_1)
    assert parse_baseline(format_baseline(old, {}).encode(), "baseline.json") == old


def test_a_run_blocked_against_a_format_1_baseline_says_that_grading_is_stricter(format_1, provider):
    format_1.answer = provider.ask
    options = {"fresh": True, "overrides": {"judge": None}}
    run = format_1.gate(**options)
    assert (run.ending, "stricter" in run.words) == (("pass", 0), False)
    provider.prompt = "okay"
    run = format_1.gate(**options)
    assert "Grading has become stricter" in run.words
    assert 'record the baseline again: pytest --evalgate-update --evalgate-accept="REASON"' in run.words

    provider.prompt = "ok"
    format_1.record(**options)
    provider.prompt = "okay"
    assert "stricter" not in format_1.gate(**options).words


def test_against_a_format_1_baseline_no_unanswered_call_is_excused(format_1, provider):
    def answer(text):
        provider.ask(text)
        provider.client.post("/v1/messages", json={"model": "m", "input": "too long"})
        return "ok"

    provider.respond = lambda question, request: Fails(400) if question == "too long" else "ok"
    format_1.answer = answer
    options = {"fresh": True, "overrides": {"judge": None}}
    assert format_1.gate(**options).ending == ("incomplete", 75)
    format_1.record(**options)
    assert format_1.gate(**options).ending == ("pass", 0)


def test_a_format_1_baseline_with_the_default_figures_counts_as_unwritten(format_1):
    assert (baseline_of(format_1).policy.max_overall_drop, baseline_of(format_1).policy.max_category_drop) == (50, None)


def test_format_1_evidence_is_judged_by_todays_rules(format_1):
    evidence = format_1.read(".evalgate/evidence.jsonl").replace('"max_overall_drop":50.0', '"max_overall_drop":1.0')
    format_1.write(".evalgate/evidence.jsonl", evidence)
    stored = format_1.cli("verdict")
    assert stored.ending == ("flaky", 1)
    assert stored.data["overall"]["limit"] > 1  # widened by the noise in the run


def test_a_failure_that_format_1_remembered_still_stands(format_1):
    path = format_1.root / ".evalgate/store.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("INSERT INTO reds VALUES ('state', 'regressed', 0)")
    with Database(path) as database:
        assert History(database).earlier_failures("state") == (EarlierFailure("regressed"),)


def test_format_2_opens_whole(app):
    stored_by(2, app)
    written = app.read("evals/baseline.json")
    migrated = json.loads(format_baseline(baseline_of(app), parse_rulings(written.encode())))
    lines = json.loads(written)["cases"]
    del lines["hours-1"]["samples"]  # which only the estimator of doubled samples read
    assert (migrated["cases"], migrated["has_doubled_samples"]) == (lines | {"": None}, True)
    assert migrated["models"] == json.loads(written)["models"]
    assert migrated["accepted"] == [{"kind": "cache", "reason": "a first reason", "date": "2027-01-02"}]
    assert "would stop" not in app.plan()
    stored = app.cli("verdict")
    assert (stored.ending, stored.data["judged"]) == (("flaky", 1), {"score": 100, "baseline": 100})
    assert stored.data["per_attempt"]["tokens"] == {"baseline": 100, "now": 100}
    assert "allergy-0 | 2/3 | 1 | within a run | claude-haiku-5-5" in app.cli("flakes").words
    with Database(app.root / ".evalgate/store.sqlite") as database:
        [(state,)] = database.read("SELECT DISTINCT state FROM reds")
        assert History(database).earlier_failures(state)[0] == EarlierFailure(
            "flaky", ("allergy-0",), ("claude-haiku-5-5",)
        )
        key, request = database.read("SELECT attempt, request FROM replies")[0]
        assert ResponseCache(database, days=36_500).get(key, request).seconds > 0


def test_a_format_3_baseline_is_read_whole_and_still_fits_its_cases_and_tests(app, project):
    stored_by(3, app)
    written = app.read("evals/baseline.json")
    assert format_baseline(baseline_of(app), parse_rulings(written.encode())) == written
    plan = project.gate("--evalgate-plan")
    assert "cases: 5" in plan.words
    assert "would stop" not in plan.words


def test_format_3_evidence_gives_the_verdict_that_it_gave(app):
    stored_by(3, app)
    then = json.loads(app.read("verdict.json"))
    now = app.cli("verdict").data
    for key in ("verdict", "overall", "categories", "scores", "cases", "blame", "judged", "per_attempt", "advice"):
        assert now[key] == then[key]
    assert "Gladly." in app.read(".evalgate/report.html")


def test_a_format_3_store_keeps_its_responses_history_and_debts(app):
    stored_by(3, app)
    assert "allergy-0" in app.cli("flakes").out
    with Database(app.root / ".evalgate/store.sqlite") as database:
        [(state,)] = database.read("SELECT DISTINCT state FROM reds")
        assert History(database).earlier_failures(state)[0].verdict == "regressed"
        cached = database.read("SELECT attempt, request FROM replies")
        responses = [ResponseCache(database, days=36_500).get(key, request) for key, request in cached]
    assert [json.loads(response.body)["type"] for response in responses] == ["message"] * 49
    assert plan_run(app.load(), RunRequest("update")).debts["allergy-0"].is_due


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (
            "edited 2 cases: a, b",
            [{"kind": "edited", "case": "a"}, {"kind": "named", "case": "a"}, {"kind": "edited", "case": "b"}],
        ),
        ("took `critical` off 1 case: b", [{"kind": "not-critical", "case": "b"}]),
        ("faq is no longer critical", [{"kind": "setting", "subject": "faq: critical"}]),
        (
            "faq: max_drop 5 -> 7.5",
            [{"kind": "setting", "subject": "faq: max_drop", "before": "5", "after": "7.5", "size": "0"}],
        ),
        (
            "faq score 99.00 -> 97.50 on 1,200 cases",
            [{"kind": "score", "subject": "faq", "before": "99.00", "after": "97.50", "size": "1200"}],
        ),
        ("stopped asking for big", [{"kind": "model", "subject": "big", "size": "0"}]),
        ("something else", [{"kind": "nothing", "subject": "something else", "size": "0"}]),
    ],
)
def test_what_an_old_reason_waived_becomes_fields(sentence, expected):
    given = {"reason": "a is harder", "date": "2027-01-02"}
    written = {"policy": {}, "accepted": [given | {"waived": [sentence]}], "cases": {"a": {"category": "faq"}}}
    migrate_baseline(written, 2)
    assert written["accepted"] == [given | waiver for waiver in expected]


def test_an_old_baseline_keeps_its_five_samples_until_everything_is_measured(app):
    app.settings(samples=5)
    app.cases(rows("faq", 2))
    app.record()
    app.settings(samples=None)
    app.cases(rows("faq", 3))
    assert app.record().asked == ["faq-2"] * 5
    assert len(app.record().asked) == 3 * 6
