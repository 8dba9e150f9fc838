"""Amazon Bedrock's Converse API, and InvokeModel for models whose own format we don't read.

The latter are still intercepted, so that their outages and the budget count. Claude through InvokeModel is in
`anthropic.py`.
"""

import re
from collections.abc import Iterable

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.providers.anthropic import ClaudeOnBedrock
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

_TOKEN_FIELDS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")


class BedrockConverse(WireFormat):
    """A message is a list of blocks, each with one key that says its kind."""

    name = "bedrock-converse"
    path = re.compile(r"/model/(?P<model>.+)/converse(-stream)?$")
    price_list_reader = PriceListReader("aws")
    seller = "aws"

    def server_state(self, model: str, body: Json) -> str | None:
        if at(body, "guardrailConfig", "guardrailVersion") == "DRAFT":
            return "a draft guardrail"
        return _stored_prompt(model)

    def is_answer(self, body: Json) -> bool:
        return isinstance(at(body, "output", "message", "content"), list)

    def is_unmistakably_ours(self, body: Json) -> bool:
        return self.is_answer(body) and at(body, "output", "message", "role") == "assistant"

    def read(self, body: Json) -> ModelResponse:
        text = ""
        reasoning = ""
        tool_calls = []
        for block in at(body, "output", "message", "content") or ():
            text += block.get("text") or ""
            reasoning += at(block, "reasoningContent", "reasoningText", "text") or ""
            if "toolUse" in block:
                tool_calls.append(tool_call(block["toolUse"]["name"], block["toolUse"].get("input")))
        return ModelResponse(
            text=text,
            reasoning=reasoning,
            tool_calls=tool_calls,
            tokens=reported(Tokens(*(count_at(body, "usage", name) for name in _TOKEN_FIELDS))),
            usage=body.get("usage"),
            stop_reason=body.get("stopReason") or "",
        )

    def join(self, events: Iterable[Json]) -> Body:
        body: Json = {}
        blocks = []
        tool_uses: dict[int, Json] = {}
        for event in events:
            new_tool_use = at(event, "start", "toolUse")
            if new_tool_use:
                tool_uses[event["contentBlockIndex"]] = {"name": new_tool_use["name"], "input": ""}
            elif at(event, "delta", "toolUse"):
                tool_uses[event["contentBlockIndex"]]["input"] += event["delta"]["toolUse"].get("input", "")
            elif at(event, "delta", "reasoningContent"):
                blocks.append({"reasoningContent": {"reasoningText": event["delta"]["reasoningContent"]}})
            elif "delta" in event:
                blocks.append(event["delta"])
            for name in ("stopReason", "usage"):
                if name in event:
                    body[name] = event[name]
        blocks += [{"toolUse": tool_use} for tool_use in tool_uses.values()]
        return Body(body | {"output": {"message": {"content": blocks}}}, complete="stopReason" in body)


class OtherModelOnBedrock(WireFormat):
    """Each family has a format of its own. Any response is taken as an answer, with its tokens guessed."""

    name = "bedrock-other"
    path = ClaudeOnBedrock.path
    seller = "aws"

    def server_state(self, model: str, body: Json) -> str | None:
        return _stored_prompt(model)

    def is_answer(self, body: Json) -> bool:
        return bool(body.keys() - {"message", "Message", "code"})  # which is all that an error has

    def read(self, body: Json) -> ModelResponse:
        return ModelResponse(reasoning=str(body), may_lack_tool_calls=True)

    def join(self, events: Iterable[Json]) -> Body:
        all_events = list(events)
        has_last_event = any("amazon-bedrock-invocationMetrics" in event for event in all_events)
        return Body({"events": all_events}, complete=has_last_event)


def _stored_prompt(model: str) -> str | None:
    return "a stored prompt" if ":prompt/" in model else None
