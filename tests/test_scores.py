"""Named scores: numbers from 0 to 1 that are held to the baseline by the same rule as the pass rate."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.values import run_plan, sampled, suite

from pytest_evalgate.gate.statistics import passes_as_values, summarised
from pytest_evalgate.gate.verdict import decide

CASES = [{"id": f"s{n}", "input": f"s{n}", "scores": {"recall": None}} for n in range(50)]


@pytest.fixture
def search(app):
    """The reply is the score."""
    app.checks = {"recall": lambda reply, _: float(reply.text), "length": lambda reply, _: len(reply.text) / 10}
    app.scoring = lambda usual, **others: app.script({case["id"]: usual for case in CASES} | others)
    app.scoring("0.8")
    app.cases(CASES)
    app.record()
    return app


def baseline_of(app, score="recall"):
    return app.gate().data["scores"][score]["baseline"]


@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_passes_are_values_like_any_other(passes):
    as_numbers = summarised([float(passed) for passed in passes])
    assert tuple(as_numbers) == pytest.approx(tuple(passes_as_values(sum(passes), len(passes))))


def test_an_even_drop_blocks_in_one_round_and_every_report_says_how_the_cases_moved(search):
    search.scoring("0.78", s1="0.9", s2="0.7")
    run = search.gate()
    assert (run.ending, len(run.asked), run.data["overall"]["score"]) == (("regressed", 1), 50, None)
    assert run.data["scores"]["recall"]["score"] == pytest.approx(78.08)
    for report in (run.words, *(search.read(f".evalgate/{name}") for name in ("eval_summary.md", "report.html"))):
        assert "1 case rose and 49 fell." in report
        assert "s2" in report.partition("49 fell.")[2][:30]


@pytest.mark.parametrize("value", [float("nan"), 1.5, -0.1, None, "0.5", [1]])
def test_anything_but_a_number_from_0_to_1_is_an_error(app, value):
    app.checks = {"recall": lambda reply, _: value}
    app.cases(CASES[:1])
    run = app.update()
    assert (run.ending, "Give a number from 0 to 1" in run.words) == (("incomplete", 75), True)


def test_a_crash_scores_0(search, provider):
    def answer(text):
        provider.ask(text)
        return {"s0": "0.8"}[text] if text in ("s0", "s1") else "0.8"

    search.answer = answer
    assert search.gate().data["scores"]["recall"]["score"] == pytest.approx(78.4)


def test_each_score_has_its_own_ratchet(search):
    search.cases([case | {"scores": {"recall": None, "length": None}} for case in CASES])
    search.record(accept="also the length")
    search.scoring("0.795")
    assert "These stay as they were" in search.record().words
    assert (baseline_of(search), baseline_of(search, "length")) == (80, 50)


def test_edited_cases_that_score_lower_need_the_score_named(search):
    search.commit()
    search.cases([case | {"scores": {"recall": "strict"}} for case in CASES])
    search.scoring("0.5")
    for reason in ("stricter", "stricter; category:cases"):
        run = search.update(accept=reason)
        assert (run.status, "'REASON; score:recall'" in run.out) == (1, True)
    search.record(accept="stricter; score:recall")
    assert search.gate(base="HEAD").ending == ("pass", 0)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"score": {"recal": {"max_drop": 5}}}, "no case has the score 'recal'. Did you mean 'recall'?"),
        ({"critical": ["cases"]}, "a case with no check can't be critical"),
        ({"max_judged_drop": 5}, "max_judged_drop needs a judge"),
        ({"score": {"recall": {"max_drop": 5}}}, "score:recall: max_drop 1 -> 5"),
    ],
)
def test_settings_that_are_refused(search, settings, said):
    search.settings(**settings)
    search.gate().refuses(said)


def test_shards_take_every_round_of_a_noisy_score(search):
    search.scoring(["0.6", "1"])
    search.record(accept="a model gives it now")
    assert len(search.run("shard", shard=(1, 2)).asked) == 25 * 10


@pytest.mark.parametrize("by_the_judge", [False, True])
def test_blame_names_the_edit_that_lowered_a_score(project, by_the_judge):
    project.write(
        "conftest.py", "def pytest_evalgate_checks():\n    return {'recall': lambda reply, _: float(reply.text)}"
    )
    project.write("judge.py", "import json\nask = lambda prompt: json.dumps({'reason': '', 'passed': '0.8' in prompt})")
    project.write("bot.py", "from config import DEPTH\nanswer = lambda text: str(DEPTH / 10)\n")
    project.write("config.py", "NAME = 'a'\n\n\n\nDEPTH = 8\n")
    if by_the_judge:
        project.settings(judge={"function": "judge:ask"}, max_judged_drop=10)
    project.cases([{"input": f"s{n}", "rubric": "Is it deep?"} for n in range(9)] if by_the_judge else CASES[:9])
    project.record()
    project.commit()
    project.write("config.py", "NAME = 'b'\n\n\n\nDEPTH = 3\n")
    assert [(edit["file"], edit["line"]) for edit in project.gate("--evalgate-blame").data["blame"]] == [
        ("config.py", 5)
    ]


def test_a_new_name_for_a_score_hides_no_drop(search):
    search.checks["recall5"] = search.checks["recall"]
    search.cases([case | {"scores": {"recall5": None}} for case in CASES])
    search.scoring("0.3")
    assert "'REASON; score:recall5'" in search.update(accept="rename").out
    assert "score:recall was at 80.0, and is no longer gated" in search.record(accept="score:recall5 is harder").words


def test_a_first_check_that_fails_is_no_regression(search):
    search.cases([CASES[0] | {"must_contain": "never"}, *CASES[1:]])
    assert search.update(accept="a first check").status == 0


def test_losing_a_gain_that_was_never_recorded_is_warned_of(search):
    search.commit()
    search.scoring("0.9")
    search.gate()
    search.commit()
    search.scoring("0.8")
    assert "scored 90.00, and this run 80.00" in search.gate().words


def test_a_noisy_score_of_critical_cases_rarely_blocks():
    rng = random.Random(1)
    cases = {name: replace(case, scores=("recall",)) for name, case in suite(allergy=30).items()}

    def verdict(plan):
        evidence = sampled(plan)
        scored = [replace(attempt, scores={"recall": rng.betavariate(4, 2)}) for attempt in evidence.attempts]
        return decide(replace(evidence, attempts=tuple(scored)))

    baselines = (verdict(run_plan(cases, "update", baseline=None)).new_baseline for _ in range(150))
    assert sum(not verdict(run_plan(cases, baseline=baseline)).merge for baseline in baselines) <= 1
