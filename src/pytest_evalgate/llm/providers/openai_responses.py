"""OpenAI's Responses API."""

import re
from collections.abc import Iterable
from dataclasses import replace

from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.llm.providers.openai_chat import openai_tokens
from pytest_evalgate.llm.providers.wire_format import (
    Body,
    Json,
    ModelResponse,
    PriceListReader,
    WireFormat,
    at,
    tool_call,
)

_STILL_RUNNING = ("queued", "in_progress")  # of a background response, which the app then polls


class OpenAIResponses(WireFormat):
    """A response is a list of output items: messages, reasoning and tool calls."""

    name = "openai-responses"
    path = re.compile(r"/responses$")
    prompt_fields = ("input", "messages", "prompt")
    price_list_reader = PriceListReader("openai", "responses")

    def requested_model(self, path: str, body: Json) -> str | None:
        stored_prompt = at(body, "prompt", "id")
        if stored_prompt and not body.get("model"):  # the prompt names the model
            return f"the stored prompt {stored_prompt}"
        return super().requested_model(path, body)

    def uses_server_state(self, model: str, body: Json) -> bool:
        return any(body.get(name) for name in ("previous_response_id", "conversation", "prompt", "background"))

    def is_answer(self, body: Json) -> bool:
        return isinstance(body.get("output"), list) and body.get("status") not in ("failed", "cancelled")

    def is_unmistakably_ours(self, body: Json) -> bool:
        return body.get("object") == "response" and isinstance(body.get("output"), list)

    def read(self, body: Json) -> ModelResponse:
        text = ""
        tool_calls = []
        for item in body.get("output") or ():
            kind = item.get("type", "")
            if kind == "message":
                text += "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
            elif kind.endswith("_call") or kind == "mcp_approval_request":
                name = item.get("name") or kind.removesuffix("_call")  # a built-in tool, such as web_search, has none
                tool_calls.append(tool_call(name, item.get("arguments") or item.get("input")))
        is_running = body.get("status") in _STILL_RUNNING
        status = "" if is_running else body.get("status")
        return ModelResponse(
            model=body.get("model"),
            text=text,
            tool_calls=tool_calls,
            tokens=openai_tokens(body.get("usage"), input_key="input_tokens", output_key="output_tokens"),
            usage=body.get("usage"),
            stop_reason=at(body, "incomplete_details", "reason") or status or "",
            may_lack_tool_calls=is_running,
        )

    def join(self, events: Iterable[Json]) -> Body:
        """The last event holds the whole response. The others matter only if it never comes."""
        text = ""
        items = []
        for event in events:
            kind = event.get("type")
            if kind in ("response.completed", "response.incomplete", "response.failed"):
                return Body(event["response"], complete=True)
            if kind == "response.output_text.delta":
                text += event["delta"]
            elif kind == "response.output_item.done" and event["item"].get("type") != "message":
                items.append(event["item"])
        return Body({"output": [*items, {"type": "message", "content": [{"text": text}]}]}, complete=False)


class OpenAIBackgroundPoll(OpenAIResponses):
    """The app asks how a background response is doing. The last poll has its usage, or its failure."""

    name = "openai-poll"
    method = "GET"
    path = re.compile(r"/responses/resp_[^/]+$")
    is_auxiliary = True

    def requested_model(self, path: str, body: Json) -> str | None:
        return "a background response"

    def uses_server_state(self, model: str, body: Json) -> bool:
        return True

    def read(self, body: Json) -> ModelResponse:
        answer = super().read(body)
        if answer.tokens is None or not body.get("background"):  # any other response was paid for when it was made
            return replace(answer, tokens=Tokens(), usage=None)
        return answer
