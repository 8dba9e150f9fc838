"""The SQLite file that holds the response cache and the run history.

Several runs may have it open at once. It is only a cache, so a damaged file is set aside, and a full disk never costs a
run its verdict. The cache's keys are hashes: no request or request header is kept.
"""

import json
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pytest_evalgate.util.errors import UsageError

FORMAT = 3
LOCK_TIMEOUT = 30  # seconds to wait for another run
SECONDS_A_DAY = 86_400
TABLES = {"replies", "runs", "reds", "last_passes", "debts", "gains"}
# The statements that lead to each format from the one before it.
UPGRADES = {
    1: [
        "CREATE TABLE replies ("
        "attempt TEXT, request TEXT, stored REAL, content_type TEXT, body BLOB, PRIMARY KEY (attempt, request))",
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, at REAL, kind TEXT, verdict TEXT, state TEXT, score REAL, "
        "outcomes BLOB)",
        "CREATE TABLE reds (state TEXT PRIMARY KEY, verdict TEXT, at REAL)",
        "CREATE TABLE last_passes (name TEXT PRIMARY KEY, digest TEXT, reply TEXT) WITHOUT ROWID",
    ],
    2: [
        "ALTER TABLE replies ADD COLUMN status INTEGER NOT NULL DEFAULT 200",
        "ALTER TABLE replies ADD COLUMN headers TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE replies ADD COLUMN seconds REAL",
        "ALTER TABLE reds RENAME TO old_reds",
        "CREATE TABLE reds (state TEXT, verdict TEXT, at REAL, cases TEXT, models TEXT, "
        "PRIMARY KEY (state, cases, models))",
        "INSERT INTO reds SELECT state, verdict, at, '[]', '[]' FROM old_reds",
        "DROP TABLE old_reds",
    ],
    3: [
        "CREATE TABLE debts (content TEXT PRIMARY KEY, generation INTEGER, owed_since TEXT, was_due INTEGER)",
        "CREATE TABLE gains (commit_id TEXT, baseline TEXT, label TEXT, score REAL, at REAL, "
        "PRIMARY KEY (commit_id, baseline, label))",
    ],
}


class Database:
    """One connection, which any thread may use. Several runs may have the file open at once.

    `check_integrity` reads the whole file, so a run asks for that only once.
    """

    def __init__(self, path: Path, check_integrity: bool = True) -> None:
        self.notes: list[str] = []  # for the report
        self._lock = threading.Lock()
        try:
            self._connection = _open(path, check_integrity)
        except sqlite3.DatabaseError as error:
            aside = _set_aside(path)
            self.notes.append(
                f"The cache was damaged ({error}) and is set aside as {aside.name}. A new one is started."
            )
            self._connection = _open(path, check_integrity)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._connection.close()

    def read(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(query, values).fetchall()

    def write(self, statement: str, *values: object) -> None:
        self.write_many(statement, [values])

    def write_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """A full disk costs later runs their replay. It must not cost this run its verdict."""
        try:
            with self._lock, self._connection:
                self._connection.executemany(statement, rows)
        except sqlite3.DatabaseError as error:
            note = f"The cache could not be written ({error})."
            if note not in self.notes:
                self.notes.append(note)


def _set_aside(path: Path) -> Path:
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    return path.replace(f"{path}.damaged")


def _open(path: Path, check_integrity: bool) -> sqlite3.Connection:
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            return _connect(path, check_integrity)
        except sqlite3.OperationalError as error:
            # SQLite doesn't wait by itself when two runs switch a new file to WAL together.
            is_busy = error.sqlite_errorname.startswith("SQLITE_BUSY")
            if not is_busy or time.monotonic() > deadline:
                raise UsageError(f"{path} can't be opened ({error}). Fix that, or delete the file.") from None
            time.sleep(0.02)


def _connect(path: Path, check_integrity: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=LOCK_TIMEOUT, check_same_thread=False)
    try:
        version = _format_of(connection)
        if version > FORMAT:
            raise UsageError(f"{path} has format {version}, from a newer pytest-evalgate. Upgrade, or delete the file.")
        connection.execute("PRAGMA synchronous = NORMAL")
        if version < FORMAT:
            _upgrade(connection)
        if version > 0 and check_integrity:
            _check_integrity(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _format_of(connection: sqlite3.Connection) -> int:
    """0 for a new file."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    return int(version)


def _upgrade(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA auto_vacuum = FULL")
    connection.execute("PRAGMA journal_mode = WAL")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for version in range(_format_of(connection) + 1, FORMAT + 1):  # another run may have got there first
            for statement in UPGRADES[version]:
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {version}")


def _check_integrity(connection: sqlite3.Connection) -> None:
    (health,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if health != "ok":
        raise sqlite3.DatabaseError(health.splitlines()[-1])
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    lost = sorted(TABLES - present)
    if lost:
        raise sqlite3.DatabaseError(f"it has no table {lost[0]}")


MAX_PLAIN_BYTES = 1_000  # a longer body is compressed: a stream repeats most of itself in every event
COMPRESSED = "content-encoding"  # among the stored headers, which never hold the response's own


class CachedResponse(NamedTuple):
    """A model's whole answer."""

    status: int
    headers: dict[str, str]  # by lower-case name
    body: bytes
    seconds: float | None = None  # that it added to its attempt; format 1 didn't say


def attempt_key(epoch: str, case: str, number: int) -> str:
    """Each attempt has its own responses, so that repeats stay separate samples. A new epoch clears them all."""
    return json.dumps([epoch, case, number])


class ResponseCache:
    """Model responses by `attempt_key` and request. Opening it deletes those that have expired."""

    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        database.write("DELETE FROM replies WHERE stored < ?", time.time() - days * SECONDS_A_DAY)

    def get(self, key: str, request: str) -> CachedResponse | None:
        query = "SELECT status, content_type, headers, body, seconds FROM replies WHERE attempt = ? AND request = ?"
        rows = self._database.read(query, key, request)
        if not rows:
            return None
        status, content_type, other_headers, body, seconds = rows[0]
        headers = {"content-type": content_type, **json.loads(other_headers)}
        if headers.pop(COMPRESSED, None):
            try:
                body = zlib.decompress(body)
            except zlib.error:
                body = b""  # no answer, so the caller deletes it
        return CachedResponse(status, headers, body, seconds)

    def delete(self, key: str, request: str) -> None:
        self._database.write("DELETE FROM replies WHERE attempt = ? AND request = ?", key, request)

    def delete_attempt(self, key: str) -> None:
        self._database.write("DELETE FROM replies WHERE attempt = ?", key)

    def has_any(self, key: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM replies WHERE attempt = ? LIMIT 1", key))

    def put(self, key: str, request: str, response: CachedResponse) -> None:
        other_headers = dict(response.headers)
        content_type = other_headers.pop("content-type", "")
        body = response.body
        if len(body) > MAX_PLAIN_BYTES:
            body = zlib.compress(body)
            other_headers[COMPRESSED] = "deflate"
        row = (key, request, time.time(), content_type, body, response.status, json.dumps(other_headers))
        # The first response stays: a second run must not replace one that failed its case.
        self._database.write("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row, response.seconds)
