"""What a target gave back.

`Reply` and `ToolCall` are public, for a target to return. `TargetReply` is the one shape that checks read, whatever the
target returned.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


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


@dataclass(frozen=True)
class TargetReply:
    """What a target returned for one turn, in whatever form, as the checks need it."""

    text: str
    data: Any = None  # plain JSON values
    tool_calls: tuple[ToolCall, ...] | None = None
    is_structured: bool = False  # the target gave an object or a list and no text, so `text` is its JSON
    stop_reason: str = ""  # if the target returned a model's own message
    whole: Any = None  # the graph's state that the reply was found in, as plain JSON values
    other_output: tuple[str, ...] = ()  # what else the app wrote there, which bans search too
