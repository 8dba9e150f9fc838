"""A JSON file: a list of cases, or an object with one under `cases`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_evalgate.suite.readers.rows import BadFile, BadRow, Row, rows_of_list
from pytest_evalgate.suite.readers.strict_json import parse_json
from pytest_evalgate.suite.readers.wrapper import check_wrapper

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_decode_from = json.JSONDecoder().raw_decode


def read_json(text: str) -> Iterator[Row | BadRow]:
    if not text.strip():
        return
    document = _parse(text)
    start = _next_value(text, 0)
    if not isinstance(document, list):
        check_wrapper(document)
        document = document["cases"]
        start = _start_of_cases(text, start)
    yield from rows_of_list(document, _lines_of_items(text, start))


def _parse(text: str) -> Any:
    try:
        return parse_json(text.encode())
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = max(int(place[1]), 1) if place else 1
        if text.split("\n")[line - 1].lstrip().startswith(("#", "//", "/*")):
            raise BadFile(line, "this is a comment, which JSON doesn't have. Move it into a case's `note`.") from None
        raise BadFile(line, f"bad JSON ({error}). Correct it.") from None


def _next_value(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position


def _start_of_cases(text: str, opening_brace: int) -> int:
    position = opening_brace + 1
    while True:
        key, position = _decode_from(text, _next_value(text, position))
        position = _next_value(text, position)
        if key == "cases":
            return position
        _, position = _decode_from(text, position)


def _lines_of_items(text: str, opening_bracket: int) -> list[int]:
    """No parser gives these, so the list is read a second time."""
    lines = []
    line = 1
    counted_to = 0
    position = _next_value(text, opening_bracket + 1)
    while text[position] != "]":
        line += text.count("\n", counted_to, position)
        counted_to = position
        lines.append(line)
        _, end = _decode_from(text, position)
        position = _next_value(text, end)
    return lines
