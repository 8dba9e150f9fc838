"""Which attempts a noisy suite gets, and what an update records."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.values import MODELS, POLICY, TODAY, baseline, failing, run_plan, sampled, suite

from pytest_evalgate.gate.attempt import Call
from pytest_evalgate.gate.baseline import Acceptance, CaseBaseline
from pytest_evalgate.gate.policy import CategoryLimits
from pytest_evalgate.gate.sampling import Batch, next_batch
from pytest_evalgate.gate.scores import smallest_standard_error
from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.gate.update import cases_to_measure
from pytest_evalgate.gate.verdict import decide

CASES = suite(allergy=2, hours=188, tone=10)
FLAKY = {"hours-187": {"attempts": 20, "passes": 10, "per_round": 4}}
NOISY = run_plan(CASES, baseline=baseline(CASES, changed=FLAKY))
ONE_CALL = {"answers": 1, "always_asked": ("m",)}
AS_BEFORE = {"hours-187": "pf"}
FIRST = run_plan(CASES, "update", baseline=None)


def ended_by_itself(evidence):
    batch = next_batch(evidence)
    return not batch.jobs and not batch.cut_by_budget


def counts(evidence, *names):
    made = Counter(attempt.case for attempt in evidence.attempts)
    return [made[name] for name in names]


def test_a_steady_suite_costs_one_round_even_at_the_limit():
    assert len(sampled(run_plan(CASES), failing("hours", 2)).attempts) == 204


@pytest.mark.parametrize(
    ("script", "rounds", "name"),
    [
        ({}, 1, "pass"),
        (failing("hours", 1), 1, "pass"),
        (failing("hours", 3), 5, "regressed"),
        (failing("hours", 3, "fpppp"), 3, "pass"),
        (failing("hours", 3, "ffffp"), 5, "regressed"),
        (failing("hours", 12), 1, "regressed"),
        (failing("hours", 3) | {"allergy-0": "pfp"}, 1, "flaky"),
        (failing("hours", 3) | {"tone-0": "e"}, 1, "incomplete"),
    ],
)
def test_further_rounds_are_taken_only_near_a_limit_and_for_every_case(script, rounds, name):
    evidence = sampled(NOISY, AS_BEFORE | script)
    assert counts(evidence, "allergy-0", "hours-0", "hours-99", "hours-187") == [3, rounds, rounds, 4 * rounds]
    assert decide(evidence).name == name


def test_a_category_near_its_limit_is_sampled_alone():
    assert counts(sampled(NOISY, AS_BEFORE | {"tone-0": "f"}), "tone-9", "hours-0") == [5, 1]


def test_the_margin_follows_the_flaky_cases():
    assert decide(sampled(NOISY, AS_BEFORE)).overall.margin == pytest.approx(
        1.96 * 0.5 * (0.25 * (1 / 4 + 1 / 20)) ** 0.5
    )
    assert smallest_standard_error(NOISY.baseline) == pytest.approx(0.5 * (0.25 * 2 / 20) ** 0.5)
    assert decide(sampled(run_plan(CASES), failing("hours", 1))).overall.margin == 0


@pytest.mark.parametrize(("budget", "rounds"), [(20_700 + 20_099, 1), (20_700 + 20_100, 2)])
def test_further_rounds_stop_at_the_budget(budget, rounds):
    plan = run_plan(CASES, baseline=baseline(CASES, tokens=100, changed=FLAKY), budget=budget)
    evidence = sampled(plan, AS_BEFORE | failing("hours", 3), tokens=100)
    assert (counts(evidence, "hours-9"), next_batch(evidence)) == ([rounds], Batch(cut_by_budget=True))
    assert decide(evidence).name == "regressed"


def test_an_update_sets_its_pilot_aside():
    evidence = sampled(FIRST, {"hours-0": "p" * 20 + "ffffp", "hours-1": "f"}, tokens=100)
    assert counts(evidence, "allergy-0", "hours-0", "hours-1") == [3, 25, 10]
    assert ended_by_itself(evidence)
    new = decide(evidence).new_baseline
    assert new.cases["allergy-0"] == CaseBaseline("allergy", "digest", 3, 3, 100, **ONE_CALL)
    assert new.cases["hours-0"] == CaseBaseline("hours", "digest", 20, 20, 100, per_round=4, **ONE_CALL)
    assert new.cases["hours-1"] == CaseBaseline("hours", "digest", 5, 0, 100, **ONE_CALL)
    assert new.models == {"m": replace(MODELS["m"], calls=len(evidence.attempts))}


def test_an_update_stops_early_when_nothing_flips_or_a_critical_case_fails():
    assert counts(sampled(FIRST), "hours-0") == [6]
    refused = sampled(FIRST, {"allergy-0": "pfp"})
    assert (counts(refused, "hours-0"), decide(refused).new_baseline) == ([1], None)


def test_an_error_in_the_pilot_refuses_the_update():
    assert decide(sampled(FIRST, {"hours-0": "pppppe"})).name == "incomplete"


@pytest.mark.parametrize(
    ("passes", "attempts", "cut"), [(1, 1, True), (2, 2, True), (3, 3, True), (11, 5, True), (12, 6, False)]
)
def test_an_update_samples_what_fits_the_budget(passes, attempts, cut):
    evidence = sampled(replace(FIRST, budget=100 * (6 + 198 * passes)), tokens=100)
    assert (counts(evidence, "hours-0"), next_batch(evidence).cut_by_budget) == ([attempts], cut)


def test_an_update_records_tokens_that_no_attempt_owns():
    call = Call("m", Tokens(input=60))
    evidence = sampled(
        run_plan(suite(hours=1), "update", baseline=None), other_calls=(call,), judge_calls={"hours-0": (call,)}
    )
    assert decide(evidence).new_baseline.cases["hours-0"] == CaseBaseline(
        "hours", "digest", 1, 1, tokens=10, judge_tokens=60, answers=None
    )


@given(st.integers(0, 1000), st.integers(0, 30))
def test_an_update_takes_at_most_12_passes_and_its_own_replay_passes(seed, flaky):
    rng, cases = random.Random(seed), suite(hours=30)
    script = {name: "".join(rng.choices("ppf", k=25)) for name in failing("hours", flaky)}
    update = sampled(run_plan(cases, "update", baseline=None), script)
    assert len(update.attempts) <= 12 * 30
    gate = sampled(run_plan(cases, baseline=decide(update).new_baseline), script)
    assert set(gate.attempts) <= set(update.attempts)
    assert decide(gate).merge


def test_measuring_again_keeps_the_samples_that_the_old_baseline_plans():
    evidence = sampled(replace(NOISY, kind="update"))
    assert counts(evidence, "hours-187") == [5 + 20]
    assert decide(evidence).new_baseline.cases["hours-187"].per_round == 1


OLD = replace(baseline(CASES, changed={name: {"passes": 0} for name in failing("hours", 2)}), commit="old")


def updated(script, cases=CASES, policy=POLICY, accept=""):
    selected = cases_to_measure(OLD, cases, policy)
    plan = run_plan(cases, "update", policy, baseline=OLD, selected=selected, accept=accept, commit="new")
    return decide(sampled(plan, script))


@pytest.mark.parametrize(
    ("script", "status", "score"),
    [
        ({}, 0, 100),
        ({"hours-8": "f", "hours-9": "f"}, 0, 99),
        (failing("hours", 4), 0, None),
        (failing("hours", 5), 1, None),
        (failing("tone", 2), 1, None),
    ],
)
def test_the_bar_only_rises(script, status, score):
    verdict = updated(script)
    assert (verdict.exit_status, verdict.new_baseline and verdict.new_baseline.score) == (status, score)
    assert not verdict.merge


def test_a_reason_records_a_lower_score_with_what_it_waived():
    new = updated(failing("hours", 5), accept="shorter").new_baseline
    assert (new.score, new.commit) == (97.5, "new")
    assert new.accepted == (Acceptance("shorter", TODAY, ("overall score 99.00 -> 97.50", "stored replies")),)


def test_no_reason_excuses_a_critical_failure_an_error_or_a_floor():
    assert updated({"allergy-0": "f"}, accept="please").name == "regressed"
    assert updated({"hours-0": "e"}, accept="please").name == "incomplete"
    floored = run_plan(CASES, "update", replace(POLICY, category={"tone": CategoryLimits(95)}), accept="please")
    assert decide(sampled(floored, failing("tone", 1))).name == "regressed"


def test_after_an_edit_only_the_touched_cases_are_measured():
    cases = CASES | suite(new=1) | {"tone-0": replace(CASES["tone-0"], digest="other")}
    del cases["tone-1"]
    assert cases_to_measure(OLD, cases, POLICY) == ("tone-0", "new-0")
    assert cases_to_measure(OLD, CASES, replace(POLICY, repeat=4)) == ()
    assert [reason.message for reason in updated({}, cases).reasons] == [
        "edited 1 case: tone-0",
        "removed 1 case: tone-1",
    ]
    new = updated(failing("hours", 50) | {"tone-0": "f"}, cases, accept="tidy").new_baseline
    assert (new.cases["hours-40"], new.cases["tone-0"].passes, new.commit) == (OLD.cases["hours-40"], 0, "old")
    assert new.cases.keys() == cases.keys()


def test_adding_a_case_lifting_a_quarantine_and_tightening_need_no_reason():
    assert updated({"new-0": "f"}, CASES | suite(new=1)).new_baseline.cases["new-0"].passes == 0
    assert updated({}, policy=replace(POLICY, repeat=4)).new_baseline.policy.repeat == 4
    assert updated({}, policy=replace(POLICY, repeat=2)).name == "policy-loosened"
    old = replace(baseline(CASES, changed={"allergy-0": {"quarantine": TODAY}}), accepted=(Acceptance("q", TODAY, ()),))
    plan = run_plan(CASES, "update", baseline=old, selected=cases_to_measure(old, CASES, POLICY))
    new = decide(sampled(plan)).new_baseline
    assert (plan.selected, new.cases["allergy-0"].quarantine, new.accepted) == (("allergy-0",), None, old.accepted)


def test_an_update_does_not_pass_where_the_next_gate_run_would_block():
    assert updated(failing("hours", 2) | failing("tone", 3, "fpppp")).name == "regressed"


def test_an_app_that_never_replies_gets_no_baseline():
    crashed = sampled(run_plan(suite(hours=2), "update", baseline=None), failing("hours", 2))
    assert [reason.rule for reason in decide(crashed).reasons] == ["no-reply"]
    wrong = replace(crashed, attempts=tuple(replace(attempt, reply="no") for attempt in crashed.attempts))
    assert decide(wrong).new_baseline.score == 0


@pytest.mark.parametrize(
    "evidence",
    [
        sampled(run_plan(CASES)),
        sampled(run_plan(CASES, "focused")),
        sampled(NOISY, {"tone-0": "e"}),
        sampled(NOISY, failing("hours", 30)),
        sampled(NOISY, AS_BEFORE),
    ],
)
def test_sampling_that_ends_by_itself_was_not_cut_short(evidence):
    assert ended_by_itself(evidence)


def test_the_judges_share_of_the_budget_is_kept_from_further_rounds():
    cases = CASES | {"tone-0": replace(CASES["tone-0"], judged=True)}
    plan = run_plan(cases, baseline=baseline(cases, tokens=100, changed=FLAKY), budget=20_700 + 20_100 + 99)
    assert counts(sampled(plan, AS_BEFORE | failing("hours", 3), tokens=100), "hours-9") == [1]


def test_a_steady_category_at_its_limit_gets_no_further_round():
    plan = replace(NOISY, policy=replace(POLICY, category={"tone": CategoryLimits(max_drop=0)}))
    assert counts(sampled(plan, AS_BEFORE), "tone-0") == [1]


def test_noise_is_seen_on_either_side():
    assert decide(sampled(NOISY)).overall.standard_error > 0
    hunt = run_plan(suite(hours=1), "focused", baseline=None, hunt=True, repeat=4)
    assert decide(sampled(hunt, {"hours-0": "pf"})).overall.standard_error == pytest.approx(25)


def test_noise_at_the_limit_is_no_regression_when_sampling_broke_off():
    verdict = decide(sampled(NOISY, AS_BEFORE | failing("hours", 3) | {"tone-0": "-"}))
    assert verdict.name == "incomplete"
    assert "(+/-" in decide(sampled(NOISY, AS_BEFORE | failing("hours", 3))).reasons[0].message


def test_an_update_records_a_quarantine_and_keeps_the_models_that_it_did_not_measure():
    cases = CASES | {"allergy-0": replace(CASES["allergy-0"], critical=False, quarantine=TODAY)}
    old = baseline(CASES, tokens=100)
    plan = run_plan(cases, "update", baseline=old, selected=cases_to_measure(old, cases, POLICY), accept="vague")
    new = decide(sampled(plan, tokens=7)).new_baseline
    assert (new.cases["allergy-0"].quarantine, new.models) == (TODAY, MODELS)
    assert new.accepted[0].waived == ("quarantined 1 case: allergy-0", "stored replies")


def test_a_first_update_adds_every_case_and_waives_none():
    verdict = decide(sampled(run_plan(suite(hours=2), "update", baseline=None, accept="first")))
    assert [change.describe(limit=1) for change in verdict.changes] == ["added 2 cases: hours-0 and 1 more"]
    assert verdict.new_baseline.accepted[0].waived == ("stored replies",)


def test_the_12_passes_are_shared_out_among_the_flaky_cases():
    evidence = sampled(run_plan(suite(hours=2), "update", baseline=None), failing("hours", 2, "pf"))
    assert counts(evidence, "hours-0", "hours-1") == [10, 10]


def test_only_a_broken_limit_against_a_steady_baseline_stops_an_update_after_one_round():
    def attempts(plan, lost):
        evidence = sampled(replace(plan, kind="update"), AS_BEFORE | failing("hours", lost))
        assert ended_by_itself(evidence)
        return counts(evidence, "tone-0")[0]

    steady = run_plan(CASES)
    assert [
        attempts(steady, 3),
        attempts(steady, 2),
        attempts(replace(steady, accept="meant"), 3),
        attempts(NOISY, 9),
    ] == [1, 10, 10, 10]
