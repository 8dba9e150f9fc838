"""Each reason names its rule and category, and the command that really is the next step."""

from dataclasses import replace
from functools import partial

import pytest
from support.values import POLICY, TODAY, baseline, failing, run_plan, sampled, suite

from pytest_evalgate.gate.evidence import Evidence, RunSummary
from pytest_evalgate.gate.plan import BaseRef, EarlierFailure
from pytest_evalgate.gate.policy import CategoryLimits
from pytest_evalgate.gate.verdict import decide

CASES = suite(allergy=3, hours=193, tone=4)
GATE = run_plan(CASES, command_folder="app")
METERED = replace(GATE, baseline=baseline(CASES, tokens=100))
UPDATE = "pytest app --evalgate-update"
ACCEPT = UPDATE + ' --evalgate-accept="REASON"'
FLOORED = replace(POLICY, category={"tone": CategoryLimits(min_score=80)})


def reasons(script=None, plan=GATE, **changes):
    return decide(sampled(replace(plan, **changes), script)).reasons


@pytest.mark.parametrize(
    ("find", "expected"),
    [
        (partial(reasons, baseline=None), [("baseline", None, UPDATE)]),
        (partial(reasons, baseline=None, baseline_fault="torn", kind="update"), [("baseline", None, UPDATE)]),
        (partial(reasons, cases=CASES | suite(new=1)), [("suite", None, UPDATE)]),
        (partial(reasons, policy=replace(POLICY, repeat=1)), [("policy", None, ACCEPT)]),
        (
            partial(reasons, base=BaseRef("main", GATE.baseline, FLOORED)),
            [("base", None, ACCEPT + " --evalgate-base=main")],
        ),
        (partial(reasons, earlier=(EarlierFailure("regressed"),)), [("red-before", None, ACCEPT)]),
        (partial(reasons, failing("hours", 3)), [("overall-drop", None, ACCEPT)]),
        (partial(reasons, failing("tone", 2)), [("category-drop", "tone", ACCEPT)]),
        (partial(reasons, failing("tone", 1), policy=FLOORED), [("category-floor", "tone", "")]),
        (partial(reasons, {"allergy-0": "pfp"}), [("flaky", "allergy", "")]),
        (partial(reasons, failing("allergy", 2)), [("critical", "allergy", ""), ("category-drop", "allergy", "")]),
        (partial(reasons, plan=METERED), [("no-calls", None, ACCEPT)]),
    ],
)
def test_rule_category_and_command(find, expected):
    found = find()
    assert [(reason.rule, (reason.group and reason.group.name) or None, reason.command) for reason in found] == expected
    assert all(reason.message and reason.fix.endswith(":") == bool(reason.command) for reason in found)


def test_a_run_with_no_call_is_told_to_check_the_key_or_give_a_reason():
    adding_a_case = reasons(plan=METERED, kind="update", cases=CASES | suite(new=1), selected=("new-0",))
    assert adding_a_case == []
    (reason,) = reasons(plan=METERED)
    assert (reason.fix.startswith("Check the API key"), reason.fix.endswith("say why:")) == (True, True)


def test_the_critical_count_leaves_out_cases_with_no_pass():
    assert reasons({"allergy-0": "f", "allergy-1": "e", "allergy-2": "pee"})[0].message == "allergy: 1/3, must be 100%"


def test_a_floor_is_not_blamed_for_a_broken_drop_limit():
    policy = replace(POLICY, category={"tone": CategoryLimits(min_score=50)})
    assert [reason.rule for reason in reasons(failing("tone", 2), policy=policy)] == ["category-drop"]


def test_the_commonest_error_is_named_unless_a_stop_explains_them():
    evidence = sampled(GATE, failing("hours", 3, "e") | failing("tone", 1))
    causes = {"hours-0": "rare", "hours-1": "common\nand long", "hours-2": "common\nand long"}
    evidence = replace(
        evidence, attempts=tuple(replace(a, problems=(causes.get(a.case, "a failure"),)) for a in evidence.attempts)
    )
    assert decide(evidence).reasons[0].message == "errors in 3 cases, such as: common"
    stopped = decide(replace(evidence, summary=replace(evidence.summary, stopped=("a bad key",))))
    assert [(reason.rule, reason.message) for reason in stopped.reasons] == [
        ("stopped", "a bad key"),
        ("errors", "errors in 3 cases"),
    ]


def test_an_unfinished_run_and_a_late_test_failure_are_told_apart():
    assert [reason.rule for reason in decide(Evidence(GATE)).reasons] == ["unfinished", "missing"]
    evidence = sampled(GATE)
    late = replace(evidence, summary=RunSummary(len(evidence.attempts), tests_failed=1))
    assert decide(late).reasons[0].message == "1 ordinary test failed"


def test_changes_are_listed_with_whether_they_lower_the_bar():
    own = replace(POLICY, category={"tone": CategoryLimits(max_drop=0)})
    old = baseline(CASES, own, changed={"allergy-0": {"quarantine": TODAY}})
    policy = replace(own, critical=("allergy", "hours"))
    new = baseline(CASES, policy, changed={"tone-0": {"passes": 4}})
    changes = decide(sampled(run_plan(CASES, policy=policy, baseline=new, base=BaseRef("main", old, own)))).changes
    assert [(change.describe(), change.lowers_bar) for change in changes] == [
        ("lifted the quarantine of 1 case: allergy-0", False),
        ("hours is now critical", False),
        ("overall score 100.00 -> 99.90 on 200 cases", True),
        ("tone score 100.00 -> 95.00 on 4 cases", False),
    ]


def test_a_base_that_shares_no_case_and_a_lost_baseline_are_reported():
    base = BaseRef("main", baseline(suite(other=1)), POLICY)
    assert reasons(base=base)[0].message.endswith("removed 1 case: other-0")
    assert [reason.rule for reason in reasons(base=base, baseline=None)] == ["baseline"]
