"""What the project's own checks mean, as text for the suite hash.

The text follows the syntax tree, so comments, formatting and the Python version don't change it.
"""

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def check_source(check: Callable[..., Any]) -> str:
    """The check's code, with the functions and constants of its own module that it names."""
    if isinstance(check, functools.partial):
        return check_source(check.func) + _values([*check.args, *check.keywords.items()])
    function = inspect.unwrap(getattr(check, "__func__", check))
    if not inspect.isfunction(function):  # an object with __call__, or something built in
        call = inspect.getattr_static(check, "__call__", None)
        if not inspect.isfunction(call):
            return str(getattr(check, "__qualname__", type(check).__qualname__))
        return check_source(call) + _values(list(getattr(check, "__dict__", {}).items()))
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
    for node in nodes:  # grows while it is walked
        used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        nodes += [statement for statement in tree.body if _defines(statement) & used and statement not in nodes]
    return "".join(map(_outline, nodes)) + _values([cell.cell_contents for cell in function.__closure__ or ()])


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


def _values(value: object) -> str:
    """Plain values only: the repr of anything else may hold an address."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_values, value))}]"
    return repr(value) if isinstance(value, str | int | float) else ""
