"""What a custom check means, as text for the digests of the cases that use it.

The text follows the syntax tree, so comments, formatting and the Python version don't change it.
"""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def check_source(check: Callable[..., Any]) -> str:
    """The check's code, with the functions and constants of its own module that it names, and what it closes over."""
    return _describe(check, parents=frozenset(), is_the_check=True)


def _describe(value: Any, parents: frozenset[int], is_the_check: bool = False) -> str:
    """Never the repr of just anything, which may hold an address or a path."""
    if id(value) in parents:  # it contains itself
        return ""
    inner = parents | {id(value)}

    if isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    if isinstance(value, list | tuple):
        return "[" + ",".join(_describe_each(value, inner)) + "]"
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(_describe_each(list(value.items()), inner))) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ",".join(sorted(_describe_each(value, inner))) + "}"
    if isinstance(value, functools.partial):
        function = _describe(value.func, inner, is_the_check)
        return function + "".join(_describe_each([value.args, value.keywords], inner))
    if isinstance(value, MethodType):
        attributes = getattr(value.__self__, "__dict__", {})
        return "".join(_describe_each([value.__func__, attributes], inner))
    if callable(value) and inspect.unwrap(value) is not value:  # the decorator is named in the function's source
        return _describe(inspect.unwrap(value), parents)
    if isinstance(value, FunctionType):
        closed_over = [cell.cell_contents for cell in value.__closure__ or ()]
        return _function_source(value) + "".join(_describe_each([*closed_over, value.__defaults__], inner))

    if not is_the_check:  # any other object may be a client or a cache, whose state varies from run to run
        return ""
    if inspect.isclass(value) or inspect.isbuiltin(value):
        return str(value.__qualname__)
    call_method = inspect.getattr_static(value, "__call__", None)
    return "".join(_describe_each([call_method, getattr(value, "__dict__", {})], inner))


def _describe_each(values: Iterable[Any], parents: frozenset[int]) -> list[str]:
    return [_describe(value, parents) for value in values]


def _function_source(function: FunctionType) -> str:
    """The function's syntax tree, and that of each statement in its module that defines a name it uses."""
    try:
        module_lines, _ = inspect.findsource(function.__code__)
    except OSError:
        return function.__qualname__
    module = ast.parse("".join(module_lines))

    nodes = [node for node in ast.walk(module) if _is_definition_of(node, function.__code__)]
    outermost_name = function.__qualname__.partition(".")[0]  # of its class, or of its factory
    used_names = {outermost_name} - {"pytest_evalgate_checks"}
    for node in nodes:  # the list grows as it is read, so that the helpers' own helpers are found
        used_names.update(name.id for name in ast.walk(node) if isinstance(name, ast.Name))
        for statement in module.body:
            if _names_defined_by(statement) & used_names and statement not in nodes:
                nodes.append(statement)
    return _outline(nodes)


def _is_definition_of(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno and _spans(node, code)
    if isinstance(node, _DEFINITIONS):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return node.name == code.co_name and first_line == code.co_firstlineno
    return False


def _spans(node: ast.Lambda, code: CodeType) -> bool:
    """Whether the lambda holds the code's last instruction. This tells lambdas on one line apart."""
    positions = [(line, column) for line, _, column, end_column in code.co_positions() if line and end_column]
    if not positions:
        return True
    start = (node.lineno, node.col_offset)
    end = (node.end_lineno, node.end_col_offset)
    return start <= max(positions) < end


def _names_defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _outline(node: object) -> str:
    """Like `ast.dump`, but without docstrings, or the empty fields that newer Pythons add."""
    if node is None:
        return ""
    if isinstance(node, list):
        return "".join(map(_outline, node))
    if not isinstance(node, ast.AST):
        return f"{node!r},"
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    fields = ""
    for name, value in ast.iter_fields(node):
        text = _outline(value)
        if text:
            fields += f"{name}={text}"
    return f"{type(node).__name__}({fields})"
