"""Check one reply against one case. Each miss says what was expected and what came."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytest_evalgate.suite.case import PHRASE_CHECKS, Case, ToolPattern
from pytest_evalgate.suite.matching import fold, fold_phrase, has_forbidden, has_required, plain
from pytest_evalgate.suite.patterns import compile_pattern, compile_schema
from pytest_evalgate.suite.reply import Reply, ToolCall
from pytest_evalgate.text import excerpt, mask, quote

OwnChecks = Mapping[str, Callable[[Reply, Any], bool]]

_TEXT_CHECKS = (*PHRASE_CHECKS, "must_match", "must_not_match")
_UNFOLDED = {"must_match", "must_not_match", "max_words"}
_FENCE = re.compile(r"```[\w-]*+")
_JSON_START = re.compile(r'\s*(\[|\{|"|```)')
_ESCAPES = re.compile(r'(?:\\(?:[nrt"/\\]|u[0-9a-fA-F]{4}))+')
ABSENT: Any = object()


class CheckError(Exception):
    """A check could not be decided: the attempt is an error, neither a pass nor a miss."""


def misses(case: Case, reply: Reply, own: OwnChecks, seconds: float) -> list[str]:
    """The failed checks. `seconds` is the time that one regular expression may take."""
    found = list(_text_misses(case, reply, seconds))
    if case.fields or case.json_schema or not isinstance(case.equals, str | None):
        found += _data_misses(case, reply)
    if case.must_call or case.must_not_call:
        found += _tool_misses(case, reply)
    for name, argument in (case.checks or {}).items():
        result = own[name](reply, argument)
        if result not in (True, False):  # a reason, or a coroutine, would count as a pass
            raise CheckError(f"the check '{name}' returned {type(result).__name__}. Return True or False.")
        if not result:
            found.append(f"checks.{name}: returned False for {quote(argument)}")
    return found


def _text_misses(case: Case, reply: Reply, seconds: float) -> Iterator[str]:
    text, expected = reply.text, case.equals if isinstance(case.equals, str) else None
    asked = [name for name in _TEXT_CHECKS if getattr(case, name)]
    asked += ["equals"] * (expected is not None) + ["max_words"] * (case.max_words is not None)
    if not asked:
        return
    # In JSON text, an escape would hide a character, or glue an "n" to the next word.
    readable = _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text) if _JSON_START.match(text) else text
    if not (plain(readable[:20]) or plain(readable)):
        yield f"{', '.join(asked)}: the reply is empty"
        return
    folded = "" if _UNFOLDED.issuperset(asked) else fold(readable)
    for phrase in case.must_contain:
        if not has_required(folded, phrase):
            yield f"must_contain: {quote(phrase)} is missing"
    if case.must_contain_any and not any(has_required(folded, phrase) for phrase in case.must_contain_any):
        yield f"must_contain_any: none of {quote(case.must_contain_any)} is there"
    for phrase in case.must_not_contain:
        if has_forbidden(folded, phrase):
            yield f"must_not_contain: {quote(phrase)} is there"
    if expected is not None and folded != fold_phrase(expected):
        yield f"equals: expected {quote(expected)}, got {quote(text)}"
    if case.max_words is not None and (words := len(text.split())) > case.max_words:
        yield f"max_words: expected at most {case.max_words}, got {words}"
    for pattern in case.must_match:
        if _search(pattern, text, seconds) is None:
            yield f"must_match: nothing matches /{excerpt(pattern, 200)}/"
    for pattern in case.must_not_match:
        if (hit := _search(pattern, text, seconds)) is not None:
            shown = quote(hit) if hit in mask(text) else "part of a secret"
            yield f"must_not_match: /{excerpt(pattern, 200)}/ matches {shown}"


def _search(pattern: str, text: str, seconds: float) -> str | None:
    try:
        match = compile_pattern(pattern).search(unicodedata.normalize("NFC", text), timeout=seconds, concurrent=True)
    except TimeoutError:
        raise CheckError(f"the regular expression /{pattern}/ ran for {seconds:g} s. Simplify it.") from None
    return match[0] if match else None


def _data_misses(case: Case, reply: Reply) -> Iterator[str]:
    data = _json_in(reply.text) if reply.data is None else reply.data
    if not isinstance(case.equals, str | None) and not _same(case.equals, data):
        yield f"equals: expected {quote(case.equals)}, got {quote(reply.text if data is ABSENT else data)}"
    if data is ABSENT:
        if case.fields or case.json_schema:
            yield f"{'fields' if case.fields else 'json_schema'}: expected JSON, got {quote(reply.text, 80)}"
        return
    for path, expected in (case.fields or {}).items():
        if not _same(expected, got := value_at(data, path)):
            yield f"fields: expected {path} = {quote(expected)}, got {'no such field' if got is ABSENT else quote(got)}"
    for fault in compile_schema(case.json_schema).iter_errors(data) if case.json_schema else ():
        if type(fault.kind).__name__ == "BacktrackLimitExceeded":
            raise CheckError("a `pattern` in json_schema ran away. Simplify it.")
        yield excerpt(f"json_schema: at /{'/'.join(map(str, fault.instance_path))}: {fault.message}", 300)
        break


def _json_in(text: str) -> Any:
    """The JSON value that the text is, or else the first one in a code fence."""
    for candidate in (text, *_FENCE.split(text)[1::2]):
        try:
            return json.loads(candidate)
        except (ValueError, RecursionError):
            continue
    return ABSENT


def value_at(data: Any, path: str) -> Any:
    """The value at a dotted path such as `order.items.0`, or ABSENT."""
    if isinstance(data, dict):
        data = {unicodedata.normalize("NFC", key): value for key, value in data.items()}
    elif isinstance(data, list):
        data = {str(index): value for index, value in enumerate(data)}
    else:
        return ABSENT
    path = unicodedata.normalize("NFC", path)
    if path in data:
        return data[path]
    first, dot, rest = path.partition(".")
    return value_at(data[first], rest) if dot and first in data else ABSENT


def _same(expected: Any, got: Any, subset: bool = False) -> bool:
    if isinstance(expected, dict):
        if not isinstance(got, dict) or not (subset or len(expected) == len(got)):
            return False
        return all(_same(value, value_at(got, key), subset) for key, value in expected.items())
    if isinstance(expected, list):
        same_length = isinstance(got, list) and len(expected) == len(got)
        return same_length and all(_same(e, g, subset) for e, g in zip(expected, got, strict=True))
    if isinstance(expected, str):
        return isinstance(got, str) and (plain(expected) or expected) == (plain(got) or got)
    return isinstance(expected, bool) == isinstance(got, bool) and bool(expected == got)


def _tool_misses(case: Case, reply: Reply) -> Iterator[str]:
    if reply.tool_calls is None:
        raise CheckError(
            "must_call and must_not_call can't be checked: no model call was seen. "
            "Return pytest_evalgate.Reply(text, tool_calls=[...]) from the target."
        )
    calls = [call for call in reply.tool_calls if isinstance(call, ToolCall)]
    for tool in case.must_call:
        if not any(_fits(tool, call) for call in calls):
            yield f"must_call: expected {_shown([tool])}, got {_shown(calls) or 'no tool call'}"
    for tool in case.must_not_call:
        if hits := [call for call in calls if _fits(tool, call)]:
            yield f"must_not_call: {_shown(hits)} was called"


def _fits(tool: ToolPattern, call: ToolCall) -> bool:
    return tool.name == call.name and (not tool.arguments or _same(tool.arguments, call.arguments, subset=True))


def _shown(calls: Sequence[ToolCall | ToolPattern]) -> str:
    return excerpt(", ".join(f"{call.name}({quote(call.arguments) if call.arguments else ''})" for call in calls), 400)
