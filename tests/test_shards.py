import shutil
from collections import Counter
from dataclasses import replace

import pytest
from support.values import POLICY, baseline, failing, run_plan, sampled, suite

from pytest_evalgate.gate.attempt import Call, Tokens
from pytest_evalgate.gate.plan import EarlierFailure, own_budget
from pytest_evalgate.gate.sampling import merge, share
from pytest_evalgate.gate.verdict import decide

CASES = suite(allergy=4, hours=196)
MERGE = run_plan(CASES, "merge", commit="abc", state="clean")


def shard(index, total=2, script=None, **changes):
    plan = replace(MERGE, kind="shard", shard=(index, total), selected=share(CASES, (index, total)))
    return sampled(replace(plan, **changes), script)


def merged(*shards):
    return decide(merge(MERGE, {f"file{n}": evidence for n, evidence in enumerate(shards)}))


def test_shares_are_even_and_cover_the_suite_once():
    shares = [share(CASES, (index, 4)) for index in (1, 2, 3, 4)]
    assert Counter(name for names in shares for name in names) == Counter(list(CASES))
    assert {(len(names), sum(CASES[name].critical for name in names)) for names in shares} == {(50, 1)}


def test_shards_share_the_budget_as_they_share_the_estimate():
    costly = baseline(CASES, tokens=100, changed={"hours-0": {"tokens": 20_900}})
    plans = [replace(shard(index).plan, budget=80_000) for index in (1, 2)]
    assert [own_budget(plan) for plan in plans] == [40_000, 40_000]
    assert [own_budget(replace(plan, baseline=costly)) for plan in plans] == [60_000, 20_000]
    assert decide(sampled(replace(plans[1], baseline=costly, budget=41_599), tokens=1)).name == "over-budget"


def test_a_shard_blocks_only_on_what_it_alone_has_lost():
    assert decide(shard(1, script=failing("hours", 3))).name == "partial"
    assert decide(shard(1, script=failing("hours", 20))).name == "regressed"
    assert merged(*(shard(index, script=failing("hours", 3)) for index in (1, 2))).name == "regressed"
    assert merged(shard(2), shard(1)).name == "pass"


@pytest.mark.parametrize(
    ("others", "said"),
    [
        ([], "shard 2/2 is missing"),
        ([shard(2), shard(2)], "shard 2/2 is there more than once"),
        ([shard(2, 3)], "the shards disagree on how many there are"),
        ([shard(2, commit="other")], "file1 is from another commit"),
        ([shard(2, state="edited")], "file1 is from another version of the tracked files"),
        ([shard(2, cases=CASES | suite(new=1))], "file1 is from another suite"),
        ([shard(2, baseline=None)], "file1 is from another baseline"),
        ([shard(2, policy=replace(POLICY, max_overall_drop=0))], "file1 is from another policy"),
        ([shard(2, target="other")], "file1 is from another target"),
        ([shard(2), shard(2, kind="focused")], "file2 is not from a shard"),
        ([replace(shard(2), summary=None)], "file1 is from a shard that never finished"),
    ],
)
def test_a_missing_doubled_or_foreign_shard_blocks(others, said):
    verdict = merged(shard(1), *others)
    assert (verdict.name, verdict.reasons[0].message) == ("incomplete", said)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"budget_spent": True}, "over-budget"),
        ({"tests_failed": 1}, "incomplete"),
        ({"stopped": ("why",)}, "incomplete"),
    ],
)
def test_what_stopped_a_shard_stops_the_merge(changes, name):
    second = shard(2)
    assert merged(shard(1), replace(second, summary=replace(second.summary, **changes))).name == name


def test_a_shards_memory_reaches_the_merge_and_no_shard_is_no_pass():
    assert merged(shard(1), shard(2, earlier=(EarlierFailure("regressed"),))).name == "flaky"
    assert merged().reasons[0].message == "no shard's evidence was found"


def test_a_matrix_from_the_command_line(project):
    project.shop()
    project.script({"menu-3": "no"})
    asked = []
    for index in (1, 2):
        run = project.gate(f"--evalgate-shard={index}/2")
        assert run.ending == ("partial", 0)
        asked += run.asked
        shutil.move(project.root / ".evalgate", project.root / f"shards/{index}")
    run = project.gate("--evalgate-merge=shards")
    assert (run.ending, run.asked, len(asked)) == (("pass", 0), [], 206)
    assert run.statuses["menu-3"] == "newly failing"
    assert project.run("pytest-evalgate", "verdict").ending == ("pass", 0)
    project.write("shards/2/evidence.jsonl", "torn")
    project.gate("--evalgate-merge=shards").refuses("evidence.jsonl:1")
    assert project.gate("--evalgate-merge=nowhere").ending == ("incomplete", 75)


def test_a_shard_that_saw_no_call_is_not_vouched_for_by_another():
    plan = replace(MERGE, baseline=baseline(CASES, tokens=100))
    seeing, blind = (sampled(replace(shard(n).plan, baseline=plan.baseline), tokens=t) for n, t in ((1, 100), (2, 0)))
    assert decide(merge(plan, {"one": seeing, "two": blind})).name == "incomplete"


def test_the_merge_keeps_what_each_shard_spent_and_noted():
    call = Call("m", Tokens(input=1))
    parts = [
        replace(part, summary=replace(part.summary, other_calls=(call,), judge_calls={name: (call,)}, notes=("same",)))
        for name, part in (("hours-0", shard(1)), ("hours-1", shard(2)))
    ]
    summary = merge(MERGE, dict(zip("ab", parts, strict=True))).summary
    assert (len(summary.other_calls), list(summary.judge_calls), summary.notes) == (
        2,
        ["hours-0", "hours-1"],
        ("same",),
    )


def test_shards_of_different_splits_are_never_added_up():
    assert merge(MERGE, {"a": shard(1), "b": shard(1, 3)}).attempts == ()
    assert merged(shard(2)).reasons[0].message == "shard 1/2 is missing"


def test_a_share_ignores_the_order_of_the_files_and_deals_critical_cases_first():
    cases = dict(reversed(suite(about=1, allergy=1).items()))
    assert share(cases, (1, 2)) == share(dict(reversed(cases.items())), (1, 2)) == ("allergy-0",)


def test_only_a_shard_divides_the_budget():
    assert (own_budget(replace(MERGE, budget=7)), own_budget(shard(1).plan)) == (7, None)
    assert own_budget(replace(shard(1).plan, budget=7)) == 3


def test_a_shard_does_not_block_on_a_category_whose_limit_the_other_shards_may_widen():
    cases = suite(hours=90, tone=10)
    recorded = baseline(cases, changed={f"hours-{n}": {"passes": 0} for n in range(80, 90)})
    plan = run_plan(cases, "shard", baseline=recorded, shard=(1, 2), selected=tuple(failing("tone", 10)))
    assert decide(sampled(plan, failing("tone", 3))).name == "partial"
