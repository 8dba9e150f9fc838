"""Functions, fixtures and services as targets, and the ways they go wrong."""

import signal
import tempfile
import time

import pytest
from support.project import CLAUDE_BOT, rows
from support.provider import Fails

WIDTHS = pytest.mark.parametrize("concurrency", ["auto", 1])


def statuses(project, bot, *args, cases=None):
    project.write("bot.py", bot)
    project.cases(cases or rows("case", 2))
    project.last = project.pytest("evals", *args)
    return list(project.last.statuses.values())


@WIDTHS
@pytest.mark.parametrize(
    "bot",
    [
        "async def answer(text):\n    return 'ok'",
        "def answer(text):\n    yield from 'ok'",
        "async def answer(text):\n    yield 'o'\n    yield 'k'",
        "class Bot:\n    async def __call__(self, text, *, case):\n        return {case.id: 'ok'}\nanswer = Bot()",
        "import asyncio\nloops = set()\nasync def answer(text):\n    loops.add(asyncio.get_running_loop())\n    return 'ok' * (len(loops) == 1)",
    ],
)
def test_kinds_of_function(project, bot, concurrency):
    project.settings(concurrency=concurrency)
    assert statuses(project, bot) == ["passed", "passed"]


@pytest.mark.parametrize(
    "wait",
    ["def answer(text):\n    gate.wait(60)", "async def answer(text):\n    await asyncio.to_thread(gate.wait, 60)"],
)
def test_attempts_run_together(project, wait):
    bot = f"import asyncio, threading\ngate = threading.Barrier(24)\n{wait}\n    return 'ok'"
    assert statuses(project, bot, cases=rows("case", 24)) == ["passed"] * 24


def test_concurrency_is_a_ceiling(project):
    project.settings(concurrency=3)
    bot = (
        "import threading, time\nroom = threading.Semaphore(3)\n"
        "def answer(text):\n    assert room.acquire(blocking=False)\n    time.sleep(0.03)\n    room.release()\n    return 'ok'"
    )
    assert statuses(project, bot, cases=rows("case", 30)) == ["passed"] * 30


def test_a_target_cannot_spoil_the_next_attempts_input(project):
    bot = "def answer(chat, case):\n    chat.append(1)\n    case.metadata['n'] += 1\n    return [len(chat), case.metadata['n']]"
    case = {"input": [], "metadata": {"n": 0}, "equals": [1, 1]}
    assert statuses(project, bot, "--evalgate-repeat=3", cases=[case]) == ["passed"]


def test_a_conversation_is_sent_turn_by_turn(project):
    bot = "def answer(chat):\n    return '(' + ' '.join(m['role'][0] + m['content'] for m in chat) + ')'"
    assert statuses(project, bot, cases=[{"turns": ["x", "y"], "equals": "(ux a(ux) uy)"}]) == ["passed"]


@WIDTHS
@pytest.mark.parametrize(
    ("kind", "trouble"),
    [
        ("def", "time.sleep(900)"),
        ("def", "sys.exit(0)"),
        ("def", "pytest.skip()"),
        ("def", "return None"),
        ("def", "ThreadPoolExecutor().submit(time.sleep, 900).result()"),
        ("async def", "await asyncio.sleep(900)"),
        ("async def", "sys.exit(0)"),
    ],
)
def test_a_hung_or_exiting_target_is_an_error_and_the_rest_finish(project, kind, trouble, concurrency):
    project.settings(timeout=1, concurrency=concurrency)
    bot = (
        "import asyncio, pytest, sys, time\nfrom concurrent.futures import ThreadPoolExecutor\n"
        f"{kind} answer(text):\n    if text == 'case-0':\n        {trouble}\n    return 'ok'"
    )
    assert statuses(project, bot) == ["error", "passed"]
    assert project.last.status == 1


def test_blocking_code_in_an_async_target_times_out(project):
    project.settings(timeout=0.5)
    assert statuses(project, "import time\nasync def answer(text):\n    time.sleep(900)") == ["error", "error"]


def test_a_target_that_ends_the_process_is_no_pass(project):
    project.shop()
    project.write("bot.py", "import os\ndef answer(text):\n    os._exit(0)")
    assert project.gate().ending == (None, 75)
    assert project.run("pytest-evalgate", "verdict").ending == ("incomplete", 75)


@WIDTHS
def test_ctrl_c_ends_the_run_as_incomplete(project, concurrency):
    project.shop()
    project.settings(concurrency=concurrency)
    project.write("bot.py", "import time\ndef answer(text):\n    open('began', 'w').close()\n    time.sleep(900)")
    with tempfile.TemporaryFile() as out:
        # A shell that starts a job in the background leaves SIGINT ignored.
        project.write("conftest.py", "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)")
        child = project.start("pytest", "--evalgate", out=out)
        while not (project.root / "began").exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert project.finish(child, out).ending == ("incomplete", 2)


def test_what_a_target_prints_lands_with_its_own_case(project):
    bot = (
        "import logging, sys, time\ndef answer(text):\n    for _ in range(3):\n        print('out', text)\n"
        "        time.sleep(0.01)\n    print('err', text, file=sys.stderr)\n    logging.getLogger('app').warning('log %s', text)\n"
        "    return 'no'"
    )
    statuses(project, bot, cases=rows("case", 9))
    sections = project.last.out.split("short test summary")[0].split("__ case-")[1:]
    assert len(sections) == 9
    for number, section in enumerate(sections):
        printed = [line.split(": ")[-1] for line in section.splitlines() if line.startswith(("out", "err", "WARNING"))]
        assert printed == [f"{stream} case-{number}" for stream in ("out", "out", "out", "err", "log")]


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("bot:anser", "anser"),
        ("nowhere:answer", "No module named"),
        ("bot", "not a function"),
        (None, "there is no target"),
    ],
)
def test_a_target_that_cannot_be_loaded_is_named(project, target, said):
    project.cases(rows("case", 1))
    project.settings(target=target)
    project.update().refuses(said)


FIXTURE = """
import os, pytest

@pytest.fixture(autouse=True)
def fake_model(monkeypatch):
    monkeypatch.setenv("FAKED", "1")

@pytest.fixture(scope="session")
def evalgate_target():
    log = open("life", "a")
    log.write("up ")
    yield lambda text: log.write("asked ") and os.environ.get("FAKED", "ok")
    log.write("down")
    log.close()
"""


@pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["alone", "xdist"])
def test_a_fixture_is_set_up_once_without_the_unit_tests_mocks(project, workers):
    project.settings(target=None)
    project.write("conftest.py", FIXTURE)
    assert statuses(project, "", *workers) == ["passed", "passed"]
    assert project.read("life") == "up asked asked down"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('scope="session"', "", 'scope="session"'),
        ('log.write("up ")', "pytest.skip('no key')", "no key"),
        ("log.close()", "1 / 0", "ZeroDivision"),
    ],
)
def test_a_broken_fixture_is_no_pass(project, old, new, said):
    project.settings(target=None)
    project.cases(rows("case", 1))
    project.write("conftest.py", FIXTURE.replace(old, new))
    run = project.update()
    assert run.ending == ("incomplete", 75)
    assert said in run.words


def test_a_prompt_file_as_the_target(project, provider):
    project.calls(provider, CLAUDE_BOT)
    project.settings(target={"model": "claude-haiku-5-5", "system_file": "prompt.txt"})
    chat = [{"role": "system", "content": "and brief"}, {"role": "user", "content": "hi"}]
    cases = [
        {"input": "hi", "equals": "ok"},
        {"input": chat, "equals": "ok and brief"},
        {"input": {"n": 1}, "equals": "ok"},
    ]
    assert statuses(project, "", cases=cases) == ["passed"] * 3
    assert sorted(provider.questions) == ["hi", "hi", '{"n": 1}']


def test_a_service_as_the_target(project, provider):
    busy = iter([Fails(503), Fails(429)])
    provider.respond = lambda question, request: (
        {"case-0": "ok", "case-1": Fails(500, "token abc-123-def-456")}.get(question) or next(busy, "no")
    )
    project.settings(target={"url": "http://127.0.0.1:9/chat", "headers": {"Authorization": "Bearer ${LOGIN}"}})
    project.cases(rows("case", 3))
    project.pytest("evals").refuses("LOGIN")
    run = project.pytest("evals", f"--evalgate-target={provider.url}/chat?pin=4711", LOGIN="abc-123-def-456")
    assert list(run.statuses.values()) == ["passed", "error", "failed"]
    assert (provider.questions.count("case-1"), provider.headers[0]["authorization"]) == (1, "Bearer abc-123-def-456")
    written = run.out + project.read(".evalgate/evidence.jsonl")
    assert "abc-123-def-456" not in written
    assert "pin=4711" not in written


def test_waiting_for_an_event_loop_that_other_attempts_block_is_no_timeout(project):
    project.settings(timeout=1.5)
    bot = "import asyncio, time\nasync def answer(text):\n    await asyncio.sleep(0)\n    time.sleep(0.1)\n    return 'ok'"
    assert statuses(project, bot, cases=rows("case", 30)) == ["passed"] * 30


def test_slow_neighbours_do_not_stretch_a_deadline(project):
    project.settings(timeout=2)
    bot = "import time\ndef answer(text):\n    time.sleep([0.1, 1.2, 3][int(text[-1])])\n    return 'ok'"
    assert statuses(project, bot, cases=rows("case", 3))[2] == "error"


def test_a_secret_that_the_app_loads_late_is_masked_and_one_error_is_told_once(project):
    project.env["DB_PASSWORD"] = ""
    bot = "import os\ndef answer(text):\n    os.environ['DB_PASSWORD'] = 'long' * 4\n    raise OSError('long' * 4)"
    statuses(project, bot, cases=rows("case", 5))
    assert "longlong" not in project.last.out + project.read(".evalgate/evidence.jsonl")
    assert project.last.out.count("Captured traceback") == project.last.out.count("  error  the target raised") == 1


def test_what_the_app_left_open_is_still_finalised_at_exit(project):
    bot = (
        "class Log:\n    def __del__(self, open=open):\n        with open('closed', 'w') as file:\n            file.write('yes')\n"
        "log = Log()\nlog.cycle = log\nanswer = lambda text: 'ok'"
    )
    assert (statuses(project, bot), project.read("closed")) == (["passed", "passed"], "yes")
