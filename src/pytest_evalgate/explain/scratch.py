"""A copy of the project in a temporary folder, for variants to be written into.

A variant runs the app's real tools with a prompt that is wrong on purpose, so everything that the app may write is
copied: the whole repository, and whatever its links lead to. Only the folders in `read_only` are linked. What the app
wrote under one variant is put back before the next, or an index built from one prompt would answer for another.
"""

import os
import shutil
import stat
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from reflink_copy import reflink_or_copy

from pytest_evalgate.explain.sampler import Variant, as_bytes
from pytest_evalgate.project.locate import relative_name
from pytest_evalgate.store import git
from pytest_evalgate.store.folders import PREFIX, ScratchFolder
from pytest_evalgate.util.errors import UsageError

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


class ScratchCopy:
    """Paths inside it are from the top of the repository, and names are from the project's root."""

    def __init__(self, original: Original) -> None:
        self.original = original
        self._folder = ScratchFolder()
        self._top = self._folder.contents / original.top.name
        self._entries = dict(original.entries)
        self._variant: Variant = {}
        self.log = self._folder.path / "output.log"
        try:
            self._top.mkdir(exist_ok=True)
            for place in self._entries:
                self._create(place)
            self._stamps = self._current_stamps()
        except BaseException:
            self.delete()
            raise

    def delete(self) -> None:
        self._folder.delete()

    def in_copy(self, path: Path) -> Path:
        """The path's place in the copy. One outside the repository stays as it is."""
        if not path.resolve().is_relative_to(self.original.top):
            return path
        return self._top / path.resolve().relative_to(self.original.top)

    def names_in_copy(self, paths: Iterable[str]) -> set[str]:
        """The names of those real paths that lie inside the copy."""
        root = self.in_copy(self.original.root)
        return {relative_name(Path(path), root) for path in paths if Path(path).is_relative_to(self._top)}

    def names_in_original(self, paths: Iterable[str]) -> set[str]:
        root = self.original.root
        return {relative_name(Path(path), root) for path in paths if Path(path).is_relative_to(self.original.top)}

    def written_by_the_app(self) -> set[str]:
        """The names of what was added, changed or deleted since the last `change_to`."""
        paths = {path for path, _ in self._stamps.items() ^ self._current_stamps().items()}
        return self.names_in_copy(paths)

    def change_to(self, variant: Variant, written_by_the_app: Iterable[str] = ()) -> None:
        names = {*written_by_the_app, *files_that_differ(self._variant, variant)}
        places = {name: self._place_of(name) for name in names}
        for place in sorted(places.values()):
            self._put_back(place)
        for name in names & variant.keys():
            self._write(places[name], variant[name])
        self._variant = variant
        if names:
            self._stamps = self._current_stamps()

    def _place_of(self, name: str) -> Path:
        return Path(os.path.normpath(self.original.root / name)).relative_to(self.original.top)

    def _put_back(self, place: Path) -> None:
        path = self._top / place
        if not path.parent.resolve().is_relative_to(self._top):  # behind a link, so it is the user's own
            return
        entry = self._entries.get(place)
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.is_dir() and not (entry and entry.kind == "folder"):
            shutil.rmtree(path)
        if entry:
            self._create(place)

    def _create(self, place: Path) -> None:
        path = self._top / place
        kind, source = self._entries[place]
        if kind == "folder":
            path.mkdir(exist_ok=True)
        elif kind == "link":
            _link(path, self._top / source)
        elif source.exists():  # it may have been a temporary file
            reflink_or_copy(str(source), str(path))
            shutil.copystat(source, path)

    def _write(self, place: Path, text: str | None) -> None:
        for folder in reversed(place.parents):
            if not (self._top / folder).resolve().is_relative_to(self._top):
                self._open_up(folder)
        path = self._top / place
        path.unlink(missing_ok=True)
        if text is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(as_bytes(text))
        if (self.original.top / place).exists():
            shutil.copymode(self.original.top / place, path)

    def _open_up(self, place: Path) -> None:
        """Turn a link to one of the user's folders into a folder of links, so that a file in it can be replaced."""
        source = (self._top / place).resolve()
        (self._top / place).unlink()
        contents = {place / path.name: CopiedItem("link", path) for path in source.iterdir()}
        for inner, entry in {place: CopiedItem("folder", source), **contents}.items():
            self._entries[inner] = entry
            self._create(inner)

    def _current_stamps(self) -> dict[str, tuple[int, ...]]:
        """For each path, figures that change whenever it is written."""
        stamps: dict[str, tuple[int, ...]] = {}
        folders = [str(self._top)]
        while folders:
            for item in list(os.scandir(folders.pop())):
                if item.name in CACHES:
                    continue
                status = item.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0):
                    stamps[item.path] = ()
                    folders.append(item.path)
                else:
                    stamps[item.path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return stamps


def files_that_differ(one: Variant, other: Variant) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def _link(path: Path, target: Path) -> None:
    if sys.platform == "win32" and target.is_dir():  # a symbolic link needs a special right there
        import _winapi

        _winapi.CreateJunction(str(target), str(path))
    else:
        path.symlink_to(target, target.is_dir())
