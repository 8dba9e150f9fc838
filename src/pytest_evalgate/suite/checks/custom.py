"""Call one of the project's own checks."""

import dis
import functools
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from pytest_evalgate.masking import excerpt, quote
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.checks.error import CheckError
from pytest_evalgate.suite.reply import Reply
from pytest_evalgate.user_code import parameters_of


class CustomCheck:
    """A function that returns True or False, or that asserts."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
        after_the_reply = [parameter.name for parameter in parameters_of(function)[1:]]
        self._takes_case = "case" in after_the_reply
        self._takes_argument = after_the_reply[:1] != ["case"]
        self._asserts = _decides_by_asserting(function)

    def failure(self, reply: Reply, argument: Any, case: Case) -> str | None:
        positional = [reply, argument] if self._takes_argument else [reply]
        by_name = {"case": case.model_copy(deep=True)} if self._takes_case else {}
        try:
            result = self._function(*positional, **by_name)
        except AssertionError as error:
            return f"checks.{self._name}: {excerpt(str(error), 500) or 'an assert failed'}"
        if result is None and self._asserts:
            return None
        if result not in (True, False):  # a message, a coroutine or a forgotten `return` would count as a pass
            raise CheckError(
                f"the check '{self._name}' returned {type(result).__name__}. Return True or False, or use `assert`."
            )
        if not result:
            return f"checks.{self._name}: returned False for {quote(argument)}"
        return None


def _decides_by_asserting(function: Any) -> bool:
    """By its compiled code, since `python -O` takes asserts out."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _decides_by_asserting(function.func)
    if not inspect.isroutine(function):
        function = function.__call__
    code = getattr(function, "__code__", None)
    if code is None:
        return False
    steps = list(dis.get_instructions(code))
    for step, following in pairwise(steps):
        if step.opname in ("COMPARE_OP", "CONTAINS_OP", "IS_OP") and following.opname == "POP_TOP":
            return False  # a comparison that is thrown away lacks its `return` or its `assert`
    return any(step.opname == "LOAD_ASSERTION_ERROR" or "AssertionError" in step.argrepr for step in steps)
