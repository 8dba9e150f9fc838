"""The `evalgate` fixture, and what a test function records with it.

The fixture holds nothing itself. It writes to the attempt that is calling, so tests that run at once can share it.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_core import to_jsonable_python

from pytest_evalgate.checks.grader import valid_score
from pytest_evalgate.gate.policy import JUDGED
from pytest_evalgate.gate.statistics import PLACES
from pytest_evalgate.llm.attempt import AttemptState, current_caller
from pytest_evalgate.project.reply import TargetReply
from pytest_evalgate.runner.replies import UnusableReply, to_reply
from pytest_evalgate.util.errors import CheckError


@dataclass
class Recording:
    """What one attempt has recorded so far."""

    has_a_rubric: bool
    input: str = ""
    reply: Any = None
    data: dict[str, Any] = field(default_factory=dict)
    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by score
    mistakes: list[str] = field(default_factory=list)  # in using the fixture; a test may catch the exception

    @property
    def scores(self) -> dict[str, float] | None:
        return {name: round(fmean(values), PLACES) for name, values in self.values.items()} or None

    def replies(self, state: AttemptState) -> list[TargetReply]:
        """The recorded reply, or else the last answer of a model."""
        answers = state.log.answers
        reply = TargetReply(answers[-1].text if answers else "")
        if self.reply is not None:
            reply = self.reply
        data = self.data or reply.data
        return [TargetReply(reply.text, data, reply.tool_calls, stop_reason=reply.stop_reason)]


_recordings: WeakKeyDictionary[AttemptState, Recording] = WeakKeyDictionary()


def start_recording(state: AttemptState, has_a_rubric: bool) -> Recording:
    _recordings[state] = Recording(has_a_rubric)
    return _recordings[state]


class EvalgateFixture:
    """What a test function gets for its `evalgate` parameter."""

    def record(self, *, input: Any = None, reply: Any = None, **data: Any) -> None:
        """Keep the input, the reply and anything else, such as `chunks=[...]`, for the reports and the judge."""
        recording = _current_recording()
        if input is not None:
            recording.input = _as_text(input)
        if reply is not None:
            try:
                recording.reply = to_reply(reply)
            except UnusableReply, ValueError:  # no check reads it, so its text will do
                recording.reply = TargetReply(str(reply))
        recording.data |= to_jsonable_python(data, fallback=str)

    def score(self, name: str, value: float) -> None:
        """Give a named score from 0 to 1. If an attempt gives it several times, their mean counts."""
        recording = _current_recording()
        if not isinstance(name, str) or not name.isprintable() or name in ("", JUDGED.name):
            raise _mistake(recording, f"{name!r} can't be a score's name. For a judge, use evalgate.ruling(passed).")
        try:
            value = valid_score(name, value)
        except CheckError as error:
            raise _mistake(recording, str(error)) from None
        recording.values[name].append(value)

    def ruling(self, passed: bool) -> None:
        """Give the opinion of the test's own judge. It counts in the judged rate, and never fails the test."""
        recording = _current_recording()
        if recording.has_a_rubric:
            raise _mistake(recording, "the test has both a rubric and a ruling of its own. Keep one.")
        if passed not in (True, False):  # the text "no" would count as a yes
            raise _mistake(recording, f"evalgate.ruling takes True or False, not {type(passed).__name__}.")
        recording.values[JUDGED.name].append(float(passed))


def _current_recording() -> Recording:
    caller = current_caller()
    if caller is None or caller.state not in _recordings:
        raise CheckError(
            "the evalgate fixture records only in a test that `cases` names, and in its function fixtures."
        )
    return _recordings[caller.state]


def _mistake(recording: Recording, message: str) -> CheckError:
    recording.mistakes.append(message)
    return CheckError(message)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
