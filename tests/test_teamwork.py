"""Many branches, one baseline: merges, renames, replaced cases, and bases that moved or can't be read."""

import pytest
from support.files import rows

FAQ = rows("faq", 20)
BASELINE = "evals/baseline.json"


@pytest.fixture
def team(app):
    app.cases(FAQ)
    app.record()
    app.commit()
    app.git("branch", "base")
    return app


def edited(cases, *positions):
    return [case | {"input": "reworded"} if n in positions else case for n, case in enumerate(cases)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (edited(FAQ, 3), edited(FAQ, 6)),
        (edited(FAQ, 8), FAQ + rows("zone", 1)),
        (FAQ[:3] + FAQ[4:], FAQ[:6] + FAQ[7:]),
    ],
)
def test_branches_with_their_own_reasons_merge_and_pass(team, ours, theirs):
    for branch, cases in (("theirs", theirs), ("ours", ours)):
        team.git("checkout", "-qb", branch, "base")
        team.cases(cases)
        team.record(accept=branch)
        team.commit()
    team.git("merge", "-q", "theirs", "-m", "merge")
    assert [team.gate(base=base).ending for base in ("base", "theirs")] == [("pass", 0)] * 2


def test_an_update_and_the_summary_give_the_score_and_the_hash(team):
    team.cases(FAQ + rows("zone", 1))
    assert "The baseline's score is 100.00, and its suite hash is" in team.record().words
    team.gate()
    assert "suite hash" in team.read(".evalgate/eval_summary.md")


def test_a_hand_edit_is_caught_against_the_base(team):
    team.write(BASELINE, team.read(BASELINE).replace('"passes": ', '"passes": 0, "was": ', 1))
    team.gate(base="base").refuses("policy-loosened", "overall score 100.00 -> 95.00")


def test_a_renamed_case_keeps_its_record_and_its_reasons(team):
    team.cases(edited(FAQ, 0))
    team.record(accept="reword it")
    team.commit()
    team.cases([case | {"id": f"q{19 - n}", "category": "help"} for n, case in enumerate(edited(FAQ, 0))])
    team.gate().refuses("suite-changed", "id or category")
    assert team.record().asked == []
    assert "reword it" in next(line for line in team.read(BASELINE).splitlines() if '"q19"' in line)
    assert team.gate(base="HEAD").ending == ("pass", 0)


def test_ids_that_shift_are_renames_and_no_case_is_lost_among_them(team):
    team.cases([case | {"id": f"faq-{n + 1}"} for n, case in enumerate(FAQ)])
    assert team.record().asked == []
    team.cases([FAQ[0] | {"id": "faq-2"}, *[case | {"id": f"faq-{n + 3}"} for n, case in enumerate(FAQ[2:])]])
    team.update().refuses("suite-changed")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"critical": ["faq"]}, "no longer critical"),
        ({"category": {"faq": {"min_score": 50}}}, "looser limit"),
        ({"category": {"faq": {"max_drop": 0}}}, "looser limit"),
    ],
)
def test_leaving_a_stricter_category_takes_a_reason_but_no_call(team, settings, said):
    team.settings(**settings)
    team.record()
    team.commit()
    team.cases([FAQ[0] | {"category": "help"}, *FAQ[1:]])
    team.update().refuses(said, "faq-0")
    assert team.record(accept="it is minor").asked == []
    assert team.gate(base="HEAD").ending == ("pass", 0)


def test_a_critical_category_can_be_renamed_with_its_setting(team):
    team.settings(critical=["faq"])
    team.record()
    team.commit()
    team.settings(critical=["help"])
    team.cases([case | {"category": "help"} for case in FAQ])
    assert team.record().asked == []
    assert team.gate(base="HEAD").ending == ("pass", 0)


@pytest.mark.parametrize("category", ["faq", "help"])
def test_cases_that_replace_better_ones_need_their_category_named(team, category):
    team.cases([{"id": f"new-{n}", "category": category, "input": f"new-{n}", "must_contain": "ok"} for n in range(20)])
    team.script({f"new-{n}": "no" for n in range(8)})
    run = team.update(accept="fresh questions")
    assert (run.ending, f"--evalgate-accept='REASON; category:{category}'" in run.out) == (("regressed", 1), True)
    team.record(accept="fresh questions, of which " + ", ".join(f"new-{n}" for n in range(7)) + " are hard")
    assert team.gate(base="base").ending == ("pass", 0)


def test_a_base_that_cannot_be_read_takes_a_reason_that_covers_no_later_fault(team):
    good = team.read(BASELINE)
    for damage in ("{", "{{"):
        team.write(BASELINE, damage)
        team.commit()
        team.write(BASELINE, good)
        team.gate(base="HEAD").refuses("policy-loosened", "bad JSON")
        team.record(accept="mend it", base="HEAD")
        assert team.gate(base="HEAD").ending == ("pass", 0)
        good = team.read(BASELINE)


def test_a_project_that_moved_is_held_to_its_old_baseline_under_a_hooks_variables(team, monkeypatch):
    (team.root / "backend").mkdir()
    team.git("mv", "pyproject.toml", "evals", "backend")
    monkeypatch.setenv("GIT_DIR", str(team.root / ".git"))
    team.root /= "backend"
    assert team.gate(base="base").ending == ("pass", 0)
    (team.root / BASELINE).unlink()
    team.script({"faq-0": "no"})
    team.record()
    team.gate(base="base").refuses("policy-loosened", "100.00 -> 95.00")


def test_the_same_reason_can_be_given_again(team):
    for text in ("one", "two", "one"):
        team.cases([FAQ[0] | {"input": text}, *FAQ[1:]])
        team.record(accept="reword it")
        assert team.gate(base="HEAD").ending == ("pass", 0)
        team.commit()


def test_undoing_a_gain_that_was_never_recorded_is_warned_of(team):
    worse = {f"faq-{n}": "no" for n in range(8)}
    team.script(worse)
    team.record(accept="a smaller model")
    team.commit()
    team.script()
    team.gate()
    team.write("prompt.md", "undone")
    team.commit()
    team.script(worse)
    run = team.gate()
    assert (run.status, "scored 100.00, and this run 60.00" in run.words) == (0, True)


def test_a_case_that_was_flaky_is_not_newly_failing_and_a_focused_run_says_failed(team):
    team.script({"faq-0": ["ok", "ok", "no"]})
    team.record(accept="it wobbles")
    team.script({"faq-0": "no"})
    assert team.gate().statuses["faq-0"] == "tolerated"
    assert "partial: 1 case failed" in team.focused().words


def test_one_reason_covers_a_case_that_was_edited_and_then_renamed(team):
    first, *others = edited(FAQ, 0)
    team.cases([first, *others])
    team.record(accept="reword it")
    team.cases([first | {"id": "new"}, *others])
    team.record()
    assert team.gate(base="base").ending == ("pass", 0)
