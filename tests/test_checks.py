import dataclasses

import pydantic
import pytest

from pytest_evalgate import Case, Reply, ToolCall
from pytest_evalgate.runner.to_reply import MAX_REPLY_LENGTH, UnusableReply, to_reply
from pytest_evalgate.suite.checks import CheckError, failed_checks

ORDER = {"order": {"status": "Late", "items": [{"qty": 1}], "paid": True, "note": None, "code": "007"}, "a.b": 2}
LOOKUP = Reply("done", tool_calls=[{"name": "find", "arguments": '{"id": 7, "where": {"city": "Leeds", "zip": 1}}'}])


class Message(pydantic.BaseModel):
    """The shape of Anthropic's."""

    type: str = "message"
    content: list


def check(returned, custom=None, **fields):
    return failed_checks(Case.model_validate({"input": "", **fields}), to_reply(returned), custom or {}, 0.2)


@pytest.mark.parametrize(
    ("fields", "returned"),
    [
        ({"must_contain": [17, 4.5]}, "17 at 4.50"),
        ({"must_contain_any": ["a day", "24 hours"]}, "24 hours"),
        ({"must_contain": "open today"}, {"text": "We are\nopen\ntoday"}),
        ({"equals": "Refund"}, " **refund**\n"),
        ({"equals": 42}, "42.0"),
        ({"equals": False}, False),
        ({"equals": {"a": [1]}}, '{"a": [1.0]}'),
        ({"must_match": ["^A-\\d+", "caf\u00e9"], "must_not_match": "B-"}, "A-17 cafe\u0301"),
        ({"max_words": 2.0}, "two words"),
        ({"fields": {"order.status": "late", "order.items.0.qty": 1, "order.note": None, "a.b": 2}}, ORDER),
        ({"fields": {"a": 1}}, 'Here:\n```python\nx = 1\n```\nand\n```json\n{"a": 1}\n```'),
        ({"json_schema": {"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}}}, "[1, 2]"),
        ({"must_call": {"name": "find", "arguments": {"where": {"city": "Leeds"}}}, "must_not_call": "pay"}, LOOKUP),
        ({"must_not_call": {"name": "find", "arguments": {"id": 8}}}, LOOKUP),
        ({"must_not_call": "find"}, Reply("", tool_calls=[])),
    ],
)
def test_passes(fields, returned):
    assert check(returned, **fields) == []


@pytest.mark.parametrize(
    ("fields", "returned", "message"),
    [
        ({"must_contain": ["a", "48 hours"]}, "a day", 'must_contain: "48 hours" is missing'),
        ({"must_contain_any": ["x", "y"]}, "z", 'must_contain_any: none of ["x", "y"] is there'),
        ({"must_not_contain": "nut"}, "walnut", 'must_not_contain: "nut" is there'),
        (
            {"must_not_contain": "it's \u20ac50"},
            '["It\\u2019s \\u20ac50"]',
            'must_not_contain: "it\'s \u20ac50" is there',
        ),
        ({"equals": "late"}, "not late", 'equals: expected "late", got "not late"'),
        ({"equals": 1}, True, "equals: expected 1, got true"),
        ({"equals": {"a": 1}}, {"a": 1, "b": 2}, 'equals: expected {"a": 1}, got {"a": 1, "b": 2}'),
        ({"must_match": "A"}, "a", "must_match: nothing matches /A/"),
        ({"must_not_match": "\\d+"}, "a 12", 'must_not_match: /\\d+/ matches "12"'),
        ({"max_words": 0}, "one", "max_words: expected at most 0, got 1"),
        ({"fields": {"order.paid": 1}}, ORDER, "fields: expected order.paid = 1, got true"),
        ({"fields": {"order.code": "7"}}, ORDER, 'fields: expected order.code = "7", got "007"'),
        ({"fields": {"order.gone": None}}, ORDER, "fields: expected order.gone = null, got no such field"),
        ({"fields": {"a": 1}}, "no", 'fields: expected JSON, got "no"'),
        ({"json_schema": {"required": ["total"]}}, {"a": 1}, 'json_schema: at /: "total" is a required property'),
        ({"must_call": "pay"}, Reply("", tool_calls=["find"]), "must_call: expected pay(), got find()"),
        (
            {"must_not_call": "pay"},
            Reply(tool_calls=[ToolCall("pay", {"n": 1})]),
            'must_not_call: pay({"n": 1}) was called',
        ),
    ],
)
def test_a_failure_says_what_was_expected_and_what_came(fields, returned, message):
    assert check(returned, **fields) == [message]


@pytest.mark.parametrize("empty", ["", " \n", "\u200b", "**", {}])
@pytest.mark.parametrize("fields", [{"must_not_contain": "x"}, {"must_not_match": "x"}, {"max_words": 9}])
def test_an_empty_reply_passes_no_text_check(fields, empty):
    assert check(empty, **fields) == [f"{next(iter(fields))}: the reply is empty"]


@pytest.mark.parametrize(
    ("fields", "returned"),
    [
        ({"must_not_call": "pay"}, "no call could be seen"),
        (
            {"must_not_call": "pay"},
            Message(content=[{"type": "text", "text": "Paid"}]),
        ),
        ({"must_not_match": "^(a|aa)+$"}, "a" * 80 + "!"),
        ({"json_schema": {"pattern": "^(a+)+(?=b)\\1$"}}, '"' + "a" * 80 + '!"'),
        ({"checks": {"vague": None}}, "text"),
    ],
)
def test_what_cannot_be_decided_is_an_error(fields, returned):
    with pytest.raises(CheckError):
        check(returned, {"vague": lambda reply, _: "too long"}, **fields)


def test_structured_returns_become_plain_data():
    class Model(pydantic.BaseModel):
        n: int = 1

    for value in (Model(), dataclasses.make_dataclass("Data", ["n"])(1), {"n": 1}, Reply(data=Model())):
        assert to_reply(value) == Reply('{"n": 1}', {"n": 1})


@pytest.mark.parametrize("returned", [None, b"bytes", iter([1]), Reply({"a": 1})])
def test_an_unusable_return_is_named(returned):
    with pytest.raises(UnusableReply):
        to_reply(returned)


def test_a_reply_past_the_limit_is_refused_even_if_it_never_ends():
    for returned in ("x" * (MAX_REPLY_LENGTH + 1), iter(lambda: "x" * 10_000, None)):
        with pytest.raises(UnusableReply, match="limit"):
            to_reply(returned)
