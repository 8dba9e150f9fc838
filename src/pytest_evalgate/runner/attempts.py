"""One attempt: call the target, check the reply, and decide between pass, miss and error."""

import inspect
import json
import threading
import traceback
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_evalgate.calls.faults import Outage
from pytest_evalgate.calls.meter import Meter
from pytest_evalgate.calls.scope import Scope
from pytest_evalgate.gate.evidence import Attempt, Outcome
from pytest_evalgate.gate.sampling import Job
from pytest_evalgate.runner.engine import Overdue
from pytest_evalgate.runner.targets import Target
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.checks import CheckError, OwnChecks, misses
from pytest_evalgate.suite.loader import Entry
from pytest_evalgate.suite.reply import Reply, UnusableReply, as_reply
from pytest_evalgate.suite.settings import Settings
from pytest_evalgate.text import excerpt

if TYPE_CHECKING:
    from pytest_evalgate.runner.loop import Loop

KEPT_TEXT = 8_000  # characters of a reply, or of printed output
SLOWEST_PATTERN = 5.0  # seconds
# This many in a row, and the rest would go the same way.
MOST_OUTAGES = 10
MOST_TIMEOUTS = 64

_PACKAGE = str(Path(__file__).parent.parent)


class Result(NamedTuple):
    attempt: Attempt
    printed: dict[str, str]  # by stream; for pytest's report only


def replay_key(epoch: str, job: Job) -> str:
    return json.dumps([epoch, *job])


class Attempts:
    def __init__(
        self, target: Target, entries: Mapping[str, Entry], own: OwnChecks, settings: Settings, meter: Meter, epoch: str
    ) -> None:
        self._target, self._entries, self._own, self._settings = target, entries, own, settings
        self._meter, self._epoch = meter, epoch
        self._wants_case = _has_case_parameter(target)
        self._loop: Loop | None = None
        self._lock = threading.Lock()
        self._outages = self._timeouts = 0

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def scope(self, job: Job) -> Scope:
        return Scope(replay_key(self._epoch, job))

    def do(self, job: Job, scope: Scope) -> Result:
        case, reply = self._entries[job.case].case, None
        outcome: Outcome
        try:
            reply = self._converse(case, scope)
            if not scope.calls:
                self._meter.pace.answered("", scope.seconds, len(reply.text) // 4)
            scope.role = "check"
            problems = misses(case, reply, self._own, min(SLOWEST_PATTERN, self._settings.timeout / 2))
            outcome = "miss" if problems else "pass"
        except BaseException as error:
            if isinstance(error, Overdue | KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            # After model calls that all succeeded, it is the app failing on the model's answer.
            choked = scope.calls and scope.role == "app" and isinstance(error, Exception)
            outcome, problems = "miss" if choked else "error", [_describe(error, scope)]
            if isinstance(error, Outage):
                self._note_outage(str(error))

        if faults := list(scope.faults.values()):  # whatever the app made of them
            outcome, problems = "error", list(dict.fromkeys(fault.message for fault in faults))
            scope.printed.pop("traceback", None)  # it would only say the same, at length
            if faults[-1].transient:
                self._note_outage(faults[-1].message)
        elif outcome != "error":
            self._outages = self._timeouts = 0
        return _result(job, scope, outcome, problems, reply)

    def timed_out(self, job: Job, scope: Scope) -> Result:
        problem = f"timed out after {self._settings.timeout:g} s (see `timeout`)"
        self._timeouts += 1
        if self._timeouts >= MOST_TIMEOUTS:
            self._meter.halt = self._meter.halt or f"{MOST_TIMEOUTS} attempts in a row {problem}"
        return _result(job, scope, "error", [problem], None)

    def _note_outage(self, message: str) -> None:
        self._outages += 1
        if self._outages >= MOST_OUTAGES:
            self._meter.halt = self._meter.halt or f"{MOST_OUTAGES} attempts in a row failed: {message}"

    def _converse(self, case: Case, scope: Scope) -> Reply:
        replies: list[Reply] = []
        chat: list[dict[str, str]] = []
        for turn in case.turns:
            chat.append({"role": "user", "content": turn})
            replies.append(self._ask(chat, case, scope))
            chat.append({"role": "assistant", "content": replies[-1].text})
        replies = replies or [self._ask(case.input, case, scope)]
        told = [reply.tool_calls for reply in replies]
        if None in told and (not scope.calls or scope.partly_seen):
            return replies[-1] if told[-1] is None else replace(replies[-1], tool_calls=None)
        extra = [call for calls in told for call in calls or () if call not in scope.tool_calls]
        return replace(replies[-1], tool_calls=(*scope.tool_calls, *extra))

    def _ask(self, given: Any, case: Case, scope: Scope) -> Reply:
        # Copies, so that an app that changes its arguments can't change the next attempt.
        more = {"case": case.model_copy(deep=True)} if self._wants_case else {}
        value = self._target(deepcopy(given), **more)
        if inspect.isawaitable(value) or hasattr(value, "__aiter__"):
            with self._lock:
                if self._loop is None:
                    from pytest_evalgate.runner.loop import Loop

                    self._loop = Loop(self._meter.running, on_main_thread=self._settings.concurrency == 1)
            value = self._loop.resolve(value, scope)
        return as_reply(value)


def _has_case_parameter(target: Target) -> bool:
    try:
        return "case" in list(inspect.signature(target).parameters)[1:]
    except (TypeError, ValueError):  # built in
        return False


def _describe(error: BaseException, scope: Scope) -> str:
    if isinstance(error, CheckError | UnusableReply | Outage):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_PACKAGE)]
    scope.printed["traceback"] = traceback.format_list(frames[-10:])
    who = "the target" if scope.role == "app" else "a check"
    return f"{who} raised {traceback.format_exception_only(error)[0].strip()}"


def _result(job: Job, scope: Scope, outcome: Outcome, problems: list[str], reply: Reply | None) -> Result:
    shown = tuple(excerpt(problem, 1000) for problem in problems)
    text = excerpt(reply.text, KEPT_TEXT) if reply else ""
    attempt = Attempt(job.case, job.number, outcome, shown, text, round(scope.seconds, 4), tuple(scope.calls))
    return Result(attempt, {name: excerpt("".join(parts), KEPT_TEXT) for name, parts in scope.printed.copy().items()})
