"""The `evalgate_target` fixture. Only a test function can ask for a fixture, so one is made up."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_evalgate.errors import Refusal
from pytest_evalgate.runner.targets import Target

NAME = "evalgate_target"
NO_TARGET = (
    'there is no target. Set target = "package.module:function" in [tool.evalgate], '
    f"or define a session-scoped {NAME} fixture in the conftest.py beside pyproject.toml."
)


class _Holder(pytest.Item):
    """Keeps the session's fixtures alive while it is the next item."""

    def runtest(self) -> None:
        raise NotImplementedError


class _Watch:
    torn_down = False

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self.torn_down |= fixturedef.argname == NAME


@contextmanager
def target_fixture(parent: pytest.Collector) -> Iterator[Target]:
    asker = pytest.Function.from_parent(parent, name=NAME, callobj=lambda evalgate_target: None)
    holder, watch = _Holder.from_parent(parent, name=NAME), _Watch()
    parent.config.pluginmanager.register(watch)
    try:
        # Autouse fixtures of function scope end here: a mock meant for unit tests must not reach the evals.
        with _set_up(asker, then=holder):
            target = asker.funcargs[NAME]
        if watch.torn_down or not callable(target):
            raise Refusal(f'the {NAME} fixture must have scope="session" and give a function.')
        yield target
    finally:
        parent.config.pluginmanager.unregister(watch)
        with _set_up(holder, then=None):
            pass


@contextmanager
def _set_up(item: pytest.Item, then: pytest.Item | None) -> Iterator[None]:
    try:
        try:
            item.ihook.pytest_runtest_setup(item=item)
            yield
        finally:
            item.ihook.pytest_runtest_teardown(item=item, nextitem=then)
    except pytest.FixtureLookupError as error:
        raise Refusal(NO_TARGET if error.argname == NAME else f"the fixture '{error.argname}' was not found.") from None
    except (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception) as error:
        raise Refusal(f"the {NAME} fixture raised {type(error).__name__}: {error}") from None
