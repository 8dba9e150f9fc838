"""The cases' target as pytest finds it: the settings' own or the `evalgate_target` fixture, and the test functions.

Only that fixture and those of session scope stay alive for the data cases, so a mock meant for tests can't reach them.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.pytest_plugin.arguments import without_assertion_rewriting
from pytest_evalgate.pytest_plugin.collection import CaseCollector
from pytest_evalgate.pytest_plugin.debugger import debugging
from pytest_evalgate.pytest_plugin.internals import Placeholder
from pytest_evalgate.runner.app import AppFunction
from pytest_evalgate.runner.attempt import AttemptResult
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.targets import NO_TARGET, AttemptExecutor, ConfiguredTarget, FunctionTarget, Target
from pytest_evalgate.util.errors import UsageError
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.stopping import Stop
lazy from pytest_evalgate.pytest_plugin.function_target import FunctionsTarget

FIXTURE = "evalgate_target"


def target_in_this_process(collector: CaseCollector) -> Target:
    if not collector.project.suite.test_files:
        return _DataTarget(collector.files[0])
    return _EitherTarget(collector)


class _EitherTarget:
    """Test functions, and any data cases beside them. One kind is shut down before the other starts."""

    def __init__(self, collector: CaseCollector) -> None:
        self._collector = collector
        self._started = ExitStack()
        self._executors: dict[bool, AttemptExecutor] = {}  # at most one, by whether it runs tests

    @contextmanager
    def start(self, context: RunContext) -> Iterator[AttemptExecutor]:
        self._context = context
        with self._started:
            yield self

    def run(self, jobs: Iterable[Job]) -> Generator[list[AttemptResult]]:
        by_kind = defaultdict(list)
        try:
            for job in jobs:
                if job.case not in self._context.project.suite.entries:  # which only another process can ask for
                    raise UsageError(f"{job.case} was not collected again. If its row varies, make it fixed.")
                by_kind[job.case in self._collector.tests].append(job)
            for are_tests in sorted(by_kind, key=lambda kind: kind not in self._executors):
                if not self._context.stop.reason:
                    yield from self._executor(are_tests).run(by_kind[are_tests])
        except UsageError as error:  # or the target can't be loaded
            self._context.stop.set(Stop(excerpt(str(error), 1000)))

    def _executor(self, for_tests: bool) -> AttemptExecutor:
        if for_tests not in self._executors:
            self._executors.clear()
            self._started.close()
            collector = self._collector
            target = (
                FunctionsTarget(collector.session, collector.tests) if for_tests else _DataTarget(collector.files[0])
            )
            self._executors[for_tests] = self._started.enter_context(target.start(self._context))
        return self._executors[for_tests]


class _DataTarget:
    """The app that data cases are put to. `case_file` decides which conftest files the fixture may come from."""

    def __init__(self, case_file: pytest.Collector) -> None:
        self._case_file = case_file
        self._capture = case_file.config.getoption("capture", "no") != "no"

    @contextmanager
    def start(self, context: RunContext) -> Iterator[AttemptExecutor]:
        with ExitStack() as stack:
            stack.enter_context(debugging(self._case_file.config, context))
            if context.project.settings.target is None:
                # Before our own capture starts, since pytest swaps the streams around a fixture.
                function = stack.enter_context(_fixture_value(self._case_file))
                executor = stack.enter_context(FunctionTarget(function, self._capture).start(context))
            else:
                with without_assertion_rewriting():
                    executor = stack.enter_context(ConfiguredTarget(self._capture).start(context))
            yield executor


class _TeardownWatcher:
    """A plugin that notices when the fixture is torn down."""

    torn_down = False

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef.argname == FIXTURE:
            self.torn_down = True


@contextmanager
def _fixture_value(parent: pytest.Collector) -> Iterator[AppFunction]:
    """Only a test function can ask for a fixture, so one is made up."""
    made_up_test = pytest.Function.from_parent(parent, name=FIXTURE, callobj=lambda evalgate_target: None)
    placeholder = Placeholder.from_parent(parent, name=FIXTURE)
    watcher = _TeardownWatcher()
    parent.config.pluginmanager.register(watcher)
    try:
        # Autouse fixtures of function scope end here: a mock meant for unit tests must not reach the evals.
        with _set_up(made_up_test, next_item=placeholder):
            function = made_up_test.funcargs[FIXTURE]
        if watcher.torn_down or not callable(function):
            raise UsageError(f'the {FIXTURE} fixture must have scope="session" and give a function.')
        yield function
    finally:
        parent.config.pluginmanager.unregister(watcher)
        with _set_up(placeholder, next_item=None):
            pass  # with no next item, its teardown ends the session's fixtures


@contextmanager
def _set_up(item: pytest.Item, next_item: pytest.Item | None) -> Iterator[None]:
    try:
        try:
            item.ihook.pytest_runtest_setup(item=item)
            yield
        finally:
            item.ihook.pytest_runtest_teardown(item=item, nextitem=next_item)
    except pytest.FixtureLookupError as error:
        if error.argname == FIXTURE:
            raise UsageError(NO_TARGET) from None
        raise UsageError(f"the fixture '{error.argname}' was not found.") from None
    except (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception) as error:
        raise UsageError(f"the {FIXTURE} fixture raised {type(error).__name__}: {error}") from None
