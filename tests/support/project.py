"""A throw-away project that real pytest processes run in."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
KEY = "sk-ant-test-not-a-real-key-0000"

# Says what script.json holds for the input: a reply, or a list of replies given in turn.
SCRIPTED_BOT = """
import json, os, threading

script, turns, lock = json.load(open("script.json")), {}, threading.Lock()

def answer(text):
    with lock, open("asked.log", "a") as log:
        print(json.dumps(text), file=log)
        turn = turns[text] = turns.get(text, -1) + 1
    replies = script.get(text, "ok")
    reply = replies if isinstance(replies, str) else replies[turn % len(replies)]
    if reply == "!":
        raise LookupError("the app broke")
    return reply
"""

CLAUDE_BOT = """
import anthropic

client = anthropic.Anthropic(max_retries=0)

def ask(text):
    messages = [{"role": "user", "content": text}]
    return client.messages.create(model="claude-haiku-5-5", max_tokens=50, system=open("prompt.txt").read(), messages=messages)

answer = ask
"""

# The same request without an SDK, whose import takes over a second.
HTTP_BOT = """
import os, httpx2

client = httpx2.Client(base_url=os.environ["ANTHROPIC_BASE_URL"], timeout=None)

def ask(text, **more):
    body = {"model": "claude-haiku-5-5", "max_tokens": 50, "system": open("prompt.txt").read()}
    response = client.post("/v1/messages", json=body | {"messages": [{"role": "user", "content": text}]} | more)
    return response.raise_for_status().json()["content"][0]["text"]

answer = ask
"""


def rows(category, count, **fields):
    names = (f"{category}-{n}" for n in range(count))
    return [{"id": name, "category": category, "input": name, "must_contain": "ok"} | fields for name in names]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {_toml(item)}" for name, item in value.items()) + "}"
    return json.dumps(value)


@dataclass
class Finished:
    status: int
    out: str
    data: dict  # verdict.json
    asked: list

    @property
    def ending(self):
        return self.data.get("verdict"), self.status

    @property
    def words(self):
        """The output with its line wrapping undone."""
        return " ".join(self.out.split())

    @property
    def statuses(self):
        return {name: case["status"] for name, case in self.data["cases"].items()}

    @property
    def usage(self):
        return tuple(self.data["usage"][name] for name in ("live_calls", "replayed_calls", "tokens"))

    def refuses(self, *phrases):
        assert self.status not in (0, 3), self.out
        assert not self.asked
        assert "Traceback" not in self.out
        assert [phrase for phrase in phrases if phrase not in self.words] == [], self.out


class Project:
    patience = 120  # seconds, so that a hang fails a test instead of the whole run

    def __init__(self, root, scripted=True):
        self.root = root
        self.table = {"target": "bot:answer"}
        # Nothing is inherited: no credentials, and no CI variable. Only the plugins named here load.
        self.env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(root.parent),
            "LANG": "C.UTF-8",
            "COLUMNS": "80",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "pytest_evalgate.plugin,xdist.plugin",
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
        }
        if scripted:
            self.write("bot.py", SCRIPTED_BOT)
            self.script()
            self.settings()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def settings(self, **changes):
        self.table |= changes
        lines = [f"{name} = {_toml(value)}" for name, value in self.table.items() if value is not None]
        self.write("pyproject.toml", "\n".join(["[tool.pytest.ini_options]", "[tool.evalgate]", *lines, ""]))

    def cases(self, cases, name="evals/cases.jsonl"):
        self.write(name, "".join(json.dumps(case) + "\n" for case in cases))

    def script(self, replies=None):
        self.write("script.json", json.dumps(replies or {}))

    def shop(self):
        """3 critical cases and 197 others, recorded: one case is half a point."""
        self.settings(critical=["allergy"])
        self.cases(cases := rows("allergy", 3) + rows("hours", 100) + rows("menu", 97))
        self.record()
        return cases

    def calls(self, provider, bot=HTTP_BOT):
        self.write("bot.py", bot)
        self.write("prompt.txt", "ok")
        self.settings(replay_hosts=["127.0.0.1"])
        self.env |= {"ANTHROPIC_BASE_URL": provider.url, "OPENAI_BASE_URL": provider.url + "/v1", "OPENAI_API_KEY": KEY}

    def forget(self):
        shutil.rmtree(self.root / ".evalgate")

    def start(self, *command, out=subprocess.DEVNULL, cwd=None, **env):
        (self.root / "asked.log").unlink(missing_ok=True)
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=cwd or self.root, env=self.env | env, **streams)

    def finish(self, child, out):
        try:
            child.wait(self.patience)
        finally:
            child.kill()
        out.seek(0)
        verdict, log = self.root / ".evalgate/verdict.json", self.root / "asked.log"
        data = json.loads(verdict.read_bytes()) if verdict.exists() else {}
        asked = list(map(json.loads, log.read_bytes().splitlines())) if log.exists() else []
        return Finished(child.returncode, out.read().decode(errors="replace"), data, asked)

    def run(self, *command, **options):
        with tempfile.TemporaryFile() as out:
            return self.finish(self.start(*command, out=out, **options), out)

    def pytest(self, *args, **options):
        return self.run("pytest", *args, **options)

    def gate(self, *args, **options):
        return self.pytest("--evalgate", *args, **options)

    def update(self, *args, **options):
        return self.pytest("--evalgate-update", *args, **options)

    def record(self, *args, **options):
        finished = self.update(*args, **options)
        assert finished.status == 0, finished.out
        return finished

    def git(self, *args):
        finished = self.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *args)
        assert finished.status == 0, finished.out

    def commit(self):
        self.write(".gitignore", "asked.log\nscript.json\n__pycache__\n")
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "change", "--allow-empty")
