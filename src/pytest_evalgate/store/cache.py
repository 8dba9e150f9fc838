"""The response cache, which replay reads. Its keys are hashes: no request or request header is kept."""

import json
import time
from typing import NamedTuple

from pytest_evalgate.store.database import SECONDS_A_DAY, Database


class CachedResponse(NamedTuple):
    """A whole, successful response from a model."""

    content_type: str
    body: bytes


def attempt_key(epoch: str, case: str, number: int) -> str:
    """Each attempt has its own responses, so that repeats stay separate samples. A new epoch clears them all."""
    return json.dumps([epoch, case, number])


class ResponseCache:
    """Model responses by attempt and request. Opening it deletes those that have expired."""

    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        database.write("DELETE FROM replies WHERE stored < ?", time.time() - days * SECONDS_A_DAY)

    def get(self, attempt: str, request: str) -> CachedResponse | None:
        query = "SELECT content_type, body FROM replies WHERE attempt = ? AND request = ?"
        rows = self._database.read(query, attempt, request)
        if not rows:
            return None
        return CachedResponse(*rows[0])

    def has_any(self, attempt: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM replies WHERE attempt = ? LIMIT 1", attempt))

    def put(self, attempt: str, request: str, response: CachedResponse) -> None:
        # The first response stays: a second run must not replace one that failed its case.
        statement = "INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?)"
        self._database.write(statement, attempt, request, time.time(), response.content_type, response.body)
