"""What a target gave back, in the one shape that checks read."""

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
