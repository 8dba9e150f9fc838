"""Files stored by a release open whole in every later one. Never regenerate them: a new format adds a folder."""

import shutil
import sqlite3
from contextlib import closing

import httpx2
import pytest
from support.files import REPOSITORY

from pytest_evalgate.llm.http import HttpRequest
from pytest_evalgate.llm.request import recognise


@pytest.fixture
def format_1(app):
    shutil.copytree(REPOSITORY / "tests/formats/1", app.root)
    (app.root / "stored").rename(app.root / ".evalgate")
    with closing(sqlite3.connect(app.root / ".evalgate/store.sqlite")) as connection:
        connection.executescript(app.read("store.sql"))
    return app


def test_format_1_evidence_gives_the_same_verdict(format_1):
    stored = format_1.cli("verdict")
    assert (stored.ending, stored.data["overall"]["baseline"], stored.usage) == (("flaky", 1), 100, (5, 0, 500))
    assert stored.data["advice"] == {"hours-0": {"passed": True, "reason": "It is."}}


def test_format_1_history_is_read(format_1):
    assert "allergy-0" in format_1.cli("flakes").out


def test_a_format_1_baseline_still_fits_its_cases(format_1):
    assert "attempts: 4 tokens: 500" in format_1.plan()
    assert "would stop" not in format_1.plan()


def test_a_request_keeps_the_key_that_format_1_cached_it_under():
    headers = httpx2.Headers({"Anthropic-Version": "2023-06-01"})
    request = HttpRequest("https://api.anthropic.com/v1/messages", headers, b'{"model":"m","messages":[]}')
    assert recognise(request).digest == "3a322f2cb13a0859fa22055306b3a618702b106d29a91880e63a89162188ca5c"
