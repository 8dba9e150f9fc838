"""The core, with nothing around it."""

import os
import subprocess
import sys

import pytest
from support.files import rows

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.verdict import decide
from pytest_evalgate.run.evaluate import Interrupted, Listener, evaluate
from pytest_evalgate.run.plan import RunRequest, plan_run
from pytest_evalgate.runner.targets import FunctionTarget
from pytest_evalgate.util.stopping import Stop


class Notetaker(Listener):
    def __init__(self, stop_after=None):
        self.batches = []
        self.attempts = []
        self.stop_after = stop_after

    def batch_started(self, attempts):
        self.batches.append(attempts)

    def attempts_finished(self, results):
        self.attempts += [result.attempt for result in results]

    def reason_to_stop(self):
        return Stop("enough") if len(self.attempts) == self.stop_after else None


def run(app, answer, kind="focused", listener=None):
    project = app.load()
    plan = plan_run(project, RunRequest(kind, fresh=True))
    return evaluate(project, plan, FunctionTarget(answer), [listener or Listener()])


def test_each_run_returns_its_own_evidence_and_writes_nothing(app):
    app.cases(rows("hours", 2))
    files = set(app.root.rglob("*"))
    outcomes = [[attempt.outcome for attempt in run(app, lambda text, r=reply: r).attempts] for reply in ("ok", "no")]
    assert outcomes == [[Outcome.PASS] * 2, [Outcome.FAIL] * 2]
    assert set(app.root.rglob("*")) == files


def test_the_listener_hears_each_batch_and_attempt(app):
    app.cases(rows("hours", 2))
    listener = Notetaker()
    evidence = run(app, lambda text: "ok", "update", listener)
    assert listener.batches == [2, 10]
    assert tuple(listener.attempts) == evidence.attempts


def test_the_listener_can_stop_the_run(app):
    app.settings(concurrency=1)
    app.cases(rows("hours", 5))
    evidence = run(app, lambda text: "ok", listener=Notetaker(stop_after=2))
    assert (len(evidence.attempts), evidence.summary.stopped) == (2, ("enough",))


def test_the_app_is_not_called_when_the_verdict_is_already_known(app):
    app.cases(rows("hours", 2))
    evidence = run(app, pytest.fail, "gate")
    assert (evidence.attempts, decide(evidence).name) == ((), "baseline-missing")


def test_ctrl_c_is_raised_with_the_evidence_so_far(app):
    def answer(text):
        if text == "hours-1":
            raise KeyboardInterrupt
        return "ok"

    app.settings(concurrency=1)
    app.cases(rows("hours", 3))
    with pytest.raises(Interrupted) as caught:
        run(app, answer)
    assert [attempt.case for attempt in caught.value.evidence.attempts] == ["hours-0"]
    assert caught.value.evidence.summary.stopped == ("the run was interrupted",)


def test_it_imports_neither_pytest_nor_any_http_library():
    program = """
import sys, pytest_evalgate.run.evaluate, pytest_evalgate.run.record
print({"pytest", "httpx", "httpx2", "urllib3", "aiohttp"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ, text=True) == "set()\n"
