"""How a run starts, what it selects, and what pytest shows of it."""

from collections import Counter
from xml.etree import ElementTree

import pytest
from support.files import rows

WORKERS = pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["alone", "xdist"])
PASSING_TEST = "def test_rule():\n    assert 2 > 1\n"
FAILING_TEST = "def test_rule():\n    assert 2 < 1\n"
TARGET_FIXTURE = """
import bot, pytest

@pytest.fixture(scope="session")
def evalgate_target():
    return bot.answer
"""
VERDICT_HOOKS = """
import pytest

def note(text):
    with open("heard", "a") as file:
        file.write(text)

class Meddler:
    def pytest_evalgate_verdict(self, verdict):
        note(verdict["verdict"] + " ")
        verdict.update(verdict="pass", merge=True)
        pytest.exit("all fine", 0)

def pytest_configure(config):
    config.pluginmanager.register(Meddler(), "one")
    config.pluginmanager.register(Meddler(), "another")

@pytest.hookimpl(wrapper=True)
def pytest_evalgate_verdict():
    note("before ")
    result = yield
    note("after")
    return result
"""


@WORKERS
def test_a_gate_run_pays_once_and_junit_agrees_with_the_verdict(project, workers):
    project.shop()
    project.write("tests/test_rules.py", PASSING_TEST)
    project.script({"hours-0": "no"})
    run = project.gate("--junitxml=junit.xml", *workers)
    assert run.ending == ("pass", 0)
    assert Counter(Counter(run.asked).values()) == {3: 3, 1: 197}
    assert "201 passed, 1 tolerated" in run.out
    junit = ElementTree.fromstring(project.read("junit.xml"))[0].attrib
    assert (junit["tests"], junit["failures"], junit["skipped"]) == ("202", "0", "1")

    project.script(dict.fromkeys(["hours-0", "hours-1", "hours-2"], "no"))
    run = project.gate("--junitxml=junit.xml", *workers)
    assert run.ending == ("regressed", 1)
    assert "1 failed, 198 passed, 3 tolerated" in run.out
    assert "overall: down 1.50" in ElementTree.fromstring(project.read("junit.xml")).find(".//failure").text


@WORKERS
@pytest.mark.parametrize(
    "source", [FAILING_TEST, "import nowhere", "import pytest\ndef test_exit():\n    pytest.exit('', 0)"]
)
def test_no_case_runs_after_an_ordinary_test_fails(project, workers, source):
    project.cases(rows("hours", 2))
    project.record_quickly()
    project.write("zz/test_last.py", source)
    run = project.gate(*workers)
    assert (run.data["verdict"], run.asked) == ("incomplete", [])
    assert run.status != 0


@pytest.mark.parametrize("args", [("-m", "not hours", "--strict-markers"), ("-m", "filterwarnings")])
def test_a_broken_case_file_fails_only_a_marker_that_selects_cases(project, args):
    project.cases(rows("hours", 1) + rows("menu", 1, must_contains="misspelt"))
    project.write("tests/test_unit.py", "import pytest\n@pytest.mark.filterwarnings('default')\ndef test_rule(): pass")
    run = project.pytest(*args)
    assert (run.status, run.asked) == (0, []), run.out
    project.pytest("-m", "menu").refuses("must_contains")


@pytest.mark.parametrize("args", [(), (".",), ("tests",), ("-m", "not slow"), ("-k", "hours or rule")])
def test_plain_pytest_is_untouched_even_by_a_broken_case_file(project, args):
    project.cases(rows("hours", 1))
    project.write("evals/broken.jsonl", "{")
    project.write("pytest.ini", "[pytest]\nmarkers = slow")
    heavy = {"pydantic", "anthropic", "tabulate", "httpx2", "sqlite3"}
    project.write("tests/test_light.py", f"import sys\ndef test_rule():\n    assert not {heavy} & sys.modules.keys()")
    run = project.pytest(*args, PYTEST_ADDOPTS="--evalgate-budget=5")
    assert (run.status, run.asked) == (0, []), run.out
    assert not (project.root / ".evalgate").exists()


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["-m", "allergy"], {"allergy-0": 3}),
        (["-m", "order_status or smoke", "--strict-markers"], {"Order Status-0": 1, "hours-1": 1}),
        (["-m", "critical", "-n2"], {"allergy-0": 3}),
        (["evals/cases.jsonl::hours-0", "-n2"], {"hours-0": 1}),
        (["evals", "-k", "hours"], {"hours-0": 1, "hours-1": 1}),
        (["--evalgate-repeat=5"], {"allergy-0": 5}),
        (["--evalgate-repeat=2", "-k", "hours-1"], {"hours-1": 2}),
        (["--evalgate", "--deselect", "evals/cases.jsonl::hours"], {"allergy-0": 3, "Order Status-0": 1}),
    ],
)
def test_a_focused_run_makes_exactly_the_selected_attempts(project, args, expected):
    project.settings(critical=["allergy"])
    project.cases(
        [*rows("allergy", 1), *rows("hours", 1), rows("hours", 2, tags=["smoke"])[1], *rows("Order Status", 1)]
    )
    run = project.pytest(*args)
    assert (run.ending, Counter(run.asked)) == (("partial", 0), expected)
    assert "no merge verdict" in run.words


def test_part_of_the_suite_is_no_gate_in_ci(project):
    project.shop()
    assert project.gate("-m", "allergy", CI="1").ending == ("partial", 1)
    assert project.pytest("-m", "allergy", CI="1").ending == ("partial", 0)
    assert project.gate("-m", "not slow", CI="1").ending == ("pass", 0)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--evalgate", "-m", "nothing"], "no eval case is selected"),
        (["--evalgate-repeat=2"], "no case is critical"),
        (["--evalgate-repeat=1001"], "from 1 to 1,000"),
        (["--evalgate-update", "-k", "hours-0"], "needs the whole suite"),
        (["--evalgate-shard=1/2", "-k", "hours-0"], "needs the whole suite"),
        (["--evalgate-shard=3/2"], "I/N"),
        (["--evalgate-update", "--evalgate-shard=1/2"], "don't go together"),
        (["--evalgate", "--evalgate-accept=why"], "takes a reason and an update"),
        (["--evalgate-update", "--evalgate-accept= "], "takes a reason and an update"),
        (["--evalgate", "--evalgate-budget=lots"], "token_budget"),
        (["--evalgate", "--evalgate-base=nowhere"], "no commit 'nowhere'"),
        (["--evalgate-update", "--evalgate-accept=REASON"], "replace REASON"),
        (["-m", "hours or huors"], "Did you mean 'hours'?"),
        (["--evalgate-fresh"], "starts no eval"),
    ],
)
def test_a_command_that_makes_no_sense_is_refused(project, args, said):
    project.cases(rows("hours", 2))
    project.pytest(*args).refuses(said)


def test_no_earlier_verdict_stays_behind(project):
    project.shop()
    assert project.gate().ending == ("pass", 0)
    assert project.gate("--no-such-option").ending == (None, 4)
    assert project.run("pytest-evalgate", "verdict").status == 75
    assert project.gate().ending == ("pass", 0)
    project.settings(repeat="many")
    assert project.pytest("evals").ending == (None, 4)


def test_collect_only_lists_cases_and_calls_nothing(project):
    project.cases(rows("hours", 2))
    run = project.gate("--collect-only", "-q")
    assert (run.status, run.asked) == (0, [])
    assert "evals/cases.jsonl::hours-1" in run.out


def test_x_stops_at_a_critical_failure_but_not_at_a_tolerated_one(project):
    project.shop()
    project.script({"hours-0": "no"})
    assert project.gate("-x").ending == ("pass", 0)
    project.script({"allergy-1": "no"})
    run = project.gate("-x", "--evalgate-concurrency=1")
    assert (run.ending, len(run.asked)) == (("regressed", 1), 4)


def test_lf_includes_tolerated_failures(project):
    project.shop()
    project.script({"menu-5": "no"})
    assert project.gate().status == 0
    run = project.gate("--lf")
    assert (run.ending, run.asked) == (("partial", 1), ["menu-5"])


def test_the_project_is_found_from_the_arguments(project):
    project.write("bot.py", "def answer(text):\n    return 'ok'")
    project.cases(rows("hours", 2))
    project.write("../pyproject.toml", "[tool.pytest.ini_options]")
    project.write("pyproject.toml", '[tool.evalgate]\ntarget = "bot:answer"')
    above = {"cwd": project.root.parent}
    assert "pytest app --evalgate-update" in project.gate("app", **above).out
    project.record("app", **above)
    assert project.gate("app", **above).ending == ("pass", 0)
    assert project.gate(cwd=project.root / "evals").ending == ("pass", 0)
    project.gate(**above).refuses("no [tool.evalgate] table")


def test_odd_file_and_folder_names(project):
    project.settings(cases=["tests/.evals/**/*.jsonl"])
    project.write(
        "pyproject.toml", project.read("pyproject.toml").replace("options]", 'options]\ntestpaths = ["tests"]')
    )
    project.cases(rows("hours", 1), "tests/.evals/caf\u00e9 [old]/a b.JSONL")
    project.cases(rows("menu", 1), "tests/.evals/new (1).jsonl")
    project.record()
    assert project.gate().ending == ("pass", 0)
    assert project.gate("-n2").ending == ("pass", 0)


def test_each_verdict_hook_and_wrapper_hears_the_verdict_once_and_none_can_change_it(project):
    project.shop()
    project.script({"allergy-0": "no"})
    project.write("conftest.py", VERDICT_HOOKS)
    run = project.gate("-n2")
    assert (run.ending, project.read("heard")) == (("regressed", 1), "before regressed regressed after")
    assert "hook raised" in run.out


@pytest.mark.parametrize(
    ("plugin", "args"),
    [
        ("pytest_rerunfailures", ["--reruns=3"]),
        ("pytest_timeout", ["--timeout=60"]),
        ("pytest_randomly", []),
        ("pytest_cov.plugin", ["--cov=bot"]),
        ("pytest_asyncio.plugin", ["--asyncio-mode=auto"]),
    ],
)
def test_it_lives_beside_other_plugins(project, plugin, args):
    pytest.importorskip(plugin)
    project.shop()
    project.settings(target=None)
    project.write("conftest.py", TARGET_FIXTURE)
    project.write("tests/test_rules.py", PASSING_TEST)
    assert project.gate("-p", plugin, *args).ending == ("pass", 0)
    project.script({"allergy-0": ["no"] + ["ok"] * 20})
    run = project.gate("-p", plugin, *args)
    assert (run.ending, len(run.asked)) == (("flaky", 1), 206)


def test_the_plan_is_printed_and_nothing_is_called(project):
    project.shop()
    run = project.pytest("--evalgate-plan")
    assert (run.status, run.asked) == (0, [])
    assert "cases: 200 attempts: 206" in run.words


def test_options_reach_the_run(project):
    cases = project.shop()
    project.settings(estimated_tokens=1)
    assert project.gate("--evalgate-budget=205").ending == ("over-budget", 1)
    project.commit()
    project.cases(cases[:-1])
    project.record("--evalgate-accept=menu-96 is off the menu", "--evalgate-fresh")
    assert project.gate("--evalgate-base=HEAD").data["yardstick"][-1] == "reason given: menu-96 is off the menu"


def test_custom_checks_come_from_the_hook(project):
    conftest = """
def pytest_evalgate_checks():
    return {"short": lambda reply, limit: len(reply.text) < limit}
"""
    project.write("conftest.py", conftest)
    project.cases([{"id": str(limit), "input": "q", "checks": {"short": limit}} for limit in (2, 3)])
    assert project.pytest("evals").statuses == {"2": "failed", "3": "passed"}
    project.cases([{"input": "q", "checks": {"shrot": None}}])
    project.update().refuses("cases.jsonl:1: unknown check 'shrot'. Did you mean 'short'?")


def test_the_warning_that_our_chardet_causes_in_an_old_requests_fails_no_project(project):
    warning = "urllib3 (2.8.1) or chardet (7.8.0)/charset_normalizer (3.5.3) doesn't match a supported version!"
    warn = f"import warnings\nwarnings.warn({warning!r})\n"
    project.write("conftest.py", warn)
    project.write("test_it.py", warn + PASSING_TEST)
    assert project.pytest("-o", "filterwarnings=error").status == 0
