"""The target as pytest finds it: from the settings, or else from the `evalgate_target` fixture.

Only that fixture and those of session scope stay alive for the cases, so a mock meant for unit tests can't reach them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from pytest_evalgate.pytest_plugin.arguments import without_assertion_rewriting
from pytest_evalgate.pytest_plugin.debugger import debugging
from pytest_evalgate.runner.app import AppFunction
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.targets import NO_TARGET, AttemptExecutor, ConfiguredTarget, FunctionTarget
from pytest_evalgate.util.errors import UsageError

FIXTURE = "evalgate_target"


class PytestTarget:
    """Makes its attempts in this process. `case_file` decides which conftest files the fixture may come from."""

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


class _Placeholder(pytest.Item):
    """Never runs. While it is the next item, pytest keeps the session's fixtures alive."""

    def runtest(self) -> None:
        raise NotImplementedError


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
    placeholder = _Placeholder.from_parent(parent, name=FIXTURE)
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
