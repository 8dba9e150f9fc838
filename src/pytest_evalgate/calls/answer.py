"""Read a provider's answer: Anthropic Messages, OpenAI Chat Completions or OpenAI Responses, whole or streamed."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_evalgate.gate.baseline import Tokens
from pytest_evalgate.suite.reply import ToolCall


@dataclass(frozen=True)
class Answer:
    status: int  # 0 if no response came
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    error: Exception | None = None

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")


@dataclass
class _Part:
    """A piece of text, or a tool call with its arguments as JSON text."""

    tool: str | None = None
    pieces: list[str] = field(default_factory=list)


class Content:
    """What a 200 answer holds."""

    def __init__(self, answer: Answer) -> None:
        self.complete = False
        self.model: str | None = None
        self._usage: dict[str, Any] = {}
        self._parts: dict[object, _Part] = defaultdict(_Part)
        try:
            if "event-stream" in answer.content_type:
                self._read_stream(answer.body)
            else:
                self._read_whole(json.loads(answer.body))
        except (ValueError, LookupError, TypeError, AttributeError):
            self.complete = False

    @property
    def text(self) -> str:
        """Everything that the model wrote, tool arguments included."""
        return "".join(piece for part in self._parts.values() for piece in part.pieces)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [ToolCall(part.tool, _arguments("".join(part.pieces))) for part in self._parts.values() if part.tool]

    @property
    def tokens(self) -> Tokens | None:
        usage = self._usage
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        cached = details.get("cached_tokens") or 0  # OpenAI counts these inside the input; Anthropic doesn't
        tokens = Tokens(
            (usage.get("input_tokens") or usage.get("prompt_tokens") or 0) - cached,
            usage.get("cache_read_input_tokens") or cached,
            usage.get("cache_creation_input_tokens") or 0,
            usage.get("output_tokens") or usage.get("completion_tokens") or 0,
        )
        return tokens if tokens.total else None

    def _note(self, message: Mapping[str, Any]) -> None:
        self.model = message.get("model") or self.model
        # Streamed figures are running totals, so later ones replace earlier ones.
        self._usage |= {name: value for name, value in (message.get("usage") or {}).items() if value is not None}

    def _read_whole(self, message: Mapping[str, Any]) -> None:
        self._note(message)
        for index, block in enumerate(message.get("content") or message.get("output") or ()):
            self._read_block(index, block)
        self._read_choices(message.get("choices") or (), "message")
        self.complete = not message.get("error") and message.get("status") not in ("failed", "cancelled")

    def _read_block(self, index: int, block: Mapping[str, Any]) -> None:
        part, kind = self._parts[index], block.get("type", "")
        if kind.endswith(("tool_use", "_call")):
            part.tool = block.get("name") or kind.removesuffix("_call")
            arguments = block.get("arguments") or block.get("input") or ""
            part.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        else:
            inner = block["content"] if kind == "message" else [block]
            part.pieces += [item.get("text") or item.get("thinking") or "" for item in inner]

    def _read_choices(self, choices: Iterable[Mapping[str, Any]], field: str) -> None:
        for choice in choices:
            message, number = choice.get(field) or {}, choice.get("index")
            self._parts[number, None].pieces.append(str(message.get("content") or ""))
            for position, call in enumerate(message.get("tool_calls") or ()):
                part = self._parts[number, call.get("index", position)]
                function = call.get("function") or call.get("custom") or {}
                part.tool = part.tool or function.get("name")
                part.pieces.append(function.get("arguments") or "")

    def _read_stream(self, body: bytes) -> None:
        for line in body.splitlines():
            if not line.startswith(b"data:") or not (data := line[5:].strip()):
                continue
            event: Any = {"type": "message_stop"} if data == b"[DONE]" else json.loads(data)
            kind = event.get("type")
            if kind in ("error", "response.failed") or event.get("error"):
                self.complete = False
                return
            self._note(event["message"] if kind == "message_start" else event)
            if kind == "message_stop":
                self.complete = True
            elif kind in ("response.completed", "response.incomplete"):
                self._read_whole(event["response"])
            elif kind == "content_block_start":
                self._read_block(event["index"], event["content_block"])
            elif kind == "content_block_delta":
                delta = event["delta"]
                piece = delta.get("text") or delta.get("partial_json") or delta.get("thinking") or ""
                self._parts[event["index"]].pieces.append(piece)
            else:
                self._read_choices(event.get("choices") or (), "delta")


def _arguments(text: str) -> Any:
    try:
        return json.loads(text or "{}")
    except ValueError:
        return {}
