"""One parametrized test."""

import json
from pathlib import Path

import pytest
from bot import answer

ROWS = list(map(json.loads, Path("evals/cases.jsonl").read_bytes().splitlines()))


@pytest.mark.parametrize("row", ROWS, ids=[row["id"] for row in ROWS])
def test_case(row):
    assert row["must_contain"][0] in answer(row["input"])
