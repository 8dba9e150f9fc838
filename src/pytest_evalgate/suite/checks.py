"""Check one reply against one case. Each failed check says what was expected and what came."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytest_evalgate.masking import excerpt, mask, quote
from pytest_evalgate.suite.case import PHRASE_CHECKS, Case, ToolPattern
from pytest_evalgate.suite.json_values import ABSENT, json_in, same_value, value_at
from pytest_evalgate.suite.matching import has_forbidden, has_required, normalise, normalise_phrase, plain_text
from pytest_evalgate.suite.patterns import compile_pattern, compile_schema
from pytest_evalgate.suite.reply import Reply, ToolCall

CustomChecks = Mapping[str, Callable[[Reply, Any], bool]]

_JSON_START = re.compile(r'\s*(\[|\{|"|```)')
_JSON_ESCAPES = re.compile(r'(?:\\(?:[nrt"/\\]|u[0-9a-fA-F]{4}))+')


class CheckError(Exception):
    """A check could not be decided, so the attempt is an error: neither a pass nor a failure."""


def failed_checks(case: Case, reply: Reply, custom_checks: CustomChecks, pattern_timeout: float) -> list[str]:
    """A message for each check that doesn't hold. One regular expression may take `pattern_timeout` seconds."""
    failures = list(_text_failures(case, reply.text, pattern_timeout))
    if case.fields or case.json_schema or _equals_a_json_value(case):
        failures += _data_failures(case, reply)
    if case.must_call or case.must_not_call:
        failures += _tool_failures(case, reply)
    if case.checks:
        failures += _custom_failures(case.checks, reply, custom_checks)
    return failures


def _equals_a_json_value(case: Case) -> bool:
    return case.equals is not None and not isinstance(case.equals, str)


def _text_failures(case: Case, text: str, pattern_timeout: float) -> Iterator[str]:
    check_names = _text_check_names(case)
    if not check_names:
        return
    readable = _without_json_escapes(text)
    if _is_empty(readable):
        yield f"{', '.join(check_names)}: the reply is empty"
        return
    if case.must_contain or case.must_contain_any or case.must_not_contain or "equals" in check_names:
        yield from _phrase_failures(case, text, normalise(readable))
    if case.max_words is not None:
        words = len(text.split())
        if words > case.max_words:
            yield f"max_words: expected at most {case.max_words}, got {words}"
    yield from _pattern_failures(case, text, pattern_timeout)


def _text_check_names(case: Case) -> list[str]:
    names = [name for name in (*PHRASE_CHECKS, "must_match", "must_not_match") if getattr(case, name)]
    if isinstance(case.equals, str):
        names.append("equals")
    if case.max_words is not None:
        names.append("max_words")
    return names


def _without_json_escapes(text: str) -> str:
    """In JSON text, an escape would hide a character, or glue an "n" to the next word."""
    if not _JSON_START.match(text):
        return text
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _is_empty(text: str) -> bool:
    # The first few characters nearly always settle it, which spares reading a long reply.
    return not plain_text(text[:20]) and not plain_text(text)


def _phrase_failures(case: Case, text: str, normalised: str) -> Iterator[str]:
    for phrase in case.must_contain:
        if not has_required(normalised, phrase):
            yield f"must_contain: {quote(phrase)} is missing"
    if case.must_contain_any and not any(has_required(normalised, phrase) for phrase in case.must_contain_any):
        yield f"must_contain_any: none of {quote(case.must_contain_any)} is there"
    for phrase in case.must_not_contain:
        if has_forbidden(normalised, phrase):
            yield f"must_not_contain: {quote(phrase)} is there"
    if isinstance(case.equals, str) and normalised != normalise_phrase(case.equals):
        yield f"equals: expected {quote(case.equals)}, got {quote(text)}"


def _pattern_failures(case: Case, text: str, timeout: float) -> Iterator[str]:
    for pattern in case.must_match:
        if _search(pattern, text, timeout) is None:
            yield f"must_match: nothing matches /{excerpt(pattern, 200)}/"
    for pattern in case.must_not_match:
        found = _search(pattern, text, timeout)
        if found is None:
            continue
        if found in mask(text):
            yield f"must_not_match: /{excerpt(pattern, 200)}/ matches {quote(found)}"
        else:
            yield f"must_not_match: /{excerpt(pattern, 200)}/ matches part of a secret"


def _search(pattern: str, text: str, timeout: float) -> str | None:
    """The first text that the pattern matches."""
    try:
        match = compile_pattern(pattern).search(unicodedata.normalize("NFC", text), timeout=timeout, concurrent=True)
    except TimeoutError:
        raise CheckError(f"the regular expression /{pattern}/ ran for {timeout:g} s. Simplify it.") from None
    if match is None:
        return None
    return match[0]


def _data_failures(case: Case, reply: Reply) -> Iterator[str]:
    data = reply.data
    if data is None:
        data = json_in(reply.text)
    if data is ABSENT:
        yield from _no_json_failures(case, reply.text)
        return
    if _equals_a_json_value(case) and not same_value(case.equals, data):
        yield f"equals: expected {quote(case.equals)}, got {quote(data)}"
    for path, expected in (case.fields or {}).items():
        actual = value_at(data, path)
        if actual is ABSENT:
            yield f"fields: expected {path} = {quote(expected)}, got no such field"
        elif not same_value(expected, actual):
            yield f"fields: expected {path} = {quote(expected)}, got {quote(actual)}"
    if case.json_schema:
        yield from _schema_failures(case.json_schema, data)


def _no_json_failures(case: Case, text: str) -> Iterator[str]:
    if _equals_a_json_value(case):
        yield f"equals: expected {quote(case.equals)}, got {quote(text)}"
    if case.fields:
        yield f"fields: expected JSON, got {quote(text, 80)}"
    elif case.json_schema:
        yield f"json_schema: expected JSON, got {quote(text, 80)}"


def _schema_failures(schema: dict[str, Any], data: Any) -> Iterator[str]:
    error = next(compile_schema(schema).iter_errors(data), None)
    if error is None:
        return
    if type(error.kind).__name__ == "BacktrackLimitExceeded":
        raise CheckError("a `pattern` in json_schema took too long. Simplify it.")
    path = "/".join(map(str, error.instance_path))
    yield excerpt(f"json_schema: at /{path}: {error.message}", 300)


def _tool_failures(case: Case, reply: Reply) -> Iterator[str]:
    if reply.tool_calls is None:
        raise CheckError(
            "must_call and must_not_call can't be checked: no model call was intercepted. "
            "Return pytest_evalgate.Reply(text, tool_calls=[...]) from the target."
        )
    calls = [call for call in reply.tool_calls if isinstance(call, ToolCall)]
    for required in case.must_call:
        if not any(_matches(required, call) for call in calls):
            yield f"must_call: expected {_describe([required])}, got {_describe(calls) or 'no tool call'}"
    for banned in case.must_not_call:
        made = [call for call in calls if _matches(banned, call)]
        if made:
            yield f"must_not_call: {_describe(made)} was called"


def _matches(pattern: ToolPattern, call: ToolCall) -> bool:
    if pattern.name != call.name:
        return False
    return not pattern.arguments or same_value(pattern.arguments, call.arguments, extra_keys_allowed=True)


def _describe(calls: Sequence[ToolCall | ToolPattern]) -> str:
    described = []
    for call in calls:
        if call.arguments:
            described.append(f"{call.name}({quote(call.arguments)})")
        else:
            described.append(f"{call.name}()")
    return excerpt(", ".join(described), 400)


def _custom_failures(arguments: Mapping[str, Any], reply: Reply, custom_checks: CustomChecks) -> Iterator[str]:
    for name, argument in arguments.items():
        result = custom_checks[name](reply, argument)
        if result not in (True, False):  # a message, or a coroutine, would count as a pass
            raise CheckError(f"the check '{name}' returned {type(result).__name__}. Return True or False.")
        if not result:
            yield f"checks.{name}: returned False for {quote(argument)}"
