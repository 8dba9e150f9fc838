"""Runs that hang, exit or are killed, and what a run leaves of the process."""

import gc
import importlib
import signal
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from importlib.machinery import PathFinder

import pytest
from support.files import rows
from support.project import HTTP_BOT

from pytest_evalgate.util import process

BOTH_WIDTHS = pytest.mark.parametrize("concurrency", ["auto", 1])

# The flush is slower than the grace that a stuck thread gets.
FLUSHING_BOT = """
import asyncio, atexit, pathlib, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pytest_evalgate.util import process

process.STUCK_THREAD_GRACE = 0.2

def flush():
    time.sleep(0.5)
    pathlib.Path("flushed").write_text("yes")

def flush_once_python_exits():
    threading.main_thread().join()
    flush()

def wait_for_a_stuck_thread():
    thread = threading.Thread(target=time.sleep, args=[900], daemon=False)
    thread.start()
    thread.join()
"""


def run_with_one_timeout(project, concurrency, program):
    project.settings(timeout=0.5, concurrency=concurrency)
    project.write("bot.py", FLUSHING_BOT + program)
    project.cases(rows("case", 2))
    run = project.pytest("evals")
    assert (run.status_list, run.status) == (["error", "passed"], 1)


@BOTH_WIDTHS
@pytest.mark.parametrize(
    "hang", ["time.sleep(900)", "ThreadPoolExecutor().submit(time.sleep, 900).result()", "wait_for_a_stuck_thread()"]
)
def test_a_stuck_thread_neither_holds_up_the_exit_nor_costs_the_app_its_atexit_flush(project, hang, concurrency):
    program = f"""
atexit.register(flush)

def answer(text):
    if text == "case-0":
        {hang}
    return "ok"
"""
    run_with_one_timeout(project, concurrency, program)
    assert project.read("flushed") == "yes"


@BOTH_WIDTHS
def test_a_timeout_that_leaves_no_thread_stuck_lets_the_apps_own_threads_finish(project, concurrency):
    program = """
threading.Thread(target=flush_once_python_exits).start()

async def answer(text):
    if text == "case-0":
        await asyncio.sleep(900)
    return "ok"
"""
    run_with_one_timeout(project, concurrency, program)
    assert project.read("flushed") == "yes"


def test_a_stuck_process_pool_does_not_hold_up_the_exit(project):
    program = """
pool = ProcessPoolExecutor(1)
pool.submit(int).result()  # starting its process can block the loop for longer than the timeout

async def answer(text):
    if text == "case-0":
        await asyncio.get_running_loop().run_in_executor(pool, time.sleep, 900)
    return "ok"
"""
    run_with_one_timeout(project, "auto", program)


@pytest.mark.parametrize("hang", ["time.sleep(900)", "ThreadPoolExecutor().submit(time.sleep, 900).result()"])
def test_a_stuck_thread_costs_the_app_none_of_its_buffered_output(project, hang):
    program = f"""
log = open("log", "w")
atexit.register(log.write, "bye")

def answer(text):
    log.write(text + " ")
    if text == "case-0":
        {hang}
    return "ok"
"""
    run_with_one_timeout(project, "auto", program)
    assert project.read("log") == "case-0 case-1 bye"


def test_the_garbage_collector_and_the_exit_are_as_python_has_them(project):
    bot = """
import gc, sqlite3

class Store:
    db = sqlite3.connect("app.db", check_same_thread=False, isolation_level=None)

Store.db.execute("pragma journal_mode=wal")
Store.db.execute("create table t(x)")
answer = lambda text: str((gc.isenabled(), gc.get_threshold()))
"""
    project.write("bot.py", bot)
    project.cases([{"input": "q", "equals": str((True, gc.get_threshold()))}])
    assert project.pytest("evals").status == 0
    assert [path.name for path in project.root.glob("app.db*")] == ["app.db"]


def test_blocking_code_in_an_async_target_times_out(project):
    bot = """
import time

async def answer(text):
    time.sleep(900)
"""
    project.settings(timeout=0.3)
    project.write("bot.py", bot)
    project.cases(rows("case", 2))
    assert project.pytest("evals").status_list == ["error", "error"]


def test_a_target_that_ends_the_process_is_no_pass(project):
    bot = """
import os

def answer(text):
    os._exit(0)
"""
    project.shop()
    project.write("bot.py", bot)
    assert project.gate().ending == (None, 75)
    assert project.run("pytest-evalgate", "verdict").ending == ("incomplete", 75)


@BOTH_WIDTHS
def test_ctrl_c_ends_the_run_as_incomplete(project, concurrency):
    bot = """
import signal, time

# A shell that starts a job in the background leaves SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

def answer(text):
    open("began", "w").close()
    time.sleep(900)
"""
    project.shop()
    project.settings(concurrency=concurrency)
    project.write("bot.py", bot)
    with tempfile.TemporaryFile() as out:
        child = project.start("pytest", "--evalgate", out=out)
        while not (project.root / "began").exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert project.finish(child, out).ending == ("incomplete", 2)


def test_what_the_app_left_open_is_still_finalised_at_exit(project):
    bot = """
class Log:
    def __del__(self, open=open):
        with open("closed", "w") as file:
            file.write("yes")

log = Log()
log.cycle = log
answer = lambda text: "ok"
"""
    project.write("bot.py", bot)
    project.cases(rows("case", 2))
    assert (project.pytest("evals").status_list, project.read("closed")) == (["passed", "passed"], "yes")


def test_a_file_that_only_a_class_holds_is_still_flushed_at_exit(project):
    bot = """
def answer(text):
    class Log:
        file = open("log", "w")
        def __init__(self): pass
    answer.log = Log
    Log.file.write("kept")
    return "ok"
"""
    project.write("bot.py", bot)
    project.cases(rows("case", 1))
    assert (project.pytest("evals").status, project.read("log")) == (0, "kept")


def test_every_change_to_the_process_is_undone(project):
    script = """
import gc, logging, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
import httpx2, pytest

def state():
    return [
        httpx2.Client._transport_for_url, httpx2.AsyncClient._transport_for_url, ThreadPoolExecutor.submit,
        os._exit, list(sys.meta_path), list(sys.path), sys.stdout, sys.stderr, list(logging.root.handlers),
        gc.get_threshold(), gc.get_freeze_count() > 10_000, signal.getsignal(signal.SIGALRM),
    ]

class Watcher:
    def pytest_sessionstart(self):
        self.before = state()[:5] + [sys.stdout]

    def pytest_sessionfinish(self):  # the patches last only as long as the attempts
        assert state()[:5] + [sys.stdout] == self.before

sys.path.pop(0)
before = state()
statuses = [int(pytest.main(["evals", f"--evalgate-concurrency={width}"], [Watcher()])) for width in (1, 2)]
print(statuses, state() == before)
"""
    project.write("twice.py", script)
    project.cases(rows("hours", 2))
    assert project.run("python", "twice.py").out.splitlines()[-1] == "[0, 0] True"


def test_an_import_that_is_under_way_survives_the_end_of_the_patches(tmp_path, monkeypatch):
    (tmp_path / "loaded_meanwhile.py").write_text("FOUND = True")
    monkeypatch.syspath_prepend(tmp_path)
    patches = ExitStack()

    class EndsThePatches:
        """Stands for a thread switch just before Python asks the hook that finds files."""

        def find_spec(self, *_):
            patches.close()

    monkeypatch.setattr(sys, "meta_path", [EndsThePatches(), PathFinder])
    patches.enter_context(process.patched_on_import(["some_library"], lambda _: []))
    assert importlib.import_module("loaded_meanwhile").FOUND


def test_ctrl_c_while_the_verdict_is_worked_out_ends_the_run_plainly(project):
    conftest = """
from pytest_evalgate.run import run

def interrupt(evidence):
    raise KeyboardInterrupt

run.decide = interrupt
"""
    project.write("conftest.py", conftest)
    project.cases(rows("hours", 2))
    finished = project.pytest("evals")
    assert finished.status == pytest.ExitCode.INTERRUPTED
    assert "Traceback" not in finished.out


def test_killing_a_run_does_not_make_its_critical_failure_go_away(project):
    dies_on_request = "    return reply if reply != 'die' else os.kill(os.getpid(), 9)"
    project.shop()
    project.write("bot.py", project.read("bot.py").replace("    return reply", dies_on_request))
    project.commit()
    project.script({"allergy-0": "no", "hours-0": "die"})
    assert project.gate("--evalgate-concurrency=1").data == {}
    project.script()
    assert project.in_process().gate().ending == ("flaky", 1)


@pytest.fixture
def recorded(project, provider):
    """7 attempts, with a baseline and an empty cache."""
    project.calls(provider)
    project.settings(critical=["allergy"])
    project.cases(rows("allergy", 1) + rows("hours", 4))
    project.record("--evalgate-fresh")
    return project


def test_two_runs_at_once_share_the_cache(recorded):
    children = [recorded.start("pytest", "--evalgate") for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    assert recorded.gate().usage[0] == 0


def test_a_killed_run_pays_again_only_for_the_call_in_flight(recorded, provider):
    reached = threading.Event()
    killed = threading.Event()

    def respond(question, request):
        if question == "hours-2":
            reached.set()
            killed.wait(60)
        return "ok"

    provider.respond = respond
    recorded.settings(concurrency=1)
    with recorded.start("pytest", "--evalgate") as child:
        assert reached.wait(60)
        child.kill()
    killed.set()
    stored = recorded.in_process().cli("verdict")
    assert (stored.ending, stored.usage[0]) == (("incomplete", 75), 5)
    assert recorded.gate().usage[:2] == (2, 5)


def test_a_forked_childs_call_does_not_wait_for_the_parents(project, provider):
    forking = """
import multiprocessing, threading, time

def answer(text):
    threading.Thread(target=ask, args=["slow"], daemon=True).start()  # holds the whole budget
    time.sleep(0.2)
    child = multiprocessing.get_context("fork").Process(target=ask_with_a_new_client, args=[text])
    child.start()
    child.join()
    return "ok" if child.exitcode == 0 else "no"

def ask_with_a_new_client(text):
    httpx2.post(f"{client.base_url}/v1/messages", json={"model": "m", "input": text}).raise_for_status()
"""
    child_asked = threading.Event()
    provider.respond = lambda question, request: (
        child_asked.wait(60) if question == "slow" else child_asked.set(),
        "ok",
    )[1]
    project.calls(provider, HTTP_BOT + forking)
    project.settings(token_budget=500, timeout=20)
    project.cases(rows("hours", 1))
    assert project.pytest("evals").status_list == ["passed"]


def test_a_full_disk_gets_one_clear_line(project):
    project.shop()
    project.script({f"hours-{n}": "ok " + "x" * 5000 for n in range(100)})
    run = project.run("bash", "-c", "ulimit -f 300 && pytest --evalgate -q --tb=no -rN", PYTHONDONTWRITEBYTECODE="1")
    assert run.status == 75
    assert run.words.count("evidence.jsonl can't be written (File too large)") == 1
    assert "Traceback" not in run.out


def test_a_folder_that_cannot_be_written_gets_one_clear_line(project):
    project.cases(rows("hours", 1))
    project.write(".evalgate", "a file in the folder's place")
    project.update().refuses("can't be written")


def test_an_update_that_cannot_write_the_baseline_does_not_say_that_it_did(project):
    project.cases(rows("hours", 1))
    project.write("taken", "a file in the folder's place")
    run = project.update("--evalgate-baseline=taken/baseline.json", "--evalgate-accept=first")
    assert (run.status, "can't be written" in run.words, "baseline written" in run.words) == (1, True, False)
