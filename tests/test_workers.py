"""`concurrency = 1` with `-n`: the cases run on xdist's workers."""

import pytest
from support.files import rows
from support.project import HTTP_BOT
from support.provider import Says

pytestmark = pytest.mark.slow

# Each attempt waits until both workers have made one.
TOGETHER = """
import os, pathlib, threading, time

def answer(text):
    assert threading.current_thread() is threading.main_thread()
    open("asked.log", "a").write(f"{os.getpid()}\\n")
    while len(set(pathlib.Path("asked.log").read_text().split())) < 2:
        time.sleep(0.01)
    print("printed by", text)
    return "no" if text == "allergy-1" else "ok"
"""


@pytest.fixture
def shop(project):
    project.settings(concurrency=1)
    project.shop()
    project.write("tests/test_rules.py", "def test_rule():\n    assert 2 > 1")
    return project


@pytest.mark.parametrize("scheduler", ["load", "loadfile", "worksteal"])
def test_attempts_are_spread_and_judged_once(shop, scheduler):
    shop.write("bot.py", TOGETHER)
    run = shop.gate("-n2", f"--dist={scheduler}")
    assert (run.ending, len(run.asked), len(set(run.asked))) == (("regressed", 1), 206, 2)
    assert "printed by allergy-1" in run.out


@pytest.mark.parametrize("body", ["assert 2 < 1", "import os; os._exit(1)"])
def test_no_case_runs_after_a_test_fails_or_crashes_its_worker(shop, body):
    shop.write("tests/test_more.py", f"def test_more():\n    {body}")
    run = shop.gate("-n2")
    assert (run.ending, run.asked) == (("incomplete", 1), [])


@pytest.mark.parametrize("trouble", ["os._exit(0)", "os.kill(os.getpid(), 9)", "time.sleep(900)"])
def test_a_crashed_or_hung_worker_is_no_pass(shop, trouble):
    shop.settings(timeout=1)
    shop.write(
        "bot.py", f"import os, time\ndef answer(text):\n    if text == 'menu-5':\n        {trouble}\n    return 'ok'"
    )
    assert shop.gate("-n2").ending == ("incomplete", 75)


def test_refusals_still_come_before_any_call(shop):
    shop.gate("-n2", "--evalgate-target=bot:nothing").refuses("can't be loaded")
    shop.gate("-n2", "-m", "nothing").refuses("no eval case is selected")
    shop.cases(rows("allergy", 1))
    shop.gate("-n2").refuses("suite-changed")


def test_workers_store_and_replay(project, provider):
    project.calls(provider)
    project.settings(concurrency=1)
    project.cases(rows("hours", 4))
    assert project.record("-n2").usage == (24, 0, 2400)
    assert project.gate().usage == project.gate("-n2").usage == (0, 4, 0)


@pytest.fixture
def metered(project, provider):
    """40 attempts of 100 tokens, with a baseline and an empty cache."""
    project.calls(provider)
    project.settings(concurrency=1)
    project.cases(rows("hours", 40))
    app = project.in_process()
    app.answer = provider.ask
    app.record(fresh=True, overrides={"concurrency": 8})
    provider.questions.clear()
    return project


def test_workers_hold_real_spend_when_the_estimate_was_wrong(metered, provider):
    provider.respond = lambda question, request: Says(tokens=900)
    run = metered.gate("--evalgate-budget=10000", "-n2")
    assert run.ending == ("over-budget", 1)
    assert run.usage[2] == 900 * len(provider.questions) == 9900


def test_workers_share_one_budget_within_an_attempt(metered, provider):
    looping = """
def answer(text):
    for _ in range(1 if text == "hours-0" else 99):
        reply = ask(text)
    return reply
"""
    metered.write("bot.py", HTTP_BOT + looping)
    run = metered.gate("--evalgate-budget=5000", "-n2")
    assert (run.ending, len(provider.questions)) == (("over-budget", 1), 50)
