"""Hashes of what a case means. Baselines hold them, so the same case must keep the same digest in every release."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_evalgate.suite.case import LIST_CHECKS, Case, ToolPattern

# None of these changes what a case asks or expects. The baseline tracks `quarantine` on its own.
_FIELDS_WITHOUT_MEANING = {"note", "tags", "quarantine"}

_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def case_digest(case: Case, check_sources: Mapping[str, str]) -> str:
    """A hash of what the case means, with the source of the custom checks that it uses."""
    meaning: dict[str, Any] = {}
    for name in case.model_fields_set - _FIELDS_WITHOUT_MEANING:
        value = getattr(case, name)
        if name in LIST_CHECKS:
            value = _in_any_order(value)
        if _says_something(name, value):
            meaning[name] = value
    if case.checks:
        meaning["sources"] = [check_sources[name] for name in sorted(case.checks)]
    return fingerprint(meaning)


def _in_any_order(items: Iterable[str | ToolPattern]) -> list[str]:
    texts = set()
    for item in items:
        if isinstance(item, str):
            texts.add(_canonical_json(item))
        else:
            texts.add(_canonical_json([item.name, item.arguments]))
    return sorted(texts)


def _says_something(field: str, value: Any) -> bool:
    """Most fields mean the same when they are empty as when they are left out."""
    if field == "input":
        return True
    if field in ("equals", "max_words"):
        return value is not None
    return bool(value)


def fingerprint(value: Any) -> str:
    """A short hash of a JSON value, whatever its key order or Unicode form."""
    content = _canonical_json(value).encode(errors="replace")
    return hashlib.sha256(content).hexdigest()[:16]


def _canonical_json(value: Any) -> str:
    text = _encode(value)
    if text.isascii():
        return text
    return _encode(_in_composed_form(value))


def _in_composed_form(value: Any) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, dict):
        return {_in_composed_form(key): _in_composed_form(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_in_composed_form(item) for item in value]
    return value
