"""The response cache, which replay reads. Its keys are hashes: no request or request header is kept."""

import json
import time
import zlib
from typing import NamedTuple

from pytest_evalgate.store.database import SECONDS_A_DAY, Database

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
