"""Ollama's own API.

Its paths are so plain that many apps use them for their own routes. So only the response shows whether a request was a
model call.
"""

import json
import re
from collections.abc import Iterable

from pytest_evalgate.gate.attempt import Tokens
from pytest_evalgate.llm.http import HttpResponse
from pytest_evalgate.llm.providers.wire_format import (
    Body,
    Json,
    ModelResponse,
    WireFormat,
    at,
    count_at,
    events_in,
    reported,
    tool_call,
)


class Ollama(WireFormat):
    """A chat's answer is in `message`, and a generation's in `response`."""

    name = "ollama"
    path = re.compile(r"/api/(chat|generate)$")
    prompt_fields = ("messages", "prompt")
    is_local = True

    def is_answer(self, body: Json) -> bool:
        has_text = isinstance(body.get("message"), dict) or isinstance(body.get("response"), str)
        return has_text and "done" in body

    def is_unmistakably_ours(self, body: Json) -> bool:
        return self.is_answer(body) and "model" in body

    def is_from_another_service(self, response: HttpResponse) -> bool:
        """Many apps have a route of their own at /api/chat. Ollama's answers and errors both have a fixed shape."""
        if response.status != 200 or response.error or not response.body.strip():
            return False
        try:
            parts = [json.loads(response.body)]
        except ValueError:
            parts = list(events_in(response))
        return not any(isinstance(part, dict) and (part.get("error") or self.is_answer(part)) for part in parts)

    def read(self, body: Json) -> ModelResponse:
        functions = [call["function"] for call in at(body, "message", "tool_calls") or ()]
        tokens = Tokens(input=count_at(body, "prompt_eval_count"), output=count_at(body, "eval_count"))
        return ModelResponse(
            model=body.get("model"),
            text=_text_of(body),
            reasoning=_thinking_of(body),
            tool_calls=[tool_call(function["name"], function.get("arguments")) for function in functions],
            tokens=reported(tokens),
            stop_reason=body.get("done_reason") or "",
        )

    def join(self, events: Iterable[Json]) -> Body:
        """Each line is a response with the next piece. The last has the usage."""
        last: Json = {}
        message: Json = {"content": "", "thinking": "", "tool_calls": []}
        for last in events:
            message["content"] += _text_of(last)
            message["thinking"] += _thinking_of(last)
            message["tool_calls"] += at(last, "message", "tool_calls") or ()
        return Body(last | {"message": message}, complete=bool(last.get("done")))


def _text_of(body: Json) -> str:
    return at(body, "message", "content") or body.get("response") or ""


def _thinking_of(body: Json) -> str:
    return at(body, "message", "thinking") or body.get("thinking") or ""
