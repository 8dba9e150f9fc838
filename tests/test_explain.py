"""Blame and coverage in real pytest runs."""

import json
import re
import shlex
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing

import pytest
from support.project import HTTP_BOT

from pytest_evalgate.explain.app_process import AppProcess, Command, Patience, Request
from pytest_evalgate.explain.scratch import Original, ScratchCopy
from pytest_evalgate.runner.context import RunOptions

pytestmark = pytest.mark.slow

PROMPT = "Hampers need 48 hours of notice.\nDelivery is never free.\nWe open at 9.\n"
TIDIED = "We open at 9 sharp.\nDelivery is never free.\nHampers need some notice.\n"
READS_AT_IMPORT = """
import pathlib
PROMPT = pathlib.Path(__file__).with_name("prompt.md").read_text()
def answer(text):
    pathlib.Path("notes.txt").write_text(PROMPT)
    return PROMPT
"""
FIXTURE = """
import pytest
import bot

def pytest_addoption(parser):
    parser.addoption("--tone")

@pytest.fixture(scope="session")
def evalgate_target(request):
    assert request.config.getoption("--tone") == "warm"
    return bot.answer
"""
ASKS_A_MODEL = HTTP_BOT + "answer = lambda text: ask(text, system=open('prompt.md').read())"
GAPS = [(2, "negation"), (3, "deletion"), (3, "number")]


@pytest.fixture
def shop(project):
    project.write("bot.py", READS_AT_IMPORT)
    project.write("prompt.md", PROMPT)
    project.settings(critical=["cancel"])
    project.cases(
        [
            {"id": "hamper", "category": "cancel", "input": "Cancel a hamper?", "must_contain": "48 hours"},
            {"id": "delivery", "input": "And delivery?", "must_contain": "free"},
        ]
    )
    return project


def record(shop, answer=lambda text: PROMPT):
    """Commit a baseline that was made in this process. `answer` stands in for bot.py; None uses `target`."""
    app = shop.in_process()
    app.answer = answer
    app.record()
    shop.commit()


def blamed(run):
    return [(edit["file"], edit["line"], edit["cases"]) for edit in run.data["blame"]]


def gaps(shop):
    edits = json.loads(shop.read(".evalgate/coverage.json"))["edits"]
    return [(edit["line"], edit["edit"]) for edit in edits if edit["result"] != "protected"]


def stored_runs(shop):
    with closing(sqlite3.connect(shop.root / ".evalgate/store.sqlite")) as connection:
        return connection.execute("SELECT count(*) FROM runs").fetchone()[0]


def test_the_cause_comes_first_in_every_report_and_outlives_a_second_verdict(shop):
    record(shop)
    shop.write("prompt.md", TIDIED.replace("some notice", "some `notice` <b>"))
    suggested = shop.gate().out.split("To find the edit that broke them:\n")[1].splitlines()[0]
    (shop.root / ".evalgate/store.sqlite").unlink()

    run = shop.run(*shlex.split(suggested), GITHUB_ACTIONS="true")
    assert (run.ending, blamed(run), stored_runs(shop)) == (("regressed", 1), [("prompt.md", 3, ["hamper"])], 1)
    assert run.out.split("= evalgate =")[1].splitlines()[1].startswith("Cause: prompt.md:3 (")
    assert "Reverting it fixes hamper: 5/5 attempts pass with the revert, and 0/5 without." in run.out
    assert re.search("before .*Hampers need 48 hours", run.out)  # with no history to take it from
    assert "::error file=prompt.md,line=3," in run.out
    assert "48 hours" not in shop.read("notes.txt")

    assert blamed(shop.run("pytest-evalgate", "verdict")) == blamed(run)
    assert shop.read(".evalgate/eval_summary.md").splitlines()[2].startswith("**Cause: prompt.md:3")
    assert "Cause: prompt.md:3" in shop.read(".evalgate/report.html")


def test_in_a_clean_tree_blame_starts_from_the_baseline_and_follows_a_renamed_prompt(shop):
    record(shop)
    shop.git("mv", "prompt.md", "rules.md")
    shop.write("rules.md", PROMPT.replace("48", "24"))
    shop.write("bot.py", READS_AT_IMPORT.replace("prompt.md", "rules.md"))
    shop.commit()
    assert blamed(shop.gate("--evalgate-blame", "-n2")) == [("rules.md", 1, ["hamper"])]


def test_both_work_with_a_fixture_whose_conftest_imports_the_app(shop):
    shop.write("conftest.py", FIXTURE)
    shop.settings(target=None)
    shop.record("--tone=warm")
    shop.commit()
    shop.write("prompt.md", TIDIED)
    run = shop.pytest("app", "--evalgate", "--evalgate-blame", "--tone=warm", cwd=shop.root.parent)
    assert blamed(run) == [("prompt.md", 3, ["hamper"])]
    shop.write("prompt.md", "Hampers need 48 hours. All is free. Hi.")
    assert shop.pytest("--evalgate-coverage", "--tone=warm").status == 0
    assert gaps(shop) == [(1, "deletion")]


def test_blame_varies_the_model_targets_prompt(shop, provider):
    shop.calls(provider)
    shop.settings(target={"model": "claude-haiku-5-5", "system_file": "prompt.md"})
    record(shop, answer=None)
    shop.write("prompt.md", TIDIED)
    assert blamed(shop.gate("--evalgate-blame")) == [("prompt.md", 3, ["hamper"])]


def test_the_settings_and_the_checks_stay_as_they_are_now(shop):
    checks = "def pytest_evalgate_checks():\n    return {'long': lambda reply, size: len(reply.text) > %s}\n"
    shop.write("conftest.py", checks % "0")
    shop.write("bot.py", "import os\nanswer = lambda text: 'Hi' + os.environ.get('PADDING', '')")
    shop.cases([{"id": "hamper", "category": "cancel", "input": "?", "checks": {"long": 60}}])
    shop.record()
    shop.commit()
    shop.write("conftest.py", checks % "size")
    shop.settings(timeout=50)
    shop.record("--evalgate-accept=a real check", PADDING="." * 60)
    run = shop.gate("--evalgate-blame")
    assert (blamed(run), run.data["unexplained"]) == ([], {"outside this change": ["hamper"]})


def test_both_say_why_where_their_edits_cannot_reach_the_app(shop):
    shop.write("bot.py", f"answer = lambda text: open({str(shop.root / 'prompt.md')!r}).read()")
    record(shop)
    shop.pytest("--evalgate-coverage").refuses("can't edit prompt.md", "reads the original")
    shop.pytest("--evalgate-coverage", "--evalgate-target=http://127.0.0.1:9/").refuses("the target is a URL")
    shop.write("prompt.md", TIDIED)
    run = shop.gate("--evalgate-blame")
    assert (run.ending, run.data["unexplained"]) == (("regressed", 1), {"not proven": ["hamper"]})
    assert "can't edit prompt.md" in run.words


def test_coverage_refuses_a_file_that_a_subprocess_reads_from_the_original(shop):
    command = ["cat", str(shop.root / "prompt.md")]
    shop.write("bot.py", f"import subprocess\nanswer = lambda text: subprocess.check_output({command}, text=True)")
    shop.pytest("--evalgate-coverage=prompt.md").refuses("No case fails with prompt.md emptied")


def test_coverage_refuses_a_prompt_in_code_that_loads_but_is_not_used(shop):
    shop.write("prompts.py", f"PROMPT = {PROMPT!r}")
    shop.write("bot.py", "from prompts import PROMPT\nanswer = lambda text: '48 hours, free'")
    shop.pytest("--evalgate-coverage=prompts.py").refuses("No case fails with prompts.py emptied")


def test_coverage_masks_a_secret_that_only_the_app_loads(shop):
    shop.write("bot.py", READS_AT_IMPORT + "import os\nos.environ['CRM_KEY'] = 'loaded9by8the7app'")
    shop.write("prompt.md", f"{PROMPT}The key is loaded9by8the7app.")
    out = shop.pytest("--evalgate-coverage").out
    assert "The key is [masked]" in out
    assert "by8the" not in out + shop.read(".evalgate/coverage.json") + shop.read(".evalgate/report.html")


def test_a_job_that_is_cancelled_during_blame_keeps_its_verdict_and_leaves_no_copy(shop, tmp_path):
    cancel = (
        "import os, time\nif 'evalgate-' in __file__:\n    os.kill(int(os.environ['GATE']), 15)\n    time.sleep(60)"
    )
    shop.write("bot.py", READS_AT_IMPORT + cancel)
    record(shop)
    shop.write("prompt.md", TIDIED)
    (tmp_path / "temp").mkdir()
    run = shop.run("sh", "-c", "GATE=$$ exec pytest --evalgate --evalgate-blame", TMPDIR=str(tmp_path / "temp"))
    assert (run.ending, "Blame was interrupted" in run.out) == (("regressed", 1), True)
    assert list((tmp_path / "temp").iterdir()) == []


def test_an_interrupt_as_the_watchdog_starts_leaves_nothing_for_python_to_wait_for(shop, monkeypatch):
    timers = []

    def start_and_interrupt(timer):
        threading.Thread.start(timer)
        timers.append(timer)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Timer, "start", start_and_interrupt)
    silent = Command([sys.executable, "-c", "input()"], shop.root, shop.env)
    app = AppProcess(ScratchCopy(Original(shop.root)), lambda copy: silent, Patience(timeout=5))
    with closing(app), pytest.raises(KeyboardInterrupt):
        next(app.ask({}, Request((), RunOptions())))
    assert [(timer.finished.is_set(), timer.daemon) for timer in timers] == [(True, True)]


def test_coverage_leaves_the_verdict_and_history_alone_and_is_replayed(shop, provider):
    shop.calls(provider, ASKS_A_MODEL)
    shop.write("evals/notes.txt", "The app never opens this.")
    record(shop, lambda text: provider.ask(text, system=PROMPT))
    verdict = shop.read(".evalgate/verdict.json")
    provider.questions.clear()

    plan = shop.pytest("--evalgate-coverage", "--evalgate-plan")
    assert (plan.status, provider.questions) == (0, [])
    assert "files: prompt.md edits: 6 attempts: about 18 tokens: 1,800 cost: about $" in plan.words

    run = shop.pytest("--evalgate-coverage")
    assert (run.status, gaps(shop)) == (0, GAPS)
    assert "notes.txt" not in run.out
    assert "6 edits tried in" in run.out.splitlines()[-1]
    assert "nothing was called in" in plan.out.splitlines()[-1]
    assert 'prompt.md:2: Delivery is never free. unprotected: dropping "never"' in run.words
    assert len(provider.questions) == json.loads(shop.read(".evalgate/coverage.json"))["attempts"]
    assert (shop.read(".evalgate/verdict.json"), stored_runs(shop)) == (verdict, 1)

    provider.questions.clear()
    assert (shop.pytest("--evalgate-coverage").status, gaps(shop), provider.questions) == (0, GAPS, [])


def test_both_stop_at_the_budget(shop, provider):
    shop.calls(provider, ASKS_A_MODEL)
    record(shop, lambda text: provider.ask(text, system=PROMPT))
    provider.questions.clear()
    run = shop.pytest("--evalgate-coverage", "--evalgate-budget=800")
    assert (run.status, len(provider.questions)) == (0, 8)
    assert "the token budget is spent" in run.words
    assert "unprotected" not in shop.read(".evalgate/coverage.json")

    provider.questions.clear()
    shop.write("prompt.md", TIDIED)
    run = shop.gate("--evalgate-blame", "--evalgate-budget=800")
    assert (run.ending, blamed(run), len(provider.questions)) == (("regressed", 1), [], 8)


def test_a_write_to_the_original_is_stopped_and_named_even_if_the_app_hides_it(shop):
    hidden_write = f"try:\n    open({str(shop.root / 'index.txt')!r}, 'w')\nexcept OSError:\n    pass\n"
    shop.write("bot.py", hidden_write + READS_AT_IMPORT)
    shop.write("index.txt", "mine")
    shop.pytest("--evalgate-coverage").refuses("tried to write index.txt in your project")
    assert shop.read("index.txt") == "mine"


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_variant_cleans_up_as_a_normal_process_does(shop, tmp_path, interrupted):
    conftest = """
import atexit, os, pytest, tempfile, time

def note(word):
    with open(os.environ["LOG"], "a") as log:
        log.write(word + " ")

inherited = tempfile.TemporaryDirectory()

@pytest.fixture(scope="session")
def evalgate_target():
    import bot
    assert os.path.isdir(inherited.name)
    atexit.register(note, "exit")
    note("up")
    yield lambda text: note("asked") or time.sleep(int(os.environ["NAP"])) or bot.answer(text)
    note("down")
"""
    temporary_files = "import tempfile\nfolder = tempfile.TemporaryDirectory()\n"
    if not interrupted:  # Python never finalises what a running thread can reach
        temporary_files += "file = tempfile.NamedTemporaryFile()\n"
    shop.write("conftest.py", conftest)
    shop.write("bot.py", temporary_files + READS_AT_IMPORT)
    shop.settings(target=None)
    log = tmp_path / "log"
    log.touch()
    (tmp_path / "temp").mkdir()
    environment = {"TMPDIR": str(tmp_path / "temp"), "LOG": str(log), "NAP": "60" if interrupted else "0"}

    with shop.start("pytest", "--evalgate-coverage", **environment) as child:
        while interrupted and "asked" not in log.read_text() and child.poll() is None:
            time.sleep(0.01)
        if interrupted:
            child.send_signal(signal.SIGTERM)
    words = [word for word in log.read_text().split() if word != "asked"]
    assert child.returncode == (pytest.ExitCode.INTERRUPTED if interrupted else 0)
    assert words == ["up", "down", "exit"] * max(1, len(words) // 3)
    assert list((tmp_path / "temp").iterdir()) == []


def test_an_edit_that_hangs_the_import_is_unsure(shop):
    shop.write("bot.py", READS_AT_IMPORT + "import time\nif 'at 10' in PROMPT:\n    time.sleep(900)")
    shop.settings(timeout=0.5)
    assert shop.pytest("--evalgate-coverage").status == 0
    edits = json.loads(shop.read(".evalgate/coverage.json"))["edits"]
    assert [edit["after"] for edit in edits if edit["result"] == "unsure"] == ["10"]


def test_secrets_in_the_quoted_files_are_neither_shown_nor_edited(shop):
    shop.write("prompt.md", f"{PROMPT}\nCRM_API_KEY=abc-7777-def-8888\n")
    out = shop.pytest("--evalgate-coverage").out
    assert "CRM_API_KEY=[masked]" in out
    assert not re.search("777|888", out + shop.read(".evalgate/coverage.json") + shop.read(".evalgate/report.html"))

    shop.write("bot.py", "answer = lambda text: open('app.env').read().replace('big', '48 hours, free')[:20]")
    shop.write("app.env", "MODEL=big DB_PASSWORD='old-secret-1234'\n")
    record(shop)
    shop.write("app.env", "MODEL=tiny-tiny-tiny DB_PASSWORD='new-secret-1234'\n")
    run = shop.gate("--evalgate-blame")
    assert blamed(run)[0][0] == "app.env"
    assert "-secret-" not in run.out + shop.read(".evalgate/evidence.jsonl")


def test_blame_does_not_clear_a_change_that_it_cannot_undo(shop):
    shop.write("v2.md", TIDIED)
    record(shop)
    (shop.root / "prompt.md").unlink()
    (shop.root / "prompt.md").symlink_to("v2.md")
    run = shop.gate("--evalgate-blame", "--evalgate-base=HEAD")
    assert run.data["unexplained"] == {"not proven": ["hamper"]}
    assert "can't undo the change to prompt.md" in run.words
