"""Temporary folders for blame's and coverage's copies of the project. Imports nothing heavy.

A copy holds files such as `.env`, so one that a killed run left must not stay. A run holds a lock on each of its
folders, which the system releases when the run dies. Any later run deletes the folders whose lock is free.
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

PREFIX = "evalgate-copy-"


class ScratchFolder:
    """Only the user can read it."""

    def __init__(self) -> None:
        from filelock import FileLock

        self.path = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
        self.contents = self.path / "copy"
        self._lock = FileLock(self.path / "lock", thread_local=False)
        self._lock.acquire()
        self.contents.mkdir()  # only now, since a folder without it is never taken for a leftover

    def delete(self) -> None:
        shutil.rmtree(self.contents, ignore_errors=True)
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


def delete_leftovers() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is locked, or it is another user's
            if (folder / "copy").is_dir() and not folder.is_symlink():
                _delete_unless_locked(folder)


def _delete_unless_locked(folder: Path) -> None:
    from filelock import FileLock

    with FileLock(folder / "lock", timeout=0):
        shutil.rmtree(folder / "copy")
    shutil.rmtree(folder)
