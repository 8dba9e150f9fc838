"""Anthropic's Messages API: at Anthropic, on Amazon Bedrock and on Google Vertex AI.

The body is the same in all three. Only the path, and where the model is named, differ.
"""

import re
from collections.abc import Iterable
from typing import ClassVar

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.providers.wire_format import (
    Body,
    Json,
    ModelResponse,
    PriceListReader,
    WireFormat,
    at,
    count_at,
    reported,
    tool_call,
)

_TOKEN_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


class AnthropicMessages(WireFormat):
    """A message is a list of blocks: text, thinking and tool use."""

    name = "anthropic"
    path = re.compile(r"/v1/messages$")
    prompt_fields: ClassVar[tuple[str, ...]] = ("messages", "input")
    state_fields = ("container", "mcp_servers", "thread", "fallback_credit_token")
    price_list_reader = PriceListReader("anthropic")

    def is_answer(self, body: Json) -> bool:
        return isinstance(body.get("content"), list) and body.get("stop_reason") != "server_timeout"

    def is_unmistakably_ours(self, body: Json) -> bool:
        return body.get("type") == "message" and isinstance(body.get("content"), list)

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
        usage = _usage_with_compaction(body)
        return ModelResponse(
            model=body.get("model"),
            text=text,
            reasoning=reasoning,
            tool_calls=tool_calls,
            tokens=reported(_tokens(usage)),
            usage=usage,
            stop_reason=body.get("stop_reason") or "",
            advice=tuple((str(step["model"]), _tokens(step)) for step in _iterations(body, "advisor_message")),
            expires_soon=bool(body.get("container") or at(body, "stop_details", "fallback_credit_token")),
        )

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


class ClaudeOnBedrock(AnthropicMessages):
    """InvokeModel, with a body in the Messages format."""

    name = "bedrock-claude"
    path = re.compile(r"/model/(?P<model>.+)/invoke(-with-response-stream)?$")
    prompt_fields = ("anthropic_version",)
    seller = "aws"


class ClaudeOnVertex(AnthropicMessages):
    """rawPredict, with a body in the Messages format."""

    name = "vertex-claude"
    path = re.compile(r"/models/(?!count-tokens:)(?P<model>[^/]+):(rawPredict|streamRawPredict)$")
    prompt_fields = ("anthropic_version",)
    seller = "google"


def _extend_block(block: Json, delta: Json) -> None:
    for name in ("text", "thinking", "partial_json"):
        if delta.get(name):
            block[name] = block.get(name, "") + delta[name]


def _update_usage(usage: Json, event: Json) -> None:
    """A stream's figures are running totals, so later ones replace earlier ones."""
    for name, value in (event.get("usage") or {}).items():
        if value is not None:
            usage[name] = value


def _tokens(usage: Json) -> Tokens:
    return Tokens(*(count_at(usage, name) for name in _TOKEN_FIELDS))


def _iterations(body: Json, kind: str) -> list[Json]:
    return [step for step in at(body, "usage", "iterations") or () if step.get("type") == kind]


def _usage_with_compaction(body: Json) -> Json:
    """Summarising a long conversation is billed, but the top-level figures leave it out."""
    total = {name: value for name, value in (body.get("usage") or {}).items() if name != "iterations"}
    for step in _iterations(body, "compaction"):
        for name in _TOKEN_FIELDS:
            total[name] = count_at(total, name) + count_at(step, name)
    return total
