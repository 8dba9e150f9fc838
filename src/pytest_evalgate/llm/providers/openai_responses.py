"""OpenAI's Responses API."""

from collections.abc import Iterable

from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.llm.providers.wire_format import Body, Json, ModelResponse, WireFormat, reported, tool_call


class OpenAIResponses(WireFormat):
    """A response is a list of output items: messages, reasoning and tool calls."""

    path_endings = ("/responses",)

    def read(self, body: Json) -> ModelResponse:
        text = ""
        tool_calls = []
        for item in body.get("output") or ():
            kind = item.get("type", "")
            if kind == "message":
                text += "".join(part.get("text") or "" for part in item["content"])
            elif kind.endswith("_call"):
                name = item.get("name") or kind.removesuffix("_call")  # a built-in tool, such as web_search, has none
                tool_calls.append(tool_call(name, item.get("arguments") or item.get("input")))
        stop_reason = (body.get("incomplete_details") or {}).get("reason") or body.get("status") or ""
        return ModelResponse(body.get("model"), text, "", tool_calls, _tokens(body.get("usage") or {}), stop_reason)

    def is_answer(self, body: Json) -> bool:
        return isinstance(body.get("output"), list) and body.get("status") not in ("failed", "cancelled")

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


def _tokens(usage: Json) -> Tokens | None:
    details = usage.get("input_tokens_details") or {}
    cached = details.get("cached_tokens") or 0  # these are part of input_tokens
    prompt = usage.get("input_tokens") or 0
    return reported(Tokens(input=prompt - cached, cache_read=cached, output=usage.get("output_tokens") or 0))
