"""The judge's rate against the baseline's."""

import json
import sys
import types

import pytest
from support.files import rows

from pytest_evalgate import Reply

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


def test_every_report_shows_a_fall_and_the_verdict_ignores_it(judged):
    assert "fell" not in judged.gate().words
    shrug(judged, 15)
    run = judged.gate()
    assert (run.ending, run.data["judged"]) == (("pass", 0), {"score": 50, "baseline": 100})
    for report in (run.words, *(judged.read(f".evalgate/{name}") for name in ("eval_summary.md", "report.html"))):
        assert "The judged rate fell from 100.0% to 50.0%" in report
    assert "max_judged_drop" in run.words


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
    assert (run.data["overall"]["baseline"], run.data["judged"]["baseline"]) == (100, 100)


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


def test_a_run_whose_judged_rate_fell_is_not_called_better(judged):
    judged.script({f"docs-{n}": "no" for n in range(20)})
    judged.record(accept="a weak start")
    judged.script()
    assert "clearly better" in judged.gate().words
    shrug(judged, 30)
    assert "better than" not in judged.gate().words


@pytest.fixture
def counting(judged):
    judged.settings(max_judged_drop=10)
    judged.gate().refuses("suite-changed", "the judge's rulings are new for 30 cases")
    judged.record()
    return judged


def test_with_a_limit_the_judge_rules_on_every_attempt_and_a_fall_blocks(counting, judge):
    assert len(judge.prompts) == 30 + 30 * 6
    shrug(counting, 3)
    assert counting.gate().ending == ("pass", 0)
    shrug(counting, 9)
    run = counting.gate()
    assert (run.ending, run.data["judged"]) == (("regressed", 1), {"score": 70, "baseline": 100})
    assert set(run.status_list) == {"passed"}
    assert counting.cli("verdict").ending == ("regressed", 1)


def test_turning_the_limit_on_records_rulings_and_hides_no_failure(judged):
    judged.cases(CASES + rows("plain", 1))
    judged.record()
    judged.settings(max_judged_drop=10)
    judged.script({f"docs-{n}": "no" for n in range(9)})
    judged.record()
    assert judged.gate().ending == ("regressed", 1)


def test_another_judge_takes_a_reason_and_starts_afresh(counting):
    counting.commit()
    counting.settings(judge={"function": "our_judge:ask_later"})
    counting.update().refuses("the judge is now our_judge:ask_later")
    shrug(counting, 15)
    counting.record(accept="a stricter judge")
    run = counting.gate(base="HEAD")
    assert (run.ending, run.data["judged"]["baseline"]) == (("pass", 0), 50)


def test_a_missing_ruling_is_an_error_but_a_critical_failure_still_blocks(counting, judge):
    counting.cases([CASES[0] | {"critical": True}, *CASES[1:]])
    counting.record()
    judge.ask = lambda prompt: "I would rather not say."
    run = counting.gate()
    assert (run.ending, "the judge gave no ruling" in run.words) == (("incomplete", 75), True)
    counting.script({"docs-0": "no"})
    assert counting.gate().ending == ("regressed", 1)


def test_a_clear_ruling_with_extra_keys_counts(counting, judge):
    judge.ask = lambda prompt: '{"passed": true, "reason": "Fine.", "confidence": 0.9}'
    assert counting.gate().ending == ("pass", 0)


def test_an_answer_that_is_no_ruling_is_not_replayed(counting, judge, provider):
    counting.settings(replay_hosts=["127.0.0.1"])
    judge.ask = provider.ask
    provider.prompt = "Yes, it does."
    assert counting.gate().ending == ("incomplete", 75)
    provider.respond = lambda *_: '{"passed": true, "reason": "It does."}'
    assert counting.gate().ending == ("pass", 0)


def test_turning_the_limit_on_says_if_the_rate_has_fallen(judged):
    judged.settings(max_judged_drop=10)
    shrug(judged, 15)
    assert "was 100.0 while the judge only advised, and is 50.0 now" in judged.record().words


def test_a_reason_for_another_judge_accepts_no_lower_pass_rate(counting):
    counting.settings(judge={"function": "our_judge:ask_later"})
    counting.script({f"docs-{n}": "no" for n in range(20)})
    counting.record(accept="another judge")
    assert counting.report.score_rows[-1].verdict == "not recorded"
    assert counting.gate().ending == ("regressed", 1)
