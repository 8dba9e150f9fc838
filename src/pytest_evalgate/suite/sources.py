"""What the project's own checks mean, as text for the suite hash.

The text follows the syntax tree, so comments, formatting and the Python version don't change it.
"""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def check_source(check: Callable[..., Any]) -> str:
    """The check's code, with the functions and constants of its own module that it names, and what it closes over."""
    return _meaning(check, frozenset(), follow_objects=True)


def _meaning(value: Any, seen: frozenset[int], follow_objects: bool = False) -> str:
    """Never the repr of just anything, which may hold an address or a path."""
    if id(value) in seen:
        return ""

    def each(values: Iterable[Any], follow: bool = False) -> list[str]:
        return [_meaning(item, seen | {id(value)}, follow) for item in values]

    if isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    if isinstance(value, list | tuple):
        return f"[{','.join(each(value))}]"
    if isinstance(value, set | frozenset | Mapping):
        return f"{{{','.join(sorted(each(list(value.items()) if isinstance(value, Mapping) else value)))}}}"
    if isinstance(value, functools.partial):
        return "".join(each([value.func], follow_objects) + each([value.args, value.keywords]))
    if isinstance(value, MethodType):
        return "".join(each([value.__func__, getattr(value.__self__, "__dict__", {})]))
    if callable(value) and (function := inspect.unwrap(value)) is not value:  # the decorator is named in its source
        return _meaning(function, seen)
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _code(value) + "".join(each([*cells, value.__defaults__]))
    if not follow_objects:
        return ""
    if inspect.isclass(value) or inspect.isbuiltin(value):
        return str(value.__qualname__)
    return "".join(each([inspect.getattr_static(value, "__call__", None), getattr(value, "__dict__", {})]))


def _code(function: FunctionType) -> str:
    code = function.__code__
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except OSError:
        return function.__qualname__
    nodes: list[ast.AST] = [
        node
        for node in ast.walk(tree)
        if isinstance(node, (ast.Lambda, *_DEFINITIONS))
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) == code.co_firstlineno
        and _holds(node, code)
    ]
    used = {function.__qualname__.partition(".")[0]} - {"pytest_evalgate_checks"}  # its class, or its factory
    for node in nodes:  # grows while it is walked
        used |= {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        nodes += [statement for statement in tree.body if _defines(statement) & used and statement not in nodes]
    return "".join(map(_outline, nodes))


def _holds(node: Any, code: Any) -> bool:
    """Whether the node spans the code's instructions. This tells lambdas on one line apart."""
    starts = [(line, column) for line, _, column, end in code.co_positions() if line and end]
    span = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return not isinstance(node, ast.Lambda) or not starts or span[0] <= max(starts) < span[1]


def _defines(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    return {name.id for name in ast.walk(statement) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)}


def _outline(node: object) -> str:
    if isinstance(node, list):
        return "".join(map(_outline, node))
    if not isinstance(node, ast.AST):
        return "" if node is None else f"{node!r},"
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
        return ""
    parts = ((name, _outline(value)) for name, value in ast.iter_fields(node))
    return f"{type(node).__name__}({''.join(f'{name}={text}' for name, text in parts if text)})"
