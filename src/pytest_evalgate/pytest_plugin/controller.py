"""The plugin for the process that leads a run: the only one, or xdist's controller.

It wraps pytest's own loop in `run`, so that the ordinary tests go first and the cases follow only if those passed.
Afterwards it hands the result to pytest as test reports, an exit status and a summary.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pytest

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.evidence import Evidence
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.verdict import EXIT_FAILED, EXIT_OK, EXIT_TRY_AGAIN
from pytest_evalgate.project.project import Project
from pytest_evalgate.pytest_plugin import outcomes, user_hooks
from pytest_evalgate.pytest_plugin.arguments import as_pytest_usage_error
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.console import Console, Forecast
from pytest_evalgate.pytest_plugin.options import Options, run_request
from pytest_evalgate.pytest_plugin.target import target_in_this_process
from pytest_evalgate.report.plan import describe_plan
from pytest_evalgate.report.text import Line, console_text
from pytest_evalgate.run.evaluate import Listener
from pytest_evalgate.run.plan import plan_run
from pytest_evalgate.run.run import Run, run
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.runner.targets import Target
from pytest_evalgate.store.findings import Blame
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.stopping import Stop
lazy from pytest_evalgate.explain.blame import find_blame
lazy from pytest_evalgate.pytest_plugin.variant_server import command_in_copy
lazy from pytest_evalgate.pytest_plugin.xdist import XdistDispatcher

MANY_CASES = 30_000


class Controller:
    """`cases_required` is False if only a marker in -m pointed at cases, so that selecting none is fine."""

    def __init__(self, config: pytest.Config, collector: CaseCollector, options: Options, cases_required: bool) -> None:
        self._config = config
        self._collector = collector
        self._options = options
        self._cases_required = cases_required
        self._output = outcomes.CapturedOutput()
        self._dispatcher: XdistDispatcher | None = None
        self._loop_has_started = False
        self._owes_a_verdict = True
        self._run: Run | None = None
        self._plan_lines: list[Line] = []
        self._warnings: list[Line] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist's workers may be needed for the attempts. One that replaces a crashed worker makes none."""
        project = self._collector.project
        may_need_workers = project.settings.concurrency == 1 or project.suite.test_files
        if not may_need_workers or self._options.plan_only or self._loop_has_started:
            return
        if self._dispatcher is None:
            self._dispatcher = XdistDispatcher()
        self._dispatcher.add_worker(node)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._loop_has_started = True
        if self._is_under_xdist:
            self._collector.collect_on_xdist_controller(session)
        if len(self._collector.selected) > MANY_CASES:
            process.collect_garbage()  # frees their items

        with ExitStack() as until_the_verdict:
            with as_pytest_usage_error():
                self._run = self._start_run(until_the_verdict)
            if self._dispatcher and not (self._run and self._runs_one_at_a_time()):
                self._dispatcher.dismiss_workers()
                self._dispatcher = None
            if self._run is None:
                return (yield)
            result = yield from self._run_tests_and_cases(session, self._run)

        assert self._run.report is not None
        root = self._run.project.root
        outcomes.report_to_pytest(session, self._run.report, self._collector.selected, self._output, root)
        return result

    @property
    def _is_under_xdist(self) -> bool:
        return self._config.pluginmanager.has_plugin("dsession")

    def _runs_one_at_a_time(self) -> bool:
        """Whether one process would have to make some attempts one after another."""
        collector = self._collector
        tests = [collector.tests[name] for name in collector.selected if name in collector.tests]
        return collector.project.settings.concurrency == 1 or any(not test.is_concurrent for test in tests)

    def _start_run(self, until_the_verdict: ExitStack) -> Run | None:
        """None if there is nothing to evaluate."""
        selected = self._collector.selected
        if self._collector.has_failed:
            return None
        if not selected:
            if self._cases_required:
                raise UsageError(self._collector.why_nothing_is_selected())
            self._owes_a_verdict = False
            return None

        project = self._collector.whole_project()
        plan = plan_run(project, run_request(self._config, self._options, project, selected))
        if self._options.plan_only:
            self._plan_lines = [Line(console_text(line)) for line in describe_plan(plan)]
            self._owes_a_verdict = False
            return None
        find_blame = partial(self._find_blame, project) if self._options.blame else None
        return until_the_verdict.enter_context(run(project, plan, self._options.merge_folder, find_blame))

    def _run_tests_and_cases(self, session: pytest.Session, current: Run) -> Generator[None, object, object]:
        """Its `yield` is pytest's own loop."""
        # Counted beforehand, so that pytest's percentages leave room for the cases and the gate.
        reports_to_come = len(current.plan.selected) + int(current.plan.mode.uses_baseline)
        session.testscollected += reports_to_come
        try:
            if self._dispatcher:
                with self._dispatcher.evaluating_meanwhile(partial(self._evaluate, current)):
                    result = yield
                current.stopped += self._dispatcher.problems
            else:
                result = yield
        finally:
            current.tests_failed = session.testsfailed
        if not self._is_under_xdist:  # which sets the count again by itself
            session.testscollected -= reports_to_come

        if not self._dispatcher and not current.tests_failed:
            self._evaluate(current, target_in_this_process(self._collector))
        return result

    def _evaluate(self, current: Run, target: Target) -> None:
        if not current.needs_the_app:
            return
        console = Console(self._config)
        with console.showing_progress() as progress:
            listeners = [progress, self._output, MaxFail(current.plan, self._config.getoption("maxfail"))]
            if self._runs_one_at_a_time():
                listeners.append(Forecast(current.plan, console.announce, has_workers=bool(self._dispatcher)))
            current.evaluate(target, listeners)

    def _find_blame(self, project: Project, evidence: Evidence) -> Blame:
        launch = partial(command_in_copy, self._config)
        with Console(self._config).showing_progress() as progress:
            return find_blame(project, evidence, self._options.base, launch, partial(progress.say, "blame"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return outcomes.status_words(report)

    @pytest.hookimpl(trylast=True)  # after pytest has saved its own list for --lf
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._run is None or self._run.report is None:
            session.exitstatus = self._status_without_a_verdict(session.exitstatus)
            return

        report = self._run.report
        our_status = report.verdict.exit_status
        if self._run.is_published:
            for problem in user_hooks.announce_verdict(self._config, report):
                self._warn(problem, "yellow")
        else:
            our_status = our_status or EXIT_FAILED
        if self._run.unwritten:
            self._warn(self._run.unwritten, "red")

        # The status is only ever raised. pytest's own for an interrupt or a usage error stands.
        if session.exitstatus <= pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = max(session.exitstatus, our_status)
        outcomes.add_tolerated_to_last_failed(self._config, report, self._collector.selected)
        process.exit_despite_stuck_threads(int(session.exitstatus))

    def _status_without_a_verdict(self, status: int) -> int:
        if self._owes_a_verdict:
            return status or EXIT_TRY_AGAIN
        if self._options.plan_only and status == pytest.ExitCode.NO_TESTS_COLLECTED:
            return pytest.ExitCode.OK
        return status

    def _warn(self, message: str, colour: str) -> None:
        self._warnings.append(Line(console_text(f"evalgate: {message}"), colour))

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # below pytest's own summary, where the eye lands
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        current = self._run
        with ExitStack() as stack:
            if current and current.report and not current.tests_failed:
                stack.enter_context(outcomes.failures_not_listed(terminalreporter))
            yield

        console = Console(self._config)
        if self._plan_lines:
            console.write(self._plan_lines, title="evalgate plan")
            console.instead_of_test_counts("nothing was called")
        # A report that couldn't be written must not say that all is well.
        if current and current.report and (current.is_published or current.report.verdict.exit_status != EXIT_OK):
            console.show_report(current.report, self._output.by_case)
        console.write(self._warnings)

    def pytest_unconfigure(self) -> None:
        """Free the run now. Otherwise the garbage collector walks all of it several times while Python exits."""
        self._run = None
        self._collector.forget_the_cases()


class MaxFail(Listener):
    """`-x` and `--maxfail`. A tolerated failure doesn't count."""

    def __init__(self, plan: RunPlan, max_failures: int | None) -> None:
        self._plan = plan
        self._max_failures = max_failures
        self._failed_cases: set[str] = set()

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, _ in results:
            must_pass = self._plan.must_pass(attempt.case) and not self._plan.may_confirm(attempt.case)
            failed_for_good = attempt.outcome == Outcome.FAIL and must_pass
            if failed_for_good or attempt.outcome == Outcome.ERROR:
                self._failed_cases.add(attempt.case)

    def reason_to_stop(self) -> Stop | None:
        if self._max_failures and len(self._failed_cases) >= self._max_failures:
            return Stop("the run stopped early, as -x or --maxfail asked")
        return None
