"""Call one of the project's own checks."""

import ast
import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import CodeType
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
        code = _code_of(function)
        self._may_return_nothing = code is not None and _asserts(code) and not _returns_an_expression(code)

    def failure(self, reply: Reply, argument: Any, case: Case) -> str | None:
        positional = [reply, argument] if self._takes_argument else [reply]
        by_name = {"case": case.model_copy(deep=True)} if self._takes_case else {}
        try:
            result = self._function(*positional, **by_name)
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


def _code_of(function: Any) -> CodeType | None:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    if not inspect.isroutine(function):
        function = function.__call__
    return getattr(function, "__code__", None)


def _asserts(code: CodeType) -> bool:
    """By its compiled code, since `python -O` takes asserts out."""
    steps = list(dis.get_instructions(code))
    for step, following in pairwise(steps):
        if step.opname in ("COMPARE_OP", "CONTAINS_OP", "IS_OP") and following.opname == "POP_TOP":
            return False  # a comparison that is thrown away lacks its `return` or its `assert`
    return any(step.opname == "LOAD_ASSERTION_ERROR" or "AssertionError" in step.argrepr for step in steps)


def _returns_an_expression(code: CodeType) -> bool:
    """Whether a None could come from a line such as `return data.get("approved")`, which means no pass."""
    try:
        lines, _ = inspect.getsourcelines(code)
        # A method is indented, and `dedent` can't help if it holds a string that isn't.
        source = "".join(["if True:\n", *lines] if lines[0][0].isspace() else lines)
        function = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    except (OSError, SyntaxError, StopIteration):
        return True
    return any(not isinstance(value, ast.Constant | ast.Compare | None) for value in _returned_values(function))


def _returned_values(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _returned_values(child)
