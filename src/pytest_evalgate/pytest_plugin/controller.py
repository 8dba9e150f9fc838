"""The order of a pytest session: ordinary tests, then the cases, then the verdict."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from pytest_evalgate.gate.attempt import Outcome
from pytest_evalgate.gate.blocking_rules import needs_attempts
from pytest_evalgate.gate.evidence import Evidence, RunSummary, combine
from pytest_evalgate.gate.plan import RunPlan
from pytest_evalgate.gate.verdict import EXIT_FAILED, EXIT_OK, EXIT_TRY_AGAIN, decide
from pytest_evalgate.project.project import Project
from pytest_evalgate.pytest_plugin import outcomes, user_hooks
from pytest_evalgate.pytest_plugin.arguments import as_pytest_usage_error
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.console import Console
from pytest_evalgate.pytest_plugin.options import Options, run_request
from pytest_evalgate.pytest_plugin.target import PytestTarget
from pytest_evalgate.report.model import Report
from pytest_evalgate.report.plan import describe_plan
from pytest_evalgate.report.text import Line, console_text
from pytest_evalgate.run.evaluate import INTERRUPTED, Interrupted, Listener, Listeners, evaluate
from pytest_evalgate.run.plan import plan_run
from pytest_evalgate.run.record import PriceLoader, Recorder, publish
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.runner.targets import Target
from pytest_evalgate.store.findings import Blame
from pytest_evalgate.store.folders import cannot_write
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.stopping import Stop

if TYPE_CHECKING:
    from pytest_evalgate.pytest_plugin.xdist import XdistDispatcher


class MaxFail(Listener):
    """`-x` and `--maxfail`. A tolerated failure doesn't count."""

    def __init__(self, plan: RunPlan, max_failures: int | None) -> None:
        self._plan = plan
        self._max_failures = max_failures
        self._failed_cases: set[str] = set()

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, _ in results:
            failed_for_good = attempt.outcome == Outcome.FAIL and self._plan.must_pass(attempt.case)
            if failed_for_good or attempt.outcome == Outcome.ERROR:
                self._failed_cases.add(attempt.case)

    def reason_to_stop(self) -> Stop | None:
        if self._max_failures and len(self._failed_cases) >= self._max_failures:
            return Stop("the run stopped early, as -x or --maxfail asked")
        return None


class CapturedOutput(Listener):
    """What each case's attempts printed."""

    def __init__(self) -> None:
        self.by_case: dict[str, list[tuple[int, str, str]]] = {}  # the attempt's number, the stream and the text

    def attempts_finished(self, results: Sequence[AttemptResult]) -> None:
        for attempt, output in results:
            for stream, text in output.items():
                self.by_case.setdefault(attempt.case, []).append((attempt.number, stream, text))

    def sections(self, case: str) -> list[tuple[str, str]]:
        """As a pytest report has them."""
        printed = self.by_case.get(case, ())
        return [(f"Captured {stream} attempt {number + 1}", text) for number, stream, text in printed]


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
        from pytest_evalgate.pytest_plugin.variant_server import command_in_copy

        launch = partial(command_in_copy, self._config)
        with Console(self._config).showing_progress() as progress:
            return find_blame(self.project, evidence, self._options.base, launch, partial(progress.say, "blame"))


MANY_CASES = 30_000


class Controller:
    """The plugin for the process that leads the run: the only one, or xdist's controller."""

    def __init__(self, config: pytest.Config, collector: CaseCollector, options: Options, cases_required: bool) -> None:
        self._config = config
        self._collector = collector
        self._options = options
        self._cases_required = cases_required  # False if only a marker in -m pointed at cases
        self._dispatcher: XdistDispatcher | None = None
        self._loop_has_started = False
        self._owes_a_verdict = True
        self._run: SessionRun | None = None
        self._report: Report | None = None
        self._hides_the_report = False
        self._plan_lines: list[Line] = []
        self._warnings: list[Line] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """At `concurrency = 1`, xdist's workers make the attempts. One that replaces a crashed worker makes none."""
        if self._collector.project.settings.concurrency != 1 or self._options.plan_only or self._loop_has_started:
            return
        if self._dispatcher is None:
            from pytest_evalgate.pytest_plugin.xdist import XdistDispatcher

            self._dispatcher = XdistDispatcher()
        self._dispatcher.add_worker(node)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._loop_has_started = True
        under_xdist = self._config.pluginmanager.has_plugin("dsession")
        if under_xdist:
            self._collector.collect_on_xdist_controller(session)
        if len(self._collector.selected) > MANY_CASES:
            process.collect_garbage()  # frees their items
        with as_pytest_usage_error():
            self._run = self._prepare_run()
        run = self._run
        if run is None:
            if self._dispatcher:
                self._dispatcher.dismiss_workers()
            return (yield)

        # Counted beforehand, so that pytest's percentages leave room for the cases and the gate.
        reports_to_come = len(run.plan.selected) + int(run.plan.mode.uses_baseline)
        session.testscollected += reports_to_come
        console = Console(self._config)
        if self._dispatcher:
            with self._dispatcher.evaluating_meanwhile(run, console):
                result = yield
        else:
            result = yield
        if not under_xdist:  # which sets the count again by itself
            session.testscollected -= reports_to_come
        if not self._dispatcher and not session.testsfailed:
            run.evaluate(PytestTarget(self._collector.files[0]), console)
        stopped = self._dispatcher.problems if self._dispatcher else ()
        self._report = self._conclude(run, session.testsfailed, stopped)
        outcomes.report_to_pytest(session, self._report, self._collector.selected, run.output, run.project.root)

        return result

    def _conclude(self, run: SessionRun, tests_failed: int, stopped: tuple[str, ...]) -> Report:
        try:
            return run.conclude(tests_failed, stopped)
        except BaseException:
            self._run = None  # its files are closed, so there is no second try
            raise

    def _prepare_run(self) -> SessionRun | None:
        """None if there is nothing to evaluate."""
        selected = self._collector.selected
        if not selected:
            if self._cases_required:
                raise UsageError(self._collector.why_nothing_is_selected())
            self._owes_a_verdict = False
            return None
        project = self._collector.project.with_custom_checks(user_hooks.custom_checks(self._config))
        plan = plan_run(project, run_request(self._config, self._options, project, selected))
        if self._options.plan_only:
            self._plan_lines = [Line(console_text(line)) for line in describe_plan(plan)]
            self._owes_a_verdict = False
            return None
        return SessionRun(self._config, project, plan, self._options)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return outcomes.status_words(report)

    @pytest.hookimpl(trylast=True)  # after pytest has saved its own list for --lf
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._run is None:
            session.exitstatus = self._status_without_a_run(session.exitstatus)
            return
        if self._report is None:  # pytest's loop was cut short
            stopped = () if session.testsfailed else (INTERRUPTED,)
            self._report = self._conclude(self._run, session.testsfailed, stopped)

        our_status = self._publish(self._run, self._report)
        # The status is only ever raised. pytest's own for an interrupt or a usage error stands.
        if session.exitstatus <= pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = max(session.exitstatus, our_status)
        outcomes.add_tolerated_to_last_failed(self._config, self._report, self._collector.selected)
        process.exit_despite_stuck_threads(int(session.exitstatus))

    def _status_without_a_run(self, status: int) -> int:
        if self._owes_a_verdict:
            return status or EXIT_TRY_AGAIN
        if self._options.plan_only and status == pytest.ExitCode.NO_TESTS_COLLECTED:
            return pytest.ExitCode.OK
        return status

    def _publish(self, run: SessionRun, report: Report) -> int:
        """Write the results, and tell the project's hooks. Returns the exit status that the run needs."""
        status = report.verdict.exit_status
        try:
            publish(run.project, report)
        except OSError as error:
            if status == EXIT_OK:
                self._hides_the_report = True  # it would say that all is well
            if not any("can't be written" in reason.message for reason in report.verdict.reasons):
                self._warn(cannot_write(error, run.project.output.path), "red")
            return status or EXIT_FAILED
        for problem in user_hooks.announce_verdict(self._config, report):
            self._warn(problem, "yellow")
        return status

    def _warn(self, message: str, colour: str) -> None:
        self._warnings.append(Line(console_text(f"evalgate: {message}"), colour))

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # below pytest's own summary, where the eye lands
    def pytest_terminal_summary(self) -> Generator[None]:
        yield
        console = Console(self._config)
        if self._plan_lines:
            console.write(self._plan_lines, title="evalgate plan")
        if self._run and self._report and not self._hides_the_report:
            console.show_report(self._report, self._run.output.by_case)
        console.write(self._warnings)
