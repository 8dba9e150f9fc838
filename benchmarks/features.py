"""Time what the comparison with peers leaves out.

uv run --isolated --no-dev python benchmarks/features.py [RUNS]
"""

import json
import sys
import timeit
from dataclasses import replace
from itertools import count
from pathlib import Path

from harness import INSTANT_BOT, PYTEST, middle, workplace
from tabulate import tabulate

from pytest_evalgate import Case, ToolCall
from pytest_evalgate.gate.verdict import decide
from pytest_evalgate.report import html, markdown, terminal
from pytest_evalgate.report.layout import Layout
from pytest_evalgate.report.model import build_report
from pytest_evalgate.report.verdict_json import verdict_json
from pytest_evalgate.store.evidence_file import read_evidence
from pytest_evalgate.suite.checks.grader import Grader
from pytest_evalgate.suite.reply import TargetReply

RUNS = int(sys.argv[1]) if sys.argv[1:] else 3
WRAPPED = INSTANT_BOT.replace("def answer", "def instant") + "import asyncio, os, time\n"
WAITING = WRAPPED + "def answer(text):\n    time.sleep(float(os.environ.get('WAIT', 0)))\n    return instant(text)"
ASYNC = WAITING.replace("def answer", "async def answer").replace("time.sleep", "await asyncio.sleep")
BUSY = WRAPPED + "def answer(text):\n    sum(range(int(os.environ.get('WORK', 0))))\n    return instant(text)"
PROSE = "Our **caf\xe9** bakes 1,200 loaves \u2014 that\u2019s about \xa34.80 each, and they keep well. " * 1300
LONG = WRAPPED + f"def answer(text):\n    return text + ' ' + {PROSE[:100_000]!r} + ' ' + instant(text)"  # no two alike
TRACED = (
    WRAPPED
    + """
from pytest_evalgate import Reply, ToolCall
def answer(text):
    return Reply(instant(text), data={"asked": text}, tool_calls=[ToolCall("find", {"text": text})])
"""
)


def timed(action):
    return middle([action() for _ in range(RUNS)])


def whole_runs(make):
    large = make(INSTANT_BOT, 10_000, settings="")
    yield "update, 10,000 cases", timed(large.record)
    yield (
        "flake hunt, 1,429 of them 5 times",
        timed(lambda: large.time(*PYTEST, "-m=allergy", "--evalgate-repeat=5", status=1)),
    )
    yield "`-m`, 1,429 of them", timed(lambda: large.time(*PYTEST, "-m=allergy", status=1))
    yield "gate, 10,000 cases", timed(large.gate)
    yield (
        "`pytest-evalgate verdict`, 10,000 cases",
        timed(lambda: large.time(Path(sys.executable).with_name("pytest-evalgate"), "verdict")),
    )
    yield from reports(large.root / ".evalgate/evidence.jsonl")

    huge = make(TRACED, 100_000)
    huge.record()
    yield "gate, 100,000 cases, each with data and a tool call", timed(huge.gate)
    wordy = make(LONG, 5000, must_not_contain=["nut-free"])
    yield "5,000 replies of 100 KB", timed(lambda: wordy.time(*PYTEST, "evals", "--tb=no", status=1))

    for kind, bot in (("sync", WAITING), ("async", ASYNC)):
        project = make(
            bot, 236, settings='critical = ["allergy"]', must_contain_any=["48", "no idea"], must_contain=None
        )
        project.passing = 236
        project.record()
        project.env["WAIT"] = "0.93"
        yield f"gate, 236 cases (304 attempts), {kind} target that waits 0.93 s", timed(project.gate)
    project = make(ASYNC, 10_000)
    project.record()
    yield "gate, 10,000 cases, instant async target", timed(project.gate)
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


def reports(path):
    evidence = read_evidence(path).evidence
    verdict = decide(evidence)
    drawers = {
        "terminal": lambda r: terminal.render(r, Layout(80)),
        "Markdown": markdown.render,
        "HTML": lambda report: list(html.render(report)),
        "JSON": verdict_json,
    }
    for name, draw in drawers.items():
        yield f"{name} report, 10,000 cases", milliseconds(lambda draw=draw: draw(build_report(evidence, verdict)))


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
        rows = [(work, str(result)) for work, result in (*whole_runs(make), *checks())]
    print(tabulate(rows, ["work", "time"], "github", disable_numparse=True))
