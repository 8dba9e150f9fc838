"""Time what the comparison with peers leaves out.

uv run --isolated --no-dev --group bench python benchmarks/features.py [RUNS]
"""

import json
import sys
import timeit
from dataclasses import replace
from itertools import count
from pathlib import Path

from harness import INSTANT_BOT, PYTEST, SDK_BOT, middle, workplace
from tabulate import tabulate

from pytest_evalgate import Case, ToolCall
from pytest_evalgate.checks.grader import Grader
from pytest_evalgate.project.reply import TargetReply

RUNS = int(sys.argv[1]) if sys.argv[1:] else 3
WRAPPED = INSTANT_BOT.replace("def answer", "def instant") + "import asyncio, os, time\n"
WAITING = WRAPPED + "def answer(text):\n    time.sleep(float(os.environ.get('WAIT', 0)))\n    return instant(text)"
ASYNC = WAITING.replace("def answer", "async def answer").replace("time.sleep", "await asyncio.sleep")
BUSY = WRAPPED + "def answer(text):\n    sum(range(int(os.environ.get('WORK', 0))))\n    return instant(text)"
PROSE = "Our **caf\xe9** bakes 1,200 loaves \u2014 that\u2019s about \xa34.80 each, and they keep well. " * 1300
LONG = WRAPPED + f"def answer(text):\n    return text + ' ' + {PROSE[:100_000]!r} + ' ' + instant(text)"  # no two alike
FLAKY = (
    WRAPPED
    + """
import random
def answer(text):
    return "No." if int(text.split()[-1]) % 8 == 0 and random.random() < 0.25 else instant(text)
"""
)

REQUEST = """
import os
URL = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
def body(text):
    return {"model": "claude-haiku-5-5", "max_tokens": 400, "system": "instant", "messages": [{"role": "user", "content": text}]}
"""
CLIENTS = {
    "anthropic": SDK_BOT,
    "anthropic, streams of 300 tokens": REQUEST
    + """
import anthropic
client = anthropic.Anthropic()
def answer(text):
    return client.messages.create(**body(text), stream=True)
""",
    "requests": REQUEST
    + """
import requests
def answer(text):
    return requests.post(URL, json=body(text)).json()
""",
    "aiohttp": REQUEST
    + """
import aiohttp
async def answer(text):
    async with aiohttp.ClientSession() as session, session.post(URL, json=body(text)) as response:
        return await response.json()
""",
}


def timed(action):
    return middle([action() for _ in range(RUNS)])


def by_size(make, size):
    """What a project of this size takes through each command."""
    project = make(INSTANT_BOT, size, settings="max_cost_rise = 10")
    command = Path(sys.executable).with_name("pytest-evalgate")
    yield "first update", project.record()
    project.commit()
    yield "gate", timed(project.gate)
    yield "gate, against a base ref", timed(lambda: project.gate("--evalgate-base=HEAD"))
    yield (
        "`-m`, for a seventh of the cases",
        timed(lambda: project.time(*PYTEST, "-m=allergy", status=int(project.count > 49))),
    )
    yield "`pytest-evalgate flakes`", timed(lambda: project.time(command, "flakes"))
    for shard in ("1", "2"):
        timing = timed(lambda shard=shard: project.time(*PYTEST, f"--evalgate-shard={shard}/2"))
        project.write(f"shards/evidence{shard}.jsonl", (project.root / ".evalgate/evidence.jsonl").read_text())
    yield "one of two shards", timing
    yield "their merge", timed(lambda: project.gate("--evalgate-merge=shards"))
    yield "`pytest-evalgate verdict`", timed(lambda: project.time(command, "verdict"))

    project.write("bot.py", INSTANT_BOT.replace("48 hours", "a while"))
    yield "every case broken, with blame", project.time(*PYTEST, "--evalgate", "--evalgate-blame", status=1)
    assert "Cause: bot.py:3" in project.out
    project.write("bot.py", INSTANT_BOT)
    project.write("evals/more.jsonl", '{"input": "question 0", "must_contain": "48"}')
    yield "update, after a case was added", project.record()

    for work, bot in (("async target", ASYNC), ("12% of the cases flaky", FLAKY)):
        project = make(bot, size)
        project.record()
        yield f"gate, {work}", timed(lambda project=project: project.time(*PYTEST, "--evalgate"))


def by_client(make, size):
    """The provider answers at once, so this is the plugin's and the library's own time."""
    for library, bot in CLIENTS.items():
        project = make(bot, size)
        project.env["PROMPT"] = "instant"
        project.record()
        yield f"{library}, replayed", timed(project.gate)
        yield f"{library}, live", timed(lambda project=project: project.gate("--evalgate-fresh"))


def print_by_size(measure, make, sizes):
    small, large = (dict(measure(make, size)) for size in sizes)
    rows = [(work, f"{small[work].seconds:.2f} s", str(large[work])) for work in small]
    print(tabulate(rows, ["work", *(f"{size:,} cases" for size in sizes)], "github", disable_numparse=True), end="\n\n")


def whole_runs(make):
    wordy = make(LONG, 5000, must_not_contain=["nut-free"])
    yield (
        "5,000 replies of 100 KB",
        timed(lambda: wordy.time(*PYTEST, "evals", "--tb=no", status=int(wordy.count > 19))),
    )

    for kind, bot in (("sync", WAITING), ("async", ASYNC)):
        project = make(
            bot, 236, settings='critical = ["allergy"]', must_contain_any=["48", "no idea"], must_contain=None
        )
        project.passing = project.count
        project.record()
        project.env["WAIT"] = "0.93"
        yield f"gate, 236 cases (304 attempts), {kind} target that waits 0.93 s", timed(project.gate)
    project = make(INSTANT_BOT, 236)
    project.record()
    yield (
        "gate, 236 cases, URL target with 0.93 s median latency",
        timed(lambda: project.gate(f"--evalgate-target={project.url}/chat")),
    )

    project = make(BUSY, 236, settings="concurrency = 1")
    project.record()
    project.env["WORK"] = "5000000"
    alone, spread = timed(project.gate), timed(lambda: project.gate("-n2"))
    yield "gate, 236 cases, CPU-bound target", alone
    yield "the same with `-n 2`", f"{spread} ({alone.seconds / spread.seconds:.2f} times as fast)"


def milliseconds(action):
    return f"{1000 * min(timeit.repeat(action, number=1, repeat=5)):.1f} ms"


def checks():
    padding = count()
    text = TargetReply(PROSE[:100_000], tool_calls=(ToolCall("find", {"text": PROSE}),))
    structured = TargetReply(json.dumps({"items": [{"name": "loaf", "price": n} for n in range(3300)]}))
    for name, value, reply in [
        ("must_contain", ["48 hours"], text),
        ("must_contain_any", ["48 hours", "two days"], text),
        ("must_not_contain", ["nut-free"], text),
        ("equals", "no", text),
        ("must_match", r"A-\d+", text),
        ("must_not_match", r"(?i)\brefund", text),
        ("max_words", 50, text),
        ("must_call", {"name": "find", "arguments": {"text": "no"}}, text),
        ("must_not_call", "find", text),
        ("fields", {"items.3000.price": 1}, structured),
        ("json_schema", {"properties": {"items": {"items": {"required": ["name"]}}}}, structured),
    ]:
        case = Case.model_validate({"input": "", name: value})
        # A new text each time, since the last few are kept ready for searching.
        replies = (replace(reply, text=reply.text + " " * n) for n in padding)
        yield f"`{name}` on 100 KB", milliseconds(lambda case=case, new=replies: Grader().failures(case, [next(new)]))


if __name__ == "__main__":
    with workplace() as make:
        print_by_size(by_size, make, (20, 10_000))
        print_by_size(by_client, make, (20, 1_000))
        rows = [(work, str(result)) for work, result in (*whole_runs(make), *checks())]
    print(tabulate(rows, ["work", "time"], "github", disable_numparse=True))
