"""A throw-away project that real pytest processes run in."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.app import App
from support.files import SAFE_ENVIRONMENT, Finished, ProjectFiles

WITH_XDIST = "pytest_evalgate.plugin,xdist.plugin"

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

# A model call without an SDK, whose import takes over a second.
HTTP_BOT = """
import os, httpx2

client = httpx2.Client(base_url=os.environ["ANTHROPIC_BASE_URL"], timeout=None)

def ask(text, **more):
    body = {"model": "claude-haiku-5-5", "max_tokens": 50, "system": "ok"}
    response = client.post("/v1/messages", json=body | {"messages": [{"role": "user", "content": text}]} | more)
    return response.raise_for_status().json()["content"][0]["text"]

answer = ask
"""


class Project(ProjectFiles):
    patience = 120  # seconds, so that a hang fails a test instead of the whole run

    def __init__(self, root, scripted=True):
        super().__init__(root)
        # Nothing is inherited: no credentials, and no CI variable. Only the plugins named here load.
        self.env = SAFE_ENVIRONMENT | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(root.parent),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "pytest_evalgate.plugin",
        }
        if scripted:
            self.write("bot.py", SCRIPTED_BOT)
            self.script()
            self.settings()

    def script(self, replies=None):
        self.write("script.json", json.dumps(replies or {}))

    def calls(self, provider, bot=HTTP_BOT):
        self.write("bot.py", bot)
        self.settings(replay_hosts=["127.0.0.1"])
        self.env |= provider.environment

    def in_process(self):
        """The same files, for the steps of a test that need no pytest."""
        app = App(self.root)
        app.table = self.table
        app.script(json.loads(self.read("script.json")))
        return app

    def record_quickly(self):
        self.in_process().record()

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
        log = self.root / "asked.log"
        asked = list(map(json.loads, log.read_bytes().splitlines())) if log.exists() else []
        return Finished(child.returncode, out.read().decode(errors="replace"), self.verdict_data(), asked)

    def run(self, *command, **options):
        with tempfile.TemporaryFile() as out:
            return self.finish(self.start(*command, out=out, **options), out)

    def pytest(self, *args, **options):
        if any(arg.startswith("-n") for arg in args):  # loading xdist adds a tenth to each run
            options["PYTEST_PLUGINS"] = WITH_XDIST
        return self.run("pytest", *args, **options)

    def gate(self, *args, **options):
        return self.pytest("--evalgate", *args, **options)

    def update(self, *args, **options):
        return self.pytest("--evalgate-update", *args, **options)
