"""What a custom check means, as text for the digests of the cases that use it.

The text follows the syntax tree, so comments, formatting and the Python version don't change it. Values that the check
reads are added only where its source doesn't show them.
"""

import ast
import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from pytest_evalgate.util.user_code import is_in_a_library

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


_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OTHER_PLAIN_VALUES = (bytes, Decimal, Fraction, timedelta, range)


class _Within(NamedTuple):
    """Where a value was found."""

    parents: frozenset[int] = frozenset()  # the ids of the values around it
    attributes: frozenset[str] = frozenset()  # those that the code around it reads
    is_in_the_source: bool = False  # then only the simplest kinds count, as in the digests of format 1


def check_source(check: Callable[..., Any]) -> str:
    """The check's code, the functions of its own module that it names, and the values that it reads."""
    return _describe(check, _Within(), is_the_check=True)


def _describe(value: Any, within: _Within, is_the_check: bool = False) -> str:
    """Never the repr of just anything, which may hold an address or a path."""
    if id(value) in within.parents:  # it contains itself
        return ""
    inner = within._replace(parents=within.parents | {id(value)})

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
        return function + "".join(_describe_each([value.args, value.keywords], _reading(value.func, inner)))
    if isinstance(value, MethodType):
        attributes = getattr(value.__self__, "__dict__", {})
        return _describe(value.__func__, inner) + _describe(attributes, _reading(value.__func__, inner))
    if callable(value) and inspect.unwrap(value) is not value:  # the decorator is named in the function's source
        return _describe(inspect.unwrap(value), within)
    if isinstance(value, FunctionType):
        return _describe_function(value, inner)

    if not is_the_check:
        return "" if within.is_in_the_source else _describe_object(value, inner)
    if inspect.isclass(value) or inspect.isbuiltin(value):
        return str(value.__qualname__)
    call_method = inspect.getattr_static(value, "__call__", None)
    return _describe(call_method, inner) + _describe(getattr(value, "__dict__", {}), _reading(call_method, inner))


def _describe_each(values: Iterable[Any], within: _Within) -> list[str]:
    return [_describe(value, within) for value in values]


def _reading(function: Any, within: _Within) -> _Within:
    """For the values that are handed to this function."""
    if not isinstance(function, FunctionType):
        return within
    _, nodes = _source_of(function)
    return within._replace(attributes=frozenset(attributes_in(nodes)))


def _describe_object(value: Any, within: _Within) -> str:
    if isinstance(value, _OTHER_PLAIN_VALUES):
        return repr(value)
    if isinstance(value, Enum):
        return value.name + _describe(value.value, within)
    return _describe_attributes(value, within)


def _describe_attributes(value: Any, within: _Within) -> str:
    """Only those that the code reads, and not of a library's client or cache, whose state varies from run to run."""
    owner = value if inspect.isclass(value) else type(value)
    if isinstance(value, ModuleType) or (is_from_a_library(owner.__module__) and owner is not SimpleNamespace):
        return ""
    names = set(within.attributes)
    for name in within.attributes:  # and those that its methods and properties read
        method = inspect.getattr_static(value, name, None)
        names |= _reading(getattr(method, "fget", method), within).attributes
    text = ""
    for name in sorted(names):
        attribute = inspect.getattr_static(value, name, None)
        if inspect.ismemberdescriptor(attribute):  # a slot
            attribute = getattr(value, name, None)
        described = "" if callable(attribute) else _describe(attribute, within)
        if described:
            text += f"{name}={described},"
    return text


def _describe_function(function: FunctionType, within: _Within) -> str:
    module, nodes = _source_of(function)
    within = _Within(within.parents, frozenset(attributes_in(nodes)))
    is_nested = "<locals>" in function.__qualname__
    closed_over = [cell.cell_contents for cell in function.__closure__ or ()]
    text = _outline(nodes) if module else function.__qualname__
    text += "".join(_describe_each(closed_over, within))
    text += _describe(function.__defaults__, within._replace(is_in_the_source=not is_nested))
    if module is None or is_from_a_library(function.__module__):
        return text

    values = unshown_values(nodes, module, function.__globals__)
    if is_nested and nodes and _has_a_computed_keyword_default(nodes[0]):
        values |= function.__kwdefaults__ or {}
    for name, value in sorted(values.items()):
        described = _describe(value, within)
        if described:
            text += f"{name}={described},"
    return text


def _has_a_computed_keyword_default(node: ast.AST) -> bool:
    if not isinstance(node, ast.Lambda | ast.FunctionDef):
        return False
    return any(default and not isinstance(default, ast.Constant) for default in node.args.kw_defaults)


def _source_of(function: FunctionType) -> tuple[ast.Module | None, list[ast.AST]]:
    """Its module's syntax tree. Then its own, and that of each statement in the module that defines a name it uses."""
    try:
        module_lines, _ = inspect.findsource(function.__code__)
    except OSError:
        return None, []
    module = ast.parse("".join(module_lines))
    nodes = [node for node in ast.walk(module) if _is_definition_of(node, function.__code__)]
    outermost_name = function.__qualname__.partition(".")[0]  # of its class, or of its factory
    return module, with_definitions(nodes, module, {outermost_name} - {"pytest_evalgate_checks"})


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
