"""Which of the user's files a scratch copy is made of.

Everything that the app may write is copied, since a variant runs the app's real tools with a prompt that is wrong on
purpose. That is the whole repository, and whatever its links lead to. Only the folders in `read_only` are linked.
Caches and installed packages are left out: Python finds its packages where they are.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_evalgate.errors import UsageError
from pytest_evalgate.store import git
from pytest_evalgate.store.scratch_folder import PREFIX
from pytest_evalgate.suite.files import relative_name

MAX_BYTES = 2_000_000_000  # of all copies together
MIN_FILE_BYTES = 4_096  # a file system gives even an empty file that much
# With its bytecode, a module might not notice an edit that keeps its size.
CACHES = (".git", ".evalgate", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
PACKAGE_FOLDERS = ("node_modules", "site-packages", ".tox", ".nox")
SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


class CopiedItem(NamedTuple):
    """One thing to put into the copy."""

    kind: Literal["folder", "file", "link"]
    source: Path  # where a link leads, if that is relative, is another entry


class Original:
    """Lists the files once, for any number of copies. Raises a `UsageError` if one copy would be too large."""

    def __init__(self, root: Path, read_only: Sequence[str] = ()) -> None:
        self.root = root.resolve()
        self.top = git.top_folder(root)
        self.entries: dict[Path, CopiedItem] = {}  # by the path from the top; each folder comes before what is in it
        self.size = 0
        self.read_only = [(self.root / name).resolve() for name in read_only]
        self.package_folders: list[Path] = []
        self._copied = {self.top: Path()}  # the top, and what its links lead to, each with its place in the copy
        self._sizes: Counter[Path] = Counter()  # by entry
        if any(self.root.is_relative_to(folder) for folder in self.read_only):
            raise UsageError("`read_only` lists the project's own folder. List only folders of data.")
        self._add_contents(self.top, Path())

    @property
    def protected(self) -> list[Path]:
        """Where a variant must not write."""
        return [*self._copied, *self.read_only]

    @property
    def unprotected(self) -> list[Path]:
        """What lies inside those, but is not the user's work."""
        temporary = Path(tempfile.gettempdir()).resolve()
        is_apart = not any(folder.is_relative_to(temporary) for folder in self.protected)
        return [self.root / ".evalgate", *self.package_folders, *([temporary] if is_apart else [])]

    def _add_contents(self, folder: Path, place: Path) -> None:
        for name in sorted(path.name for path in folder.iterdir()):
            is_a_copy = name.startswith(PREFIX) and folder == Path(tempfile.gettempdir()).resolve()
            if name not in CACHES and not is_a_copy:
                self._add(folder / name, place / name)

    def _add(self, path: Path, place: Path) -> None:
        if path.is_symlink():
            self._add_link(Path(os.path.realpath(path)), place)
        elif path in self.read_only:
            self.entries[place] = CopiedItem("link", path)
        elif not os.access(path, os.R_OK):  # then the app can't read it either
            return
        elif path.is_file():
            self.entries[place] = CopiedItem("file", path)
            self._count(place, path.stat().st_size)
        elif _holds_only_packages(path) and not self.root.is_relative_to(path):
            self.package_folders.append(path)
        elif path.is_dir():
            self.entries[place] = CopiedItem("folder", path)
            self._add_contents(path, place)

    def _add_link(self, target: Path, place: Path) -> None:
        """A link leads to its target's copy. A target that has none is copied to the link's own place."""
        folders = (target, *target.parents)
        is_shared = any(folder in self.read_only or folder.name in PACKAGE_FOLDERS for folder in folders)
        copied = next((folder for folder in folders if folder in self._copied), None)
        if is_shared or target.is_char_device():
            self.entries[place] = CopiedItem("link", target)
        elif copied:
            self.entries[place] = CopiedItem("link", self._copied[copied] / target.relative_to(copied))
        elif not target.is_symlink():  # a link that is still one leads in a circle
            self._copied[target] = place
            self._add(target, place)

    def _count(self, place: Path, size: int) -> None:
        self._sizes[place] = max(size, MIN_FILE_BYTES)
        self.size += self._sizes[place]
        if self.size > MAX_BYTES:
            name = relative_name(self.top / self._largest_part(), self.root)
            raise UsageError(
                f"a copy of the project would be over {MAX_BYTES / 1e9:g} GB, and the largest part is {name}. "
                f'If the app never writes there, add read_only = ["{name}"] to [tool.evalgate]. Otherwise, '
                "point the app at smaller test data, and move that out of the repository."
            )

    def _largest_part(self) -> Path:
        """The largest folder beside the project or in it."""
        around_the_project = {self.root.relative_to(self.top), *self.root.relative_to(self.top).parents}
        by_part: Counter[Path] = Counter()
        for place, size in self._sizes.items():
            outermost = next(part for part in (*reversed(place.parents), place) if part not in around_the_project)
            by_part[outermost] += size
        [(largest, _)] = by_part.most_common(1)
        return largest


def _holds_only_packages(path: Path) -> bool:
    return path.name in PACKAGE_FOLDERS or any(os.path.lexists(path / sign) for sign in SIGNS_OF_AN_ENVIRONMENT)
