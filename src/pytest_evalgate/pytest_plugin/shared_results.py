"""Find a test that checks what other tests have gathered, as in `assert sum(results) >= 8` at the end of a file.

Each attempt adds to such results, so a few more samples would lift any total over its floor. No order of attempts can
make that test mean what it means in plain pytest, so it is an error.
"""

import inspect
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from pytest_evalgate.project.eval_code import EvalCode
from pytest_evalgate.pytest_plugin import internals

MOST_PARTS = 50  # of a dict or an object that are looked into


@dataclass
class _Shared:
    """A value that outlives an attempt, and that some attempt has added to."""

    value: Any  # kept, so that no other value gets its id
    cases: set[str] = field(default_factory=set)
    functions: set[Any] = field(default_factory=set)
    piles_up: bool = False  # one case added to it twice, which a cache never sees


class SharedResults:
    """Watches the values that tests share."""

    def __init__(self, code: EvalCode) -> None:
        self._code = code
        self._shared: dict[int, _Shared] = {}

    @contextmanager
    def watching(self, test: pytest.Function) -> Iterator[None]:
        values = list(_lasting_values(test).values())
        sizes = [self._size(value) for value in values]
        try:
            yield
        finally:
            for value, size in zip(values, sizes, strict=True):
                if self._size(value) > size:
                    shared = self._shared.setdefault(id(value), _Shared(value))
                    shared.piles_up |= test.nodeid in shared.cases
                    shared.cases.add(test.nodeid)
                    shared.functions.add(test.function)

    def gathered_by_others(self, test: pytest.Function) -> str | None:
        """The name of a value that the test uses, and that only other tests keep adding to."""
        if not self._shared:
            return None
        for name, value in _lasting_values(test).items():
            shared = self._shared.get(id(value))
            if shared and shared.piles_up and test.function not in shared.functions:
                return name
        return None

    def _size(self, value: Any, depth: int = 2) -> float:
        """A figure that grows when an item is added or a count goes up. The app's own objects are not looked into."""
        kind = type(value)  # `isinstance` would wake a lazy object, and believe a mock
        if issubclass(kind, int | float):
            return float(value)
        if issubclass(kind, list | set | deque):
            return len(value)
        parts = value if issubclass(kind, dict) else self._fields_of(value)
        if depth == 0 or len(parts) > MOST_PARTS:
            return len(parts)
        return len(parts) + sum(self._size(part, depth - 1) for part in list(parts.values()))

    def _fields_of(self, value: Any) -> dict[str, Any]:
        module_file = getattr(inspect.getmodule(type(value)), "__file__", None)
        is_test_code = module_file is not None and self._code.holds(Path(module_file))
        return getattr(value, "__dict__", {}) if is_test_code or type(value) is SimpleNamespace else {}


def _lasting_values(test: pytest.Function) -> dict[str, Any]:
    """By name: the wider fixtures that the test asks for, and the values of its module and class that it names."""
    function = inspect.unwrap(getattr(test.function, "func", test.function))  # of a partial
    namespace = {**vars(test.cls), **function.__globals__} if test.cls else function.__globals__
    values = {name: namespace[name] for name in function.__code__.co_names if name in namespace}
    for fixture in internals.fixtures_of(test):
        if fixture.scope != "function" and fixture.argname in internals.parameter_names(test):
            values[fixture.argname] = test.funcargs.get(fixture.argname)
    return values
