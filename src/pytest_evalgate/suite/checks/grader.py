"""Apply all of a case's checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_evalgate.masking import quote
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.checks.data import data_failures
from pytest_evalgate.suite.checks.error import CheckError
from pytest_evalgate.suite.checks.text import ban_failures, text_check_names, text_failures
from pytest_evalgate.suite.checks.tools import tool_failures
from pytest_evalgate.suite.reply import Reply, TargetReply
from pytest_evalgate.suite.reply_text import reply_text, without_reasoning

CustomChecks = Mapping[str, Callable[[Reply, Any], bool]]


@dataclass(frozen=True)
class Grader:
    """The project's settings for checks."""

    custom_checks: CustomChecks = field(default_factory=dict)
    reply_field: str | None = None
    pattern_timeout: float = 5.0  # seconds for one regular expression

    def failures(self, case: Case, replies: Sequence[TargetReply]) -> list[str]:
        """A message for each check that doesn't hold. `replies` has one for each turn; only bans read them all."""
        *earlier, last = replies
        failures: list[str] = []
        if text_check_names(case):
            failures += self._earlier_turn_failures(case, earlier)
            failures += text_failures(case, reply_text(last, self.reply_field), self.pattern_timeout)
        failures += data_failures(case, last)
        if case.must_call or case.must_not_call:
            failures += tool_failures(case, last.tool_calls)
        if case.checks:
            failures += self._custom_failures(case.checks, last)
        return failures

    def _earlier_turn_failures(self, case: Case, replies: Sequence[TargetReply]) -> Iterator[str]:
        if not case.must_not_contain and not case.must_not_match:
            return
        for turn, reply in enumerate(replies, 1):
            for failure in ban_failures(case, reply_text(reply, self.reply_field), self.pattern_timeout):
                yield f"{failure} (turn {turn})"

    def _custom_failures(self, arguments: Mapping[str, Any], last: TargetReply) -> Iterator[str]:
        reply = Reply(without_reasoning(last.text), last.data, last.tool_calls)
        for name, argument in arguments.items():
            result = self.custom_checks[name](reply, argument)
            if result not in (True, False):  # a message, or a coroutine, would count as a pass
                raise CheckError(f"the check '{name}' returned {type(result).__name__}. Return True or False.")
            if not result:
                yield f"checks.{name}: returned False for {quote(argument)}"
