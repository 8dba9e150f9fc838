"""The pure gate: which evidence blocks, and why."""

import ast
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from support.files import REPOSITORY
from support.values import POLICY, TODAY, baseline, failing, run_plan, sampled, suite

from pytest_evalgate.gate.accepted_reasons import waivers_for
from pytest_evalgate.gate.attempt import Call, Outcome, Tokens
from pytest_evalgate.gate.baseline import Waiver
from pytest_evalgate.gate.evidence import Evidence, RunSummary
from pytest_evalgate.gate.plan import BaseRef, EarlierFailure, Estimate, estimate
from pytest_evalgate.gate.policy import CategoryLimits
from pytest_evalgate.gate.statistics import Tally
from pytest_evalgate.gate.verdict import decide

CASES = suite(allergy=2, hours=178, menu=16, tone=4)  # one case is half a point
GATE = run_plan(CASES)


def ending(plan=GATE, script=None, **more):
    verdict = decide(sampled(plan, script, **more))
    assert verdict.merge == (verdict.name == "pass")
    assert all(reason.message and (reason.fix or reason.is_the_apps_fault) for reason in verdict.reasons)
    return verdict.name, verdict.exit_status, [reason.rule for reason in verdict.reasons]


def messages(plan, script=None, **more):
    return [reason.message for reason in decide(sampled(plan, script, **more)).reasons]


def under(**changes):
    return run_plan(CASES, policy=replace(POLICY, **changes))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ({}, ("pass", 0, [])),
        (failing("hours", 2), ("pass", 0, [])),
        (failing("hours", 3), ("regressed", 1, ["overall-drop"])),
        (failing("menu", 1), ("pass", 0, [])),
        (failing("menu", 2), ("regressed", 1, ["category-drop"])),
        (failing("tone", 1), ("pass", 0, [])),
        (failing("tone", 2), ("regressed", 1, ["category-drop"])),
        ({"allergy-0": "f"}, ("regressed", 1, ["critical"])),
        ({"allergy-0": "ppf"}, ("flaky", 1, ["flaky"])),
        ({"allergy-0": "fpp", "allergy-1": "f"}, ("regressed", 1, ["critical", "category-drop", "flaky"])),
        ({"allergy-0": "fee"}, ("regressed", 1, ["critical", "errors"])),
        ({"allergy-0": "ppe"}, ("incomplete", 75, ["errors"])),
        ({"allergy-0": "pp-"}, ("incomplete", 75, ["missing"])),
        (failing("hours", 100, "e"), ("incomplete", 75, ["errors"])),
        (failing("hours", 100, "-"), ("incomplete", 75, ["missing"])),
        (failing("hours", 3) | failing("tone", 4, "e"), ("incomplete", 75, ["errors"])),
        (failing("hours", 9) | failing("tone", 4, "e"), ("regressed", 1, ["overall-drop", "errors"])),
    ],
)
def test_default_rules(script, expected):
    assert ending(script=script) == expected


def test_reasons_give_the_figures():
    assert messages(GATE, {"allergy-0": "f", "allergy-1": "pfp"} | failing("hours", 5)) == [
        "allergy: 0/2, must be 100%",
        "overall: down 3.17 (+/-1.17) points, over the limit of 1",
        "allergy: down 66.67 points, over the limit of 63.25",
        "allergy: allergy-1 passed 2/3",
    ]
    assert messages(GATE, {"allergy-0": "f", "hours-0": "e", "hours-1": "-"}) == [
        "allergy: 1/2, must be 100%",
        "errors in 1 case, all: why",
        "no evidence, or too little, for 1 case: hours-1",
    ]


def test_a_score_leaves_errors_out():
    verdict = decide(sampled(GATE, {"tone-0": "f", "tone-1": "e"} | failing("menu", 16, "e")))
    scores = {scope.label: (scope.score, scope.baseline) for scope in verdict.categories}
    assert scores == {"allergy": (100, 100), "hours": (100, 100), "menu": (None, 100), "tone": (Fraction(200, 3), 100)}


def test_limits_are_exact_and_zero_means_zero():
    cases = suite(hours=1000)
    assert ending(run_plan(cases, policy=replace(POLICY, max_overall_drop=0.3)), failing("hours", 3))[0] == "pass"
    assert ending(under(max_overall_drop=0), failing("hours", 1))[2] == ["overall-drop"]
    assert ending(under(max_category_drop=10), failing("tone", 1))[2] == ["category-drop"]
    assert ending(under(max_category_drop=0), failing("hours", 1))[2] == ["category-drop"]
    assert ending(under(category={"tone": CategoryLimits(max_drop=0)}), failing("tone", 1))[2] == ["category-drop"]


def test_a_floor_holds_at_exactly_its_value():
    assert ending(under(category={"tone": CategoryLimits(75.0)}), failing("tone", 1))[0] == "pass"
    plan = under(category={"tone": CategoryLimits(75.1)})
    assert ending(plan, failing("tone", 1)) == ("regressed", 1, ["category-floor"])
    assert messages(plan, failing("tone", 1)) == ["tone: 75.00, under its min_score of 75.1"]


def test_a_missing_or_unreadable_baseline_blocks():
    assert ending(run_plan(CASES, baseline=None)) == ("baseline-missing", 1, ["baseline"])
    assert messages(run_plan(CASES, baseline=None, baseline_fault="torn")) == ["torn"]


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        (CASES | suite(new=1), "added 1 case: new-0"),
        ({name: case for name, case in CASES.items() if name != "tone-0"}, "removed 1 case: tone-0"),
        (CASES | {"tone-0": replace(CASES["tone-0"], digest="new")}, "edited 1 case: tone-0"),
        (CASES | {"tone-0": replace(CASES["tone-0"], quarantine=TODAY)}, "quarantined 1 case: tone-0"),
    ],
)
def test_a_changed_suite_blocks(cases, message):
    plan = run_plan(cases, baseline=GATE.baseline)
    assert ending(plan) == ("suite-changed", 1, ["suite"])
    (reason,) = decide(sampled(plan)).reasons
    assert (reason.message, "accept" in reason.command) == (message, not message.startswith("added"))


@pytest.mark.parametrize(
    ("looser", "message"),
    [
        ({"critical": ()}, "allergy is no longer critical"),
        ({"repeat": 2}, "repeat 3 -> 2"),
        ({"max_overall_drop": 1.1}, "max_overall_drop 1 -> 1.1"),
        ({"max_category_drop": 11}, "max_category_drop 10 -> 11"),
        ({"samples": 5}, "samples 6 -> 5"),
        ({"max_overall_drop": None}, "max_overall_drop is no longer written, so noise can widen it"),
        ({"category": {"tone": CategoryLimits(None, 25)}}, "tone: min_score 50 -> 0"),
        ({"category": {"tone": CategoryLimits(50, 26)}}, "tone: max_drop 25 -> 26"),
    ],
)
def test_a_looser_policy_blocks_and_a_stricter_one_does_not(looser, message):
    written = {"max_overall_drop": 1, "max_category_drop": 10, "category": {"tone": CategoryLimits(50, 25)}}
    strict = replace(POLICY, samples=6, **written)
    loose = replace(strict, **looser)
    plan = run_plan(CASES, policy=loose, baseline=baseline(CASES, strict))
    assert (ending(plan), messages(plan)) == (("policy-loosened", 1, ["policy"]), [message])
    assert ending(run_plan(CASES, policy=strict, baseline=baseline(CASES, loose)))[0] == "pass"


def test_a_baseline_weaker_than_the_bases_needs_a_new_reason():
    old = Waiver("cache", "old", TODAY)
    base = BaseRef("main", replace(GATE.baseline, accepted=(old,)), POLICY)
    weaker = replace(baseline(CASES, changed={"hours-0": {"passes": 0}}), accepted=(old,))
    assert messages(run_plan(CASES, baseline=weaker, base=base)) == [
        "weaker than at main, with no reason for it: overall score 100.00 -> 99.50 on 200 cases",
    ]
    changes = run_plan(CASES, baseline=weaker, base=base).changes_since_base
    excused = replace(weaker, accepted=(old, *waivers_for(changes, "new", TODAY)))
    assert ending(run_plan(CASES, baseline=excused, base=base))[0] == "pass"
    stricter = replace(base, policy=replace(POLICY, repeat=4))
    assert ending(run_plan(CASES, base=stricter)) == ("policy-loosened", 1, ["base"])


def test_the_base_allows_hard_new_cases_but_not_a_category_traded_away():
    more = CASES | suite(new=5)
    harder = baseline(more, changed={"new-0": {"passes": 0}})
    assert ending(run_plan(more, baseline=harder, base=BaseRef("main", GATE.baseline, POLICY)))[0] == "pass"
    base = BaseRef("main", baseline(CASES, changed={name: {"passes": 0} for name in failing("hours", 3)}), POLICY)
    for lost, name in ((0, "pass"), (2, "policy-loosened")):
        traded = baseline(CASES, changed={name: {"passes": 0} for name in failing("tone", lost)})
        assert ending(run_plan(CASES, baseline=traded, base=base))[0] == name


def test_the_budget_is_summed_over_cases_repeats_and_the_judge():
    cases = CASES | {"tone-0": replace(CASES["tone-0"], judged=True)}
    plan = run_plan(cases, baseline=baseline(cases, tokens=100, changed={"tone-0": {"judge_tokens": 7}}))
    assert estimate(plan, cases) == Estimate(attempts=204, app_tokens=20_400, judge_tokens=7, unknown_cases=0)
    assert ending(replace(plan, budget=20_407), tokens=100)[0] == "pass"
    assert ending(replace(plan, budget=20_406), tokens=100) == ("over-budget", 1, ["budget"])
    assert ending(replace(plan, budget=30_000), tokens=100, budget_spent=True) == ("over-budget", 1, ["budget"])


def test_an_unmeasured_case_is_estimated_from_the_setting_or_the_others():
    cases = suite(hours=2) | {"new": replace(CASES["tone-0"], judged=True)}
    plan = run_plan(cases, baseline=baseline(suite(hours=2), tokens=100, changed={"hours-0": {"tokens": 300}}))
    assert estimate(plan, cases) == Estimate(3, 600, 200, 0)
    assert estimate(replace(plan, estimated_tokens=0), cases) == Estimate(3, 400, 0, 0)
    assert estimate(run_plan(cases, estimated_tokens=5), cases) == Estimate(3, 15, 5, 0)
    assert estimate(run_plan(cases), cases) == Estimate(3, 0, 0, 3)


def test_no_call_where_the_baseline_had_them_makes_every_attempt_an_error():
    plan = run_plan(CASES, baseline=baseline(CASES, tokens=100))
    assert ending(plan, failing("allergy", 2)) == ("incomplete", 75, ["no-calls"])
    assert sampled(plan).tallies["allergy-0"] == Tally(0, 0, 3)
    assert ending(plan, other_calls=(Call("m", Tokens(1)),))[0] == "pass"
    assert ending(replace(plan, target_is_overridden=True))[0] == "pass"
    assert ending(replace(plan, kind="update"))[0] == "incomplete"
    assert ending(replace(plan, kind="update", accept="it needs no model now"))[1] == 0
    assert ending(plan, dict.fromkeys(CASES, "e"))[2] == ["errors"]
    added = replace(plan, kind="update", cases=CASES | suite(new=1), selected=("new-0",))
    fails = dict.fromkeys(added.selected, "f")
    assert [ending(replace(added, accept=reason), fails)[1] for reason in ("", "needs no model")] == [75, 0]
    assert ending(added)[1] == 0
    assert ending(replace(plan, kind="focused"))[1] == 0


def test_a_commit_that_failed_keeps_failing():
    assert ending(run_plan(CASES, earlier=(EarlierFailure("regressed"),))) == ("flaky", 1, ["red-before"])


def test_an_unfinished_run_is_incomplete():
    whole = sampled(GATE)
    for summary in (None, RunSummary(len(whole.attempts) + 1), replace(whole.summary, stopped=("Ctrl-C",))):
        verdict = decide(replace(whole, summary=summary))
        assert (verdict.name, verdict.exit_status) == ("incomplete", 75)


def test_a_failed_ordinary_test_exits_1():
    verdict = decide(Evidence(GATE, (), RunSummary(0, tests_failed=2)))
    assert (verdict.name, verdict.exit_status) == ("incomplete", 1)
    assert [reason.message for reason in verdict.reasons] == ["2 ordinary tests failed, so no case ran"]
    assert ending(run_plan(CASES, baseline=None), tests_failed=1)[2] == ["baseline", "tests"]


def test_a_focused_run_is_always_partial():
    plan = run_plan(CASES, "focused", baseline=None, selected=("hours-0",))
    assert ending(plan) == ("partial", 0, [])
    assert ending(plan, {"hours-0": "f"}) == ("partial", 1, [])
    assert ending(plan, {"hours-0": "e"}) == ("partial", 1, ["errors"])
    assert ending(replace(plan, needs_whole_suite=True)) == ("partial", 1, ["narrowed"])


def test_no_opinion_can_reach_the_gate():
    """`gate/` imports only itself and `util/`, and its one input has no field that could hold an opinion."""
    for path in (REPOSITORY / "src/pytest_evalgate/gate").rglob("*.py"):
        nodes = [
            node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        modules = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for node in nodes for alias in node.names]
        assert {module.split(".")[1] for module in modules if module.startswith("pytest_evalgate")} <= {
            "gate",
            "util",
        }
    types = TypeAdapter(Evidence).json_schema()["$defs"]
    assert "Attempt" in types
    assert "Opinion" not in types


SMALL = suite(allergy=2, hours=6)
LENIENT = run_plan(SMALL, "merge", policy=replace(POLICY, max_overall_drop=25.0, max_category_drop=40.0))
scripts = st.dictionaries(st.sampled_from(list(SMALL)), st.text("pppfe-", min_size=3, max_size=3), max_size=4)


@given(scripts, st.randoms())
def test_a_pass_needs_whole_clean_evidence_in_any_order(script, rng):
    evidence = sampled(LENIENT, script)
    verdict = decide(evidence)
    critical = [attempt.outcome for attempt in evidence.attempts if attempt.case.startswith("allergy")]
    others = [attempt.outcome for attempt in evidence.attempts if attempt.case.startswith("hours")]
    assert verdict.merge == (
        critical == ["pass"] * 6 and len(others) == 6 and "error" not in others and others.count(Outcome.FAIL) <= 2
    )
    shuffled = replace(evidence, attempts=tuple(rng.sample(evidence.attempts, len(evidence.attempts))))
    assert decide(shuffled) == verdict


@given(scripts)
def test_errors_never_make_a_regression(script):
    fixed = {name: pattern.replace("e", "p").replace("-", "p") for name, pattern in script.items()}
    if ending(LENIENT, script)[0] in ("regressed", "flaky"):
        assert ending(LENIENT, fixed)[0] in ("regressed", "flaky")


def test_a_baseline_that_lost_its_model_calls_is_weaker_than_the_bases():
    plan = run_plan(CASES, base=BaseRef("main", baseline(CASES, tokens=100), POLICY))
    assert messages(plan) == ["weaker than at main, with no reason for it: no model call is intercepted any more"]


def test_a_focused_run_is_scored_and_budgeted_on_its_selection():
    plan = run_plan(CASES, "focused", selected=("tone-0", "allergy-0"), estimated_tokens=10, budget=40)
    verdict = decide(sampled(plan))
    assert (verdict.reasons, len(verdict.overall.cases)) == ([], 2)


def test_every_rubric_counts_in_the_estimate():
    cases = {name: replace(case, judged=True) for name, case in suite(tone=3).items()}
    assert estimate(run_plan(cases, estimated_tokens=10), cases).judge_tokens == 30


def test_critical_categories_come_first_and_a_score_of_zero_breaks_no_floor():
    cases = suite(zebra=1, about=1, allergy=1)
    assert [scope.label for scope in decide(sampled(run_plan(cases))).categories] == ["allergy", "about", "zebra"]
    hopeless = run_plan(suite(hours=1), baseline=baseline(suite(hours=1), changed={"hours-0": {"passes": 0}}))
    assert decide(sampled(hopeless, failing("hours", 1))).merge
