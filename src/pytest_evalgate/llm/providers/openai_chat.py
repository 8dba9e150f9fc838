"""OpenAI's Chat Completions API, which many other providers and gateways also speak."""

from collections.abc import Iterable

from pytest_evalgate.gate.tokens import Tokens
from pytest_evalgate.llm.providers.wire_format import (
    END_OF_STREAM,
    Body,
    Json,
    ModelResponse,
    WireFormat,
    reported,
    tool_call,
)


class OpenAIChat(WireFormat):
    """A completion is a list of choices, each with one message."""

    path_endings = ("/chat/completions",)

    def read(self, body: Json) -> ModelResponse:
        text = ""
        tool_calls = []
        stop_reason = ""
        for choice in body.get("choices") or ():
            stop_reason = stop_reason or choice.get("finish_reason") or ""
            message = choice.get("message") or {}
            text += str(message.get("content") or "")
            for call in message.get("tool_calls") or ():
                function = _function_of(call)
                tool_calls.append(tool_call(function["name"], function.get("arguments")))
        return ModelResponse(body.get("model"), text, "", tool_calls, _tokens(body.get("usage") or {}), stop_reason)

    def is_answer(self, body: Json) -> bool:
        choices = body.get("choices") or ()
        return bool(choices) and not any(
            choice.get("error") or choice.get("finish_reason") == "error" for choice in choices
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
        return Body(completion, complete)


class _StreamedChoice:
    """Gathers the pieces of one choice."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._functions: dict[int, Json] = {}
        self._finish_reason: str | None = None

    def add(self, choice: Json) -> None:
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        self._text.append(str(delta.get("content") or ""))
        for position, call in enumerate(delta.get("tool_calls") or ()):
            piece = _function_of(call)
            function = self._functions.setdefault(call.get("index", position), {"name": "", "arguments": ""})
            function["name"] = function["name"] or piece.get("name")
            function["arguments"] += piece.get("arguments") or ""

    def whole(self) -> Json:
        tool_calls = [{"function": function} for function in self._functions.values()]
        message = {"content": "".join(self._text), "tool_calls": tool_calls}
        return {"message": message, "finish_reason": self._finish_reason}


def _function_of(call: Json) -> Json:
    return call.get("function") or call.get("custom") or {}


def _tokens(usage: Json) -> Tokens | None:
    details = usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or 0  # these are part of prompt_tokens
    prompt = usage.get("prompt_tokens") or 0
    return reported(Tokens(input=prompt - cached, cache_read=cached, output=usage.get("completion_tokens") or 0))
