"""One run within a pytest session: evaluate its plan, and decide."""

from dataclasses import replace
from functools import partial

import pytest

from pytest_evalgate.errors import UsageError
from pytest_evalgate.evaluate import INTERRUPTED, Interrupted, evaluate
from pytest_evalgate.findings import Blame
from pytest_evalgate.gate.evidence import Evidence, RunSummary, combine
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.rules.preflight import needs_attempts
from pytest_evalgate.gate.verdict import decide
from pytest_evalgate.listener import Listeners
from pytest_evalgate.project import Project
from pytest_evalgate.pytest_plugin.console import Console
from pytest_evalgate.pytest_plugin.listeners import CapturedOutput, MaxFail
from pytest_evalgate.pytest_plugin.options import Options
from pytest_evalgate.recording import PriceLoader, Recorder
from pytest_evalgate.report.model import Report
from pytest_evalgate.runner.targets import Target
from pytest_evalgate.store.folder import cannot_write


class SessionRun:
    """Opens the run's files at once, so that a run that dies in the ordinary tests leaves unfinished evidence."""

    def __init__(self, config: pytest.Config, project: Project, plan: RunPlan, options: Options) -> None:
        self.project = project
        self.output = CapturedOutput()
        self._config = config
        self._options = options
        try:
            self._recorder = Recorder(project, plan.fresh)
            plan = self._recorder.with_earlier_failures(plan)
            if options.merge_folder:
                self._evidence = self._recorder.start_from_shards(plan, options.merge_folder)
            else:
                self._recorder.start(plan)
                self._evidence = Evidence(plan, summary=RunSummary())
        except OSError as error:
            raise UsageError(f"{cannot_write(error, project.output.path)}. A run needs that folder.") from None
        self.plan = self._evidence.plan

    def evaluate(self, target: Target, console: Console) -> None:
        if not needs_attempts(self.plan):
            return
        with console.showing_progress() as progress:
            max_fail = MaxFail(self.plan, self._config.getoption("maxfail"))
            listener = Listeners(self._recorder, progress, self.output, max_fail, PriceLoader())
            try:
                self._evidence = evaluate(self.project, self.plan, target, listener)
            except Interrupted as interrupted:
                self._evidence = interrupted.evidence
                raise KeyboardInterrupt from None
            except Exception:  # the attempts made so far still count
                attempts = tuple(self._recorder.attempts)
                self._evidence = Evidence(self.plan, attempts, RunSummary(len(attempts)))
                raise

    def conclude(self, tests_failed: int, stopped: tuple[str, ...] = ()) -> Report:
        """Add what only pytest knows to the evidence, decide, and close the run's files."""
        from_pytest = RunSummary(tests_failed=tests_failed, stopped=stopped)
        evidence = replace(self._evidence, summary=combine([self._evidence.summary_so_far, from_pytest]))
        evidence = self._recorder.with_problems(evidence)
        try:
            verdict = decide(evidence)
            self._recorder.finish(evidence, verdict)
            wants_blame = self._options.blame and verdict.name == "regressed" and INTERRUPTED not in stopped
            return self._recorder.report(evidence, verdict, self._blame(evidence) if wants_blame else None)
        finally:
            self._recorder.close()

    def _blame(self, evidence: Evidence) -> Blame:
        from pytest_evalgate.explain.blame import find_blame  # most runs need neither
        from pytest_evalgate.pytest_plugin.variants.command import command_in_copy

        launch = partial(command_in_copy, self._config)
        with Console(self._config).showing_progress() as progress:
            return find_blame(self.project, evidence, self._options.base, launch, partial(progress.say, "blame"))
