"""Stored model answers. Keys are hashes: no request or header is kept."""

import time

from pytest_evalgate.store.database import Database

DAY = 86_400


class Replies:
    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        database.write("DELETE FROM replies WHERE stored < ?", [(time.time() - days * DAY,)])

    def get(self, attempt: str, request: str) -> tuple[str, bytes] | None:
        query = "SELECT content_type, body FROM replies WHERE attempt = ? AND request = ?"
        return next(iter(self._database.read(query, attempt, request)), None)

    def knows(self, attempt: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM replies WHERE attempt = ? LIMIT 1", attempt))

    def put(self, attempt: str, request: str, content_type: str, body: bytes) -> None:
        # The first answer stays: a second run must not replace a miss.
        row = (attempt, request, time.time(), content_type, body)
        self._database.write("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?)", [row])
