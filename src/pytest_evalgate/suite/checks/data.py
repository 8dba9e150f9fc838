"""The checks on a reply's JSON: `fields`, `json_schema`, and `equals` with a value that isn't text."""

from collections.abc import Iterator
from typing import Any

from pytest_evalgate.masking import excerpt, quote
from pytest_evalgate.suite.case import Checks
from pytest_evalgate.suite.checks.error import CheckError
from pytest_evalgate.suite.json_values import ABSENT, ValueComparer, json_in, value_at
from pytest_evalgate.suite.patterns import compile_schema
from pytest_evalgate.suite.reply import TargetReply
from pytest_evalgate.suite.reply_text import without_reasoning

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
