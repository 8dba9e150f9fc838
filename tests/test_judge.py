"""A model gives evidence; it is never the gate."""

import json
from contextlib import suppress

import pytest
from support.files import rows
from support.provider import Fails, Says

JUDGE = "claude-sonnet-5-6"
OBJECTION = json.dumps({"passed": False, "reason": "It is curt."})


def judge_says(provider, ruling):
    provider.asked_judge = []

    def respond(question, request):
        if request["model"] != JUDGE:
            return "ok"
        provider.asked_judge.append(request)
        return ruling

    provider.respond = respond


@pytest.fixture
def judged(app, provider):
    app.calls(provider)
    app.settings(critical=["tone"], repeat=1, judge={"model": JUDGE})
    app.cases(rows("tone", 2, rubric="Is it warm?"))
    judge_says(provider, OBJECTION)
    app.record()
    return app


def test_the_judge_is_asked_the_rubric_and_held_to_a_schema(judged, provider):
    request = provider.asked_judge[0]
    assert json.loads(request["messages"][0]["content"])["rubric"] == "Is it warm?"
    # Any change to this would also keep the responses that users have cached from being found.
    assert request["output_config"]["format"]["schema"] == {
        "additionalProperties": False,
        "properties": {
            "reason": {"title": "Reason", "type": "string"},
            "passed": {"title": "Passed", "type": "boolean"},
        },
        "required": ["reason", "passed"],
        "title": "_Ruling",
        "type": "object",
    }


def test_an_objection_is_advice_and_is_replayed(judged):
    run = judged.gate()
    assert (run.ending, run.usage, run.data["overall"]["score"]) == (("pass", 0), (0, 4, 0), 100)
    for report in (run.words, judged.read(".evalgate/eval_summary.md"), judged.cli("verdict").words):
        assert "It is curt." in report


@pytest.mark.parametrize("ruling", ["not JSON", Fails(404), Fails(500)])
def test_a_judge_that_fails_is_skipped_and_reported(judged, provider, ruling):
    judge_says(provider, ruling)
    run = judged.gate(fresh=True)
    assert (run.ending, "2 skipped" in run.words) == (("pass", 0), True)


def test_the_judge_counts_in_the_estimate_but_never_spends_the_verdict_away(judged, provider):
    assert judged.gate(overrides={"token_budget": 399}).ending == ("over-budget", 1)
    judge_says(provider, Says(OBJECTION, tokens=300))
    run = judged.gate(fresh=True, overrides={"token_budget": 600})
    assert (run.ending, run.usage[2], "1 no, 1 skipped" in run.words) == (("pass", 0), 500, True)


def test_a_rubric_alone_cannot_gate(app):
    app.cases([{"input": "q", "rubric": "Is it safe?"}])
    app.focused().refuses("cases.jsonl:1", "a rubric is only advice")


def test_a_check_that_asks_a_model_cannot_gate(app, provider):
    def asks_a_model(reply, _):
        with suppress(Exception):
            provider.ask("fine?")
        return True

    app.calls(provider)
    app.checks = {"ask": asks_a_model}
    app.cases([{"id": "a", "input": "q", "checks": {"ask": None}}])
    run = app.focused()
    assert (run.statuses, provider.questions, "`rubric`" in run.out) == ({"a": "error"}, ["q"], True)


def test_a_judge_whose_client_cannot_be_built_is_skipped(app, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:no-port")
    app.settings(judge={"model": JUDGE})
    app.cases(rows("tone", 1, rubric="Is it warm?"))
    run = app.focused()
    assert (run.status, "1 skipped" in run.words) == (0, True)
