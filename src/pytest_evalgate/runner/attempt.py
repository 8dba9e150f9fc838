"""One attempt: ask the app, have its reply graded, and decide between pass, failure and error.

The model calls are trusted over the reply. An app that catches an outage and apologises would pass any ban, so a call
that failed makes the attempt an error.
"""

import threading
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from pytest_evalgate.checks.grader import Failure, Grader
from pytest_evalgate.gate.attempt import Attempt, CallOutcome, Outcome
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.llm.attempt import AttemptState, Role, working_for
from pytest_evalgate.llm.interceptor import CHECK_CALLED_A_MODEL
from pytest_evalgate.llm.response import is_abnormal
from pytest_evalgate.project.case import Case, Turn
from pytest_evalgate.project.reply import TargetReply
from pytest_evalgate.runner.app import App
from pytest_evalgate.runner.context import RunContext
from pytest_evalgate.runner.executors import TimeoutInterrupt
from pytest_evalgate.runner.outages import Outage, is_outage
from pytest_evalgate.runner.replies import UnknownResult, UnusableReply, uses_part_of_a_stream, was_cut_off
from pytest_evalgate.runner.trace import (
    MAX_TEXT,
    build_trace,
    tool_calls_by_turn,
    with_all_tool_calls,
    with_own_tool_calls,
)
from pytest_evalgate.store.database import attempt_key
from pytest_evalgate.util.errors import CheckError
from pytest_evalgate.util.masking import excerpt
from pytest_evalgate.util.stopping import Stop
from pytest_evalgate.util.wording import unique

MAX_PATTERN_SECONDS = 5.0
# After this many in a row, the rest would go the same way.
MAX_OUTAGES_IN_A_ROW = 10
MAX_TIMEOUTS_IN_A_ROW = 64

CUT_OFF = "the reply was cut off at a token limit, and the case has no check that shows it said what it should"


class AttemptResult(NamedTuple):
    """An attempt, with what it printed. Only the attempt is evidence."""

    attempt: Attempt
    output: dict[str, str]  # by stream


class Asked(NamedTuple):
    """How far the app got."""

    replies: list[TargetReply]  # one for each turn
    turn_ends: list[int]  # the number of intercepted tool calls after each turn
    exception: BaseException | None = None
    input: str = ""  # as a test function recorded it


class Ending(NamedTuple):
    """How an attempt ended."""

    outcome: Outcome
    problems: Sequence[str] = ()
    exception: BaseException | None = None  # if its traceback would help
    crashed: bool = False
    is_outage: bool = False
    timed_out: bool = False
    bans_tools_by_its_calls: bool = False
    failed_turns: tuple[int, ...] = ()
    scores: dict[str, float] | None = None


class BaseRunner:
    """What the attempts of data cases and of test functions have in common."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._outages_in_a_row = 0
        self._timeouts_in_a_row = 0

    def new_state(self, job: Job) -> AttemptState:
        key = attempt_key(self._context.options.cache_epoch_of(job.case), job.case, job.number)
        return AttemptState(key, self._context.clock)

    def timed_out(self, job: Job, state: AttemptState) -> AttemptResult:
        problem = f"timed out after {self._context.project.settings.timeout:g} s (see `timeout`)"
        outages = [fault.message for fault in state.log.faults if fault.transient]
        if outages:
            problem += f", and {outages[-1]}"
        self._timeouts_in_a_row += 1
        if self._timeouts_in_a_row >= MAX_TIMEOUTS_IN_A_ROW:
            self._context.stop.set(Stop(f"{MAX_TIMEOUTS_IN_A_ROW} attempts in a row {problem}"))
        return _result(job, state, Asked([], []), Ending(Outcome.ERROR, [problem], timed_out=True))

    def _finish(self, job: Job, state: AttemptState, asked: Asked, ending: Ending) -> AttemptResult:
        if ending.outcome == Outcome.FAIL:
            ending = ending._replace(problems=[*ending.problems, *_abnormal_stops(asked.replies, state)])
        self._stop_after_too_many_outages(ending)
        return _result(job, state, asked, ending)

    def _stop_after_too_many_outages(self, ending: Ending) -> None:
        if ending.outcome != Outcome.ERROR:
            self._outages_in_a_row = 0
            self._timeouts_in_a_row = 0
        elif ending.is_outage:
            self._outages_in_a_row += 1
            if self._outages_in_a_row >= MAX_OUTAGES_IN_A_ROW:
                message = f"{MAX_OUTAGES_IN_A_ROW} attempts in a row failed: {ending.problems[-1]}"
                self._context.stop.set(Stop(excerpt(message, 1000)))


class AttemptRunner(BaseRunner):
    """Makes the attempts of data cases, on any number of threads."""

    def __init__(self, app: App, context: RunContext) -> None:
        super().__init__(context)
        settings = context.project.settings
        pattern_timeout = min(MAX_PATTERN_SECONDS, settings.timeout / 2)
        self._app = app
        self._grader = Grader(context.project.custom_checks, settings.reply_field, pattern_timeout, settings.every_case)

    def run(self, job: Job, state: AttemptState) -> AttemptResult:
        case = self._context.project.suite.entries[job.case].case
        asked = self._ask(case, state)
        ending = ending_for_faults(state, app_raised=asked.exception is not None)
        if ending is None and asked.exception:
            ending = ending_for_exception(asked.exception, had_an_answer=bool(state.log.answers))
        return self._finish(job, state, asked, ending or self._check(case, asked.replies, asked.turn_ends, state))

    def _ask(self, case: Case, state: AttemptState) -> Asked:
        replies = []
        turn_ends = []
        try:
            for reply in self._app.replies_to(case, state):
                replies.append(reply)
                if case.turns:
                    turn_ends.append(len(state.log.tool_calls))
        except BaseException as error:
            _raise_if_meant_for_the_run(error)
            self._context.on_exception(error)
            return Asked(replies, turn_ends, error)
        finally:
            self._context.interceptor.end_attempt(state)
        state.log.abandon_unused_parts(lambda part: uses_part_of_a_stream(replies, part))
        if not state.log.records:  # then the app's own latency is all there is to adapt to
            self._context.concurrency.record_response("", state.timer.seconds, len(replies[-1].text) // 4)
        return Asked(replies, turn_ends)

    def _check(self, case: Case, replies: Sequence[TargetReply], turn_ends: list[int], state: AttemptState) -> Ending:
        all_checks = self._grader.checks_of(case)
        to_score = self._context.project.settings.scores_of(case)
        scores = None
        graded = replies
        has_own_code = bool(to_score) or any(checks.checks for checks in (*all_checks, *case.checked_turns))
        if has_own_code or any(checks.has_tool_checks for checks in all_checks):
            graded = with_all_tool_calls(replies, state.log)
        failures: list[Failure] = []
        try:
            with working_for(state, Role.CHECK) if has_own_code else nullcontext():
                if case.checked_turns:
                    failures += self._grader.turn_failures(case, with_own_tool_calls(replies, state.log, turn_ends))
                failures += self._grader.failures(case, graded)
                if to_score:
                    scores = self._grader.scores(case, to_score, graded[-1])
        except CheckError as error:
            return Ending(Outcome.ERROR, [str(error)])
        except BaseException as error:
            _raise_if_meant_for_the_run(error)
            if not state.check_called_a_model:
                self._context.on_exception(error)
                return Ending(Outcome.ERROR, [f"a check raised {describe_error(error)}"], error)
        if state.check_called_a_model:
            return Ending(Outcome.ERROR, [CHECK_CALLED_A_MODEL])
        if was_cut_off(replies[-1], state.log.answers):
            on_the_last_reply = [*all_checks, *(turn for turn in case.turns[-1:] if isinstance(turn, Turn))]
            only_bans = not any(checks.has_a_positive_check for checks in on_the_last_reply)
            if only_bans and self._context.project.settings.has_checks(case):
                failures.append(Failure(CUT_OFF))
        bans_tools = any(checks.must_not_call for checks in (*all_checks, *case.checked_turns))
        replies_know = all(reply.tool_calls is not None for reply in replies)
        outcome = Outcome.FAIL if failures else Outcome.PASS
        return Ending(
            outcome,
            problems=list(map(str, failures)),
            bans_tools_by_its_calls=bans_tools and not replies_know,
            failed_turns=tuple(sorted({failure.turn for failure in failures} - {0})),
            scores=scores,
        )


def _raise_if_meant_for_the_run(error: BaseException) -> None:
    """Signals reach only the main thread. Elsewhere, the app raised it."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and isinstance(error, TimeoutInterrupt | KeyboardInterrupt):
        raise error


def ending_for_faults(state: AttemptState, app_raised: bool) -> Ending | None:
    """A model call that failed makes the attempt an error, whatever the app made of it.

    With an answer from another call, an abandoned call or a handled 400 is the app's own business. The gate still
    checks that the attempt had as many answers as in the baseline.
    """
    unexcused = []
    for fault in state.log.faults:
        was_not_handled = app_raised and fault.outcome == CallOutcome.REJECTED
        if was_not_handled or not fault.may_be_excused or not state.log.answers:
            unexcused.append(fault)
    if not unexcused:
        return None
    return Ending(Outcome.ERROR, unique(fault.message for fault in unexcused), is_outage=unexcused[-1].transient)


def ending_for_exception(error: BaseException, had_an_answer: bool, raiser: str = "the target") -> Ending:
    if isinstance(error, UnusableReply | Outage):  # ours, with a message for the user
        ending = Ending(Outcome.ERROR, [str(error)])
    else:
        ending = Ending(Outcome.ERROR, [f"{raiser} raised {describe_error(error)}"], error)
    if is_outage(error):
        return ending._replace(is_outage=True)
    is_a_crash = isinstance(error, Exception) and not isinstance(error, UnknownResult)
    if had_an_answer and is_a_crash:  # the model answered, and the app couldn't handle that
        return ending._replace(outcome=Outcome.FAIL, crashed=True)
    return ending


def describe_error(error: BaseException) -> str:
    lines = traceback.format_exception_only(error)  # a SyntaxError's begin with its place, indented
    return next(line for line in lines if not line.startswith(" ")).strip()


def _abnormal_stops(replies: Sequence[TargetReply], state: AttemptState) -> list[str]:
    reasons = [answer.stop_reason for answer in state.log.answers] + [reply.stop_reason for reply in replies]
    return [f"a model call stopped with {reason}" for reason in unique(reasons) if is_abnormal(reason)]


def _result(job: Job, state: AttemptState, asked: Asked, ending: Ending) -> AttemptResult:
    replies = asked.replies
    attempt = Attempt(
        case=job.case,
        number=job.number,
        outcome=ending.outcome,
        problems=tuple(excerpt(problem, 1000) for problem in ending.problems),
        reply=excerpt(replies[-1].text, MAX_TEXT) if replies else "",
        seconds=round(state.timer.seconds, 4),
        calls=state.log.records,
        crashed=ending.crashed,
        timed_out=ending.timed_out,
        failed_turns=ending.failed_turns,
        scores=ending.scores,
        bans_tools_by_its_calls=ending.bans_tools_by_its_calls,
        trace=build_trace(
            replies, tool_calls_by_turn(replies, state.log.tool_calls, asked.turn_ends), ending.exception, asked.input
        ),
    )
    return AttemptResult(attempt, {stream: excerpt(text, MAX_TEXT) for stream, text in state.output.items()})
