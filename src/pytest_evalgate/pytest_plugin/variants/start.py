"""What must be noted before any conftest.py is imported. Imports nothing heavy."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pytest

from pytest_evalgate import process, second_process
from pytest_evalgate.user_code import is_in_a_library

SERVER_OPTION = "--evalgate-serve-variants"
OUR_FOLDER = Path(__file__).parents[2]


class Surroundings(NamedTuple):
    """Those of the first process, before the app could change them."""

    environment: dict[str, str]
    import_path: list[str]


class OpenedFiles:
    """Notes each file that this process reads, apart from those of libraries."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._known_modules = set(sys.modules)
        second_process.watch_opened_files(self._paths.add)

    @contextmanager
    def not_noting(self) -> Iterator[None]:
        """For evalgate's own reading."""
        before = self._paths.copy()
        yield
        self._paths &= before

    def take_new(self) -> tuple[str, ...]:
        """The real paths of those since the last call."""
        paths = self._paths.copy()
        self._paths.clear()
        modules = sys.modules.copy()
        # An import from bytecode never opens the source.
        for name in modules.keys() - self._known_modules:
            paths.add(str(getattr(modules[name], "__dict__", {}).get("__file__") or ""))
        self._known_modules = set(modules)
        return tuple(map(os.path.realpath, outside_libraries(paths)))


def outside_libraries(paths: Iterable[str]) -> list[str]:
    return [
        path for path in paths if path and not is_in_a_library(path) and not path.startswith(f"{OUR_FOLDER}{os.sep}")
    ]


class ServerStart(NamedTuple):
    """The second process's line to the first, and what it has read."""

    requests: BinaryIO
    messages: BinaryIO
    opened: OpenedFiles


SURROUNDINGS = pytest.StashKey[Surroundings]()
SERVER_START = pytest.StashKey[ServerStart]()


def note_the_start(config: pytest.Config) -> None:
    if config.known_args_namespace.evalgate_serve_variants:
        config.stash[SERVER_START] = ServerStart(*second_process.take_standard_streams(), OpenedFiles())
    else:
        config.stash[SURROUNDINGS] = surroundings()


def surroundings() -> Surroundings:
    return Surroundings(dict(os.environ), process.import_path())
