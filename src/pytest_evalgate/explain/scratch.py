"""A copy of the project in a temporary folder, for variants to be written into.

Each variant starts from the user's files as they are. Whatever the app wrote under the last one is put back first,
or an index that was built from one prompt would answer for the next.
"""

import os
import shutil
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from reflink_copy import reflink_or_copy

from pytest_evalgate.explain.original import CACHES, CopiedItem, Original
from pytest_evalgate.explain.splice import Variant, as_bytes
from pytest_evalgate.store.scratch_folder import ScratchFolder
from pytest_evalgate.suite.files import relative_name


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
        """Of those real paths that are in the copy."""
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
