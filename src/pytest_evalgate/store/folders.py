"""The folders that we write to: `.evalgate/`, and temporary ones for copies of the project.

A copy holds files such as `.env`, so one that a killed run left must not stay. A run holds a lock on each of its
copies, which the system releases when the run dies. Any later run deletes those whose lock is free. Imports nothing
heavy.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

lazy from filelock import FileLock


class OutputFolder:
    """The paths of the files that a run leaves."""

    def __init__(self, project_root: Path) -> None:
        self.path = project_root / ".evalgate"
        self.verdict = self.path / "verdict.json"
        self.evidence = self.path / "evidence.jsonl"
        self.summary = self.path / "eval_summary.md"
        self.html_report = self.path / "report.html"
        self.coverage = self.path / "coverage.json"
        self.database = self.path / "store.sqlite"

    def delete_last_run(self) -> None:
        for path in (self.verdict, self.evidence, self.summary, self.html_report):
            path.unlink(missing_ok=True)

    def create(self) -> None:
        self.path.mkdir(exist_ok=True)
        gitignore = self.path / ".gitignore"
        if not gitignore.exists():
            write_atomically(gitignore, "*\n")


def write_atomically(path: Path, content: str | Iterable[bytes]) -> None:
    """Readers see the old file or the new one, never a part."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.writelines([content.encode(errors="replace")] if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's name, or none at all
    finally:
        with suppress(OSError):
            draft.unlink()


def cannot_write(error: OSError, path: Path) -> str:
    """One line for a full disk or a read-only folder. `path` is for an error that names no file."""
    return f"{error.filename or path} can't be written ({error.strerror})"


PREFIX = "evalgate-copy-"


class ScratchFolder:
    """Only the user can read it."""

    def __init__(self) -> None:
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
    with FileLock(folder / "lock", timeout=0):
        shutil.rmtree(folder / "copy")
    shutil.rmtree(folder)
