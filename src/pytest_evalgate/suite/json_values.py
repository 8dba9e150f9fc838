"""Find and compare JSON values in a reply."""

import json
import re
import unicodedata
from typing import Any

from pytest_evalgate.suite.matching import plain_text

ABSENT: Any = object()  # not None, which is a JSON value

_CODE_FENCE = re.compile(r"```[\w-]*+")


def json_in(text: str) -> Any:
    """The JSON value that the text is, or else the first one in a code fence, or ABSENT."""
    fenced_blocks = _CODE_FENCE.split(text)[1::2]
    for candidate in (text, *fenced_blocks):
        try:
            return json.loads(candidate)
        except (ValueError, RecursionError):
            continue
    return ABSENT


def value_at(data: Any, path: str) -> Any:
    """The value at a dotted path such as `order.items.0`, or ABSENT."""
    if isinstance(data, dict):
        children = {unicodedata.normalize("NFC", key): value for key, value in data.items()}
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


def same_value(expected: Any, actual: Any, extra_keys_allowed: bool = False) -> bool:
    """Text ignores letter case and typography, and `true` is not `1`."""
    if isinstance(expected, dict):
        if not isinstance(actual, dict):
            return False
        if len(expected) != len(actual) and not extra_keys_allowed:
            return False
        return all(same_value(value, value_at(actual, key), extra_keys_allowed) for key, value in expected.items())
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(expected) != len(actual):
            return False
        pairs = zip(expected, actual, strict=True)
        return all(same_value(left, right, extra_keys_allowed) for left, right in pairs)
    if isinstance(expected, str):
        return isinstance(actual, str) and _comparable(expected) == _comparable(actual)
    if isinstance(expected, bool) != isinstance(actual, bool):
        return False
    return bool(expected == actual)


def _comparable(text: str) -> str:
    return plain_text(text) or text
