"""Grade one attempt: apply all of a case's checks to its replies.

That covers the case's own checks, those of its turns, `every_case`, and the project's custom checks. A check that
doesn't hold is a `Failure`. One that can't be decided raises a `CheckError`, so that doubt never counts as a pass.
"""

import ast
import dis
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from numbers import Real
from types import CodeType
from typing import Any, NamedTuple

from pytest_evalgate.checks.built_in import ban_failures, data_failures, text_check_names, text_failures, tool_failures
from pytest_evalgate.checks.reply_text import reply_text, without_reasoning
from pytest_evalgate.gate.statistics import PLACES
from pytest_evalgate.project.case import Case, Checks, Turn
from pytest_evalgate.project.project import CustomChecks
from pytest_evalgate.project.reply import Reply, TargetReply
from pytest_evalgate.util.errors import CheckError
from pytest_evalgate.util.masking import excerpt, quote
from pytest_evalgate.util.user_code import parameters_of
from pytest_evalgate.util.wording import unique

ROUNDING_ERROR = 1e-6  # by which a perfect cosine similarity, say, may come out above 1


class CustomCheck:
    """A function that returns True or False, or that asserts. As a score, it returns a number."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
        after_the_reply = [parameter.name for parameter in parameters_of(function)[1:]]
        self._takes_case = "case" in after_the_reply
        self._takes_argument = after_the_reply[:1] != ["case"]
        code = _code_of(function)
        self._may_return_nothing = code is not None and _asserts(code) and not _returns_an_expression(code)

    def _call(self, reply: Reply, argument: Any, case: Case) -> Any:
        positional = [reply, argument] if self._takes_argument else [reply]
        by_name = {"case": case.model_copy(deep=True)} if self._takes_case else {}
        return self._function(*positional, **by_name)

    def score(self, reply: Reply, argument: Any, case: Case) -> float:
        return valid_score(self._name, self._call(reply, argument, case))

    def failure(self, reply: Reply, argument: Any, case: Case) -> str | None:
        try:
            result = self._call(reply, argument, case)
        except AssertionError as error:
            return f"checks.{self._name}: {excerpt(str(error), 500) or 'an assert failed'}"
        if result is None and self._may_return_nothing:
            return None
        if result not in (True, False):  # a message, a coroutine or a forgotten `return` would count as a pass
            raise CheckError(
                f"the check '{self._name}' returned {type(result).__name__}. "
                "Return True or False on every path, or use only `assert`."
            )
        if not result:
            return f"checks.{self._name}: returned False for {quote(argument)}"
        return None


def valid_score(name: str, value: Any) -> float:
    if not isinstance(value, Real | Decimal) or not 0 <= float(value) <= 1 + ROUNDING_ERROR:
        raise CheckError(f"the score '{name}' is {excerpt(repr(value), 80)}. Give a number from 0 to 1.")
    return round(float(value), PLACES)


def _code_of(function: Any) -> CodeType | None:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    if not inspect.isroutine(function):
        function = function.__call__
    return getattr(function, "__code__", None)


def _asserts(code: CodeType) -> bool:
    """Whether the check decides by `assert`. This reads its compiled code, since `python -O` takes asserts out."""
    steps = list(dis.get_instructions(code))
    for step, following in pairwise(steps):
        if step.opname in ("COMPARE_OP", "CONTAINS_OP", "IS_OP") and following.opname == "POP_TOP":
            return False  # a comparison that is thrown away lacks its `return` or its `assert`
    return any("AssertionError" in step.argrepr for step in steps)


def _returns_an_expression(code: CodeType) -> bool:
    """Whether a None could come from a line such as `return data.get("approved")`, which means no pass."""
    try:
        lines, _ = inspect.getsourcelines(code)
        # A method is indented, and `dedent` can't help if it holds a string that isn't.
        source = "".join(["if True:\n", *lines] if lines[0][0].isspace() else lines)
        function = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    except OSError, SyntaxError, StopIteration:
        return True
    return any(not isinstance(value, ast.Constant | None) for value in _returned_values(function))


def _returned_values(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _returned_values(child)


class Failure(NamedTuple):
    """A check that doesn't hold."""

    message: str
    turn: int = 0  # from 1, if the check was on one turn of a conversation

    def __str__(self) -> str:
        return f"{self.message} (turn {self.turn})" if self.turn else self.message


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
        """The checks that apply to the attempt as a whole, and not to one turn."""
        return [case, self._every_case] if self._every_case else [case]

    def failures(self, case: Case, replies: Sequence[TargetReply]) -> list[Failure]:
        """`replies` has one for each turn; only bans read them all."""
        *earlier, last = replies
        failures: list[Failure] = []
        for checks in self.checks_of(case):
            failures += self._earlier_turn_failures(checks, earlier)
            failures += map(Failure, self._failures_of(checks, last, case))
        return unique(failures)

    def scores(self, case: Case, arguments: Mapping[str, Any], reply: TargetReply) -> dict[str, float]:
        """`arguments` are by the name of the score."""
        answered = _as_answered(case, case)
        return {
            name: self._custom_checks[name].score(_as_given(reply), arguments[name], answered) for name in arguments
        }

    def turn_failures(self, case: Case, replies: Sequence[TargetReply]) -> Iterator[Failure]:
        """Apply the checks that turns have of their own. Each reply holds the tool calls of its turn alone."""
        for number, (turn, reply) in enumerate(zip(case.turns, replies, strict=True), 1):
            if isinstance(turn, Turn):
                for failure in self._failures_of(turn, reply, case):
                    yield Failure(failure, number)

    def _failures_of(self, checks: Checks, reply: TargetReply, case: Case) -> Iterator[str]:
        if text_check_names(checks):
            yield from text_failures(checks, reply_text(reply, self._reply_field), self._pattern_timeout)
        yield from data_failures(checks, reply)
        if checks.has_tool_checks:
            yield from tool_failures(checks, reply.tool_calls)
        for name, argument in (checks.checks or {}).items():
            failure = self._custom_checks[name].failure(_as_given(reply), argument, _as_answered(case, checks))
            if failure:
                yield failure

    def _earlier_turn_failures(self, checks: Checks, replies: Sequence[TargetReply]) -> Iterator[Failure]:
        if not checks.must_not_contain and not checks.must_not_match:
            return
        for turn, reply in enumerate(replies, 1):
            for failure in ban_failures(checks, reply_text(reply, self._reply_field), self._pattern_timeout):
                yield Failure(failure, turn)


def _as_given(reply: TargetReply) -> Reply:
    """What a custom check gets."""
    return Reply(without_reasoning(reply.text), reply.whole if reply.data is None else reply.data, reply.tool_calls)


def _as_answered(case: Case, checks: Checks) -> Case:
    """In a conversation, a custom check's `case.input` is the message that its reply answers."""
    if not case.turns:
        return case
    message = checks.input if isinstance(checks, Turn) else case.turn_inputs[-1]
    return case.model_copy(update={"input": message})
