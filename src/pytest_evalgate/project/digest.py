"""Hashes of what a case means.

The gate compares them to tell an edited case from an unchanged one. Baselines hold them, so the same case must keep the
same digest in every release.
"""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_evalgate.project.case import PATTERN_CHECKS, PHRASE_CHECKS, Case, Checks, ToolPattern, Turn

# None of these changes what a case asks or expects. The baseline tracks the last two on its own.
_FIELDS_WITHOUT_MEANING = {"note", "tags", "quarantine", "critical"}
_UNORDERED_CHECKS = {*PHRASE_CHECKS, *PATTERN_CHECKS, "must_call", "must_not_call"}

_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def case_meaning(
    case: Case, check_sources: Mapping[str, str], reply_field: str | None = None, every_case: Checks | None = None
) -> dict[str, Any]:
    """What the case means, with the source of the custom checks that it uses. Its `fingerprint` is the digest."""
    meaning = _meaning(case, check_sources)
    if reply_field is not None:
        meaning["reply_field"] = reply_field
    added = _meaning(every_case, check_sources) if every_case else None
    if added:
        meaning["every_case"] = added
    return meaning


def _meaning(checks: Checks, check_sources: Mapping[str, str]) -> dict[str, Any]:
    meaning: dict[str, Any] = {}
    for name in checks.model_fields_set - _FIELDS_WITHOUT_MEANING:
        value = getattr(checks, name)
        if name in _UNORDERED_CHECKS:
            value = _in_any_order(value, repeats_count=name == "must_call")
        elif name == "must_call_in_order":
            value = [[tool.name, tool.arguments] for tool in value]
        elif name == "turns":
            value = [_meaning_of_turn(turn, check_sources) for turn in value]
        if _says_something(name, value):
            meaning[name] = value
    if checks.checks:
        meaning["sources"] = [check_sources[name] for name in sorted(checks.checks)]
    scores = getattr(checks, "scores", None)
    if scores:
        meaning["score_sources"] = [check_sources[name] for name in sorted(scores)]
    return meaning


def _meaning_of_turn(turn: str | Turn, check_sources: Mapping[str, str]) -> Any:
    if isinstance(turn, str):
        return turn
    return _meaning(turn, check_sources) if turn.has_a_check else turn.input


def _in_any_order(items: Iterable[str | ToolPattern], repeats_count: bool) -> list[str]:
    texts = []
    for item in items:
        if isinstance(item, str):
            texts.append(_canonical_json(item))
        else:
            texts.append(_canonical_json([item.name, item.arguments]))
    return sorted(texts if repeats_count else set(texts))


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
