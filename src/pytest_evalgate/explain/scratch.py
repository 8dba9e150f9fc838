"""A copy of the project in a temporary folder, for variants to be written into."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pytest_evalgate.explain.splice import Variant, as_bytes
from pytest_evalgate.store import git
from pytest_evalgate.suite.files import relative_name

# An ignored folder or a file that is larger, such as an index or a virtual environment, is linked and not copied.
MAX_COPIED_BYTES = 20_000_000
MAX_COPIED_FILES = 500
MAX_OTHER_FOLDERS = 50  # outside the project, in a large repository
# With its bytecode, a module might not notice an edit that keeps its size.
LEFT_OUT = (".git", ".evalgate", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


class ScratchCopy:
    """The project's own files are copied. What is large or far from it is linked, until a variant changes it."""

    def __init__(self, root: Path) -> None:
        self._original_root = root.resolve()
        self._original_top = git.top_folder(root)
        self._folder = Path(tempfile.mkdtemp(prefix="evalgate-")).resolve()
        self._top = self._folder / "copy" / self._original_top.name
        self._variant: Variant = {}
        self._other_folders = 0
        self.log = self._folder / "output.log"

        self._source_folders = {self._original_root, *self._original_root.parents}
        for name in (*git.tracked_files(root), *git.untracked_files(root)):
            if not name.startswith("../"):
                self._source_folders.update((self._original_root / name).parents)
        try:
            self._mirror(self._original_top, self._top)
        except BaseException:
            self.delete()
            raise

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def in_copy(self, path: Path) -> Path:
        """The path's place in the copy. One outside the repository stays as it is."""
        if not path.resolve().is_relative_to(self._original_top):
            return path
        return self._top / path.resolve().relative_to(self._original_top)

    def names_in_copy(self, paths: Iterable[str]) -> set[str]:
        """Of those real paths that are in the copy, from the project's root."""
        root = self.in_copy(self._original_root)
        return {relative_name(Path(path), root) for path in paths if Path(path).is_relative_to(self._top)}

    def names_in_original(self, paths: Iterable[str]) -> set[str]:
        root = self._original_root
        return {relative_name(Path(path), root) for path in paths if Path(path).is_relative_to(self._original_top)}

    def change_to(self, variant: Variant) -> None:
        for name in files_that_differ(self._variant, variant):
            original = Path(os.path.normpath(self._original_root / name))
            path = self._make_room_for(original)
            text = variant.get(name)
            if text is not None:
                path.write_bytes(as_bytes(text))
            elif name not in variant and original.exists():
                shutil.copyfile(original, path)
            if path.exists() and original.exists():
                shutil.copymode(original, path)
        self._variant = variant

    def _make_room_for(self, original: Path) -> Path:
        """A place for the file that no link leads through, or a write would reach the user's own."""
        *folders, file_name = original.relative_to(self._original_top).parts
        source = self._original_top
        folder = self._top
        for name in folders:
            source /= name
            folder /= name
            if folder.is_symlink():
                folder.unlink()
                self._mirror(source, folder)
            folder.mkdir(exist_ok=True)
        (folder / file_name).unlink(missing_ok=True)
        return folder / file_name

    def _may_copy(self, folder: Path) -> bool:
        if folder.is_relative_to(self._original_root):
            return True
        self._other_folders += 1
        return self._other_folders <= MAX_OTHER_FOLDERS

    def _mirror(self, source: Path, copy: Path) -> None:
        copy.mkdir(parents=True)
        for path in source.iterdir():
            if path.name in LEFT_OUT or path == self._folder:
                continue
            if path.is_symlink():
                (copy / path.name).symlink_to(self.in_copy(path.resolve()), path.is_dir())
            elif path in self._source_folders:
                self._mirror(path, copy / path.name)
            elif not os.access(path, os.R_OK) or not _is_small(path):
                (copy / path.name).symlink_to(path, path.is_dir())
            elif path.is_file():
                shutil.copy2(path, copy / path.name)
            elif path.is_dir() and self._may_copy(path):
                self._mirror(path, copy / path.name)
            else:
                (copy / path.name).symlink_to(path, path.is_dir())


def files_that_differ(one: Variant, other: Variant) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def _is_small(path: Path) -> bool:
    size = path.stat().st_size
    files = 0
    for folder, _, names in os.walk(path):
        files += len(names)
        size += sum(Path(folder, name).lstat().st_size for name in names[:MAX_COPIED_FILES])
        if files > MAX_COPIED_FILES or size > MAX_COPIED_BYTES:
            return False
    return size <= MAX_COPIED_BYTES
