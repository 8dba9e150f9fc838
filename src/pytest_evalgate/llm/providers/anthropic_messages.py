"""Anthropic's Messages API."""

from collections.abc import Iterable

from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.llm.providers.wire_format import Body, Json, ModelResponse, WireFormat, reported, tool_call


class AnthropicMessages(WireFormat):
    """A message is a list of blocks: text, thinking and tool use."""

    path_endings = ("/v1/messages",)

    def read(self, body: Json) -> ModelResponse:
        text = ""
        reasoning = ""
        tool_calls = []
        for block in body.get("content") or ():
            kind = block.get("type", "")
            if kind == "text":
                text += block["text"]
            elif kind == "thinking":
                reasoning += block["thinking"]
            elif kind.endswith("tool_use"):  # also server_tool_use and mcp_tool_use
                tool_calls.append(tool_call(block["name"], block.get("partial_json") or block.get("input")))
        tokens = _tokens(body.get("usage") or {})
        return ModelResponse(body.get("model"), text, reasoning, tool_calls, tokens, body.get("stop_reason") or "")

    def is_answer(self, body: Json) -> bool:
        return isinstance(body.get("content"), list)

    def join(self, events: Iterable[Json]) -> Body:
        message: Json = {}
        usage: Json = {}
        blocks: dict[int, Json] = {}
        complete = False
        for event in events:
            kind = event.get("type")
            if kind == "message_start":
                message = event["message"]
                _update_usage(usage, message)
            elif kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            elif kind == "content_block_delta":
                _extend_block(blocks.setdefault(event["index"], {"type": "text", "text": ""}), event["delta"])
            elif kind == "message_delta":
                message |= event.get("delta") or {}
                _update_usage(usage, event)
            elif kind == "message_stop":
                complete = bool(message)
        return Body(message | {"content": list(blocks.values()), "usage": usage}, complete)


def _extend_block(block: Json, delta: Json) -> None:
    for name in ("text", "thinking", "partial_json"):
        if delta.get(name):
            block[name] = block.get(name, "") + delta[name]


def _update_usage(usage: Json, event: Json) -> None:
    """A stream's figures are running totals, so later ones replace earlier ones."""
    for name, value in (event.get("usage") or {}).items():
        if value is not None:
            usage[name] = value


def _tokens(usage: Json) -> Tokens | None:
    tokens = Tokens(
        input=usage.get("input_tokens") or 0,
        cache_read=usage.get("cache_read_input_tokens") or 0,
        cache_write=usage.get("cache_creation_input_tokens") or 0,
        output=usage.get("output_tokens") or 0,
    )
    return reported(tokens)
