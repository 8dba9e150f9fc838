"""The values that a custom check reads by name, where its source doesn't show what they are.

A constant that is spelt out in the check's own module is in its source already, and must not change its digest.
"""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from pytest_evalgate.user_code import is_in_a_library

_FILE_READERS = {"open", "read_text", "read_bytes"}
_CHANGING_METHODS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}
# A value that is made with one of these differs between machines or days, and so would the digest.
_SIGNS_OF_A_VARYING_VALUE = {"environ", "getenv", "__file__", "now", "today"}


def unshown_values(nodes: Sequence[ast.AST], module: ast.Module, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """`nodes` are the check's source, `module` is the file that holds it, and `namespace` is that file's globals."""
    values: dict[str, Any] = {}
    parameters = {node.arg for node in _walk(nodes) if isinstance(node, ast.arg)}
    for name in (_names_in(nodes) - parameters) & namespace.keys():
        value = namespace[name]
        if isinstance(value, ModuleType):
            values |= _constants_read(value, name, nodes)
        elif inspect.isroutine(value):
            continue
        elif _is_an_imported_constant(name, module, namespace) or _differs_from_its_source(name, value, module, nodes):
            values[name] = value
    return values


def is_from_a_library(module_name: str) -> bool:
    if module_name.partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return is_in_a_library(file)


def _constants_read(module: ModuleType, written: str, nodes: Sequence[ast.AST]) -> dict[str, Any]:
    """`written` is how the check names the module."""
    values: dict[str, Any] = {}
    for attribute in _attributes_read(written, nodes):
        value = getattr(module, attribute, None)
        if isinstance(value, ModuleType):
            values |= _constants_read(value, f"{written}.{attribute}", nodes)
        elif _is_a_constant_of(module, attribute):
            values[f"{written}.{attribute}"] = value
    return values


def _differs_from_its_source(name: str, value: Any, module: ast.Module, nodes: Sequence[ast.AST]) -> bool:
    """Whether the value was read from a file, or changed after it was first assigned."""
    definitions = _definitions(name, module)
    if _words_in(with_definitions(definitions, module)) & _FILE_READERS:
        return not inspect.isclass(value)
    elsewhere = [statement for statement in module.body if statement not in nodes and not _shadows(statement, name)]
    changes = [node for node in _walk(elsewhere) if isinstance(node, ast.stmt) and _changes(node, name)]
    if _words_in(changes) & _SIGNS_OF_A_VARYING_VALUE:
        return False
    match definitions:
        case [ast.Assign(value=written) | ast.AnnAssign(value=ast.expr() as written)] if _is_literal(written):
            return name in _sole_targets(definitions[0]) and bool(ast.literal_eval(written) != value)
    return bool(definitions and changes)


def _shadows(statement: ast.stmt, name: str) -> bool:
    """Whether it is a function with a variable of its own by that name."""
    if not isinstance(statement, ast.FunctionDef):
        return False
    inside = list(ast.walk(statement))
    if any(isinstance(node, ast.Global) and name in node.names for node in inside):
        return False
    is_a_parameter = any(isinstance(node, ast.arg) and node.arg == name for node in inside)
    return is_a_parameter or any(name in _names_defined_by(inner) for inner in statement.body)


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True


def _sole_targets(statement: ast.stmt) -> set[str]:
    """The names that get the whole value, unlike those in `LOW, HIGH = 1, 9`."""
    return {child.id for child in ast.iter_child_nodes(statement) if isinstance(child, ast.Name)}


def _changes(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target) | ast.Delete(targets=[target]):
            return not isinstance(target, ast.Name) and _root_name(target) == name
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method))):
            return method in _CHANGING_METHODS and _root_name(owner) == name
        case ast.Global(names=names):
            return name in names
    return False


def _root_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _is_an_imported_constant(name: str, module: ast.Module, namespace: Mapping[str, Any]) -> bool:
    for node in ast.walk(module):
        if not isinstance(node, ast.ImportFrom):
            continue
        for alias in node.names:
            if (alias.asname or alias.name) == name:
                written = "." * node.level + (node.module or "")
                source = sys.modules.get(importlib.util.resolve_name(written, namespace.get("__package__")))
                return source is not None and vars(source) is not namespace and _is_a_constant_of(source, alias.name)
    return False


def _is_a_constant_of(module: ModuleType, name: str) -> bool:
    """Whether one of the project's own modules assigns it, and the same way on every machine."""
    if is_from_a_library(module.__name__) or inspect.isroutine(getattr(module, name, len)):
        return False
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError):
        return False
    definitions = _definitions(name, tree)
    if not definitions:
        return _is_an_imported_constant(name, tree, vars(module))
    words = _words_in(with_definitions(definitions, tree))
    return bool(words & _FILE_READERS) or not words & _SIGNS_OF_A_VARYING_VALUE


def with_definitions(start: Sequence[ast.AST], module: ast.Module, more_names: Iterable[str] = ()) -> list[ast.AST]:
    """The nodes, and each statement in the module that defines a name they use."""
    nodes = list(start)
    used_names = set(more_names)
    for node in nodes:  # the list grows as it is read, so that the helpers' own helpers are found
        used_names.update(_names_in([node]))
        for statement in module.body:
            if _names_defined_by(statement) & used_names and statement not in nodes:
                nodes.append(statement)
    return nodes


def _definitions(name: str, module: ast.Module) -> list[ast.stmt]:
    return [statement for statement in module.body if name in _names_defined_by(statement)]


def _names_defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in _walk(nodes) if isinstance(node, ast.Name)}


def attributes_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.attr for node in _walk(nodes) if isinstance(node, ast.Attribute)}


def _words_in(nodes: Sequence[ast.AST]) -> set[str]:
    return _names_in(nodes) | attributes_in(nodes)


def _attributes_read(name: str, nodes: Iterable[ast.AST]) -> set[str]:
    attributes = (node for node in _walk(nodes) if isinstance(node, ast.Attribute))
    return {node.attr for node in attributes if ast.unparse(node.value) == name}
