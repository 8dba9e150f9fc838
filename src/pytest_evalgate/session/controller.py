"""The order of a run: ordinary tests, then the cases, then the verdict."""

import gc
import os
import threading
from collections.abc import Generator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import pytest

from pytest_evalgate.errors import Refusal
from pytest_evalgate.gate.verdict import TRY_AGAIN
from pytest_evalgate.report.data import verdict_data
from pytest_evalgate.report.escape import block
from pytest_evalgate.report.plan import plan
from pytest_evalgate.report.terminal import Line
from pytest_evalgate.session import outcomes
from pytest_evalgate.session.collection import Collection
from pytest_evalgate.session.console import Console
from pytest_evalgate.session.header import build_header
from pytest_evalgate.session.opt_in import as_usage_error
from pytest_evalgate.session.run import Run
from pytest_evalgate.text import mask, some

if TYPE_CHECKING:
    from pytest_evalgate.session.spread import Spread


class Controller:
    def __init__(self, project: Collection, required: bool) -> None:
        self._project, self._config = project, project.config
        self._required = required  # False if only a marker in -m pointed at cases
        self._run: Run | None = None
        self._spread: Spread | None = None
        self._idle = False  # no verdict is owed
        self._reported = False
        self._tolerated: list[str] = []
        self._last_words: list[Line] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._project.settings.concurrency == 1 and not self._project.options.plan and self._run is None:
            from pytest_evalgate.session.spread import Spread

            self._spread = self._spread or Spread()
            self._spread.enlist(node)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._console, project = Console(self._config), self._project
        if self._config.pluginmanager.has_plugin("dsession"):
            project.collect_on_controller(session)
        with as_usage_error():
            run = self._run = self._prepare()
        tests = len(session.items)
        ahead = len(run.header.selected) + (run.header.kind != "focused") if run else 0
        session.testscollected += ahead  # for the percentages
        with self._spread.alongside(run, self._console) if self._spread else nullcontext():
            result = yield
        if run is None:
            return result

        if tests:
            gc.collect()  # what they left unclosed is reported now, since the heap is frozen below
        run.tests_failed = session.testsfailed
        if not self._config.pluginmanager.has_plugin("dsession"):
            session.testscollected -= ahead
        if run.measures and not session.testsfailed and not self._spread:
            with self._console.measuring():
                run.measure(lambda bench: nullcontext(bench.attempter(project.app())))
        self._report_outcomes(session, run)
        gc.freeze()  # spares pytest's two closing scans of the whole heap
        return result

    def _prepare(self) -> Run | None:
        project = self._project
        self._idle = project.options.plan or not (project.selected or self._required)
        if not project.selected:
            if self._required:
                raise Refusal(_nothing_selected(project))
            return None
        notes = list(project.suite.notes)
        header = build_header(project, notes)
        if project.options.plan:
            self._last_words = [Line(block(line)) for line in plan(header)]
            return None
        try:
            return Run(project, header, notes, self._console.progress)
        except OSError as error:
            raise Refusal(f"{error.filename} can't be written ({error.strerror}). A run needs that folder.") from None

    def _report_outcomes(self, session: pytest.Session, run: Run) -> None:
        self._reported, report = True, run.report
        found = [finding for finding in report.findings if finding.status != "not run"]
        with_gate = run.header.kind != "focused" or bool(report.verdict.reasons)
        session.testscollected += len(found) + with_gate
        self._tolerated = outcomes.report_cases(session, self._project, found, run.measurement.printed)
        if with_gate and not session.shouldfail:
            outcomes.report_gate(session, self._project, report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return outcomes.status(report)

    @pytest.hookimpl(trylast=True)  # after pytest has saved its own list for --lf
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        run, status = self._run, session.exitstatus
        if run is None:
            if self._project.options.plan and status == pytest.ExitCode.NO_TESTS_COLLECTED:
                session.exitstatus = pytest.ExitCode.OK
            elif not self._idle:
                session.exitstatus = status or TRY_AGAIN
            return
        if not self._reported:
            run.tests_failed = session.testsfailed
            run.measurement.stopped += [] if session.testsfailed else ["the run was interrupted"]

        ours = run.report.verdict.exit_status
        try:
            run.publish()
        except OSError as error:
            self._last_words.append(Line(block(f"evalgate: writing the results failed: {error}"), "red"))
            ours = ours or pytest.ExitCode.TESTS_FAILED
        self._tell_hooks(run)
        # Only ever raised. pytest's own status for an interrupt or a usage error stands.
        session.exitstatus = status = max(status, ours) if status <= pytest.ExitCode.TESTS_FAILED else status
        if self._tolerated and (cache := getattr(self._config, "cache", None)):
            cache.set("cache/lastfailed", cache.get("cache/lastfailed", {}) | dict.fromkeys(self._tolerated, True))
        if run.abandoned:
            _exit_despite_stuck_threads(status)

    def _tell_hooks(self, run: Run) -> None:
        # One at a time, so that each gets its own copy and none can silence another.
        for implementation in self._config.hook.pytest_evalgate_verdict.get_hookimpls():
            try:
                implementation.function(*[verdict_data(run.report)] * len(implementation.argnames))
            except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
                message = f"evalgate: a pytest_evalgate_verdict hook raised {type(error).__name__}: {error}"
                self._last_words.append(Line(block(mask(message)), "yellow"))

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # below pytest's own summary, where the eye lands
    def pytest_terminal_summary(self) -> Generator[None]:
        yield
        if self._run:
            self._console.show(self._run.report)
        if self._last_words:
            self._console.write(self._last_words, "" if self._run else "evalgate plan")


def _nothing_selected(project: Collection) -> str:
    if project.options.hunts_critical:
        return "no case is critical, so there is nothing to hunt. Select cases with -m, -k or a path."
    categories = sorted({entry.case.category for entry in project.suite.entries.values()})
    return f"no eval case is selected. Check -m, -k, --lf and the paths. The categories are: {some(categories, 20)}."


def _exit_despite_stuck_threads(status: int) -> None:
    """Python waits at exit for an app's thread pools. This is the only callback that runs before it does."""
    timer = threading.Timer(2, os._exit, [int(status)])
    timer.daemon = True
    threading._register_atexit(timer.start)  # type: ignore[attr-defined]
