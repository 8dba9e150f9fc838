"""The judge's rate against the baseline's."""

import json
import sys
import types
from fractions import Fraction

import pytest
from support.files import rows

from pytest_evalgate import Reply
from pytest_evalgate.gate.judged import JudgedRate

CASES = rows("docs", 30, rubric="Does it answer?")


@pytest.fixture
def judge(monkeypatch):
    """A module whose function approves of anything but a shrug."""
    module = types.ModuleType("our_judge")
    module.prompts = []

    def ask(prompt):
        module.prompts.append(prompt)
        return f"Here you are:\n```json\n{json.dumps({'reason': 'Read it.', 'passed': 'shrug' not in prompt})}\n```"

    async def ask_later(prompt):
        return ask(prompt)

    module.ask = ask
    module.ask_later = ask_later
    monkeypatch.setitem(sys.modules, "our_judge", module)
    return module


@pytest.fixture
def judged(app, judge):
    app.settings(judge={"function": "our_judge:ask"})
    app.cases(CASES)
    app.record()
    return app


def shrug(app, count):
    app.script({f"docs-{n}": "ok, shrug" for n in range(count)})


def check(app, max_drop=5):
    assert app.gate().ending == ("pass", 0)
    return app.cli("judged", f"--max-drop={max_drop}")


@pytest.mark.parametrize(("worse", "better", "p"), [(0, 0, 1), (10, 0, "1/1024"), (12, 1, "14/8192"), (2, 2, "11/16")])
def test_the_sign_test_is_exact(worse, better, p):
    assert JudgedRate(None, None, 30, worse, better).p_value == Fraction(p)


def test_every_report_shows_a_fall_and_the_verdict_ignores_it(judged):
    assert "fell" not in judged.gate().words
    shrug(judged, 15)
    run = judged.gate()
    assert (run.ending, run.data["judged"]) == (("pass", 0), {"score": 50, "baseline": 100})
    for report in (run.words, *(judged.read(f".evalgate/{name}") for name in ("eval_summary.md", "report.html"))):
        assert "The judged rate fell from 100.0% to 50.0%" in report


@pytest.mark.parametrize(("shrugs", "max_drop", "status"), [(9, 5, 0), (10, 5, 1), (15, 50, 0), (16, 50, 1)])
def test_the_separate_check_needs_a_drop_over_the_limit_that_chance_does_not_explain(judged, shrugs, max_drop, status):
    shrug(judged, shrugs)
    assert check(judged, max_drop).status == status


def test_it_is_undecided_without_enough_comparable_rulings(judged):
    judged.settings(judge={"function": "our_judge:ask_later"})
    run = check(judged)
    assert (run.status, "no ruling by this judge" in run.out) == (75, True)
    judged.settings(judge={"function": "our_judge:nowhere"})
    run = check(judged)
    assert (run.status, "can't be loaded" in run.out) == (75, True)
    judged.settings(judge={"function": "our_judge:ask"})
    judged.cases(CASES[:9])
    judged.record(accept="fewer")
    assert check(judged).status == 75
    (judged.root / ".evalgate/evidence.jsonl").unlink()
    assert judged.cli("judged", "--max-drop=5").status == 75


def test_an_update_keeps_the_old_rulings_if_the_rate_is_clearly_lower_unless_given_a_reason(judged):
    shrug(judged, 3)
    judged.record()
    shrug(judged, 15)
    assert "old rulings stay" in judged.record().words
    assert judged.gate().data["judged"]["baseline"] == 90
    judged.record(accept="shorter answers")
    assert judged.gate().data["judged"]["baseline"] == 50


@pytest.mark.parametrize("concurrency", ["auto", 1])
def test_an_update_fills_in_the_rulings_of_another_judge_even_after_an_edit(judged, concurrency):
    judged.settings(judge={"function": "our_judge:ask_later"}, concurrency=concurrency)
    judged.cases(CASES + rows("new", 1))
    judged.script({"docs-0": "no"})
    judged.record()
    judged.script()
    run = judged.gate()
    assert (run.data["overall"]["baseline"], run.data["judged"]["baseline"], check(judged).status) == (100, 100, 0)


def test_the_judge_sees_the_reference_the_data_and_the_rubric_for_every_case(app, judge):
    app.settings(judge={"function": "our_judge:ask"}, every_case={"rubric": "Is it faithful?"})
    app.cases(rows("docs", 1, rubric="Is it right?", reference="48 hours"))
    app.answer = lambda text: Reply("ok", data={"retrieved": ["Give 48 hours."]})
    app.focused()
    assert json.loads(judge.prompts[0].split("\n\n")[1]) == {
        "input": "docs-0",
        "reply": "ok",
        "rubric": "Is it right?\nIs it faithful?",
        "reference": "48 hours",
        "data": {"retrieved": ["Give 48 hours."]},
    }
