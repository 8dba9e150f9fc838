"""The checks on tool calls."""

from collections.abc import Iterator, Sequence

from pytest_evalgate.masking import excerpt, quote
from pytest_evalgate.suite.case import Checks, ToolPattern
from pytest_evalgate.suite.checks.error import CheckError
from pytest_evalgate.suite.json_values import ValueComparer
from pytest_evalgate.suite.reply import ToolCall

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
