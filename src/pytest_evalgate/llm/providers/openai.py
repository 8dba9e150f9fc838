"""OpenAI's Chat Completions and Responses APIs.

Many other providers and gateways speak these too, each with small differences, so the readers here accept more than
OpenAI itself sends.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.providers.wire_format import (
    END_OF_STREAM,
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

_AZURE_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


class OpenAIChat(WireFormat):
    """A completion is a list of choices, each with one message."""

    name = "openai-chat"
    path = re.compile(r"/chat/completions$")
    prompt_fields = ("messages", "input")
    state_fields = ("prompt", "prompt_id", "preset", "data_sources", "mcp_servers")  # of gateways, and of Azure
    price_list_reader = PriceListReader("openai", "chat")

    def requested_model(self, path: str, body: Json) -> str | None:
        return super().requested_model(path, with_azure_deployment(path, body))

    def is_answer(self, body: Json) -> bool:
        choices = body.get("choices") or ()
        has_failed = any(choice.get("error") or choice.get("finish_reason") == "error" for choice in choices)
        return bool(choices) and not has_failed

    def is_unmistakably_ours(self, body: Json) -> bool:
        choices = body.get("choices")
        if not isinstance(choices, list):
            return False
        return any(at(choice, "message", "role") == "assistant" for choice in choices)

    def read(self, body: Json) -> ModelResponse:
        choices = body.get("choices") or [{}]
        usage = _with_all_reasoning(body.get("usage"))
        first_message = choices[0].get("message") or {}
        tool_calls = []
        for choice in choices:
            for function in map(_function_of, _calls_in(choice.get("message") or {})):
                tool_calls.append(tool_call(function["name"], function.get("arguments") or function.get("input")))
        return ModelResponse(
            model=body.get("model"),
            text=_text_of(first_message),
            reasoning=str(first_message.get("reasoning_content") or ""),
            tool_calls=tool_calls,
            tokens=openai_tokens(usage, input_key="prompt_tokens", output_key="completion_tokens"),
            usage=usage,
            stop_reason=choices[0].get("finish_reason") or "",
        )

    def join(self, events: Iterable[Json]) -> Body:
        completion: Json = {}
        choices: dict[int | None, _StreamedChoice] = {}
        complete = False
        for event in events:
            if event.get("type") == END_OF_STREAM:
                complete = True
            for name in ("model", "usage"):
                if event.get(name):
                    completion[name] = event[name]
            for choice in event.get("choices") or ():
                choices.setdefault(choice.get("index"), _StreamedChoice()).add(choice)
        completion["choices"] = [choice.whole() for choice in choices.values()]
        # Some servers send no [DONE].
        all_have_finished = all(choice["finish_reason"] for choice in completion["choices"])
        return Body(completion, complete or all_have_finished)


class _StreamedChoice:
    """Gathers the pieces of one choice."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[Json] = []
        self._finish_reason: str | None = None

    def add(self, choice: Json) -> None:
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        self._text.append(_text_of(delta))
        self._reasoning.append(str(delta.get("reasoning_content") or ""))
        for piece in _calls_in(delta):
            function = _function_of(piece)
            call = self._call_that_goes_on_in(piece)
            if call is None:
                call = {"index": piece.get("index"), "id": piece.get("id"), "name": "", "arguments": ""}
                self._calls.append(call)
            call["name"] = call["name"] or function.get("name")
            call["arguments"] += _as_text(function.get("arguments") or function.get("input") or "")

    def _call_that_goes_on_in(self, piece: Json) -> Json | None:
        """None if the piece starts a call. The index can't tell, as some servers repeat it or leave it out."""
        function = _function_of(piece)
        earlier = [call for call in self._calls if piece.get("index") in (None, call["index"])]
        same_id = [call for call in earlier if piece.get("id") and call["id"] == piece["id"]]
        if not earlier:
            return None
        call = (same_id or earlier)[-1]
        if not function.get("name") or not call["name"]:
            return call
        has_another_id = piece.get("id") and call["id"] and not same_id
        starts_again = function.get("arguments") and _is_json(call["arguments"])
        return None if has_another_id or starts_again or function["name"] != call["name"] else call

    def whole(self) -> Json:
        message = {
            "content": "".join(self._text),
            "reasoning_content": "".join(self._reasoning),
            "tool_calls": [{"function": call} for call in self._calls],
        }
        return {"message": message, "finish_reason": self._finish_reason}


def _text_of(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):  # Mistral's has thinking in it too
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return str(content)


def _calls_in(message: Json) -> list[Json]:
    """A message's tool calls, or the pieces of them that one event of a stream has."""
    calls = list(message.get("tool_calls") or ())
    if message.get("function_call"):  # the field from before tool_calls
        calls.append({"function": message["function_call"]})
    return calls


def _function_of(call: Json) -> Json:
    return call.get("function") or call.get("custom") or {}


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _with_all_reasoning(usage: Json | None) -> Json | None:
    """xAI and Gemini count the reasoning in the total, but not in `completion_tokens`."""
    output = count_at(usage, "total_tokens") - count_at(usage, "prompt_tokens")
    if usage and "prompt_tokens" in usage and output > count_at(usage, "completion_tokens"):
        return usage | {"completion_tokens": output}
    return usage


def with_azure_deployment(path: str, body: Json) -> Json:
    """At Azure, the path may name the model instead of the body."""
    deployment = _AZURE_DEPLOYMENT.search(path)
    if deployment is None:
        return body
    return {"model": deployment[1], **body}


def openai_tokens(usage: Any, input_key: str, output_key: str) -> Tokens | None:
    """OpenAI counts both kinds of cached token inside the input."""
    cache_read = count_at(usage, f"{input_key}_details", "cached_tokens")
    cache_write = count_at(usage, f"{input_key}_details", "cache_write_tokens")
    uncached = max(0, count_at(usage, input_key) - cache_read - cache_write)
    return reported(Tokens(uncached, cache_read, cache_write, count_at(usage, output_key)))


_STILL_RUNNING = ("queued", "in_progress")  # of a background response, which the app then polls


class OpenAIResponses(WireFormat):
    """A response is a list of output items: messages, reasoning and tool calls."""

    name = "openai-responses"
    path = re.compile(r"/responses$")
    prompt_fields = ("input", "messages", "prompt")
    state_fields = ("previous_response_id", "conversation", "prompt", "background", "preset")
    price_list_reader = PriceListReader("openai", "responses")

    def requested_model(self, path: str, body: Json) -> str | None:
        stored_prompt = at(body, "prompt", "id")
        if stored_prompt and not body.get("model"):  # the prompt names the model
            return f"the stored prompt {stored_prompt}"
        return super().requested_model(path, body)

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
            expires_soon=any(item.get("container_id") for item in body.get("output") or ()),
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

    def server_state(self, model: str, body: Json) -> str | None:
        return "background"

    def read(self, body: Json) -> ModelResponse:
        answer = super().read(body)
        if answer.tokens is None or not body.get("background"):  # any other response was paid for when it was made
            return replace(answer, tokens=Tokens(), usage=None)
        return answer
