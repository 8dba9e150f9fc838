"""The baseline file, the base ref and the run history."""

import datetime

import pytest
from support.files import rows


def test_wording_may_vary_but_outcomes_may_not(app):
    app.shop()
    app.script({"allergy-0": ["ok", "OK then", "that is ok"]})
    assert app.gate().ending == ("pass", 0)
    app.script({"allergy-0": ["ok, surely", "surely not", "ok"]})
    run = app.gate()
    assert run.ending == ("flaky", 1)
    assert "passed ok, surely failed surely not" in run.words
    assert "allergy-0 | 8/9 | 3 | within a run" in app.cli("flakes").words


def test_adding_a_case_changes_one_line(app):
    cases = app.shop()
    before = app.read("evals/baseline.json").splitlines()
    app.cases(cases + rows("cakes", 1))
    app.gate().refuses("suite-changed", "added 1 case: cakes-0")
    run = app.record()
    assert (set(run.asked), "added 1 case: cakes-0" in run.out) == ({"cakes-0"}, True)
    changed = set(app.read("evals/baseline.json").splitlines()) - set(before)
    assert sorted(line.split('"')[1] for line in changed) == ["cakes-0"]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text.replace('"attempts": 6', '"attempts": 0'), "edited by hand"),
        (lambda text: f"<<<<<<< ours\n{text}=======\n", "merge conflict"),
        (lambda text: text.replace('"format": 3', '"format": 99'), "newer pytest-evalgate"),
        (lambda text: "[1]", "not a pytest-evalgate baseline"),
    ],
)
def test_a_baseline_that_cannot_be_read_blocks_and_is_not_overwritten(app, damage, said):
    app.cases(rows("hours", 2))
    app.record()
    app.write("evals/baseline.json", damaged := damage(app.read("evals/baseline.json")))
    run = app.gate()
    run.refuses(said)
    assert run.ending == ("baseline-missing", 1)
    app.update().refuses(said)
    assert app.read("evals/baseline.json") == damaged


def test_a_baseline_resaved_on_windows_is_the_same(app):
    app.shop()
    app.write("evals/baseline.json", "\ufeff" + app.read("evals/baseline.json").replace("\n", "\r\n"))
    assert app.gate().ending == ("pass", 0)


def test_a_refused_first_update_prints_the_quarantine_to_paste(app):
    app.settings(critical=["allergy"])
    app.cases(rows("allergy", 2))
    app.script({"allergy-0": "no"})
    run = app.update()
    assert (run.ending, (app.root / "evals/baseline.json").exists()) == (("regressed", 1), False)
    (fields,) = (line for line in run.out.splitlines() if '"quarantine"' in line)
    app.write("evals/cases.jsonl", app.read("evals/cases.jsonl").replace("}", f",{fields}}}", 1))
    app.record()
    run = app.gate()
    assert run.ending == ("pass", 0)
    for report in (run.out, *(app.read(f".evalgate/{name}") for name in ("eval_summary.md", "report.html"))):
        assert "WHY (14 days left)" in report


def test_an_expired_quarantine_is_critical_again(app):
    yesterday = datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(1)
    app.settings(critical=["allergy"], max_overall_drop=100)
    app.cases(rows("allergy", 2, quarantine={"reason": "vague", "until": str(yesterday)}))
    app.record()
    app.script({"allergy-0": "no"})
    assert app.gate().ending == ("regressed", 1)


def test_a_base_with_no_baseline_is_a_first_adoption(app):
    app.settings()
    app.commit()
    app.shop()
    run = app.gate(base="HEAD")
    assert (run.ending, "first adoption" in run.words) == (("pass", 0), True)


def test_a_failed_commit_is_remembered_until_something_changes(app):
    app.shop()
    app.commit()
    app.script({"allergy-0": "!"})
    assert app.gate().ending == ("incomplete", 75)
    app.script({"allergy-0": "no"})
    assert app.gate(fresh=True).status == 1
    app.script()
    assert app.gate().ending == ("pass", 0)
    app.script({"allergy-0": "no"})
    assert app.gate().ending == ("regressed", 1)
    app.script()
    app.commit()  # the same tree
    assert app.gate().ending == app.cli("verdict").ending == ("flaky", 1)
    assert "on one commit" in app.cli("flakes").out
    assert app.gate(fresh=True).ending == ("pass", 0)
    app.settings(timeout=100)
    assert app.gate().ending == ("pass", 0)


def test_a_better_run_says_how_to_lock_it_in(app):
    broken = {f"hours-{n}": "no" for n in range(5)}
    app.script(broken)
    app.shop()
    app.script(broken | {"hours-0": "ok"})
    assert "Lock it in" not in app.gate().out
    app.script()
    assert "Lock it in: pytest --evalgate-update" in app.gate().words
    assert "### Newly fixed\n\n- hours-0: ok" in app.read(".evalgate/eval_summary.md")


def test_an_update_shows_the_failures_that_it_records_and_a_floor_that_they_break(app):
    app.settings(category={"hours": {"min_score": 90}})
    app.cases(rows("hours", 1))
    app.record()
    app.cases(rows("hours", 2))
    app.script({"hours-1": "We are shut"})
    words = app.record().words
    assert "reply We are shut" in words
    assert "hours is recorded at 50.0. The gate blocks until it reaches 90." in words
