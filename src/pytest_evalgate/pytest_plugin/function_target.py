"""Test functions as a `Target`: which attempts run when, and when their wider fixtures end.

An attempt leaves the fixtures of its class, module and session alive, and the next one ends those that it doesn't
share. So nothing has to know what comes next, and a later round or an xdist worker needs no code of its own.
"""

import unittest
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

import pytest

from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.pytest_plugin import internals
from pytest_evalgate.pytest_plugin.debugger import debugging
from pytest_evalgate.pytest_plugin.function_attempt import ConcurrentRunner, FunctionRunner, FunctionTimeout, Phases
from pytest_evalgate.pytest_plugin.function_cases import FunctionCase
from pytest_evalgate.runner.app import Awaiter
from pytest_evalgate.runner.attempt import AttemptResult, describe_error
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.executors import MainThreadExecutor, ThreadExecutor
from pytest_evalgate.runner.targets import AttemptExecutor, capturing
from pytest_evalgate.util import process
from pytest_evalgate.util.errors import UsageError


class FunctionsTarget:
    """The test functions that are cases."""

    def __init__(self, session: pytest.Session, cases: Mapping[str, FunctionCase]) -> None:
        self._session = session
        self._cases = cases

    @contextmanager
    def start(self, context: RunContext) -> Iterator[AttemptExecutor]:
        session = self._session
        plugins = session.config.pluginmanager
        phases = Phases(context)
        with ExitStack() as stack:
            # pytest-django makes a test database only if it finds a test there that needs one. Without it, a
            # transactional test would empty the developer's own.
            stack.enter_context(process.patched(session, "items", [case.test for case in self._cases.values()]))
            # A subtest logs its own report, which would count as an ordinary test's.
            muted = plugins.subset_hook_caller("pytest_runtest_logreport", plugins.get_plugins())
            stack.enter_context(process.patched(plugins.hook, "pytest_runtest_logreport", muted))
            plugins.register(phases)
            stack.callback(plugins.unregister, phases)
            awaiter = stack.enter_context(closing(Awaiter(context, loop_has_a_thread=True)))
            yield stack.enter_context(closing(_FunctionExecutor(session, self._cases, phases, awaiter, context)))


class _FunctionExecutor:
    """Runs the tests one at a time, and then those that asked to run together."""

    def __init__(
        self,
        session: pytest.Session,
        cases: Mapping[str, FunctionCase],
        phases: Phases,
        awaiter: Awaiter,
        context: RunContext,
    ) -> None:
        self._session = session
        self._cases = cases
        self._context = context
        self._one_at_a_time = MainThreadExecutor(FunctionRunner(cases, phases, context), context, FunctionTimeout)
        self._concurrent = ConcurrentRunner(cases, phases, context, awaiter)
        self._threads = ThreadExecutor(self._concurrent, context, calls_to_watch=context.calls_to_watch)
        self._database_was_emptied = False

    def run(self, jobs: Iterable[Job]) -> Generator[list[AttemptResult]]:
        together = defaultdict(list)
        for job in jobs:
            case = self._cases[job.case]
            if case.is_concurrent:
                together[_shared_fixtures(case.test)].append(job)
            elif self._make_way_for(case.test):
                yield from self._one_at_a_time.run([job])
        for group in together.values():
            for job in group:
                if self._make_way_for(self._cases[job.case].test):
                    self._concurrent.set_up(job)
            config = self._session.config
            with debugging(config, self._context), capturing(config.getoption("capture", "no") != "no"):
                yield from self._threads.run(group)

    def close(self) -> None:
        self._end_fixtures(kept_for=None)

    def _make_way_for(self, test: pytest.Function) -> bool:
        """End the fixtures that the test doesn't share with the one before. Returns whether the run goes on."""
        if self._context.stop.reason:
            return False
        # pytest-django runs such tests last, as they delete the rows that a session fixture or a migration put in.
        empties_it = _empties_djangos_database(test)
        self._end_fixtures(kept_for=None if self._database_was_emptied and not empties_it else test)
        self._database_was_emptied = empties_it
        return True

    def _end_fixtures(self, kept_for: pytest.Function | None) -> None:
        try:
            internals.end_fixtures(self._session, kept_for)
        except (Exception, BaseExceptionGroup, pytest.fail.Exception, pytest.skip.Exception) as error:
            raise UsageError(f"a fixture's teardown raised {describe_error(error)}") from None


def _shared_fixtures(test: pytest.Function) -> object:
    """Tests can run together only if setting one up ends no fixture that another was given."""
    fixtures = [fixture for fixture in internals.fixtures_of(test) if fixture.scope != "function"]
    row = internals.row_of(test)
    parameters = tuple(id(row[fixture.argname]) for fixture in fixtures if fixture.argname in row)
    needs_its_parent = any(fixture.scope != "session" for fixture in fixtures)
    return test.parent if needs_its_parent else None, parameters


def _empties_djangos_database(test: pytest.Function) -> bool:
    if test.cls and issubclass(test.cls, unittest.TestCase):
        bases = {base.__name__ for base in test.cls.__mro__ if base.__module__.startswith("django.")}
        return "TransactionTestCase" in bases and "TestCase" not in bases
    mark = test.get_closest_marker("django_db")
    if mark and (any(mark.args[:2]) or mark.kwargs.get("transaction") or mark.kwargs.get("reset_sequences")):
        return True
    return not {"transactional_db", "django_db_reset_sequences", "live_server"}.isdisjoint(test.fixturenames)
