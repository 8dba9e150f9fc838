"""Find and compare JSON values in a reply.

Models often wrap their JSON in a code fence, and vary the letter case of text values. Neither counts as a difference.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_evalgate.matching.normalising import plain_value

ABSENT: Any = object()  # not None, which is a JSON value
MAX_FENCES = 100  # that are searched for JSON

_OPENING_FENCE = re.compile(r"(`{3,}+)[\w-]*+\s*+")
_CLOSING_FENCE = re.compile(r"\s*+(`{3,}+|\Z)")
_decode_from = json.JSONDecoder().raw_decode


def json_in(text: str) -> Any:
    """The JSON value that the text is, or else the first one in a code fence, or ABSENT."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        pass
    position = 0
    for _ in range(MAX_FENCES):
        opening = _OPENING_FENCE.search(text, position)
        if opening is None:
            break
        value = _fenced_value(text, opening.end())
        if value is not ABSENT:
            return value
        backticks = opening[1]
        closing = text.find(backticks, opening.end())
        if closing < 0:
            break
        position = closing + len(backticks)
    return ABSENT


def _fenced_value(text: str, start: int) -> Any:
    """The parser finds where the value ends, since its strings may hold fences of their own."""
    try:
        value, end = _decode_from(text, start)
    except ValueError, RecursionError:
        return ABSENT
    return value if _CLOSING_FENCE.match(text, end) else ABSENT


def value_at(data: Any, path: str) -> Any:
    """The value at a dotted path such as `order.items.0`, or ABSENT."""
    if isinstance(data, dict):
        children = {unicodedata.normalize("NFC", str(key)): value for key, value in data.items()}
    elif isinstance(data, list):
        children = {str(index): value for index, value in enumerate(data)}
    else:
        return ABSENT
    path = unicodedata.normalize("NFC", path)
    if path in children:  # a key may itself hold a dot
        return children[path]
    first, dot, rest = path.partition(".")
    if dot and first in children:
        return value_at(children[first], rest)
    return ABSENT


def strings_in(data: Any) -> Iterator[str]:
    """Every text value, at any depth."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from strings_in(list(data.values()))
    elif isinstance(data, list):
        for item in data:
            yield from strings_in(item)


@dataclass(frozen=True)
class ValueComparer:
    """A way to compare JSON values. Text ignores letter case and typography, and `true` is never `1`."""

    extra_keys_allowed: bool = False
    quotes_ignored: bool = False  # 17 is the same as "17"

    def same(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, dict):
            return isinstance(actual, dict) and self._same_object(expected, actual)
        if isinstance(expected, list):
            if not isinstance(actual, list) or len(expected) != len(actual):
                return False
            return all(map(self.same, expected, actual, strict=True))
        if isinstance(expected, str) and isinstance(actual, str):
            return (plain_value(expected) or expected) == (plain_value(actual) or actual)
        if self.quotes_ignored:
            expected = _unquoted(expected)
            actual = _unquoted(actual)
        if isinstance(expected, bool) != isinstance(actual, bool):
            return False
        return bool(expected == actual)

    def _same_object(self, expected: dict[str, Any], actual: dict[str, Any]) -> bool:
        if len(expected) != len(actual) and not self.extra_keys_allowed:
            return False
        return all(self.same(value, value_at(actual, key)) for key, value in expected.items())


def _unquoted(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower())
    except ValueError, RecursionError:
        return value
