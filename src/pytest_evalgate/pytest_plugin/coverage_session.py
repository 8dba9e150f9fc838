"""The plugin for `--evalgate-coverage`.

Coverage runs no ordinary test and gives no verdict, so it takes the controller's place instead of being a kind of run.
"""

from collections.abc import Generator
from functools import partial

import pytest

from pytest_evalgate.explain.coverage import likely_prompts, measure_coverage, named_files, read_prompts
from pytest_evalgate.explain.coverage_search import expected_attempts
from pytest_evalgate.gate.verdict import EXIT_OK, EXIT_TRY_AGAIN
from pytest_evalgate.pytest_plugin.arguments import as_pytest_usage_error
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.console import Console
from pytest_evalgate.pytest_plugin.options import Options, run_request
from pytest_evalgate.pytest_plugin.variant_server import command_in_copy
from pytest_evalgate.report.coverage import terminal_lines, write_coverage
from pytest_evalgate.report.plan import describe_coverage_plan
from pytest_evalgate.report.text import Line, console_line
from pytest_evalgate.run.plan import plan_run
from pytest_evalgate.store.folders import cannot_write
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.wording import count


class CoverageSession:
    """The plugin that takes the place of the `Controller`."""

    def __init__(self, config: pytest.Config, collector: CaseCollector, options: Options) -> None:
        self._config = config
        self._collector = collector
        self._options = options
        self._lines: list[Line] = []
        self._last_words = "nothing was called"
        self._status = EXIT_TRY_AGAIN

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if self._config.pluginmanager.has_plugin("dsession"):
            self._collector.collect_on_xdist_controller(session)
        result = yield
        with as_pytest_usage_error():
            try:
                self._measure()
            except OSError as error:
                raise UsageError(f"{cannot_write(error, self._collector.project.output.path)}.") from None
        return result

    def _measure(self) -> None:
        if self._collector.has_failed:
            return
        if not self._collector.selected:
            raise UsageError(self._collector.why_nothing_is_selected())
        project = self._collector.whole_project()
        plan = plan_run(project, run_request(self._config, self._options, project, self._collector.selected))
        files = named_files(project, self._options.coverage_files, self._config.invocation_params.dir)

        if self._options.plan_only:
            texts, mutants = read_prompts(project, files or likely_prompts(project))
            attempts = expected_attempts(len(mutants), len(plan.selected))
            lines = describe_coverage_plan(plan, list(texts), len(mutants), attempts, files_are_guessed=not files)
            self._lines = [Line(console_line(line)) for line in lines]
            self._status = EXIT_OK
            return

        project.output.coverage.unlink(missing_ok=True)
        console = Console(self._config)
        with console.showing_progress() as progress:
            launch = partial(command_in_copy, self._config)
            coverage = measure_coverage(project, plan, files, launch, partial(progress.say, "coverage"))
        write_coverage(coverage, project.output)
        self._lines = list(terminal_lines(coverage, console.layout))
        self._last_words = f"{count(len(coverage.edits), 'edit')} tried"
        self._status = EXIT_TRY_AGAIN if coverage.has_failed else EXIT_OK

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = self._status

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self) -> Generator[None]:
        yield
        if self._lines:
            console = Console(self._config)
            console.write(self._lines, title="evalgate coverage")
            console.instead_of_test_counts(self._last_words)
