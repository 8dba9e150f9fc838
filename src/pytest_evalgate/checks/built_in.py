"""The built-in checks: on a reply's text, on its JSON, and on its tool calls.

Each function yields a message for every check that doesn't hold, so that a report can show all that is wrong at once.
Bans match more loosely than required phrases, since a ban that misses is a silent pass.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from pytest_evalgate.checks.reply_text import ReplyText, without_reasoning
from pytest_evalgate.matching.json_values import ABSENT, ValueComparer, json_in, value_at
from pytest_evalgate.matching.normalising import is_blank
from pytest_evalgate.matching.patterns import compile_pattern, compile_schema
from pytest_evalgate.matching.phrases import SearchText
from pytest_evalgate.project.case import PHRASE_CHECKS, Checks, ToolPattern
from pytest_evalgate.project.reply import TargetReply, ToolCall
from pytest_evalgate.util.errors import CheckError
from pytest_evalgate.util.masking import excerpt, mask, quote

_JSON_START = re.compile(r'\s*(\[|\{|"|```)')
_JSON_ESCAPES = re.compile(r'(?:\\(?:[nrt"/\\]|u[0-9a-fA-F]{4}))+')


def text_check_names(checks: Checks) -> list[str]:
    names = [name for name in (*PHRASE_CHECKS, "must_match", "must_not_match") if getattr(checks, name)]
    if isinstance(checks.equals, str):
        names.append("equals")
    if checks.max_words is not None:
        names.append("max_words")
    return names


def text_failures(checks: Checks, reply: ReplyText, pattern_timeout: float) -> Iterator[str]:
    requires_text = (
        checks.must_contain or checks.must_contain_any or checks.must_match or isinstance(checks.equals, str)
    )
    if reply.problem and requires_text:
        raise CheckError(reply.problem)
    if is_blank(_without_json_escapes(reply.said)):
        yield f"{', '.join(text_check_names(checks))}: the reply is empty"
        return

    for failure in _required_text_failures(checks, reply.said, pattern_timeout):
        yield f"{failure} (in the field {quote(reply.field)})" if reply.field else failure
    yield from ban_failures(checks, reply, pattern_timeout)
    if checks.max_words is not None:
        words = len(reply.said.split())
        if words > checks.max_words:
            yield f"max_words: expected at most {checks.max_words}, got {words}"


def _required_text_failures(checks: Checks, said: str, pattern_timeout: float) -> Iterator[str]:
    text = _search_text(said)
    for phrase in checks.must_contain:
        if not text.has_required(phrase):
            yield f"must_contain: {quote(phrase)} is missing"
    if checks.must_contain_any and not any(map(text.has_required, checks.must_contain_any)):
        yield f"must_contain_any: none of {quote(checks.must_contain_any)} is there"
    if isinstance(checks.equals, str) and not text.equals(checks.equals):
        yield f"equals: expected {quote(checks.equals)}, got {quote(said)}"
    for pattern in checks.must_match:
        if _first_match(pattern, said, pattern_timeout) is None:
            yield f"must_match: nothing matches /{excerpt(pattern, 200)}/"


def ban_failures(checks: Checks, reply: ReplyText, pattern_timeout: float) -> Iterator[str]:
    if not checks.must_not_contain and not checks.must_not_match:
        return
    if not reply.searched_for_bans:
        raise CheckError(reply.problem)
    texts = [_search_text(text) for text in reply.searched_for_bans]
    for phrase in checks.must_not_contain:
        if any(text.has_forbidden(phrase) for text in texts):
            yield f"must_not_contain: {quote(phrase)} is there"
    for pattern in checks.must_not_match:
        for text in reply.searched_for_bans:
            found = _first_match(pattern, text, pattern_timeout)
            if found is not None:
                shown = quote(found) if found in mask(text) else "part of a secret"
                yield f"must_not_match: /{excerpt(pattern, 200)}/ matches {shown}"
                break


@lru_cache(maxsize=8)  # required phrases and bans mostly read the same text
def _search_text(text: str) -> SearchText:
    return SearchText(_without_json_escapes(text))


def _without_json_escapes(text: str) -> str:
    """In JSON text, an escape would hide a character, or glue an "n" to the next word."""
    if not _JSON_START.match(text):
        return text
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _first_match(pattern: str, text: str, timeout: float) -> str | None:
    try:
        match = compile_pattern(pattern).search(unicodedata.normalize("NFC", text), timeout=timeout, concurrent=True)
    except TimeoutError:
        raise CheckError(f"the regular expression /{pattern}/ ran for {timeout:g} s. Simplify it.") from None
    if match is None:
        return None
    return match[0]


_same = ValueComparer().same


def data_failures(checks: Checks, reply: TargetReply) -> Iterator[str]:
    if not checks.fields and not checks.json_schema and not _equals_a_json_value(checks):
        return
    data = reply.data
    if data is None:
        data = json_in(without_reasoning(reply.text))
    if data is ABSENT and reply.whole is not None and not _equals_a_json_value(checks):
        data = reply.whole
    if data is ABSENT:
        yield from _no_json_failures(checks, without_reasoning(reply.text))
        return
    if _equals_a_json_value(checks) and not _same(checks.equals, data):
        yield f"equals: expected {quote(checks.equals)}, got {quote(data)}"
    for path, expected in (checks.fields or {}).items():
        actual = value_at(data, path)
        if actual is ABSENT:
            actual = value_at(reply.whole, path)
        if actual is ABSENT:
            yield f"fields: expected {path} = {quote(expected)}, got no such field"
        elif not _same(expected, actual):
            yield f"fields: expected {path} = {quote(expected)}, got {quote(actual)}"
    if checks.json_schema:
        yield from _schema_failures(checks.json_schema, data)


def _equals_a_json_value(checks: Checks) -> bool:
    return checks.equals is not None and not isinstance(checks.equals, str)


def _no_json_failures(checks: Checks, text: str) -> Iterator[str]:
    without_full_stop = text.strip().removesuffix(".")  # "42." is 42
    if _equals_a_json_value(checks) and not _same(checks.equals, json_in(without_full_stop)):
        yield f"equals: expected {quote(checks.equals)}, got {quote(text)}"
    if checks.fields:
        yield f"fields: expected JSON, got {quote(text, 80)}"
    elif checks.json_schema:
        yield f"json_schema: expected JSON, got {quote(text, 80)}"


def _schema_failures(schema: dict[str, Any], data: Any) -> Iterator[str]:
    error = next(compile_schema(schema).iter_errors(data), None)
    if error is None:
        return
    if type(error.kind).__name__ == "BacktrackLimitExceeded":
        raise CheckError("a `pattern` in json_schema took too long. Simplify it.")
    path = "/".join(map(str, error.instance_path))
    yield excerpt(f"json_schema: at /{path}: {error.message}", 300)


_FOR_REQUIRED = ValueComparer(extra_keys_allowed=True)
_FOR_BANNED = ValueComparer(extra_keys_allowed=True, quotes_ignored=True)


def tool_failures(checks: Checks, calls: Sequence[ToolCall] | None) -> Iterator[str]:
    if calls is None:
        raise CheckError(
            "the tool calls can't be checked: the attempt's own model calls don't tell which tools ran. "
            "Return pytest_evalgate.Reply(text, tool_calls=[...]) from the target."
        )
    for required in _unmatched(checks.must_call, calls):
        one_more = "one more " if any(_matches(required, call, _FOR_REQUIRED) for call in calls) else ""
        yield f"must_call: expected {one_more}{_describe([required])}, got {_describe(calls) or 'no tool call'}"
    for banned in checks.must_not_call:
        made = [call for call in calls if _matches(banned, call, _FOR_BANNED)]
        if made:
            yield f"must_not_call: {_describe(made)} was called"
    if not _are_in_order(checks.must_call_in_order, calls):
        expected = _describe(checks.must_call_in_order)
        yield f"must_call_in_order: expected {expected}, got {_describe(calls) or 'no tool call'}"


def _are_in_order(required: Sequence[ToolPattern], calls: Sequence[ToolCall]) -> bool:
    later_calls = iter(calls)  # each search goes on where the last one ended
    return all(any(_matches(pattern, call, _FOR_REQUIRED) for call in later_calls) for pattern in required)


def _unmatched(required: Sequence[ToolPattern], calls: Sequence[ToolCall]) -> list[ToolPattern]:
    """Each required call needs a call of its own. One that holds a call gives it up if it can find another."""
    holders: dict[int, ToolPattern] = {}  # by the call's position

    def find_a_call(pattern: ToolPattern, tried: set[int]) -> bool:
        for position, call in enumerate(calls):
            if position in tried or not _matches(pattern, call, _FOR_REQUIRED):
                continue
            tried.add(position)
            if position not in holders or find_a_call(holders[position], tried):
                holders[position] = pattern
                return True
        return False

    return [pattern for pattern in required if not find_a_call(pattern, set())]


def _matches(pattern: ToolPattern, call: ToolCall, comparison: ValueComparer) -> bool:
    if pattern.name != call.name:
        return False
    return not pattern.arguments or comparison.same(pattern.arguments, call.arguments)


def _describe(calls: Sequence[ToolCall | ToolPattern]) -> str:
    described = []
    for call in calls:
        if call.arguments:
            described.append(f"{call.name}({quote(call.arguments)})")
        else:
            described.append(f"{call.name}()")
    return excerpt(", ".join(described), 400)
