"""A project's test code: which files it is in, and what a piece of it relies on there.

Test code is the case files, each conftest.py, and the folders named test, tests, eval, evals or `*_tests`. All else is
the app. Editing test code is editing a case, which takes a reason, while editing the app is what the gate is there to
measure. So names are followed through imports as far as test code goes, and no further. Imports nothing heavy.
"""

import ast
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_evalgate.project import syntax
from pytest_evalgate.project.locate import relative_name, with_forward_slashes
from pytest_evalgate.store import git
from pytest_evalgate.util import process
from pytest_evalgate.util.user_code import is_in_a_library

_TEST_FOLDER = re.compile(r"tests?|evals?|.+_tests")


class Piece(NamedTuple):
    """A function, a class or a statement, and the file that it is in."""

    file: Path
    node: ast.AST


class _Module:
    """One file's syntax, indexed."""

    def __init__(self, file: Path) -> None:
        try:
            self.tree = ast.parse(file.read_bytes())
        except OSError, SyntaxError, ValueError:  # such as a package with no __init__.py
            self.tree = ast.Module([], [])
        self.statements = syntax.statements_by_name(self.tree)
        self.imports: list[ast.Import | ast.ImportFrom] = []  # also those inside functions
        self.functions: dict[int, list[ast.AST]] = defaultdict(list)  # by the first line, which may be a decorator's
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports.append(node)
            elif isinstance(node, syntax.Function | ast.Lambda):
                first = [*getattr(node, "decorator_list", ()), node][0]
                self.functions[first.lineno].append(node)


class EvalCode:
    """The test code of one project. `more_folders` count as test code, whatever their names."""

    def __init__(
        self, root: Path, case_files: Collection[Path], baseline: Path | None = None, more_folders: Iterable[Path] = ()
    ) -> None:
        self.root = root
        self.files_read: set[Path] = set()  # the data files that count by their content
        self._case_files = set(case_files)
        self._baseline = baseline
        self._more_folders = set(more_folders) - {root}
        self._modules: dict[Path, _Module] = {}
        self._hashes: dict[Path, str] = {}

    def holds(self, file: Path) -> bool:
        if file in self._case_files:
            return True
        if is_in_a_library(str(file)):
            return False
        return file.name == "conftest.py" or self._folder_around(file) is not None

    def _folder_around(self, file: Path) -> Path | None:
        """The outermost folder of test code that the file is in. The project's own folder may have any name."""
        for folder in reversed(file.parents):
            is_in_the_project = self.root in folder.parents
            if folder in self._more_folders or (is_in_the_project and _TEST_FOLDER.fullmatch(folder.name)):
                return folder
        return None

    def module(self, file: Path) -> _Module:
        if file not in self._modules:
            self._modules[file] = _Module(file)
        return self._modules[file]

    def with_all_they_name(self, start: Iterable[Piece], without: Iterable[Piece] = ()) -> list[Piece]:
        """The pieces, and each statement in test code that they rely on. `without` are never added."""
        pieces = list(start)
        seen = {*pieces, *without}
        for file, node in pieces:  # the list grows as it is read, so that the helpers' own helpers are found
            attributes = {inner.attr for inner in ast.walk(node) if isinstance(inner, ast.Attribute)}
            found: set[Piece] = set()
            for name in syntax.free_names(node):
                found.update(self.definitions(file, name, attributes))
            pieces += sorted(found - seen, key=_place)
            seen |= found
        return pieces

    def definitions(
        self, file: Path, name: str, attributes: Collection[str] = (), on_the_way: frozenset[object] = frozenset()
    ) -> Iterator[Piece]:
        """What gives a name its value in this file. If the name is a module, `attributes` are looked up in it."""
        if not self.holds(file) or (file, name) in on_the_way:  # imports may go in a circle
            return
        on_the_way |= {(file, name)}
        for statement in self.module(file).statements.get(name, ()):
            yield Piece(file, statement)
        for source, name_there in self._imports_of(file, name):
            for inner_name in [name_there] if name_there else attributes:
                yield from self.definitions(source, inner_name, attributes, on_the_way)

    def _imports_of(self, file: Path, name: str) -> Iterator[tuple[Path, str]]:
        """The files that the name may come from, with its name there. That is empty if it is the module itself."""
        if file.name == "__init__.py":
            yield from ((source, "") for source in self._files_of(name, 1, file))
        for statement in self.module(file).imports:
            for alias in statement.names:
                if isinstance(statement, ast.Import):
                    package = alias.name if alias.asname else alias.name.partition(".")[0]
                    if (alias.asname or package) == name:
                        yield from ((source, "") for source in self._files_of(package, 0, file))
                elif (alias.asname or alias.name) in (name, "*"):
                    name_there = name if alias.name == "*" else alias.name
                    sources = self._files_of(statement.module or "", statement.level, file)
                    yield from ((source, name_there) for source in sources)

    def _files_of(self, module: str, level: int, importer: Path) -> list[Path]:
        """The file that an import means, if it is in the project. `level` counts the import's leading dots.

        This looks on the disk, since an import inside a function hasn't happened yet.
        """
        folders = [*importer.parents, *map(Path, process.import_path())]
        for folder in folders[level - 1 : level] if level else folders:
            place = folder.joinpath(*module.split("."))
            if not place.is_relative_to(self.root):
                continue
            if module and place.with_suffix(".py").is_file():
                return [place.with_suffix(".py")]
            if place.is_dir():
                return [place / "__init__.py"]
        return []

    def contents_named_in(self, strings: Iterable[str]) -> str:
        """A hash of each file in the folders of test code whose name is in one of these strings."""
        named: set[Path] = set()
        for text in strings:
            for word in {text, *text.split()}:
                path = with_forward_slashes(word).lstrip("./")
                candidates = self._files_by_name.get(path.rpartition("/")[2], ())
                named.update([file for file in candidates if file.as_posix().endswith(f"/{path}")] or candidates)
        return "".join(map(self._hash_of, sorted(named)))

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        inside = [*self._case_files, *(child / "any" for child in self.root.iterdir())]
        files = defaultdict(list)
        for top in {*self._more_folders, *filter(None, map(self._folder_around, inside))}:
            for folder, _, names in os.walk(top):
                for name in names:
                    files[name].append(Path(folder, name))
        return files

    def _hash_of(self, file: Path) -> str:
        """Empty for a file that git ignores, which another checkout doesn't have, and for those that we read."""
        if file not in self._hashes:
            self._hashes[file] = ""
            is_ours = file in self._case_files or file == self._baseline
            if file.is_file() and not is_ours and not git.is_ignored(self.root, file):
                content = file.read_bytes().replace(b"\r\n", b"\n")  # git may check it out with either
                self._hashes[file] = f"{relative_name(file, self.root)}={hashlib.sha256(content).hexdigest()},"
                self.files_read.add(file)
        return self._hashes[file]


def _place(piece: Piece) -> tuple[str, int, int]:
    return piece.file.as_posix(), getattr(piece.node, "lineno", 0), getattr(piece.node, "col_offset", 0)
