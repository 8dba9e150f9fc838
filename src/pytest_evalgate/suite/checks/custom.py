"""Call one of the project's own checks."""

import dis
import functools
import inspect
from collections.abc import Callable
from typing import Any

from pytest_evalgate.masking import excerpt, quote
from pytest_evalgate.suite.case import Case
from pytest_evalgate.suite.checks.error import CheckError
from pytest_evalgate.suite.reply import Reply


class CustomCheck:
    """A function that returns True or False, or that asserts."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
        self._takes_case = "case" in _parameter_names(function)[2:]  # after the reply and the argument
        self._asserts = _holds_an_assert(function)

    def failure(self, reply: Reply, argument: Any, case: Case) -> str | None:
        more = {"case": case.model_copy(deep=True)} if self._takes_case else {}
        try:
            result = self._function(reply, argument, **more)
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


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # it is built in
        return []


def _holds_an_assert(function: Any) -> bool:
    """By its compiled code, since `python -O` takes asserts out."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _holds_an_assert(function.func)
    if not inspect.isroutine(function):
        function = function.__call__
    code = getattr(function, "__code__", None)
    if code is None:
        return False
    return any(
        step.opname == "LOAD_ASSERTION_ERROR" or "AssertionError" in step.argrepr for step in dis.get_instructions(code)
    )
