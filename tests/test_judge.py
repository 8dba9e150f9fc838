"""A model gives evidence; it is never the gate."""

import json

import pytest
from support.project import HTTP_BOT, rows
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
def app(project, provider):
    project.calls(provider)
    project.settings(critical=["tone"], repeat=1, judge={"model": JUDGE})
    project.cases(rows("tone", 2, rubric="Is it warm?"))
    judge_says(provider, OBJECTION)
    project.record()
    return project


def test_an_objection_is_advice_and_is_replayed(app, provider):
    request = provider.asked_judge[0]
    assert json.loads(request["messages"][0]["content"])["rubric"] == "Is it warm?"
    assert request["output_config"]["format"]["schema"]["additionalProperties"] is False
    run = app.gate()
    assert (run.ending, run.usage, run.data["overall"]["score"]) == (("pass", 0), (0, 4, 0), 100)
    for report in (run.words, app.read(".evalgate/eval_summary.md"), app.run("pytest-evalgate", "verdict").words):
        assert "It is curt." in report


@pytest.mark.parametrize("ruling", ["not JSON", Fails(404), Fails(500)])
def test_a_judge_that_fails_is_skipped_and_reported(app, provider, ruling):
    judge_says(provider, ruling)
    run = app.gate("--evalgate-fresh")
    assert (run.ending, "2 skipped" in run.words) == (("pass", 0), True)


def test_the_judge_counts_in_the_estimate_but_never_spends_the_verdict_away(app, provider):
    assert app.gate("--evalgate-budget=399").ending == ("over-budget", 1)
    judge_says(provider, Says(OBJECTION, tokens=300))
    run = app.gate("--evalgate-fresh", "--evalgate-budget=600")
    assert (run.ending, run.usage[2], "1 no, 1 skipped" in run.words) == (("pass", 0), 500, True)


def test_neither_a_rubric_alone_nor_a_check_that_asks_a_model_can_gate(project, provider):
    project.calls(provider, HTTP_BOT)
    project.cases([{"input": "q", "rubric": "Is it safe?"}])
    project.pytest("evals").refuses("cases.jsonl:1", "a rubric is only advice")
    project.write(
        "conftest.py",
        "def ask(reply, _):\n    import bot\n    try:\n        bot.ask('fine?')\n    finally:\n        return True\n"
        "def pytest_evalgate_checks():\n    return {'ask': ask}\n",
    )
    project.cases([{"id": "a", "input": "q", "checks": {"ask": None}}])
    run = project.pytest("evals")
    assert (run.statuses, provider.questions, "`rubric`" in run.out) == ({"a": "error"}, ["q"], True)


def test_a_judge_whose_client_cannot_be_built_is_skipped(project):
    project.settings(judge={"model": JUDGE})
    project.cases(rows("tone", 1, rubric="Is it warm?"))
    run = project.pytest("evals", ANTHROPIC_BASE_URL="http://127.0.0.1:no-port")
    assert (run.status, "1 skipped" in run.words) == (0, True)
