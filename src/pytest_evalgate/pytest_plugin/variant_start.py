"""What blame and coverage must set up before any conftest.py is imported.

The first process notes its environment, before the app can change it. The second starts to watch which files are read,
and to stop writes to the original project. Imports nothing heavy.
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from pytest_evalgate.util import process, second_process
from pytest_evalgate.util.user_code import is_in_a_library

SERVER_OPTION = "--evalgate-serve-variants"
GUARD_VARIABLE = "EVALGATE_WRITE_GUARD"  # the arguments of `WriteGuard`, as JSON
OUR_FOLDER = Path(__file__).parents[1]


class Surroundings(NamedTuple):
    """The first process's environment and import path, before the app could change them."""

    environment: dict[str, str]
    import_path: list[str]


class OpenedFiles:
    """Notes each file that this process reads, apart from those of libraries."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._known_modules = set(sys.modules)

    def note(self, path: str) -> None:
        self._paths.add(path)

    @contextmanager
    def not_noting(self) -> Iterator[None]:
        """Don't note what evalgate itself reads meanwhile."""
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


class WriteGuard:
    """Stops a write to the user's own files, which the app can still reach by an absolute path.

    It sees what Python does in this process. It is no sandbox: a subprocess or C code can get past it.
    """

    def __init__(self, messages: BinaryIO, protected: list[str], unprotected: list[str], read_only: list[str]) -> None:
        self._messages = messages
        self._protected = protected
        self._unprotected = unprotected
        self._read_only = read_only

    def before_write(self, path: str) -> None:
        if not _is_in(path, self._protected) or _is_in(path, self._unprotected) or is_in_a_library(path):
            return
        # The first process is told directly, since the app may swallow the error.
        self._messages.write(f"\n{json.dumps({'stopped_write': path})}\n".encode())
        self._messages.flush()
        raise PermissionError(f"pytest-evalgate stopped a write to {path}, which is not in its copy of the project")

    def before_database(self, name: str) -> None:
        """SQLite writes without telling Python, so opening a database counts as a write unless it is read-only."""
        address = urlsplit(name)
        if address.scheme == "file":
            if parse_qs(address.query).get("mode") in (["ro"], ["memory"]):
                return
            name = unquote(address.path)
        path = os.path.realpath(name)
        if not _is_in(path, self._read_only):
            self.before_write(path)


def _is_in(path: str, folders: Iterable[str]) -> bool:
    return any((path + os.sep).startswith(folder + os.sep) for folder in folders)


def outside_libraries(paths: Iterable[str]) -> list[str]:
    return [
        path for path in paths if path and not is_in_a_library(path) and not path.startswith(f"{OUR_FOLDER}{os.sep}")
    ]


class ServerStart(NamedTuple):
    """The second process's line to the first, and what it has read."""

    requests: BinaryIO
    messages: BinaryIO
    opened: OpenedFiles
    modules: set[str]  # that were loaded before any of the project's


SURROUNDINGS = pytest.StashKey[Surroundings]()
SERVER_START = pytest.StashKey[ServerStart]()


def note_the_start(config: pytest.Config) -> None:
    if config.known_args_namespace.evalgate_serve_variants:
        requests, messages = second_process.take_standard_streams()
        opened = OpenedFiles()
        guard = WriteGuard(messages, **json.loads(os.environ.pop(GUARD_VARIABLE)))

        def before_database(name: str) -> None:
            opened.note(os.path.realpath(name))
            guard.before_database(name)

        second_process.watch_files(opened.note, guard.before_write, before_database)
        second_process.obey_interrupts()
        config.stash[SERVER_START] = ServerStart(requests, messages, opened, set(sys.modules))
    else:
        config.stash[SURROUNDINGS] = surroundings()


def surroundings() -> Surroundings:
    return Surroundings(dict(os.environ), process.import_path())
