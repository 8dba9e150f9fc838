"""Changes to the process that are undone afterwards."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")


@contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def without_finder(class_name: str) -> Iterator[None]:
    taken = [(place, finder) for place, finder in enumerate(sys.meta_path) if type(finder).__name__ == class_name]
    for _, finder in taken:
        sys.meta_path.remove(finder)
    try:
        yield
    finally:
        for place, finder in taken:
            sys.meta_path.insert(place, finder)


@contextmanager
def after_import(names: Collection[str], callback: Callable[[ModuleType], None]) -> Iterator[None]:
    """Call back with each of these modules, now or once it is imported. Importing them here would cost every run."""

    class Finder:
        def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            later = sys.meta_path[sys.meta_path.index(self) + 1 :] if name in names else []
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
            if spec:
                spec.loader = Loader(spec.loader)  # type: ignore[assignment]
            return spec

    class Loader:
        def __init__(self, loader: Any) -> None:
            self._loader = loader

        def __getattr__(self, name: str) -> Any:
            return getattr(self._loader, name)

        def exec_module(self, module: Any) -> None:
            module.__loader__ = module.__spec__.loader = self._loader
            self._loader.exec_module(module)
            callback(sys.modules[module.__name__])

    for name in names:
        if module := sys.modules.get(name):
            callback(module)
    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
