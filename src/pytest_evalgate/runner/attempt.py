"""One attempt: ask the app, check its reply, and decide between pass, failure and error."""

import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_evalgate.gate.evidence import Attempt, Outcome
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.llm.attempt_state import AttemptState, Role
from pytest_evalgate.masking import excerpt
from pytest_evalgate.runner.app import App
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.executors import TimeoutInterrupt
from pytest_evalgate.runner.to_reply import UnusableReply
from pytest_evalgate.stopping import Stop
from pytest_evalgate.store.cache import attempt_key
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.checks import CheckError, failed_checks
from pytest_evalgate.wording import unique

MAX_KEPT_TEXT = 8_000  # characters of a reply, or of printed output
MAX_PATTERN_SECONDS = 5.0
MAX_TRACEBACK_FRAMES = 10
# After this many in a row, the rest would go the same way.
MAX_OUTAGES_IN_A_ROW = 10
MAX_TIMEOUTS_IN_A_ROW = 64

_OUR_FOLDER = str(Path(__file__).parent.parent)


class Outage(Exception):
    """A URL target stayed out of reach."""


class AttemptResult(NamedTuple):
    """An attempt, with what it printed. Only the attempt is evidence."""

    attempt: Attempt
    output: dict[str, str]  # by stream


class _Ending(NamedTuple):
    """How an attempt ended."""

    outcome: Outcome
    problems: Sequence[str] = ()
    reply: str = ""
    traceback: str = ""
    is_outage: bool = False


class AttemptRunner:
    """Makes attempts, on any number of threads, and stops the run when they all go wrong."""

    def __init__(self, app: App, context: RunContext) -> None:
        self._app = app
        self._context = context
        self._project = context.project
        self._outages_in_a_row = 0
        self._timeouts_in_a_row = 0

    def new_state(self, job: Job) -> AttemptState:
        key = attempt_key(self._context.options.cache_epoch, job.case, job.number)
        return AttemptState(key, clock=self._context.clock)

    def run(self, job: Job, state: AttemptState) -> AttemptResult:
        ending = self._ask_and_check(self._project.suite.entries[job.case].case, state)
        faults = state.faults
        if faults:  # a failed model call is an error, whatever the app made of it
            problems = unique(fault.message for fault in faults)
            ending = _Ending(Outcome.ERROR, problems, ending.reply, is_outage=faults[-1].transient)
        self._stop_after_too_many_outages(ending)
        return _result(job, state, ending)

    def timed_out(self, job: Job, state: AttemptState) -> AttemptResult:
        problem = f"timed out after {self._project.settings.timeout:g} s (see `timeout`)"
        self._timeouts_in_a_row += 1
        if self._timeouts_in_a_row >= MAX_TIMEOUTS_IN_A_ROW:
            self._context.stop.set(Stop(f"{MAX_TIMEOUTS_IN_A_ROW} attempts in a row {problem}"))
        return _result(job, state, _Ending(Outcome.ERROR, [problem]))

    def _ask_and_check(self, case: Case, state: AttemptState) -> _Ending:
        reply_text = ""
        try:
            reply = self._app.ask(case, state)
            reply_text = reply.text
            if not state.calls:  # then the app's own latency is all there is to adapt to
                self._context.concurrency.record_response("", state.timer.seconds, len(reply.text) // 4)
            state.start_checks()
            pattern_timeout = min(MAX_PATTERN_SECONDS, self._project.settings.timeout / 2)
            failures = failed_checks(case, reply, self._project.custom_checks, pattern_timeout)
        except BaseException as error:
            if _is_meant_for_the_run(error):
                raise
            return _ending_for(error, state, reply_text)
        if failures:
            return _Ending(Outcome.FAIL, failures, reply_text)
        return _Ending(Outcome.PASS, reply=reply_text)

    def _stop_after_too_many_outages(self, ending: _Ending) -> None:
        if ending.outcome != Outcome.ERROR:
            self._outages_in_a_row = 0
            self._timeouts_in_a_row = 0
        elif ending.is_outage:
            self._outages_in_a_row += 1
            if self._outages_in_a_row >= MAX_OUTAGES_IN_A_ROW:
                self._context.stop.set(Stop(f"{MAX_OUTAGES_IN_A_ROW} attempts in a row failed: {ending.problems[-1]}"))


def _is_meant_for_the_run(error: BaseException) -> bool:
    """Signals reach only the main thread. Elsewhere, the app raised it."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return on_main_thread and isinstance(error, TimeoutInterrupt | KeyboardInterrupt)


def _ending_for(error: BaseException, state: AttemptState, reply_text: str) -> _Ending:
    outcome = Outcome.ERROR
    if state.calls and state.role is Role.APP and isinstance(error, Exception):
        outcome = Outcome.FAIL  # the model answered, and the app failed on that answer

    if isinstance(error, CheckError | UnusableReply | Outage):  # ours, with a message for the user
        return _Ending(outcome, [str(error)], reply_text, is_outage=isinstance(error, Outage))
    who = "the target" if state.role is Role.APP else "a check"
    problem = f"{who} raised {traceback.format_exception_only(error)[0].strip()}"
    return _Ending(outcome, [problem], reply_text, _users_traceback(error))


def _users_traceback(error: BaseException) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_OUR_FOLDER)
    ]
    return "".join(traceback.format_list(frames[-MAX_TRACEBACK_FRAMES:]))


def _result(job: Job, state: AttemptState, ending: _Ending) -> AttemptResult:
    attempt = Attempt(
        case=job.case,
        number=job.number,
        outcome=ending.outcome,
        problems=tuple(excerpt(problem, 1000) for problem in ending.problems),
        reply=excerpt(ending.reply, MAX_KEPT_TEXT),
        seconds=round(state.timer.seconds, 4),
        calls=state.calls,
    )
    output = state.output
    if ending.traceback:
        output["traceback"] = ending.traceback
    return AttemptResult(attempt, {stream: excerpt(text, MAX_KEPT_TEXT) for stream, text in output.items()})
