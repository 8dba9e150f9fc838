"""The SQLite file behind replay and run history. Several runs and threads may use it at once."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pytest_evalgate.errors import Refusal

FORMAT = 1
PATIENCE = 30  # seconds to wait for another run's lock
TABLES = {"replies", "runs", "reds", "last_passes"}
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (
    attempt TEXT, request TEXT, stored REAL, content_type TEXT, body BLOB, PRIMARY KEY (attempt, request));
CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY, at REAL, kind TEXT, verdict TEXT, state TEXT, score REAL, outcomes BLOB);
CREATE TABLE IF NOT EXISTS reds (state TEXT PRIMARY KEY, verdict TEXT, at REAL);
CREATE TABLE IF NOT EXISTS last_passes (name TEXT PRIMARY KEY, digest TEXT, reply TEXT) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    def __init__(self, path: Path) -> None:
        self.notes: list[str] = []
        self._lock = threading.Lock()
        try:
            self._connection = _open(path)
        except sqlite3.DatabaseError as error:
            aside = path.with_name(f"{path.name}.damaged")
            for suffix in ("-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            path.replace(aside)
            self.notes.append(
                f"The store was damaged ({error}) and is set aside as {aside.name}. A new one is started."
            )
            self._connection = _open(path)

    def read(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """A full disk costs later runs their replay. It must not cost this run its verdict."""
        try:
            with self._lock, self._connection:
                self._connection.executemany(statement, rows)
        except sqlite3.DatabaseError as error:
            if (note := f"The store could not be written ({error}).") not in self.notes:
                self.notes.append(note)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _open(path: Path) -> sqlite3.Connection:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return _connect(path)
        except sqlite3.OperationalError as error:
            # SQLite doesn't wait by itself when two runs switch a new file to WAL together.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise Refusal(f"{path} can't be opened ({error}). Mend that, or delete the file.") from None
            time.sleep(0.02)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=PATIENCE, check_same_thread=False)
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise Refusal(f"{path} has format {version}, from a newer pytest-evalgate. Upgrade, or delete the file.")
        connection.execute("PRAGMA synchronous = NORMAL")
        if version < FORMAT:
            connection.executescript(SCHEMA)
        elif (health := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(health.splitlines()[-1])
        elif lost := TABLES - {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}:
            raise sqlite3.DatabaseError(f"it has no table {min(lost)}")
    except BaseException:
        connection.close()
        raise
    return connection
