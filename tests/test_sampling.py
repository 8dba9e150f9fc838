"""Which attempts a noisy suite gets, and what an update records."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.values import MODELS, POLICY, TODAY, baseline, header, missing, sampled, suite

from pytest_evalgate.gate.baseline import Acceptance, Line, Tokens
from pytest_evalgate.gate.evidence import Call
from pytest_evalgate.gate.policy import CategoryLimits
from pytest_evalgate.gate.ratchet import to_measure
from pytest_evalgate.gate.sampling import further_jobs
from pytest_evalgate.gate.scores import settled_noise
from pytest_evalgate.gate.verdict import decide

CASES = suite(allergy=2, hours=188, tone=10)
UNSTEADY = {"hours-187": {"attempts": 20, "passes": 10, "per_round": 4}}
NOISY = header(CASES, baseline=baseline(CASES, changed=UNSTEADY))
AS_BEFORE = {"hours-187": "pm"}
FIRST = header(CASES, "update", baseline=None)


def counts(evidence, *names):
    made = Counter(attempt.case for attempt in evidence.attempts)
    return [made[name] for name in names]


def test_a_steady_suite_costs_one_round_even_at_the_limit():
    assert len(sampled(header(CASES), missing("hours", 2)).attempts) == 204


@pytest.mark.parametrize(
    ("script", "rounds", "name"),
    [
        ({}, 1, "pass"),
        (missing("hours", 1), 1, "pass"),
        (missing("hours", 3), 5, "regressed"),
        (missing("hours", 3, "mpppp"), 3, "pass"),
        (missing("hours", 3, "mmmmp"), 5, "regressed"),
        (missing("hours", 12), 1, "regressed"),
        (missing("hours", 3) | {"allergy-0": "pmp"}, 1, "flaky"),
        (missing("hours", 3) | {"tone-0": "e"}, 1, "incomplete"),
    ],
)
def test_further_rounds_are_taken_only_near_a_limit_and_for_every_case(script, rounds, name):
    evidence = sampled(NOISY, AS_BEFORE | script)
    assert counts(evidence, "allergy-0", "hours-0", "hours-99", "hours-187") == [3, rounds, rounds, 4 * rounds]
    assert decide(evidence).name == name


def test_a_category_near_its_limit_is_sampled_alone():
    assert counts(sampled(NOISY, AS_BEFORE | {"tone-0": "m"}), "tone-9", "hours-0") == [5, 1]


def test_the_margin_follows_the_unsteady_cases():
    assert decide(sampled(NOISY, AS_BEFORE)).overall.margin == pytest.approx(
        1.96 * 0.5 * (0.25 * (1 / 4 + 1 / 20)) ** 0.5
    )
    assert settled_noise(NOISY.baseline) == pytest.approx(0.5 * (0.25 * 2 / 20) ** 0.5)
    assert decide(sampled(header(CASES), missing("hours", 1))).overall.margin == 0


@pytest.mark.parametrize(("budget", "rounds"), [(20_700 + 20_099, 1), (20_700 + 20_100, 2)])
def test_further_rounds_stop_at_the_budget(budget, rounds):
    head = header(CASES, baseline=baseline(CASES, tokens=100, changed=UNSTEADY), budget=budget)
    evidence = sampled(head, AS_BEFORE | missing("hours", 3), tokens=100)
    assert (counts(evidence, "hours-9"), further_jobs(evidence)) == ([rounds], ([], True))
    assert decide(evidence).name == "regressed"


def test_an_update_sets_its_pilot_aside():
    evidence = sampled(FIRST, {"hours-0": "p" * 20 + "mmmmp", "hours-1": "m"}, tokens=100)
    assert counts(evidence, "allergy-0", "hours-0", "hours-1") == [3, 25, 10]
    assert further_jobs(evidence) == ([], False)
    new = decide(evidence).new_baseline
    assert new.cases["allergy-0"] == Line("allergy", "digest", 3, 3, 100)
    assert new.cases["hours-0"] == Line("hours", "digest", 20, 20, 100, per_round=4)
    assert new.cases["hours-1"] == Line("hours", "digest", 5, 0, 100)
    assert new.models == {"m": replace(MODELS["m"], calls=len(evidence.attempts))}


def test_an_update_stops_early_when_nothing_flips_or_a_critical_case_misses():
    assert counts(sampled(FIRST), "hours-0") == [6]
    refused = sampled(FIRST, {"allergy-0": "pmp"})
    assert (counts(refused, "hours-0"), decide(refused).new_baseline) == ([1], None)


def test_an_error_in_the_pilot_refuses_the_update():
    assert decide(sampled(FIRST, {"hours-0": "pppppe"})).name == "incomplete"


@pytest.mark.parametrize(
    ("passes", "attempts", "cut"), [(1, 1, True), (2, 2, True), (3, 3, True), (11, 5, True), (12, 6, False)]
)
def test_an_update_samples_what_fits_the_budget(passes, attempts, cut):
    evidence = sampled(replace(FIRST, budget=100 * (6 + 198 * passes)), tokens=100)
    assert (counts(evidence, "hours-0"), further_jobs(evidence)[1]) == ([attempts], cut)


def test_an_update_records_tokens_that_no_attempt_owns():
    call = Call("m", Tokens(input=60))
    evidence = sampled(
        header(suite(hours=1), "update", baseline=None), other_calls=(call,), judge_calls={"hours-0": (call,)}
    )
    assert decide(evidence).new_baseline.cases["hours-0"] == Line("hours", "digest", 1, 1, tokens=10, judge_tokens=60)


@given(st.integers(0, 1000), st.integers(0, 30))
def test_an_update_takes_at_most_12_passes_and_its_own_replay_passes(seed, unsteady):
    rng, cases = random.Random(seed), suite(hours=30)
    script = {name: "".join(rng.choices("ppm", k=25)) for name in missing("hours", unsteady)}
    update = sampled(header(cases, "update", baseline=None), script)
    assert len(update.attempts) <= 12 * 30
    gate = sampled(header(cases, baseline=decide(update).new_baseline), script)
    assert set(gate.attempts) <= set(update.attempts)
    assert decide(gate).merge


def test_measuring_again_keeps_the_samples_that_the_old_baseline_plans():
    evidence = sampled(replace(NOISY, kind="update"))
    assert counts(evidence, "hours-187") == [5 + 20]
    assert decide(evidence).new_baseline.cases["hours-187"].per_round == 1


OLD = replace(baseline(CASES, changed={name: {"passes": 0} for name in missing("hours", 2)}), commit="old")


def updated(script, cases=CASES, policy=POLICY, accept=""):
    selected = to_measure(OLD, cases, policy)
    head = header(cases, "update", policy, baseline=OLD, selected=selected, accept=accept, commit="new")
    return decide(sampled(head, script))


@pytest.mark.parametrize(
    ("script", "status", "score"),
    [
        ({}, 0, 100),
        ({"hours-8": "m", "hours-9": "m"}, 0, 99),
        (missing("hours", 4), 0, None),
        (missing("hours", 5), 1, None),
        (missing("tone", 2), 1, None),
    ],
)
def test_the_bar_only_rises(script, status, score):
    verdict = updated(script)
    assert (verdict.exit_status, verdict.new_baseline and verdict.new_baseline.score) == (status, score)
    assert not verdict.merge


def test_a_reason_records_a_lower_score_with_what_it_waived():
    new = updated(missing("hours", 5), accept="shorter").new_baseline
    assert (new.score, new.commit) == (97.5, "new")
    assert new.accepted == (Acceptance("shorter", TODAY, ("overall score 99.00 -> 97.50", "stored replies")),)


def test_no_reason_excuses_a_critical_miss_an_error_or_a_floor():
    assert updated({"allergy-0": "m"}, accept="please").name == "regressed"
    assert updated({"hours-0": "e"}, accept="please").name == "incomplete"
    floored = header(CASES, "update", replace(POLICY, category={"tone": CategoryLimits(95)}), accept="please")
    assert decide(sampled(floored, missing("tone", 1))).name == "regressed"


def test_after_an_edit_only_the_touched_cases_are_measured():
    cases = CASES | suite(new=1) | {"tone-0": replace(CASES["tone-0"], digest="other")}
    del cases["tone-1"]
    assert to_measure(OLD, cases, POLICY) == ("tone-0", "new-0")
    assert to_measure(OLD, CASES, replace(POLICY, repeat=4)) == ()
    assert [reason.message for reason in updated({}, cases).reasons] == [
        "edited 1 case: tone-0",
        "removed 1 case: tone-1",
    ]
    new = updated(missing("hours", 50) | {"tone-0": "m"}, cases, accept="tidy").new_baseline
    assert (new.cases["hours-40"], new.cases["tone-0"].passes, new.commit) == (OLD.cases["hours-40"], 0, "old")
    assert new.cases.keys() == cases.keys()


def test_adding_a_case_lifting_a_quarantine_and_tightening_need_no_reason():
    assert updated({"new-0": "m"}, CASES | suite(new=1)).new_baseline.cases["new-0"].passes == 0
    assert updated({}, policy=replace(POLICY, repeat=4)).new_baseline.policy.repeat == 4
    assert updated({}, policy=replace(POLICY, repeat=2)).name == "policy-loosened"
    old = replace(baseline(CASES, changed={"allergy-0": {"quarantine": TODAY}}), accepted=(Acceptance("q", TODAY, ()),))
    head = header(CASES, "update", baseline=old, selected=to_measure(old, CASES, POLICY))
    new = decide(sampled(head)).new_baseline
    assert (head.selected, new.cases["allergy-0"].quarantine, new.accepted) == (("allergy-0",), None, old.accepted)


def test_an_update_does_not_pass_where_the_next_gate_run_would_block():
    assert updated(missing("hours", 2) | missing("tone", 3, "mpppp")).name == "regressed"


def test_an_app_that_never_replies_gets_no_baseline():
    crashed = sampled(header(suite(hours=2), "update", baseline=None), missing("hours", 2))
    assert [reason.rule for reason in decide(crashed).reasons] == ["no-reply"]
    wrong = replace(crashed, attempts=tuple(replace(attempt, reply="no") for attempt in crashed.attempts))
    assert decide(wrong).new_baseline.score == 0


@pytest.mark.parametrize(
    "evidence",
    [
        sampled(header(CASES)),
        sampled(header(CASES, "focused")),
        sampled(NOISY, {"tone-0": "e"}),
        sampled(NOISY, missing("hours", 30)),
        sampled(NOISY, AS_BEFORE),
    ],
)
def test_sampling_that_ends_by_itself_was_not_cut_short(evidence):
    assert further_jobs(evidence) == ([], False)


def test_the_judges_share_of_the_budget_is_kept_from_further_rounds():
    cases = CASES | {"tone-0": replace(CASES["tone-0"], judged=True)}
    head = header(cases, baseline=baseline(cases, tokens=100, changed=UNSTEADY), budget=20_700 + 20_100 + 99)
    assert counts(sampled(head, AS_BEFORE | missing("hours", 3), tokens=100), "hours-9") == [1]


def test_a_steady_category_at_its_limit_gets_no_further_round():
    head = replace(NOISY, policy=replace(POLICY, category={"tone": CategoryLimits(max_drop=0)}))
    assert counts(sampled(head, AS_BEFORE), "tone-0") == [1]


def test_noise_is_seen_on_either_side():
    assert decide(sampled(NOISY)).overall.noise > 0
    hunt = header(suite(hours=1), "focused", baseline=None, hunt=True, repeat=4)
    assert decide(sampled(hunt, {"hours-0": "pm"})).overall.noise == pytest.approx(25)


def test_noise_at_the_limit_is_no_regression_when_sampling_broke_off():
    verdict = decide(sampled(NOISY, AS_BEFORE | missing("hours", 3) | {"tone-0": "-"}))
    assert verdict.name == "incomplete"
    assert "(+/-" in decide(sampled(NOISY, AS_BEFORE | missing("hours", 3))).reasons[0].message


def test_an_update_records_a_quarantine_and_keeps_the_models_that_it_did_not_measure():
    cases = CASES | {"allergy-0": replace(CASES["allergy-0"], critical=False, quarantine=TODAY)}
    old = baseline(CASES, tokens=100)
    head = header(cases, "update", baseline=old, selected=to_measure(old, cases, POLICY), accept="vague")
    new = decide(sampled(head, tokens=7)).new_baseline
    assert (new.cases["allergy-0"].quarantine, new.models) == (TODAY, MODELS)
    assert new.accepted[0].waived == ("quarantined 1 case: allergy-0", "stored replies")


def test_a_first_update_adds_every_case_and_waives_none():
    verdict = decide(sampled(header(suite(hours=2), "update", baseline=None, accept="first")))
    assert [change.describe(most=1) for change in verdict.changes] == ["added 2 cases: hours-0 and 1 more"]
    assert verdict.new_baseline.accepted[0].waived == ("stored replies",)


def test_the_12_passes_are_shared_out_among_the_unsteady_cases():
    evidence = sampled(header(suite(hours=2), "update", baseline=None), missing("hours", 2, "pm"))
    assert counts(evidence, "hours-0", "hours-1") == [10, 10]


def test_only_a_broken_limit_against_a_steady_baseline_stops_an_update_after_one_round():
    def attempts(head, lost):
        evidence = sampled(replace(head, kind="update"), AS_BEFORE | missing("hours", lost))
        assert further_jobs(evidence) == ([], False)
        return counts(evidence, "tone-0")[0]

    steady = header(CASES)
    assert [
        attempts(steady, 3),
        attempts(steady, 2),
        attempts(replace(steady, accept="meant"), 3),
        attempts(NOISY, 9),
    ] == [1, 10, 10, 10]
