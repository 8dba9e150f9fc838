"""Turn whatever a target returned into a `TargetReply`."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pytest_evalgate.llm.providers.anthropic_messages import AnthropicMessages
from pytest_evalgate.suite.reply import Reply, TargetReply, ToolCall

MAX_REPLY_LENGTH = 10_000_000  # characters
_TOO_LONG = f"the reply is longer than the limit of {MAX_REPLY_LENGTH:,} characters."


class UnusableReply(Exception):
    """The target returned something that can't be checked."""


def to_reply(returned: Any) -> TargetReply:
    if isinstance(returned, Enum):
        returned = returned.value
    if isinstance(returned, str):
        return TargetReply(_within_limit(returned))
    if isinstance(returned, Reply):
        return _normalised(returned)
    if isinstance(returned, Iterator):
        stream = TextStream()
        for piece in returned:
            stream.add(piece)
        return TargetReply(stream.text())
    if _is_anthropic_message(returned):
        answer = AnthropicMessages().read(returned.model_dump(warnings=False))
        # With no tool call, it says nothing about the messages before it.
        return TargetReply(answer.text, tool_calls=tuple(answer.tool_calls) or None, stop_reason=answer.stop_reason)
    if isinstance(returned, dict | list | tuple | int | float | BaseModel) or dataclasses.is_dataclass(returned):
        return _normalised(Reply(data=returned))
    raise UnusableReply(
        f"the target returned {type(returned).__name__}. Return text, a dict, a pydantic model, a dataclass, "
        "an Anthropic Message, a stream of text or a pytest_evalgate.Reply."
    )


def _is_anthropic_message(value: object) -> bool:
    """Found by shape, since importing anthropic takes over a second."""
    if not isinstance(value, BaseModel):
        return False
    return getattr(value, "type", None) == "message" and isinstance(getattr(value, "content", None), list)


def _normalised(reply: Reply) -> TargetReply:
    if not isinstance(reply.text, str):
        raise UnusableReply(f"Reply.text must be text, not {type(reply.text).__name__}. Use Reply(data=...).")
    data = to_jsonable_python(reply.data)
    text = reply.text
    has_only_data = not text and data not in (None, {}, [])
    if has_only_data:
        text = json.dumps(data, ensure_ascii=False)
    tool_calls = None
    if reply.tool_calls is not None:
        tool_calls = tuple(map(_to_tool_call, reply.tool_calls))
    is_structured = has_only_data and isinstance(data, dict | list)
    return TargetReply(_within_limit(text), data, tool_calls, is_structured)


def _to_tool_call(call: ToolCall | Mapping[str, Any] | str) -> ToolCall:
    if isinstance(call, str):
        return ToolCall(call)
    if not isinstance(call, ToolCall):
        call = ToolCall(call["name"], call.get("arguments", {}))
    if isinstance(call.arguments, str):
        return ToolCall(call.name, json.loads(call.arguments))
    return ToolCall(call.name, to_jsonable_python(call.arguments or {}))


def _within_limit(text: str) -> str:
    if len(text) > MAX_REPLY_LENGTH:
        raise UnusableReply(_TOO_LONG)
    return text


class TextStream:
    """Gathers a streamed reply, and stops one that never ends."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0

    def add(self, piece: object) -> None:
        if not isinstance(piece, str):
            raise UnusableReply(f"the target's stream gave {type(piece).__name__}. Yield text.")
        self._pieces.append(piece)
        self._length += len(piece) or 1  # or empty pieces could go on for ever
        if self._length > MAX_REPLY_LENGTH:
            raise UnusableReply(_TOO_LONG)

    def text(self) -> str:
        return "".join(self._pieces)
