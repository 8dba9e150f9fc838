"""What a target gave back, in one shape."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

LONGEST_REPLY = 10_000_000  # characters


class UnusableReply(Exception):
    """The target returned something that can't be checked."""


@dataclass(frozen=True)
class ToolCall:
    """A tool that the app or its model called."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """Return this from a target to give text, structured data and tool calls together.

    `tool_calls` takes `ToolCall`s, names, or `{"name", "arguments"}` dicts. An empty list says that no tool
    was called; `None` says that the target doesn't know.
    """

    text: str = ""
    data: Any = None
    tool_calls: Sequence[ToolCall | Mapping[str, Any] | str] | None = None


def as_reply(value: Any) -> Reply:
    """A `Reply` with text, with `data` as plain JSON values, and with every tool call a `ToolCall`."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return Reply(_within_limit(value))
    if isinstance(value, Reply):
        if not isinstance(value.text, str):
            raise UnusableReply(f"Reply.text must be text, not {type(value.text).__name__}. Use Reply(data=...).")
        data = to_jsonable_python(value.data)
        text = value.text or ("" if data in (None, {}, []) else json.dumps(data, ensure_ascii=False))
        calls = None if value.tool_calls is None else tuple(map(_tool_call, value.tool_calls))
        return Reply(_within_limit(text), data, calls)
    if isinstance(value, Iterator):
        stream = TextStream()
        for piece in value:
            stream.add(piece)
        return stream.reply()
    # Found by shape, since importing anthropic takes over a second.
    if getattr(value, "type", None) == "message" and isinstance(getattr(value, "content", None), list):
        text = "".join(block.text for block in value.content if block.type == "text")
        used = [ToolCall(block.name, block.input) for block in value.content if block.type.endswith("tool_use")]
        return as_reply(Reply(text, tool_calls=used or None))  # the last message says nothing of earlier ones
    if isinstance(value, dict | list | tuple | int | float | BaseModel) or dataclasses.is_dataclass(value):
        return as_reply(Reply(data=value))
    raise UnusableReply(
        f"the target returned {type(value).__name__}. Return text, a dict, a pydantic model, a dataclass, "
        "an Anthropic Message, a stream of text or a pytest_evalgate.Reply."
    )


class TextStream:
    """Gathers a streamed reply, and stops one that never ends."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0

    def add(self, piece: object) -> None:
        if not isinstance(piece, str):
            raise UnusableReply(f"the target's stream gave {type(piece).__name__}. Yield text.")
        self._pieces.append(piece)
        self._length += len(piece) or 1
        if self._length > LONGEST_REPLY:
            raise UnusableReply(_TOO_LONG)

    def reply(self) -> Reply:
        return Reply("".join(self._pieces))


_TOO_LONG = f"the reply is longer than the limit of {LONGEST_REPLY:,} characters."


def _within_limit(text: str) -> str:
    if len(text) > LONGEST_REPLY:
        raise UnusableReply(_TOO_LONG)
    return text


def _tool_call(call: ToolCall | Mapping[str, Any] | str) -> ToolCall:
    if isinstance(call, str):
        return ToolCall(call)
    name, arguments = (
        (call.name, call.arguments) if isinstance(call, ToolCall) else (call["name"], call.get("arguments"))
    )
    return ToolCall(name, json.loads(arguments) if isinstance(arguments, str) else to_jsonable_python(arguments or {}))
