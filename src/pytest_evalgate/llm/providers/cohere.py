"""Cohere's Chat API, versions 1 and 2.

Cohere's SDK still has a client for each. Both can report an outage as the finish reason of a 200.
"""

import re
from collections.abc import Iterable
from typing import Any

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.providers.wire_format import (
    Body,
    Json,
    ModelResponse,
    WireFormat,
    at,
    count_at,
    reported,
    tool_call,
)

_OUTAGES = ("ERROR", "TIMEOUT")  # finish reasons


class CohereChat(WireFormat):
    """Version 2: a message with a list of text blocks, and tool calls as OpenAI has them."""

    name = "cohere"
    path = re.compile(r"/v2/chat$")
    prompt_fields = ("messages",)
    seller = "cohere"

    def is_answer(self, body: Json) -> bool:
        return isinstance(body.get("message"), dict) and body.get("finish_reason") not in _OUTAGES

    def is_unmistakably_ours(self, body: Json) -> bool:
        return "finish_reason" in body and at(body, "message", "role") == "assistant"

    def read(self, body: Json) -> ModelResponse:
        blocks = at(body, "message", "content") or ()
        functions = [call["function"] for call in at(body, "message", "tool_calls") or ()]
        return ModelResponse(
            text="".join(block.get("text") or "" for block in blocks),
            reasoning="".join(block.get("thinking") or "" for block in blocks),
            tool_calls=[tool_call(function["name"], function.get("arguments")) for function in functions],
            tokens=_tokens(body.get("usage")),
            stop_reason=body.get("finish_reason") or "",
        )

    def join(self, events: Iterable[Json]) -> Body:
        body: Json = {}
        blocks = []
        functions = []
        for event in events:
            kind = event.get("type")
            piece = at(event, "delta", "message")
            if kind in ("content-start", "content-delta"):
                blocks.append(at(piece, "content") or {})
            elif kind == "tool-call-start":
                functions.append({"arguments": "", **piece["tool_calls"]["function"]})
            elif kind == "tool-call-delta":
                functions[-1]["arguments"] += at(piece, "tool_calls", "function", "arguments") or ""
            elif kind == "message-end":
                body = event["delta"]
        message = {"content": blocks, "tool_calls": [{"function": function} for function in functions]}
        return Body(body | {"message": message}, complete="finish_reason" in body)


class CohereChatV1(WireFormat):
    """Version 1, which `cohere.Client` still speaks."""

    name = "cohere-v1"
    path = re.compile(r"/v1/chat$")
    state_fields = ("conversation_id", "connectors")
    prompt_fields = ("message",)
    seller = "cohere"

    def is_answer(self, body: Json) -> bool:
        return isinstance(body.get("text"), str) and body.get("finish_reason") not in _OUTAGES

    def is_unmistakably_ours(self, body: Json) -> bool:
        return "generation_id" in body and "text" in body

    def read(self, body: Json) -> ModelResponse:
        return ModelResponse(
            text=body.get("text") or "",
            tool_calls=[tool_call(call["name"], call.get("parameters")) for call in body.get("tool_calls") or ()],
            tokens=_tokens(body.get("meta")),
            stop_reason=body.get("finish_reason") or "",
        )

    def join(self, events: Iterable[Json]) -> Body:
        text = ""
        for event in events:
            if event.get("event_type") == "stream-end":
                return Body({"finish_reason": event.get("finish_reason"), **event["response"]}, complete=True)
            if event.get("event_type") == "text-generation":
                text += event["text"]
        return Body({"text": text}, complete=False)


def _tokens(usage: Any) -> Tokens | None:
    """The billed figures leave out the tokens of Cohere's own template."""
    figures = at(usage, "billed_units") or at(usage, "tokens")
    return reported(Tokens(input=count_at(figures, "input_tokens"), output=count_at(figures, "output_tokens")))
