"""Which attempts a noisy suite gets, and what an update records."""

import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from math import sqrt

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.values import MODELS, POLICY, TODAY, baseline, failing, run_plan, sampled, suite

from pytest_evalgate.gate import update
from pytest_evalgate.gate.attempt import Call, Tokens
from pytest_evalgate.gate.baseline import CaseBaseline, Cost, Waiver
from pytest_evalgate.gate.policy import CategoryLimits
from pytest_evalgate.gate.sampling import Batch, next_batch
from pytest_evalgate.gate.verdict import decide

CASES = suite(allergy=2, hours=188, tone=10)
HALF = {"attempts": 10, "passes": 5, "per_round": 3}
FLAKY = {"hours-187": HALF}
NOISY = run_plan(CASES, baseline=baseline(CASES, changed=FLAKY))
ONE_CALL = {"answers": 1, "always_asked": ("m",), "cost": Cost(100, None, 0, 0)}
AS_BEFORE = {"hours-187": "pf"}
FIRST = run_plan(CASES, "update", baseline=None)


def ended_by_itself(evidence):
    batch = next_batch(evidence)
    return not batch.jobs and not batch.cut_by_budget


def counts(evidence, *names):
    made = Counter(attempt.case for attempt in evidence.attempts)
    return [made[name] for name in names]


@pytest.mark.parametrize(
    ("script", "rounds", "name"),
    [
        ({}, 1, "pass"),
        (failing("hours", 1), 1, "pass"),
        (failing("hours", 2), 4, "pass"),
        (failing("hours", 3), 3, "regressed"),
        (failing("hours", 3, "fppppppp"), 2, "pass"),
        (failing("hours", 3, "ffpfffff"), 6, "regressed"),
        (failing("hours", 12), 1, "regressed"),
        (failing("hours", 3) | {"allergy-0": "pfp"}, 1, "flaky"),
        (failing("hours", 3) | {"tone-0": "e"}, 1, "incomplete"),
    ],
)
def test_further_rounds_are_taken_only_near_a_limit_and_for_every_case(script, rounds, name):
    evidence = sampled(NOISY, AS_BEFORE | script)
    assert counts(evidence, "allergy-0", "hours-0", "hours-99", "hours-187") == [3, rounds, rounds, 3 * rounds]
    assert decide(evidence).name == name


def test_a_category_near_its_limit_is_sampled_alone():
    assert counts(sampled(NOISY, AS_BEFORE | {"tone-0": "f"}), "tone-9", "hours-0") == [5, 1]


def test_a_small_steady_suite_tells_a_chance_failure_from_a_lasting_one():
    plan = run_plan(suite(hours=50))
    assert decide(sampled(plan, {"hours-0": "fppppppp"})).name == "pass"
    lasting = sampled(plan, {"hours-0": "f"})
    assert (decide(lasting).name, counts(lasting, "hours-9")) == ("regressed", [8])


@given(st.integers(1, 400), st.integers(0, 6))
def test_on_a_steady_suite_the_default_blocks_any_lasting_drop_of_more_than_a_point(cases, broken):
    broken = min(broken, cases)
    verdict = decide(sampled(run_plan(suite(hours=cases)), failing("hours", broken)))
    assert verdict.merge == (100 * broken <= cases)


def test_the_rounds_follow_the_baselines_samples():
    cases = suite(hours=50)
    more = replace(POLICY, samples=7)
    assert counts(sampled(run_plan(cases, policy=more), {"hours-0": "f"}), "hours-9") == [12]
    assert counts(sampled(run_plan(cases, policy=more, baseline=baseline(cases)), {"hours-0": "f"}), "hours-9") == [8]


def noisy_plan(policy=POLICY, kind="gate"):
    """20 of 100 cases pass half the time."""
    cases = suite(hours=80, tone=20)
    return run_plan(
        cases, kind, policy, baseline=baseline(cases, policy, changed=dict.fromkeys(failing("tone", 20), HALF))
    )


def test_default_limits_widen_to_the_baselines_noise_and_written_ones_do_not():
    def limits(policy, script):
        verdict = decide(sampled(noisy_plan(policy), failing("tone", 20, "pf") | script))
        return [float(group.limit) for group in (verdict.overall, *verdict.categories)]

    widened = [2.75 * sqrt(5.125 / 5), 10, 5 * 4 * sqrt(5.125 / 5)]  # an attempt fell by a half at most
    assert limits(POLICY, {}) == pytest.approx(widened)
    for wobbling in (1, 40):  # a steady case can fall all the way, but more of them widen nothing
        assert limits(POLICY, failing("hours", wobbling, "fp"))[0] == pytest.approx(2.75 * sqrt(5.5 / 5))
    assert limits(replace(POLICY, max_overall_drop=1, max_category_drop=0.5), {}) == [1, 0.5, 0.5]


def test_a_rewording_that_moves_other_cases_both_ways_widens_a_categorys_limit():
    cases = suite(hours=90, tone=10)
    broken_before = {f"hours-{n}": {"passes": 0} for n in range(80, 90)}
    plan = run_plan(cases, baseline=baseline(cases, changed=broken_before))
    assert decide(sampled(plan, failing("tone", 3))).name == "regressed"
    verdict = decide(sampled(plan, failing("tone", 3) | failing("hours", 7)))
    assert (verdict.name, float(verdict.categories[1].limit)) == ("pass", pytest.approx(30 * sqrt(2 * 7 * 10 / 90)))


def test_the_margin_follows_the_flaky_cases():
    rate = (2 + 5) / 13
    variance = rate * (1 - rate) * (1 / 3 + 1 / 10) + 0.5 * 0.5**2 * (1 + 1 / 5)
    assert decide(sampled(NOISY, AS_BEFORE)).overall.margin == pytest.approx(1.96 * 0.5 * sqrt(variance))


@pytest.mark.parametrize(("budget", "rounds"), [(20_600 + 19_999, 1), (20_600 + 20_000, 2)])
def test_a_drop_that_the_budget_left_unproven_is_over_budget(budget, rounds):
    plan = run_plan(CASES, baseline=baseline(CASES, tokens=100, changed=FLAKY), budget=budget)
    evidence = sampled(plan, AS_BEFORE | failing("hours", 3), tokens=100)
    assert (counts(evidence, "hours-9"), next_batch(evidence)) == ([rounds], Batch(cut_by_budget=True))
    assert decide(evidence).name == "over-budget"
    assert decide(sampled(plan, AS_BEFORE | failing("hours", 2), tokens=100)).name == "pass"
    assert decide(sampled(plan, AS_BEFORE | failing("hours", 20), tokens=100)).name == "regressed"


def test_shards_take_every_round_against_a_flaky_baseline_and_one_against_a_steady_one():
    assert counts(sampled(noisy_plan(kind="shard")), "hours-0", "tone-0") == [8, 24]
    assert counts(sampled(run_plan(CASES, "shard"), failing("hours", 3)), "hours-0") == [1]


def test_an_update_takes_its_samples_of_every_case():
    evidence = sampled(FIRST, {"hours-0": "ppppfppppp", "hours-1": "f", "hours-2": "pppppf"}, tokens=100)
    assert counts(evidence, "allergy-0", "hours-0", "hours-1", "hours-2") == [3, 5, 5, 5]
    assert ended_by_itself(evidence)
    verdict = decide(evidence)
    new = verdict.new_baseline
    assert new.cases["allergy-0"] == CaseBaseline("allergy", "digest", 3, 3, 100, **ONE_CALL)
    assert new.cases["hours-0"] == CaseBaseline("hours", "digest", 5, 4, 100, per_round=3, **ONE_CALL)
    assert new.cases["hours-1"] == CaseBaseline("hours", "digest", 5, 0, 100, **ONE_CALL)
    assert new.models == {"m": replace(MODELS["m"], calls=len(evidence.attempts))}
    assert new.score == verdict.overall.score == Fraction(994, 10)


def test_a_critical_failure_or_a_late_error_refuses_the_update():
    refused = sampled(FIRST, {"allergy-0": "pfp"})
    assert (counts(refused, "hours-0"), decide(refused).new_baseline) == ([1], None)
    assert decide(sampled(FIRST, {"hours-0": "ppppe"})).name == "incomplete"


@pytest.mark.parametrize(("passes", "attempts", "cut"), [(1, 1, True), (3, 3, True), (5, 5, False), (12, 5, False)])
def test_an_update_samples_what_fits_the_budget(passes, attempts, cut):
    evidence = sampled(replace(FIRST, budget=100 * (6 + 198 * passes)), tokens=100)
    assert (counts(evidence, "hours-0"), next_batch(evidence).cut_by_budget) == ([attempts], cut)


def test_an_update_records_tokens_that_no_attempt_owns():
    call = Call("m", Tokens(input=60))
    evidence = sampled(
        run_plan(suite(hours=1), "update", baseline=None), other_calls=(call,), judge_calls={"hours-0": (call,)}
    )
    assert decide(evidence).new_baseline.cases["hours-0"] == CaseBaseline(
        "hours", "digest", 5, 5, tokens=12, judge_tokens=60, answers=None, cost=Cost(12, None, 0, 0)
    )


@given(st.integers(0, 1000), st.integers(0, 30))
def test_a_gate_run_that_replays_its_own_update_passes(seed, flaky):
    rng, cases = random.Random(seed), suite(hours=30)
    script = {name: "".join(rng.choices("ppf", k=10)) for name in failing("hours", flaky)}
    update = sampled(run_plan(cases, "update", baseline=None), script)
    gate = sampled(run_plan(cases, baseline=decide(update).new_baseline), script)
    assert decide(gate).merge


OLD = replace(baseline(CASES, changed={name: {"passes": 0} for name in failing("hours", 2)}), commit="old")


def updated(script, cases=CASES, policy=POLICY, accept=""):
    selected = cases_to_measure(OLD, cases, policy, accept)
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
        (failing("tone", 1), 0, Fraction(199, 2)),
    ],
)
def test_the_bar_only_rises(script, status, score):
    verdict = updated(script)
    assert (verdict.exit_status, verdict.new_baseline and verdict.new_baseline.score) == (status, score)
    assert not verdict.merge


def test_a_reason_records_a_lower_score_with_what_it_waived():
    new = updated(failing("hours", 5), accept="shorter").new_baseline
    assert (new.score, new.commit) == (97.5, "new")
    assert new.accepted == (
        Waiver("score", "shorter", TODAY, subject="overall", before=99, after=97.5, size=200),
        Waiver("score", "shorter", TODAY, subject="hours", before=98.94, after=97.34, size=188),
        Waiver("cache", "shorter", TODAY),
    )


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
    new = updated(failing("hours", 50) | {"tone-0": "f"}, cases, accept="tidy tone-0").new_baseline
    assert (new.cases["hours-40"], new.cases["tone-0"].passes, new.commit) == (OLD.cases["hours-40"], 0, "old")
    assert new.cases.keys() == cases.keys()


def test_adding_a_case_lifting_a_quarantine_and_tightening_need_no_reason():
    assert updated({"new-0": "f"}, CASES | suite(new=1)).new_baseline.cases["new-0"].passes == 0
    assert updated({}, policy=replace(POLICY, repeat=4)).new_baseline.policy.repeat == 4
    assert updated({}, policy=replace(POLICY, repeat=2)).name == "policy-loosened"
    old = replace(
        baseline(CASES, changed={"allergy-0": {"quarantine": TODAY}}), accepted=(Waiver("cache", "q", TODAY),)
    )
    plan = run_plan(CASES, "update", baseline=old, selected=cases_to_measure(old, CASES, POLICY))
    new = decide(sampled(plan)).new_baseline
    assert (plan.selected, new.cases["allergy-0"].quarantine, new.accepted) == (("allergy-0",), None, old.accepted)


@pytest.mark.parametrize(("fixed", "replaced"), [(0, False), (2, False), (3, True)])
def test_a_noisy_baseline_is_replaced_only_by_a_gain_beyond_its_noise(fixed, replaced):
    verdict = decide(sampled(noisy_plan(kind="update"), failing("tone", 20, "pf") | failing("tone", fixed, "p")))
    assert (verdict.exit_status, verdict.new_baseline is not None) == (0, replaced)
    assert bool(verdict.kept_scores) != replaced


def test_an_update_that_keeps_the_pass_rates_still_records_another_cost():
    plan = noisy_plan(kind="update")
    new = decide(sampled(plan, failing("tone", 20, "pf") | {"tone-0": "p"}, tokens=70)).new_baseline
    assert (new.score, new.cases["tone-0"].passes, new.cases["tone-0"].tokens) == (plan.baseline.score, 5, 70)


def test_raising_samples_measures_everything_but_lowers_nothing():
    more = replace(POLICY, samples=6)
    new = updated(failing("hours", 2), policy=more).new_baseline
    assert (new.policy.samples, new.cases["tone-0"].attempts) == (6, 6)
    assert updated(failing("hours", 3), policy=more).new_baseline is None
    with_a_new_case = updated(failing("hours", 3), CASES | suite(new=1), more).new_baseline
    assert (with_a_new_case.policy.samples, with_a_new_case.cases.keys() - OLD.cases.keys()) == (5, {"new-0"})
    assert with_a_new_case.cases["hours-2"] == OLD.cases["hours-2"]
    assert updated(failing("hours", 9), CASES | suite(new=1), more).name == "regressed"


def test_a_reason_after_tightening_the_policy_is_about_the_app():
    new = updated(failing("hours", 9), policy=replace(POLICY, repeat=4), accept="shorter").new_baseline
    assert (new.score, new.policy.repeat) == (95.5, 4)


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
    plan = run_plan(cases, baseline=baseline(cases, tokens=100, changed=FLAKY), budget=20_600 + 20_000 + 99)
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
    assert [(waiver.kind, waiver.case) for waiver in new.accepted] == [("quarantined", "allergy-0")]


def test_a_first_update_adds_every_case_and_waives_none():
    verdict = decide(sampled(run_plan(suite(hours=2), "update", baseline=None, accept="first")))
    assert [change.describe() for change in verdict.changes] == ["added 2 cases: hours-0, hours-1"]
    assert [waiver.kind for waiver in verdict.new_baseline.accepted] == ["cache"]


def cases_to_measure(old, cases, policy, accept=""):
    return update.cases_to_measure(run_plan(cases, "update", policy, baseline=old, accept=accept))


def test_a_baseline_of_doubled_samples_counts_as_six_in_the_noise():
    plan = noisy_plan()
    doubled = replace(plan, baseline=replace(plan.baseline, has_doubled_samples=True))
    assert decide(sampled(doubled, failing("tone", 20, "pf"))).overall.limit == pytest.approx(2.75 * sqrt(5.125 / 6))
