"""Apply all of a case's checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytest_evalgate.suite.case import Case, Checks, Turn
from pytest_evalgate.suite.checks.custom import CustomCheck
from pytest_evalgate.suite.checks.data import data_failures
from pytest_evalgate.suite.checks.text import ban_failures, text_check_names, text_failures
from pytest_evalgate.suite.checks.tools import tool_failures
from pytest_evalgate.suite.reply import Reply, TargetReply
from pytest_evalgate.suite.reply_text import reply_text, without_reasoning
from pytest_evalgate.wording import unique

CustomChecks = Mapping[str, Callable[..., Any]]


class Grader:
    """The project's settings for checks."""

    def __init__(
        self,
        custom_checks: CustomChecks | None = None,
        reply_field: str | None = None,
        pattern_timeout: float = 5.0,  # seconds for one regular expression
        every_case: Checks | None = None,
    ) -> None:
        self._custom_checks = {name: CustomCheck(name, check) for name, check in (custom_checks or {}).items()}
        self._reply_field = reply_field
        self._pattern_timeout = pattern_timeout
        self._every_case = every_case

    def checks_of(self, case: Case) -> list[Checks]:
        """Those that apply to the attempt as a whole."""
        return [case, self._every_case] if self._every_case else [case]

    def failures(self, case: Case, replies: Sequence[TargetReply]) -> list[str]:
        """A message for each check that doesn't hold. `replies` has one for each turn; only bans read them all."""
        *earlier, last = replies
        failures: list[str] = []
        for checks in self.checks_of(case):
            failures += self._earlier_turn_failures(checks, earlier)
            failures += self._failures_of(checks, last, case)
        return unique(failures)

    def turn_failures(self, case: Case, replies: Sequence[TargetReply]) -> Iterator[str]:
        """Of the checks that a turn has of its own. Each reply holds the tool calls of its turn alone."""
        for number, (turn, reply) in enumerate(zip(case.turns, replies, strict=True), 1):
            if isinstance(turn, Turn):
                for failure in self._failures_of(turn, reply, case):
                    yield f"{failure} (turn {number})"

    def _failures_of(self, checks: Checks, reply: TargetReply, case: Case) -> Iterator[str]:
        if text_check_names(checks):
            yield from text_failures(checks, reply_text(reply, self._reply_field), self._pattern_timeout)
        yield from data_failures(checks, reply)
        if checks.has_tool_checks:
            yield from tool_failures(checks, reply.tool_calls)
        for name, argument in (checks.checks or {}).items():
            data = reply.whole if reply.data is None else reply.data
            given = Reply(without_reasoning(reply.text), data, reply.tool_calls)
            failure = self._custom_checks[name].failure(given, argument, _as_answered(case, checks))
            if failure:
                yield failure

    def _earlier_turn_failures(self, checks: Checks, replies: Sequence[TargetReply]) -> Iterator[str]:
        if not checks.must_not_contain and not checks.must_not_match:
            return
        for turn, reply in enumerate(replies, 1):
            for failure in ban_failures(checks, reply_text(reply, self._reply_field), self._pattern_timeout):
                yield f"{failure} (turn {turn})"


def _as_answered(case: Case, checks: Checks) -> Case:
    """In a conversation, a custom check's `case.input` is the message that its reply answers."""
    if not case.turns:
        return case
    message = checks.input if isinstance(checks, Turn) else case.turn_inputs[-1]
    return case.model_copy(update={"input": message})
