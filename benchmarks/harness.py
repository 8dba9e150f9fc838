"""Throw-away projects, and whole processes timed in them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).parent
PYTEST = [sys.executable, "-m", "pytest", "-q"]

IS_TINY = "--tiny" in sys.argv  # for CI, which only checks that each benchmark still runs
if IS_TINY:
    sys.argv.remove("--tiny")

CATEGORIES = ["allergy", "cakes", "delivery", "hampers", "hours", "menu", "payment"]

INSTANT_BOT = """
def answer(text):
    return "Sorry, no idea." if int(text.split()[-1]) % 20 == 19 else "That takes 48 hours."
"""
SDK_BOT = """
import os, anthropic
client = anthropic.Anthropic()

def answer(text):
    messages = [{"role": "user", "content": text}]
    system = os.environ.get("PROMPT", "You answer a bakery's customers.")
    if os.environ.get("ROUTER"):
        client.messages.create(model="claude-haiku-5-5", max_tokens=5, system=system[:7], messages=messages)
    return client.messages.create(model="claude-haiku-5-5", max_tokens=100, system=system, messages=messages).content[0].text
"""
OPENAI_BOT = """
import os, openai
client = openai.OpenAI()

def ask(system, text, max_tokens):
    messages = [{"role": "developer", "content": system}, {"role": "user", "content": text}]
    return client.chat.completions.create(model="gpt-5.6-sol", max_tokens=max_tokens, messages=messages).choices[0].message.content

def answer(text):
    system = os.environ.get("PROMPT", "You answer a bakery's customers.")
    if os.environ.get("ROUTER"):
        ask(system[:7], text, 5)
    return ask(system, text, 100)
"""
TRACED_BOT = (
    INSTANT_BOT.replace("def answer", "def instant")
    + """
from pytest_evalgate import Reply, ToolCall
def answer(text):
    return Reply(instant(text), data={"asked": text}, tool_calls=[ToolCall("find", {"text": text})])
"""
)


def sized(count):
    """The count itself, or 2 at most with `--tiny`."""
    return min(count, 2) if IS_TINY else count


class Timing(NamedTuple):
    seconds: float
    megabytes: float  # never less than this process had when it started the child

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def middle(timings):
    return Timing(*map(median, zip(*timings, strict=True)))


@contextmanager
def workplace():
    """Yields a function that makes projects, with the provider running."""
    command = [sys.executable, HERE / "provider.py"]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, stdout=subprocess.PIPE) as provider:
        url = f"http://127.0.0.1:{int(provider.stdout.readline())}"
        try:
            yield lambda *args, **kwargs: Project(Path(tempfile.mkdtemp(dir=folder)), url, *args, **kwargs)
        finally:
            provider.kill()


class Project:
    """Every 20th case fails. The seed picks the questions, and with them the provider's latencies."""

    def __init__(self, root, url, bot, count, seed=0, settings="", python=sys.executable, **fields):
        count = sized(count)
        self.root, self.url, self.count, self.passing = root, url, count, count - count // 20
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "LANG": "C.UTF-8"}
        self.env |= {"ANTHROPIC_API_KEY": "dummy-key-for-benchmarks", "ANTHROPIC_BASE_URL": url}
        self.env |= {"OPENAI_API_KEY": "dummy-key-for-benchmarks", "OPENAI_BASE_URL": f"{url}/v1"}
        self.pytest = [python, *PYTEST[1:]]
        self.write("bot.py", bot)
        table = f'[tool.evalgate]\ntarget = "bot:answer"\nreplay_hosts = ["127.0.0.1"]\n{settings}\n'
        self.write("pyproject.toml", f'[tool.pytest.ini_options]\npythonpath = ["."]\n\n{table}')
        rows = (
            {
                "id": f"c{n}",
                "category": CATEGORIES[n % 7],
                "input": f"question {seed} {n}",
                "must_contain": ["48 hours"],
            }
            for n in range(count)
        )
        self.write("evals/cases.jsonl", "".join(json.dumps(row | fields) + "\n" for row in rows))

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text, encoding="utf-8")

    def time(self, *command, status=0, **env):
        with tempfile.TemporaryFile() as out:
            began = time.perf_counter()
            child = subprocess.Popen(command, cwd=self.root, env=self.env | env, stdout=out, stderr=out)
            _, code, usage = os.wait4(child.pid, 0)
            seconds, child.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(code)
            out.seek(0)
            self.out = out.read().decode()
        assert child.returncode == status, self.out[-3000:]
        return Timing(seconds, usage.ru_maxrss / 1024)

    def record(self, *options):
        return self.time(*self.pytest, "--evalgate-update", *options, PROMPT="instant")

    def commit(self):
        for command in ("init -q", "add -A", "-c user.name=bench -c user.email=bench@example.com commit -qm start"):
            self.time("git", *command.split())

    def bill(self):
        """What the provider has charged since the last call, in input tokens. It also empties its prompt cache."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(f"{self.url}/bill", b"{}"))

    def forget(self):
        shutil.rmtree(self.root / ".evalgate", ignore_errors=True)

    def gate(self, *options, **env):
        timing = self.time(*self.pytest, "--evalgate", *options, **env)
        self.verdict = json.loads((self.root / ".evalgate/verdict.json").read_bytes())
        passing = sum(case["passes"] > 0 for case in self.verdict["cases"].values())
        assert (self.verdict["verdict"], passing) == ("pass", self.passing), self.out[-3000:]
        return timing

    def peer(self, name, width=0):
        """The peers' scripts end by printing how many cases passed."""
        shutil.copy(HERE / f"peers/{name}.py", self.root)
        if name == "plain_pytest":
            timing = self.time(*PYTEST, "--tb=no", "plain_pytest.py", status=int(self.passing < self.count))
        else:
            timing = self.time(sys.executable, f"{name}.py", str(width))
        assert f" {self.passing} passed" in f" {self.out.splitlines()[-1]}", self.out[-3000:]
        return timing
