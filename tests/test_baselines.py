"""The baseline file, the base ref and the run history, through real runs."""

import datetime
import shutil

import pytest
from support.project import REPOSITORY, rows

CHECKS = """
LIMIT = 9

def short(reply, _):
    return len(reply.text) < LIMIT

def logged(check):
    return lambda *given: check(*given)

@logged
def decorated(reply, _):
    return "walnut" not in reply.text

class Rules:
    def method(self, reply, _):
        return self.helper(reply.text)

    def helper(self, text):
        return "almond" not in text

def pytest_evalgate_checks():
    banned = {"pecan", "cashew"}
    def local(text):
        return text not in banned
    checks = {"short": short, "used": lambda reply, _: bool(reply.text), "unused": lambda reply, _: 1 > 0}
    return checks | {"decorated": decorated, "method": Rules().method, "closure": lambda reply, _: local(reply.text)}
"""


def test_wording_may_vary_but_outcomes_may_not(project):
    project.shop()
    project.script({"allergy-0": ["ok", "OK then", "that is ok"]})
    assert project.gate().ending == ("pass", 0)
    project.script({"allergy-0": ["ok, surely", "surely not", "ok"]})
    run = project.gate()
    assert run.ending == ("flaky", 1)
    assert "reply surely not passed ok, surely" in run.words
    assert "allergy-0 | 8/9 | 3 | within a run" in project.run("pytest-evalgate", "flakes").words


def test_adding_a_case_changes_one_line_and_the_totals(project):
    cases = project.shop()
    before = project.read("evals/baseline.json").splitlines()
    project.cases(cases + rows("cakes", 1))
    project.gate().refuses("suite-changed", "added 1 case: cakes-0")
    run = project.record()
    assert (set(run.asked), "added 1 case: cakes-0" in run.out) == ({"cakes-0"}, True)
    changed = set(project.read("evals/baseline.json").splitlines()) - set(before)
    assert sorted(line.split('"')[1] for line in changed) == ["cakes-0", "suite_hash"]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text.replace('"passes": 1', '"passes": 0', 1), "edited by hand"),
        (lambda text: text.replace('"attempts": 1', '"attempts": 0'), "edited by hand"),
        (lambda text: f"<<<<<<< ours\n{text}=======\n", "merge conflict"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "newer pytest-evalgate"),
        (lambda text: "[1]", "not a pytest-evalgate baseline"),
    ],
)
def test_a_baseline_that_cannot_be_read_blocks_and_is_not_overwritten(project, damage, said):
    project.cases(rows("hours", 2))
    project.record()
    project.write("evals/baseline.json", damaged := damage(project.read("evals/baseline.json")))
    run = project.gate()
    run.refuses(said)
    assert run.ending == ("baseline-missing", 1)
    project.update().refuses(said)
    assert project.read("evals/baseline.json") == damaged


def test_a_baseline_resaved_on_windows_is_the_same(project):
    project.shop()
    project.write("evals/baseline.json", "\ufeff" + project.read("evals/baseline.json").replace("\n", "\r\n"))
    assert project.gate().ending == ("pass", 0)


def test_a_refused_first_update_prints_the_quarantine_to_paste(project):
    project.settings(critical=["allergy"])
    project.cases(rows("allergy", 2))
    project.script({"allergy-0": "no"})
    run = project.update()
    assert (run.ending, (project.root / "evals/baseline.json").exists()) == (("regressed", 1), False)
    (fields,) = (line for line in run.out.splitlines() if '"quarantine"' in line)
    project.write("evals/cases.jsonl", project.read("evals/cases.jsonl").replace("}", f",{fields}}}", 1))
    project.record()
    run = project.gate()
    assert run.ending == ("pass", 0)
    for report in (run.out, *(project.read(f".evalgate/{name}") for name in ("eval_summary.md", "report.html"))):
        assert "WHY (14 days left)" in report


def test_an_expired_quarantine_is_critical_again(project):
    yesterday = datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(1)
    project.settings(critical=["allergy"], max_overall_drop=100)
    project.cases(rows("allergy", 2, quarantine={"reason": "vague", "until": str(yesterday)}))
    project.record()
    project.script({"allergy-0": "no"})
    assert project.gate().ending == ("regressed", 1)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("    return len(reply.text) <", '    """Doc."""\n    return len( reply.text )  \\\n <', "pass"),
        ("1 > 0", "2 > 0", "pass"),
        ("walnut", "wall", "suite-changed"),
        ("almond", "all", "suite-changed"),
        ("pecan", "pea", "suite-changed"),
        ("< LIMIT", "<= LIMIT", "suite-changed"),
        ("LIMIT = 9", "LIMIT = 99", "suite-changed"),
        ("bool(reply.text)", "True", "suite-changed"),
    ],
)
def test_the_source_of_own_checks_is_part_of_the_suite(project, old, new, verdict):
    project.write("conftest.py", CHECKS)
    project.cases([{"input": "q", "checks": dict.fromkeys(["short", "used", "decorated", "method", "closure"])}])
    project.record()
    project.write("conftest.py", CHECKS.replace(old, new))
    assert project.gate().data["verdict"] == verdict


def test_an_unknown_check_is_refused_with_its_line(project):
    project.write("conftest.py", CHECKS)
    project.cases([{"input": "q", "checks": {"shrot": None}}])
    project.update().refuses("cases.jsonl:1: unknown check 'shrot'. Did you mean 'short'?")


def test_a_pull_request_is_held_to_its_base(project):
    cases = project.shop()
    project.commit()
    assert "HEAD^1, can't be read" in project.gate(GITHUB_EVENT_NAME="pull_request").words
    project.cases(cases[:-1])
    project.settings(baseline="evals/moved.json")
    project.record()
    project.commit()
    assert project.gate().ending == ("pass", 0)
    assert project.gate(GITHUB_EVENT_NAME="pull_request").ending == ("policy-loosened", 1)
    project.record("--evalgate-accept=menu-96 is off the menu")
    assert project.gate("--evalgate-base=HEAD^1").ending == ("pass", 0)
    assert "- removed 1 case: menu-96\n- reason given: menu-96 is off the menu" in project.read(
        ".evalgate/eval_summary.md"
    )


def test_a_base_with_no_baseline_is_a_first_adoption(project):
    project.commit()
    project.shop()
    run = project.gate("--evalgate-base=HEAD")
    assert (run.ending, "first adoption" in run.words) == (("pass", 0), True)


def test_a_red_commit_is_remembered_until_something_changes(project):
    project.shop()
    project.commit()
    project.script({"allergy-0": "!"})
    assert project.gate().ending == ("incomplete", 75)
    project.script({"allergy-0": "no"})
    assert project.gate("--evalgate-fresh").status == 1
    project.script()
    assert project.gate().ending == ("pass", 0)
    project.script({"allergy-0": "no"})
    assert project.gate().ending == ("regressed", 1)
    project.script()
    project.commit()  # the same tree
    assert project.gate().ending == project.run("pytest-evalgate", "verdict").ending == ("flaky", 1)
    assert "on one commit" in project.run("pytest-evalgate", "flakes").out
    assert project.gate("--evalgate-fresh").ending == ("pass", 0)
    project.write("bot.py", project.read("bot.py") + "# mended\n")
    assert project.gate().ending == ("pass", 0)


def test_a_better_run_says_how_to_lock_it_in(project):
    project.script({"hours-0": "no"})
    project.shop()
    assert "Lock it in" not in project.gate().out
    project.script()
    assert "Lock it in: pytest --evalgate-update" in project.gate().words
    assert "### Newly fixed\n\n- hours-0: ok" in project.read(".evalgate/eval_summary.md")


def test_files_in_format_1_open_whole(project):
    """Stored by the first release. Never regenerate them: a new format adds a folder."""
    shutil.copytree(REPOSITORY / "tests/formats/1", project.root, dirs_exist_ok=True)
    (project.root / "stored").rename(project.root / ".evalgate")
    project.run(
        "python",
        "-c",
        "import sqlite3; sqlite3.connect('.evalgate/store.sqlite').executescript(open('store.sql').read())",
    )
    stored = project.run("pytest-evalgate", "verdict")
    assert (stored.ending, stored.data["overall"]["baseline"], stored.usage) == (("flaky", 1), 100, (5, 0, 500))
    assert "allergy-0" in project.run("pytest-evalgate", "flakes").out
    assert "attempts: 4 tokens: 500" in project.pytest("--evalgate-plan").words
    assert "would stop" not in project.pytest("--evalgate-plan").words


def test_killing_a_run_does_not_make_its_critical_miss_go_away(project):
    project.shop()
    project.write(
        "bot.py",
        project.read("bot.py").replace(
            "    return reply", "    return reply if reply != 'die' else os.kill(os.getpid(), 9)"
        ),
    )
    project.commit()
    project.script({"allergy-0": "no", "hours-0": "die"})
    assert project.gate("--evalgate-concurrency=1").data == {}
    project.script()
    assert project.gate().ending == ("flaky", 1)


def test_an_update_shows_the_misses_that_it_records_and_a_floor_that_they_break(project):
    project.settings(category={"hours": {"min_score": 90}})
    project.cases(rows("hours", 1))
    project.record()
    project.cases(rows("hours", 2))
    project.script({"hours-1": "We are shut"})
    words = project.record().words
    assert "reply We are shut" in words
    assert "hours is recorded at 50.0. The gate blocks until it reaches 90." in words
