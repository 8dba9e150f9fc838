"""Google's Gemini API, at Google AI and on Vertex AI.

The path names the model. A prompt that is blocked gets a 200 with no candidates, which counts as an answer.
"""

import re
from collections.abc import Iterable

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


class Gemini(WireFormat):
    """A response is a list of candidates, each with parts: text, thoughts and function calls."""

    name = "gemini"
    path = re.compile(r"/(models|tunedModels|endpoints)/(?P<model>[^/]+):(generateContent|streamGenerateContent)$")
    prompt_fields = ("contents",)
    state_fields = ("cachedContent", "cached_content")
    price_list_reader = PriceListReader("google", usage_key="usageMetadata")
    seller = "google"

    def is_answer(self, body: Json) -> bool:
        return bool(body.get("candidates") or _block_reason(body))

    def is_unmistakably_ours(self, body: Json) -> bool:
        candidates = body.get("candidates")
        if not isinstance(candidates, list):
            return bool(_block_reason(body))
        return any(at(candidate, "content", "parts") or at(candidate, "finishReason") for candidate in candidates)

    def read(self, body: Json) -> ModelResponse:
        first = _first_candidate(body)
        text = ""
        reasoning = ""
        tool_calls = []
        for part in at(first, "content", "parts") or ():
            if part.get("functionCall"):
                tool_calls.append(tool_call(part["functionCall"]["name"], part["functionCall"].get("args")))
            elif part.get("thought"):
                reasoning += part.get("text") or ""
            else:
                text += part.get("text") or ""
        return ModelResponse(
            model=body.get("modelVersion"),
            text=text,
            reasoning=reasoning,
            tool_calls=tool_calls,
            tokens=_tokens(body.get("usageMetadata") or {}),
            usage=body.get("usageMetadata"),
            stop_reason=first.get("finishReason") or _block_reason(body) or "",
        )

    def join(self, events: Iterable[Json]) -> Body:
        """Each event is a response with the next parts, and the usage so far."""
        body: Json = {}
        parts: list[Json] = []
        finish_reason = None
        for event in events:
            body |= event
            candidate = _first_candidate(event)
            parts += at(candidate, "content", "parts") or ()
            finish_reason = candidate.get("finishReason") or finish_reason
        body["candidates"] = [{"content": {"parts": parts}, "finishReason": finish_reason}]
        return Body(body, complete=bool(finish_reason or _block_reason(body)))


def _first_candidate(body: Json) -> Json:
    candidates: list[Json] = body.get("candidates") or [{}]
    return candidates[0]


def _block_reason(body: Json) -> str | None:
    """Set if the prompt itself was refused, which is an answer too."""
    reason: str | None = at(body, "promptFeedback", "blockReason")
    return reason


def _tokens(usage: Json) -> Tokens | None:
    cached = count_at(usage, "cachedContentTokenCount")  # part of the prompt's count
    prompt = count_at(usage, "promptTokenCount") + count_at(usage, "toolUsePromptTokenCount")
    output = count_at(usage, "candidatesTokenCount") + count_at(usage, "thoughtsTokenCount")
    return reported(Tokens(input=prompt - cached, cache_read=cached, output=output))
