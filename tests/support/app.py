"""A throw-away project that is run in this process, as the pytest layer would run it."""

import io
import threading
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout

from pytest_evalgate.cli import main as cli
from pytest_evalgate.project.locate import find_project
from pytest_evalgate.project.project import load_project
from pytest_evalgate.report import terminal
from pytest_evalgate.report.plan import describe_plan
from pytest_evalgate.report.text import Layout
from pytest_evalgate.run.plan import RunRequest, plan_run
from pytest_evalgate.run.run import run
from pytest_evalgate.runner.targets import ConfiguredTarget, FunctionTarget
from pytest_evalgate.util.errors import UsageError
from support.files import Finished, ProjectFiles


def bot_from(source):
    """The names that a program defines."""
    names = {"__name__": "bot"}
    exec(source, names)
    return names


class App(ProjectFiles):
    """Set `answer` to the bot, or to None for the `target` setting. By default the bot follows `script`."""

    def __init__(self, root):
        super().__init__(root)
        self.answer = self._scripted
        self.checks = {}
        self.replies = {}
        self.asked = []
        self._turns = Counter()
        self._lock = threading.Lock()

    def script(self, replies=None):
        """By input: a reply, or a list of replies to give in turn. "!" raises."""
        self.replies = replies or {}

    def _scripted(self, text):
        with self._lock:
            self.asked.append(text)
            turn = self._turns[text]
            self._turns[text] += 1
        replies = self.replies.get(text, "ok")
        reply = replies if isinstance(replies, str) else replies[turn % len(replies)]
        if reply == "!":
            raise LookupError("the app broke")
        return reply

    def calls(self, provider):
        """The bot asks the provider, whose answers may be replayed."""
        self.answer = provider.ask
        self.settings(replay_hosts=["127.0.0.1"])

    def cases(self, cases, name="evals/cases.jsonl"):
        self.settings()
        super().cases(cases, name)

    def load(self, overrides=None):
        return load_project(find_project([self.root]), overrides).with_custom_checks(self.checks)

    def gate(self, **options):
        return self.run("gate", **options)

    def update(self, **options):
        return self.run("update", **options)

    def focused(self, **options):
        return self.run("focused", **options)

    def run(self, kind, overrides=None, **request):
        """`overrides` are settings, and the other options are those of `RunRequest`."""
        self.asked = []
        self._turns.clear()
        try:
            project = self.load(overrides)
            project.output.delete_last_run()
            self.report = self._run(project, RunRequest(kind, **request))
        except UsageError as error:
            return Finished(cli.EXIT_USAGE_ERROR, str(error), {}, self.asked)
        out = "\n".join(line.text for line in terminal.render(self.report, Layout(80)))
        return Finished(self.report.verdict.exit_status, out, self.verdict_data(), self.asked)

    def _run(self, project, request):
        with run(project, plan_run(project, request)) as current:
            current.evaluate(FunctionTarget(self.answer) if self.answer else ConfiguredTarget())
        return current.report

    def plan(self):
        """What `--evalgate-plan` prints, on one line."""
        return " ".join(" ".join(describe_plan(plan_run(self.load(), RunRequest("gate")))).split())

    def cli(self, *args):
        """The `pytest-evalgate` command, with this project as its folder."""
        out = io.StringIO()
        with redirect_stdout(out), redirect_stderr(out):
            status = cli.main([*args, str(self.root)])
        return Finished(status, out.getvalue(), self.verdict_data(), [])
