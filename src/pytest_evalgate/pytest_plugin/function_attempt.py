"""One attempt of a test function: pytest's own set-up, call and teardown, on a fresh copy of the test.

The outcome comes from the exceptions, and never from pytest's reports. Those say "skipped" for an xfail that failed,
and can't tell an outage from a wrong answer.
"""

import unittest
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pytest

from pytest_evalgate.gate.attempt import Outcome, model_calls
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.llm.attempt import AttemptState, whole_process_working_for
from pytest_evalgate.pytest_plugin import internals
from pytest_evalgate.pytest_plugin.function_cases import FunctionCase
from pytest_evalgate.pytest_plugin.shared_results import SharedResults
from pytest_evalgate.runner.app import Awaiter
from pytest_evalgate.runner.attempt import (
    Asked,
    AttemptResult,
    BaseRunner,
    Ending,
    describe_error,
    ending_for_exception,
    ending_for_faults,
)
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.executors import TimeoutInterrupt
from pytest_evalgate.runner.outages import is_outage
from pytest_evalgate.runner.recording import Recording, start_recording
from pytest_evalgate.runner.replies import UnusableReply
from pytest_evalgate.store.database import attempt_key
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.stopping import Stop

CHECKS_OTHER_TESTS = (
    "it checks what other tests gathered in '{}'. That piles up over repeated attempts, so a worse app could pass. "
    "Assert in each of those tests instead, and mark this one with @pytest.mark.skip. For a floor, set min_score."
)


class FunctionTimeout(TimeoutInterrupt, pytest.fail.Exception):  # type: ignore[name-defined, misc]
    """With any other base, pytest would leave the interrupted fixture broken for all later attempts."""


class Raised(NamedTuple):
    """An exception, and the phase of the test that it came from."""

    phase: str
    error: BaseException


class Phases:
    """The plugin that takes one test after another through pytest's protocol, and watches what happens."""

    def __init__(self, context: RunContext) -> None:
        self.fixtures_that_asked: set[pytest.FixtureDef[Any]] = set()  # a model, and that outlive an attempt
        self._context = context
        self._shared_results = SharedResults(context.project.eval_code)
        self._state = AttemptState()
        self._clock_is_running = True
        self._raised: list[Raised] = []

    def run(self, test: pytest.Function, state: AttemptState) -> list[Raised]:
        """Afterwards, the fixtures of the test's class and module are still alive."""
        self._state = state
        self._clock_is_running = True
        self._raised = []
        state.captures_output = False  # pytest does
        self._set_the_clock(running=False)
        next_item = internals.Placeholder.from_parent(test.parent or test.session, name="evalgate")
        try:
            with whole_process_working_for(state):
                # Through the hook, since its wrappers give assertions their detail and apply the warning filters.
                test.config.hook.pytest_runtest_protocol(item=test, nextitem=next_item)
        except pytest.exit.Exception as error:
            self._context.stop.set(Stop(excerpt(f"a test called pytest.exit: {error}", 1000)))
            self._raised.append(Raised("exit", error))
        return self._raised

    @pytest.hookimpl(tryfirst=True)  # so that no plugin that retries gets a turn
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        report = internals.run_phases(item, nextitem)[-1]
        for stream, text in {"stdout": report.capstdout, "stderr": report.capstderr, "log": report.caplog}.items():
            if text:
                self._state.add_output(stream, text)
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        yield from self._timed()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None]:
        with self._shared_results.watching(item):
            yield from self._timed()
        gathered = self._shared_results.gathered_by_others(item)
        if gathered and not self._state.log.records:
            self._raised.append(Raised("call", UnusableReply(CHECKS_OTHER_TESTS.format(gathered))))

    def _timed(self) -> Generator[None]:
        """The timeout may interrupt only these two phases, so that the teardown always runs."""
        self._set_the_clock(running=True)
        try:
            yield
        finally:
            self._set_the_clock(running=False)

    def _set_the_clock(self, running: bool) -> None:
        if running != self._clock_is_running:
            self._clock_is_running = running
            if running:
                self._state.timer.resume()
            else:
                self._state.timer.pause()

    def pytest_enter_pdb(self) -> None:
        self._set_the_clock(running=False)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, object, object]:
        with self._state.timer.paused():  # a subtest's report is made in the middle of the call
            report = yield
        if call.excinfo:  # only now has unittest's plugin put its exception there
            self._raised.append(Raised(call.when, call.excinfo.value))
        return report

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout would make a failure of a hang, which is an error."""
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        with self._state.timer.paused(), self._calls_of_no_attempt(fixturedef, request.node.name):
            return (yield)

    @contextmanager
    def _calls_of_no_attempt(self, fixture: pytest.FixtureDef[Any], place: str) -> Iterator[None]:
        """A wider fixture serves many attempts. So its calls are replayed under its own name, whichever came first."""
        context = self._context
        name = f"fixture {fixture.argname}" if fixture.scope == "session" else f"fixture {place} {fixture.argname}"
        state = AttemptState(attempt_key(context.options.cache_epoch, name, 0), context.clock)
        state.captures_output = False
        try:
            with whole_process_working_for(state):
                yield
        finally:
            context.interceptor.end_attempt(state)
            context.fixture_calls += [replace(call, of_a_fixture=True) for call in state.log.records]
            if model_calls(state.log.records):
                self.fixtures_that_asked.add(fixture)
            ending = ending_for_faults(state, app_raised=False)
            if ending:
                context.stop.set(Stop(f"{ending.problems[0]}, in the fixture '{fixture.argname}'"))


class FunctionRunner(BaseRunner):
    """Makes one attempt at a time, on the main thread."""

    def __init__(self, cases: Mapping[str, FunctionCase], phases: Phases, context: RunContext) -> None:
        super().__init__(context)
        self._cases = cases
        self._phases = phases

    def run(self, job: Job, state: AttemptState) -> AttemptResult:
        case = self._cases[job.case]
        recording = start_recording(state, has_a_rubric=bool(case.entry.case.rubric))
        raised = self._run_the_test(job, state)
        self._context.interceptor.end_attempt(state)
        ending = self._ending(case.test, raised, recording, state)
        if ending.outcome != Outcome.ERROR:
            ending = ending._replace(scores=recording.scores)
        return self._finish(job, state, Asked(recording.replies(state), [], input=recording.input), ending)

    def _run_the_test(self, job: Job, state: AttemptState) -> list[Raised]:
        return self._phases.run(internals.fresh_copy(self._cases[job.case].test), state)

    def _ending(self, test: pytest.Function, raised: list[Raised], recording: Recording, state: AttemptState) -> Ending:
        endings = [ending_for_faults(state, app_raised=bool(raised))]
        endings += [Ending(Outcome.ERROR, [mistake]) for mistake in recording.mistakes]
        endings += [_ending_for(test, each, had_an_answer=bool(state.log.answers)) for each in raised]
        if self._phases.fixtures_that_asked and not model_calls(state.log.records):
            endings += map(_one_sample_only, self._phases.fixtures_that_asked.intersection(internals.fixtures_of(test)))
        for outcome in (Outcome.ERROR, Outcome.FAIL):
            found = [ending for ending in endings if ending and ending.outcome == outcome]
            if found:
                return found[0]._replace(problems=[problem for ending in found for problem in ending.problems])
        return Ending(Outcome.PASS)


def _one_sample_only(fixture: pytest.FixtureDef[Any]) -> Ending:
    problem = (
        f"only the {fixture.scope} fixture '{fixture.argname}' called a model, so each attempt would check the same "
        "reply. Make it a function fixture, or call the model in the test."
    )
    return Ending(Outcome.ERROR, [problem])


def _ending_for(test: pytest.Function, raised: Raised, had_an_answer: bool) -> Ending | None:
    """None for an exception that only says that the test passed."""
    phase, error = raised
    if isinstance(error, pytest.skip.Exception | unittest.SkipTest):
        return Ending(Outcome.ERROR, [f"the test was skipped, which is never a pass: {error}"])
    if isinstance(error, pytest.FixtureLookupError):
        return Ending(Outcome.ERROR, [f"the fixture '{error.argname}' was not found"])
    if phase not in ("setup", "call"):
        return Ending(Outcome.ERROR, [f"its {phase} raised {describe_error(error)}"], error)
    was_expected_to_fail = getattr(test.function, "__unittest_expecting_failure__", False)
    if was_expected_to_fail and type(error) is pytest.fail.Exception and error.__context__ is None:
        return None  # unittest's "unexpected success"
    is_an_assertion = isinstance(error, AssertionError | pytest.fail.Exception)
    # A fixture's assert with no model's answer is about the machine, such as a missing key.
    if is_an_assertion and (phase == "call" or had_an_answer) and not is_outage(error):
        return Ending(Outcome.FAIL, [str(error) or f"the test raised {type(error).__name__}"], error)
    return ending_for_exception(error, had_an_answer, "the test" if phase == "call" else "its set-up")


class ConcurrentRunner(FunctionRunner):
    """Makes attempts on any thread, with the bare function. pytest sets each one up beforehand, on the main thread."""

    def __init__(
        self, cases: Mapping[str, FunctionCase], phases: Phases, context: RunContext, awaiter: Awaiter
    ) -> None:
        super().__init__(cases, phases, context)
        self._awaiter = awaiter
        self._calls: dict[Job, partial[Any]] = {}
        self._raised_in_set_up: dict[Job, list[Raised]] = {}

    def set_up(self, job: Job) -> None:
        test = internals.fresh_copy(self._cases[job.case].test)

        def keep_the_arguments() -> None:
            arguments = {name: test.funcargs[name] for name in internals.parameter_names(test)}
            self._calls[job] = partial(test.obj, **arguments)

        test.runtest = keep_the_arguments  # type: ignore[method-assign]
        self._raised_in_set_up[job] = self._phases.run(test, AttemptState())

    def _run_the_test(self, job: Job, state: AttemptState) -> list[Raised]:
        raised = self._raised_in_set_up.pop(job)
        try:
            if not raised:
                self._awaiter.finished(self._calls.pop(job)(), state)
        except BaseException as error:
            self._context.on_exception(error)
            return [Raised("call", error)]
        return raised
