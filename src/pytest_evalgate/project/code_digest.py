"""What a custom check or a test function means, as text for the digests of its cases.

The text follows the syntax tree, so comments, formatting and the Python version don't change it. Values count only
where no syntax shows them: a row of a parametrized test, a closure, a default, or a check's own object. The text holds
no address and no absolute path, so it is the same in every checkout. Imports nothing heavy.
"""

import ast
import copy
import dataclasses
import datetime
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any
from uuid import UUID

from pytest_evalgate.project import syntax
from pytest_evalgate.project.eval_code import EvalCode, Piece

_PLAIN_VALUES = (int, float, complex, bytes, range, Decimal, Fraction, UUID)
_DATES_AND_TIMES = (datetime.date, datetime.time, datetime.timedelta)
# pytest runs these around a module's tests, although no test names them.
_MODULE_SET_UP = ("setup_module", "setUpModule", "setup_function")
# A mark only selects or skips, and the rows of a mark or of a fixture count one by one.
_MARK_OR_FIXTURE = re.compile(r"([\w.]+\.)?(mark\.|fixture\b)")


class Describer:
    """Describes values and code. It remembers the code, since thousands of rows may share one function."""

    def __init__(self, code: EvalCode) -> None:
        self._code = code
        self._checks: set[object] = set()
        self._of_functions: dict[CodeType, str] = {}
        self._of_classes: dict[type, str] = {}
        self._of_tests: dict[object, str] = {}

    def check(self, check: Any) -> str:
        """A custom check or score. Its own source counts wherever it is."""
        function = inspect.unwrap(getattr(check, "func", check))  # of a partial
        if not inspect.isroutine(function):
            function = function.__call__
            check = [function, check]
        function = getattr(function, "__func__", function)
        self._checks.add(function)
        return self._with_its_code(check)

    def test(self, function: Any, cls: type | None, fixtures: Sequence[Any], row: Mapping[str, Any]) -> str:
        key = (function, cls, *fixtures)
        if key not in self._of_tests:
            self._of_tests[key] = self._test_without_its_row(inspect.unwrap(function), cls, fixtures)
        return self._of_tests[key] + self._with_its_code(row)

    def value(self, value: Any) -> str:
        """A value alone. Editing the methods of its class leaves this as it is."""
        return self._describe(value, _Found(), frozenset())

    def without_the_root(self, text: str) -> str:
        return text.replace(f"{self._code.root}{os.sep}", "").replace(str(self._code.root), ".")

    def _with_its_code(self, value: Any) -> str:
        found = _Found()
        text = self._describe(value, found, frozenset())
        text += "".join(sorted(map(self._class, found.classes)))
        return text + self._code.contents_named_in(found.strings)

    def _describe(self, value: Any, found: _Found, parents: frozenset[int]) -> str:
        """Never the repr of just anything, which may hold an address."""
        if value is None or id(value) in parents:  # it contains itself
            return ""
        describe = functools.partial(self._describe, found=found, parents=parents | {id(value)})
        if isinstance(value, Enum):
            return value.name + describe(value.value)
        if isinstance(value, PurePath):
            return describe(self.without_the_root(str(value)).replace(os.sep, "/"))
        if isinstance(value, str):
            found.strings.append(self.without_the_root(value))
            return repr(found.strings[-1])
        if isinstance(value, _PLAIN_VALUES):
            return repr(value)
        if isinstance(value, _DATES_AND_TIMES):
            return str(value)
        if isinstance(value, re.Pattern):
            return repr((value.pattern, value.flags))
        if isinstance(value, list | tuple):
            return "[" + ",".join(map(describe, value)) + "]"
        if isinstance(value, Mapping):
            return "{" + ",".join(sorted(map(describe, list(value.items())))) + "}"
        if isinstance(value, set | frozenset):
            return "{" + ",".join(sorted(map(describe, value))) + "}"
        if isinstance(value, functools.partial):
            return describe(value.func) + describe(value.args) + describe(value.keywords)
        if isinstance(value, MethodType):
            return describe(value.__func__) + describe(getattr(value.__self__, "__dict__", {}))
        if callable(value) and inspect.isroutine(inspect.getattr_static(value, "__wrapped__", None)):
            return describe(value.__wrapped__)  # the decorator is named in the function's source
        if isinstance(value, FunctionType):
            return self._function_or_its_name(value, describe)
        if inspect.isclass(value) or inspect.isbuiltin(value):
            found.classes.add(value if inspect.isclass(value) else type(value))
            return value.__qualname__
        found.classes.add(type(value))
        return type(value).__qualname__ + describe(self._fields_of(value))

    def _function_or_its_name(self, function: FunctionType, describe: Callable[[Any], str]) -> str:
        """A function of the app counts by its name, unless it is the check itself."""
        if not self._code.holds(_file_of(function)) and function not in self._checks:
            return function.__qualname__
        closed_over = [*_closure_of(function), function.__defaults__]
        if "<locals>" in function.__qualname__:  # then its defaults may come from anywhere
            closed_over.append(function.__kwdefaults__)
        return self._function(function) + "".join(map(describe, closed_over))

    def _fields_of(self, value: Any) -> dict[str, Any] | None:
        """None for an object that counts by its type alone, such as a client, whose state varies from run to run."""
        model_fields = getattr(type(value), "model_fields", None)
        if isinstance(model_fields, dict):  # pydantic's, where a default may be made anew in each run
            return {name: getattr(value, name) for name in value.model_fields_set}
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if isinstance(value, SimpleNamespace) or self._code.holds(_file_of(type(value))):
            slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
            return slots | getattr(value, "__dict__", {})
        return None

    def _function(self, function: FunctionType) -> str:
        if function.__code__ not in self._of_functions:
            own = self._pieces_of(function)
            outermost = function.__qualname__.partition(".")[0]  # its class, or the function that made it
            if outermost != "pytest_evalgate_checks":  # which holds the other checks too
                own += [it for it in self._code.definitions(_file_of(function), outermost) if it not in own]
            self._of_functions[function.__code__] = self._text_of(own) or function.__qualname__
        return self._of_functions[function.__code__]

    def _class(self, cls: type) -> str:
        if cls not in self._of_classes:
            self._of_classes[cls] = self._text_of(self._pieces_of_class(cls))
        return self._of_classes[cls]

    def _test_without_its_row(self, function: Any, cls: type | None, fixtures: Sequence[Any]) -> str:
        originals = []
        pieces = []
        for each in (function, *map(inspect.unwrap, fixtures)):
            each = getattr(each, "__func__", each)
            if isinstance(each, FunctionType) and self._code.holds(_file_of(each)):
                for piece in self._pieces_of(each):
                    originals.append(piece)
                    pieces.append(_bare(piece, each.__globals__))
        for base in cls.__mro__ if cls else ():
            for piece in self._pieces_of_class(base):
                originals.append(piece)
                pieces.append(_bare(piece, vars(sys.modules[base.__module__])))
        for name in _MODULE_SET_UP:
            pieces += self._code.definitions(_file_of(function), name)
        return self._text_of(pieces, without=originals) + self._with_its_code(_closure_of(function))

    def _pieces_of(self, function: FunctionType) -> list[Piece]:
        code = function.__code__
        nodes = self._code.module(_file_of(function)).functions.get(code.co_firstlineno, ())
        return [Piece(_file_of(function), node) for node in nodes if syntax.is_definition_of(node, code)]

    def _pieces_of_class(self, cls: type) -> list[Piece]:
        file = _file_of(cls)
        if not self._code.holds(file):
            return []
        classes = (node for node in ast.walk(self._code.module(file).tree) if isinstance(node, ast.ClassDef))
        return [Piece(file, node) for node in classes if node.name == cls.__name__]

    def _text_of(self, start: Iterable[Piece], without: Iterable[Piece] = ()) -> str:
        nodes = [piece.node for piece in self._code.with_all_they_name(start, without)]
        strings = [text for node in nodes for text in syntax.strings_in(node)]
        return syntax.outline(nodes) + self._code.contents_named_in(strings)


@dataclasses.dataclass
class _Found:
    """What was met while one value was described."""

    strings: list[str] = dataclasses.field(default_factory=list)
    classes: set[type] = dataclasses.field(default_factory=set)


def _file_of(function_or_class: Any) -> Path:
    if isinstance(function_or_class, FunctionType):  # its code may name the place where a copied .pyc was made
        code_file = function_or_class.__code__.co_filename
        module_file = function_or_class.__globals__.get("__file__") or code_file
        return Path(module_file if Path(module_file).name == Path(code_file).name else code_file).absolute()
    module = sys.modules.get(function_or_class.__module__)
    return Path(getattr(module, "__file__", None) or "").absolute()


def _closure_of(function: Any) -> list[Any]:
    cells = getattr(function, "__closure__", None) or ()
    return [cell.cell_contents for cell in cells if cell != type(cell)()]  # an empty cell has no contents


def _bare(piece: Piece, namespace: Mapping[str, Any]) -> Piece:
    """A test, a fixture or a class without its marks and its tests. Its name goes too, so that it can be renamed."""
    node = copy.copy(piece.node)
    if isinstance(node, syntax.Definition):
        node.name = ""
        node.decorator_list = [it for it in node.decorator_list if not _is_a_mark(it, namespace)]
    if isinstance(node, ast.ClassDef):
        node.body = [statement for statement in node.body if not _is_a_test_or_its_marks(statement)]
    return Piece(piece.file, node)


def _is_a_mark(decorator: ast.expr, namespace: Mapping[str, Any]) -> bool:
    name = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
    return bool(_MARK_OR_FIXTURE.match(name)) or type(namespace.get(name)).__name__ == "MarkDecorator"


def _is_a_test_or_its_marks(statement: ast.stmt) -> bool:
    if isinstance(statement, syntax.Definition):
        is_a_fixture = any(_MARK_OR_FIXTURE.match(ast.unparse(it)) for it in statement.decorator_list)
        return is_a_fixture or statement.name.lower().startswith("test")
    return isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "pytestmark"
